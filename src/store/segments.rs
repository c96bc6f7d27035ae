//! Appends batches to the file, and divides it into segments.

use super::frame_names::FrameNames;
use super::variable_names::VariableNames;
use crate::binary::Symbolizer;
use crate::profile::{Catalog, CounterTime, HeapChange, Metric, Process, ProcessId, Run, Thread, ThreadId, Writer};
use crate::resolve::{Batch, NewFrame};
use std::io::{self, Write};

/// Damage to a definition can spoil the rest of its segment, so a long recording starts a new segment after this many
/// nanoseconds.
const SEGMENT_DURATION: u64 = 60_000_000_000;
const MAX_NOTES: usize = 50;
const UNSEEN_FREES: &str = "Go's collector frees unseen, so frees, leaks and peaks are not measured for Go's own heap.";

/// A recording that is being written to `W`.
pub struct Store<W: Write> {
    /// The description of the run. It is written again with each batch, so changes to it reach the file.
    pub run: Run,
    catalog: Catalog,
    writer: Writer<W>,
    names: FrameNames,
    variables: VariableNames,
    segment_start: u64,
    /// The reasons of losses that are reported only once. Each becomes a note for the segments after a split or pause.
    lasting_losses: Vec<String>,
    /// The recording is a live one that can be paused and split, as the daemon's is.
    is_controlled: bool,
    is_paused: bool,
    /// The next write lists every task that is alive, since earlier segments may be dropped or lack it.
    lists_tasks: bool,
    /// Some block has been seen whose free would be seen too.
    follows_blocks: bool,
    /// How many rows were written since the last split.
    pub rows_since_split: u64,
}

/// Replaces an entry, or adds the next one.
fn put<T>(table: &mut Vec<T>, index: usize, entry: T) {
    match table.get_mut(index) {
        Some(old) => *old = entry,
        None => table.push(entry),
    }
}

impl<W: Write> Store<W> {
    /// `metrics` are those that the source declared, in its order.
    pub fn new(out: W, mut run: Run, metrics: Vec<Metric>) -> io::Result<Self> {
        run.recorded.metrics = metrics.iter().map(|metric| metric.name.clone()).collect();
        run.recorder_version = env!("CARGO_PKG_VERSION").into();
        let catalog = Catalog { metrics, ..Catalog::default() };
        Ok(Self {
            run,
            catalog,
            writer: Writer::new(out)?,
            names: FrameNames::default(),
            variables: VariableNames::default(),
            segment_start: 0,
            lasting_losses: Vec::new(),
            is_controlled: false,
            is_paused: false,
            lists_tasks: false,
            follows_blocks: false,
            rows_since_split: 0,
        })
    }

    /// Takes symbolizers that were made ahead, to use if their files get frames.
    pub fn offer_symbolizers(&mut self, symbolizers: Vec<Symbolizer>) {
        self.names.offered = symbolizers;
    }

    /// Names the frames of a batch and writes it. Set `run.closed` before the last batch.
    pub fn add(&mut self, mut batch: Batch) -> io::Result<()> {
        for (module, file) in batch.modules {
            self.names.add_module(module, file, &mut self.catalog);
        }
        self.add_frames(batch.frames, batch.monotonic_origin);
        self.catalog.stacks.extend(batch.stacks);
        for variable in &batch.variables {
            batch.texts[variable.text] = self.variables.name(variable, &self.catalog).into();
        }
        self.catalog.texts.extend(batch.texts);
        // A pause adds no time to the recording.
        let until = if self.is_paused { self.run.duration } else { batch.time };
        self.add_tasks(batch.processes, batch.threads, until);
        self.note_collectable(&batch.rows.heap);
        self.run.counters = Vec::from_iter(batch.coverage.iter().map(|&(metric, wanted_ns, counted_ns)| CounterTime {
            metric: self.catalog.metrics[metric].name.clone(),
            wanted_ns,
            counted_ns,
        }));
        self.names.note_problems(&self.catalog, &mut self.run.notes, MAX_NOTES);
        for loss in batch.rows.losses.iter().filter(|loss| self.is_controlled && loss.kind.is_lasting()) {
            let reason = self.catalog[loss.reason].to_string();
            if !self.lasting_losses.contains(&reason) && !self.run.notes.contains(&reason) {
                self.lasting_losses.push(reason);
            }
        }
        if self.is_paused {
            // Each mark gets a nanosecond of recorded time to lie in.
            for mark in &batch.rows.marks {
                self.skip_to(mark.time);
                self.run.duration += 1;
            }
            if batch.rows.marks.is_empty() && !self.run.closed {
                return Ok(());
            }
        } else {
            self.list_tasks_if_wanted(until);
            self.run.duration = self.run.duration.max(batch.time);
        }
        self.rows_since_split += batch.rows.count() as u64;
        self.writer.write(&self.run, &self.catalog, &batch.rows)?;
        if batch.time.saturating_sub(self.segment_start) > SEGMENT_DURATION {
            self.segment_start = batch.time;
            self.writer.end_segment();
        }
        Ok(())
    }

