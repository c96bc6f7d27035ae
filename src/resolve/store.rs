//! Names the frames of each batch, and writes it to the file.

use super::CodeFile;
use super::jit::JitNames;
use super::output::{Batch, NewFrame};
use crate::binary::Symbolizer;
use crate::profile::{Catalog, Frame, FrameId, GapKind, Metric, ModuleId, Run, Symbol, Writer};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// Damage to a definition can spoil the rest of its segment, so a long recording starts afresh this often.
const SEGMENT_DURATION: u64 = 60_000_000_000;
const MAX_NOTES: usize = 50;

pub struct Store<W: Write> {
    /// Written again with each batch, so changes to it reach the file.
    pub run: Run,
    catalog: Catalog,
    writer: Writer<W>,
    /// Debug information is loaded only for the files that have frames.
    files: FxHashMap<ModuleId, CodeFile>,
    symbolizers: FxHashMap<ModuleId, Symbolizer>,
    jit: JitNames,
    segment_start: u64,
    /// Each is a gap only once, so it becomes a note for the segments after a cut or pause.
    unreadable: Vec<String>,
    is_controlled: bool,
    is_paused: bool,
    /// The next write lists every task that is alive, since earlier segments may be dropped or lack it.
    lists_tasks: bool,
    pub rows_since_cut: u64,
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
        let (files, symbolizers, jit) = Default::default();
        let catalog = Catalog { metrics, ..Catalog::default() };
        Ok(Self {
            run,
            catalog,
            writer: Writer::new(out)?,
            files,
            symbolizers,
            jit,
            segment_start: 0,
            unreadable: Vec::new(),
            is_controlled: false,
            is_paused: false,
            lists_tasks: false,
            rows_since_cut: 0,
        })
    }

    /// Set `run.closed` before the last batch.
    pub fn add(&mut self, batch: Batch) -> io::Result<()> {
        for (module, file) in batch.modules {
            self.files.extend(file.map(|file| (ModuleId::from(self.catalog.modules.len()), file)));
            self.catalog.modules.push(module);
        }
        let first_new = self.catalog.frames.len();
        for mut new in batch.frames {
            let (id, site) = (FrameId::from(self.catalog.frames.len()), new.generated.take());
            let mut frame = self.name(new);
            if let Some(site) = site {
                (frame.symbols[0].file, frame.symbols[0].line) = (Symbol::TICKET.into(), id.0);
                self.jit.add(id, site);
            }
            self.catalog.frames.push(frame);
        }
        // A controlled recording is closed for each dump, and goes on.
        let is_last = self.run.closed && !self.is_controlled;
        let (renamed, problems) = self.jit.update(&mut self.catalog.frames, batch.monotonic_origin, is_last);
        renamed.into_iter().filter(|id| id.index() < first_new).for_each(|id| self.writer.frame_renamed(id));
        for problem in problems {
            if !self.run.notes.contains(&problem) {
                self.run.notes.push(problem);
            }
        }
        self.catalog.stacks.extend(batch.stacks);
        self.catalog.texts.extend(batch.texts);
        // Of a pause, the file holds only marks, and the ends of the tasks that it knows.
        let (is_paused, until) = (self.is_paused, if self.is_paused { self.run.duration } else { batch.time });
        let is_cut = self.run.closed && self.is_controlled;
        let is_told = |start, end: Option<u64>| {
            if is_paused { start < until && end.is_some() } else { start <= until || !is_cut }
        };
        for (id, process) in batch.processes {
            if is_told(process.start, process.end) {
                self.writer.process_changed(id);
            }
            put(&mut self.catalog.processes, id.index(), process);
        }
        for (id, thread) in batch.threads {
            if is_told(thread.start, thread.end) {
                self.writer.thread_changed(id);
            }
            put(&mut self.catalog.threads, id.index(), thread);
        }
        self.note_problems();
        for gap in batch.rows.gaps.iter().filter(|gap| self.is_controlled && gap.kind == GapKind::UnreadableFiles) {
            self.unreadable.push(self.catalog[gap.reason].to_string());
        }
        if is_paused {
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
        self.rows_since_cut += batch.rows.count() as u64;
        self.writer.write(&self.run, &self.catalog, &batch.rows)?;
        if batch.time.saturating_sub(self.segment_start) > SEGMENT_DURATION {
            self.segment_start = batch.time;
            self.writer.end_segment();
        }
        Ok(())
    }

    /// Has the next batch start a segment that can be read without those before it, as a recording of its own time.
    pub fn cut(&mut self) {
        (self.run.start, self.run.closed, self.segment_start) = (self.run.duration, false, self.run.duration);
        (self.lists_tasks, self.rows_since_cut) = (true, 0);
        self.writer.end_segment();
    }

    /// `time` is that of the last batch.
    pub fn set_paused(&mut self, is_paused: bool, time: u64) {
        let room = MAX_NOTES.saturating_sub(self.run.notes.len());
        self.run.notes.extend(self.unreadable.drain(..).take(room));
        if self.is_paused && !is_paused {
            self.skip_to(time);
            (self.lists_tasks, self.segment_start) = (true, time);
        }
        (self.is_paused, self.is_controlled) = (is_paused, true);
    }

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

    fn name(&mut self, NewFrame { module, address, function, .. }: NewFrame) -> Frame {
        if let Some((function_start, function)) = function {
            let symbols = vec![Symbol { function, file: Default::default(), line: 0 }];
            return Frame { module, address, function_start, symbols };
        }
        if let Some(file) = self.files.remove(&module) {
            let symbolizer = Symbolizer::new(file.binary, &file.search);
            self.catalog.modules[module.index()].stripped = symbolizer.is_stripped();
            self.symbolizers.insert(module, symbolizer);
        }
        let location = self.symbolizers.get_mut(&module).map(|symbolizer| symbolizer.lookup(address));
        let function_start = location.as_ref().and_then(|location| location.function_start).unwrap_or(address);
        let found = location.into_iter().flat_map(|location| location.symbols);
        let mut symbols: Vec<_> =
            found.map(|s| Symbol { function: s.function, file: s.file.unwrap_or_default(), line: s.line }).collect();
        if symbols.is_empty() {
            symbols.push(Symbol::named(&format!("{}+{function_start:#x}", self.catalog[module].name())));
        }
        Frame { module, address, function_start, symbols }
    }

    fn note_problems(&mut self) {
        for (&module, symbolizer) in &self.symbolizers {
            for problem in symbolizer.problems() {
                let note = format!("{}: {problem}", self.catalog[module].name());
                if self.run.notes.len() < MAX_NOTES && !self.run.notes.contains(&note) {
                    self.run.notes.push(note);
                }
            }
        }
    }

    pub fn into_inner(self) -> W {
        self.writer.into_inner()
    }
}
