//! Names the frames of each batch, and writes it to the file.

use super::CodeFile;
use super::output::{Batch, NewFrame};
use crate::binary::Symbolizer;
use crate::profile::{Catalog, Frame, Metric, ModuleId, Run, Symbol, Writer};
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
    segment_start: u64,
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
        let (files, symbolizers) = Default::default();
        let catalog = Catalog { metrics, ..Catalog::default() };
        Ok(Self { run, catalog, writer: Writer::new(out)?, files, symbolizers, segment_start: 0 })
    }

    /// Set `run.closed` before the last batch.
    pub fn add(&mut self, batch: Batch) -> io::Result<()> {
        for (module, file) in batch.modules {
            self.files.extend(file.map(|file| (ModuleId::from(self.catalog.modules.len()), file)));
            self.catalog.modules.push(module);
        }
        for frame in batch.frames {
            let frame = self.name(frame);
            self.catalog.frames.push(frame);
        }
        self.catalog.stacks.extend(batch.stacks);
        self.catalog.texts.extend(batch.texts);
        for (id, process) in batch.processes {
            put(&mut self.catalog.processes, id.index(), process);
            self.writer.process_changed(id);
        }
        for (id, thread) in batch.threads {
            put(&mut self.catalog.threads, id.index(), thread);
            self.writer.thread_changed(id);
        }
        self.note_problems();
        self.run.duration = self.run.duration.max(batch.time);
        self.writer.write(&self.run, &self.catalog, &batch.rows)?;
        if batch.time.saturating_sub(self.segment_start) > SEGMENT_DURATION {
            self.segment_start = batch.time;
            self.writer.end_segment();
        }
        Ok(())
    }

    fn name(&mut self, NewFrame { module, address, function }: NewFrame) -> Frame {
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
