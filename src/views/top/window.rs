//! The last few intervals, and the recording that they make together.

use super::page::{Body, Page};
use super::view::View;
use crate::profile::Profile;
use crate::query::Limits;
use anyhow::Result;
use std::collections::VecDeque;
use std::time::Duration;

const MAX_BYTES: usize = 32 << 20;
const RENEWED: &str = "the recorder outgrew --max-memory and was replaced, which left out a moment";

/// The recording of one interval, which opens alone.
pub struct Interval {
    pub bytes: Vec<u8>,
    /// Whether a moment before it was lost, because its recorder has just replaced another.
    pub follows_loss: bool,
}

/// The latest intervals, within a bound on their number and on their bytes.
pub struct Window {
    intervals: VecDeque<Interval>,
    max_intervals: usize,
    /// Set by a reset, since the interval that is being recorded began before it.
    skips_next: bool,
    folds_interpreter: bool,
}

/// The intervals of a window at one moment, opened as one profile.
pub struct Snapshot {
    profile: Profile,
    has_loss: bool,
}

impl Window {
    pub fn new(length: Duration, interval: Duration, folds_interpreter: bool) -> Self {
        let max_intervals = length.as_nanos().div_ceil(interval.as_nanos()).try_into().unwrap_or(usize::MAX);
        Self { intervals: VecDeque::new(), max_intervals, skips_next: false, folds_interpreter }
    }

    pub fn add(&mut self, interval: Interval) {
        if std::mem::take(&mut self.skips_next) {
            return;
        }
        self.intervals.push_back(interval);
        let mut bytes: usize = self.intervals.iter().map(|interval| interval.bytes.len()).sum();
        while self.intervals.len() > self.max_intervals || (self.intervals.len() > 1 && bytes > MAX_BYTES) {
            bytes -= self.intervals.pop_front().map_or(0, |oldest| oldest.bytes.len());
        }
    }

    pub fn reset(&mut self) {
        self.intervals.clear();
        self.skips_next = true;
    }

    pub fn snapshot(&self) -> Result<Option<Snapshot>> {
        if self.intervals.is_empty() {
            return Ok(None);
        }
        let bytes = Vec::from_iter(self.intervals.iter().map(|interval| &interval.bytes[..])).concat();
        let has_loss = self.intervals.iter().any(|interval| interval.follows_loss);
        let mut profile = Profile::from_bytes(bytes)?;
        if self.folds_interpreter {
            profile.catalog.fold_interpreter();
        }
        Ok(Some(Snapshot { profile, has_loss }))
    }
}

impl Snapshot {
    /// The page for a view. Before the first interval there is no snapshot, and the page says so.
    pub fn page(this: Option<&Self>, subject: &str, view: &View, limits: Limits) -> Result<Page> {
        let subject = match &view.task {
            Some(row) => {
                let (kind, id) = if row.tid.is_some() { ("thread", row.tid) } else { ("process", row.pid) };
                format!("only {kind} {}: {}", id.unwrap_or(0), row.name)
            }
            None => subject.into(),
        };
        let subject = if view.no_kernel { format!("kernel frames hidden    {subject}") } else { subject };
        let Some(Self { profile, has_loss }) = this else {
            return Ok(Page { subject, span: 0, body: Body::Message("Recording…".into()), notes: Vec::new() });
        };
        let (body, mut notes) = view.look(profile, limits)?;
        if *has_loss {
            notes.insert(0, RENEWED.into());
        }
        Ok(Page { subject, span: profile.catalog.runs.iter().map(|run| run.duration).sum(), body, notes })
    }
}