    /// Says in the run's description what a garbage collector keeps from being measured.
    fn note_collectable(&mut self, rows: &[HeapChange]) {
        let mut has_collectable = self.run.notes.iter().any(|note| note == UNSEEN_FREES);
        if !has_collectable && rows.iter().any(|row| row.is_collectable) {
            self.run.notes.push(UNSEEN_FREES.into());
            has_collectable = true;
        }
        self.follows_blocks |= rows.iter().any(|row| !row.is_collectable);
        self.run.recorded.only_collectable = has_collectable && !self.follows_blocks;
    }

    /// Names the new frames, and names again the earlier ones of generated code whose files now say more.
    fn add_frames(&mut self, frames: Vec<NewFrame>, monotonic_origin: Option<u64>) {
        let first_new = self.catalog.frames.len();
        frames.into_iter().for_each(|frame| self.names.add_frame(frame, &mut self.catalog));
        // A controlled recording is closed for each dump, and goes on.
        let is_last = self.run.closed && !self.is_controlled;
        let (renamed, problems) = self.names.jit.update(&mut self.catalog.frames, monotonic_origin, is_last);
        renamed.into_iter().filter(|id| id.index() < first_new).for_each(|id| self.writer.frame_renamed(id));
        for problem in problems {
            if !self.run.notes.contains(&problem) {
                self.run.notes.push(problem);
            }
        }
    }

    /// Updates the catalog's tasks, and has the changes written that belong to the recorded time, which ends at
    /// `until`.
    fn add_tasks(&mut self, processes: Vec<(ProcessId, Process)>, threads: Vec<(ThreadId, Thread)>, until: u64) {
        let (is_paused, is_split) = (self.is_paused, self.run.closed && self.is_controlled);
        // During a pause, the file hears only of the ends of tasks that it knows. At a split, a task that started just
        // after it belongs to the next segment.
        let is_written = |start, end: Option<u64>| {
            if is_paused { start < until && end.is_some() } else { start <= until || !is_split }
        };
        for (id, process) in processes {
            if is_written(process.start, process.end) {
                self.writer.process_changed(id);
            }
            put(&mut self.catalog.processes, id.index(), process);
        }
        for (id, thread) in threads {
            if is_written(thread.start, thread.end) {
                self.writer.thread_changed(id);
            }
            put(&mut self.catalog.threads, id.index(), thread);
        }
    }

    /// Splits the recording: the next batch starts a segment that can be read without those before it, as a recording
    /// of its own time.
    pub fn split(&mut self) {
        (self.run.start, self.run.closed, self.segment_start) = (self.run.duration, false, self.run.duration);
        (self.lists_tasks, self.rows_since_split) = (true, 0);
        self.writer.end_segment();
    }

    /// Switches the recording off or on. `time` is that of the last batch.
    pub fn set_paused(&mut self, is_paused: bool, time: u64) {
        let room = MAX_NOTES.saturating_sub(self.run.notes.len());
        self.run.notes.extend(self.lasting_losses.drain(..).take(room));
        if self.is_paused && !is_paused {
            self.skip_to(time);
            (self.lists_tasks, self.segment_start) = (true, time);
        }
        (self.is_paused, self.is_controlled) = (is_paused, true);
    }

    /// Moves the recording's end to `time`, and counts the time between as paused.
    fn skip_to(&mut self, time: u64) {
        let (time, run) = (time.max(self.run.duration), &mut self.run);
        if run.start == run.duration {
            run.start = time;
        }
        run.paused += time - std::mem::replace(&mut run.duration, time);
    }

    fn list_tasks_if_wanted(&mut self, until: u64) {
        if std::mem::take(&mut self.lists_tasks) {
            for (index, thread) in self.catalog.threads.iter().enumerate() {
                if thread.start <= until && thread.end.is_none_or(|end| end > self.run.duration) {
                    self.writer.thread_changed(index.into());
                    self.writer.process_changed(thread.process);
                }
            }
        }
    }

    pub fn into_inner(self) -> W {
        self.writer.into_inner()
    }
}
