//! The finished segments that a daemon holds. A dump is those, one after another.

use crate::profile::{Catalog, Loss, LossKind, Rows, Run, TextId, Writer};
use crate::record::control::Snapshot;
use crate::record::{SegmentLimits, SpanLimits};
use anyhow::Result;
use std::collections::VecDeque;
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::time::Duration;

const FULL: &str = "the daemon's buffer was full, and its oldest data went; dump more often, or raise --max-size";
/// About how many segments make up the data. Fewer would drop old data in coarse steps, and more would waste room,
/// since each segment repeats its names and stacks.
const SEGMENTS_KEPT: u32 = 8;
const SEGMENT_DURATIONS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(30)];
const USUAL_ROW_BYTES: u64 = 8;

/// How much a daemon keeps, by age and by size, and how large its recorder may grow.
#[derive(Clone, Copy)]
pub struct Limits {
    pub keep: Option<Duration>,
    pub bytes: u64,
    pub recorder_memory: u64,
    /// Set if slow spans are to be dumped.
    pub spans: Option<SpanLimits>,
}

impl Limits {
    pub(super) fn of_segments(&self) -> SegmentLimits {
        let [shortest, longest] = SEGMENT_DURATIONS;
        let duration = self.keep.map_or(longest, |keep| (keep / SEGMENTS_KEPT).clamp(shortest, longest));
        let rows = self.bytes / u64::from(SEGMENTS_KEPT) / USUAL_ROW_BYTES;
        SegmentLimits { nanoseconds: duration.as_nanos() as u64, rows: rows.max(100) as usize, spans: self.spans }
    }
}

struct Segment {
    bytes: Arc<[u8]>,
    rows: u64,
    /// When the segment ended, since 1970. It can arrive much later, if names were slow to read.
    ended: Duration,
    /// How many rows just before this segment were dropped for lack of room.
    lost_before: u64,
}

/// A queue of segments, oldest first. A position in it counts all segments that were ever added.
pub struct Shelf {
    pub limits: Limits,
    /// The size of the segment that is still being written.
    pub open_bytes: u64,
    segments: VecDeque<Segment>,
    /// How many segments came before the first that is here.
    gone: u64,
    last_run: Run,
    /// How many rows the last snapshot held or reported as lost.
    handed_over: u64,
    /// Since 1970.
    needed_from: Option<Duration>,
}

/// Reads several segments as one stream, without copying them.
struct Concatenation(VecDeque<Cursor<Arc<[u8]>>>);

impl Read for Concatenation {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.pop_front_if(|first| first.position() == first.get_ref().len() as u64);
        self.0.front_mut().map_or(Ok(0), |first| first.read(buffer))
    }
}

impl Shelf {
    pub fn new(limits: Limits) -> Self {
        let (segments, last_run, handed_over) = Default::default();
        Self { limits, open_bytes: 0, segments, gone: 0, last_run, handed_over, needed_from: None }
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes.len() as u64).sum()
    }

    /// Whatever its age, the data from the run's time `needed_from` on is kept while there is room.
    pub fn add(&mut self, bytes: Vec<u8>, run: Run, rows: u64, needed_from: Option<u64>) {
        self.needed_from = needed_from.map(|time| Duration::from_nanos(run.started_at + time));
        let covers_time = run.duration > run.start;
        let recorded = |run: &Run| run.duration - run.paused;
        let before = if run.key == self.last_run.key { recorded(&self.last_run) } else { 0 };
        // A mark covers a nanosecond. One that is set while recording is off must not make the data old.
        let ages = recorded(&run).saturating_sub(before) > rows;
        (self.last_run, self.open_bytes) = (run, 0);
        if covers_time {
            self.push(bytes, rows, ages);
        }
    }

    /// Adds the half segment that a killed recorder left. A dump that ends with it opens, and says that it is not
    /// complete.
    pub fn add_unfinished(&mut self, bytes: Vec<u8>) {
        self.open_bytes = 0;
        if !bytes.is_empty() {
            self.push(bytes, 0, false);
        }
    }

    /// Adds a segment, and drops the oldest ones that pass the limits. Data that goes for its age is not a loss, since
    /// `--keep` asked for that. `ages` is false if no time was recorded in the new segment.
    fn push(&mut self, bytes: Vec<u8>, rows: u64, ages: bool) {
        let ended = Duration::from_nanos(self.last_run.started_at + self.last_run.duration);
        self.segments.push_back(Segment { bytes: bytes.into(), rows, ended, lost_before: 0 });
        while self.segments.len() > 1 {
            let is_needed = self.needed_from.is_some_and(|from| self.segments[0].ended >= from);
            let is_old = ages
                && !is_needed
                && self.limits.keep.is_some_and(|keep| ended.saturating_sub(self.segments[0].ended) >= keep);
            if !is_old && self.bytes() <= self.limits.bytes {
                break;
            }
            let Some(oldest) = self.segments.pop_front() else { break };
            self.gone += 1;
            if !is_old {
                self.segments[0].lost_before = oldest.lost_before + oldest.rows;
            }
        }
    }

    /// A segment that covers no time, to start a dump. It reports the lost rows, and makes even an empty dump a valid
    /// file.
    fn preface(&self, lost: u64) -> io::Result<Arc<[u8]>> {
        let mut catalog = Catalog::default();
        let loss = Loss { time: 0, kind: LossKind::LostEvents, count: lost, reason: TextId::from(catalog.texts.len()) };
        catalog.texts.push(FULL.into());
        let rows = Rows { losses: Vec::from_iter((lost > 0).then_some(loss)), ..Rows::default() };
        let mut writer = Writer::new(Vec::new())?;
        writer.write(&Run { start: self.last_run.duration, closed: true, ..self.last_run.clone() }, &catalog, &rows)?;
        Ok(writer.into_inner().into())
    }

    /// For a client, which may then have it discarded.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let lost = self.segments.front().map_or(0, |first| first.lost_before);
        self.handed_over = lost + self.segments.iter().map(|segment| segment.rows).sum::<u64>();
        self.contents()
    }

    pub fn contents(&self) -> Result<Snapshot> {
        let mut parts: VecDeque<_> = self.segments.iter().map(|segment| Cursor::new(segment.bytes.clone())).collect();
        let lost = self.segments.front().map_or(0, |first| first.lost_before);
        if lost > 0 || parts.is_empty() {
            parts.push_front(Cursor::new(self.preface(lost)?));
        }
        let position = self.gone + self.segments.len() as u64;
        let bytes = parts.iter().map(|part| part.get_ref().len() as u64).sum();
        Ok(Snapshot { bytes, data: Box::new(Concatenation(parts)), position })
    }

    /// Drops the segments before the position of a snapshot, once the client has saved them.
    pub fn discard(&mut self, position: u64) {
        if let Some(count) = position.checked_sub(self.gone).filter(|&count| count > 0) {
            self.segments.drain(..self.segments.len().min(count as usize));
            self.gone = position;
        } else if let Some(first) = self.segments.front_mut() {
            // The snapshot's segments have already gone for lack of room. The client has them, so they are not lost.
            first.lost_before = first.lost_before.saturating_sub(self.handed_over);
        }
    }
}
