//! The last few intervals, and the recording that they make together.

use super::feed::Interval;
use super::view::View;
use crate::profile::Profile;
use crate::query::Limits;
use crate::views::top::{Body, Page};
use anyhow::Result;
use std::collections::VecDeque;
use std::time::Duration;

const MAX_BYTES: usize = 32 << 20;
const RENEWED: &str = "the recorder outgrew --max-memory and was replaced, which left out a moment";

pub struct Window {
    intervals: VecDeque<Interval>,
    max_intervals: usize,
    /// The interval that is being recorded began before a reset.
    skips_next: bool,
}

pub struct Snapshot {
    profile: Profile,
    has_gap: bool,
}

impl Window {
    pub fn new(length: Duration, interval: Duration) -> Self {
        let max_intervals = length.as_nanos().div_ceil(interval.as_nanos()).try_into().unwrap_or(usize::MAX);
        Self { intervals: VecDeque::new(), max_intervals, skips_next: false }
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
        let has_gap = self.intervals.iter().any(|interval| interval.follows_gap);
        Ok(Some(Snapshot { profile: Profile::from_bytes(bytes)?, has_gap }))
    }
}

impl Snapshot {
    pub fn page(this: Option<&Self>, subject: &str, view: &View, limits: Limits) -> Result<Page> {
        let subject = match &view.task {
            Some(row) => {
                let (kind, id) = if row.tid.is_some() { ("thread", row.tid) } else { ("process", row.pid) };
                format!("only {kind} {}: {}", id.unwrap_or(0), row.name)
            }
            None => subject.into(),
        };
        let subject = if view.no_kernel { format!("kernel frames hidden    {subject}") } else { subject };
        let Some(Self { profile, has_gap }) = this else {
            return Ok(Page { subject, span: 0, body: Body::Message("Recording…".into()), notes: Vec::new() });
        };
        let (body, mut notes) = view.look(profile, limits)?;
        if *has_gap {
            notes.insert(0, RENEWED.into());
        }
        Ok(Page { subject, span: profile.catalog.runs.iter().map(|run| run.duration).sum(), body, notes })
    }
}
