//! The reader's side of definitions: joins those of all segments into one catalog.

use super::Malformed;
use super::chunk::kind;
use super::columns::{TableReader, take_bytes, take_varint};
use super::rebase::{Beginning, rebase};
use super::segment_ids::{Entry, LateName};
use crate::profile::{
    Catalog, Frame, FrameId, Marker, Metric, MetricId, Module, ModuleId, Process, ProcessId, Run, RunId, StackId,
    StackInterner, Symbol, TextId, Thread, ThreadId, Unit,
};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use std::hash::Hash;
use std::sync::Arc;

/// The most ids that damage may have taken from a file, which bounds what hostile ids can allocate.
const MAX_MISSING_IDS: usize = 1 << 24;

/// What one segment's ids stand for in the catalog.
#[derive(Default)]
pub struct CatalogIds {
    run: Option<RunId>,
    /// The run of the writer's previous segment, which stands in if this one's first chunk is damaged.
    earlier_run: Option<RunId>,
    threads: FxHashMap<u32, ThreadId>,
    metrics: FxHashMap<u32, MetricId>,
    modules: FxHashMap<u32, ModuleId>,
    /// Texts, frames and stacks are numbered from 1, so each is at the index one below its id.
    texts: Vec<TextId>,
    frames: Vec<FrameId>,
    stacks: Vec<StackId>,
    /// What to subtract from every time, where the file lacks the beginning of the run.
    time_zero: u64,
    /// The run is of a processor that this build does not know.
    has_unknown_processor: bool,
    /// Owns the rows whose thread or metric was defined in a damaged chunk.
    pub damaged: Option<(ThreadId, MetricId)>,
}

impl CatalogIds {
    pub fn for_next_segment(&self) -> Self {
        Self { earlier_run: self.run, has_unknown_processor: self.has_unknown_processor, ..Self::default() }
    }

    #[inline]
    pub fn time(&self, stored: u64) -> u64 {
        stored.saturating_sub(self.time_zero)
    }

    #[inline]
    pub fn thread(&self, id: u64) -> Result<ThreadId, Malformed> {
        self.threads.get(&(id as u32)).copied().or(self.damaged.map(|owner| owner.0)).ok_or(Malformed)
    }

    #[inline]
    pub fn metric(&self, id: u64) -> Result<MetricId, Malformed> {
        self.metrics.get(&(id as u32)).copied().or(self.damaged.map(|owner| owner.1)).ok_or(Malformed)
    }

    #[inline]
    pub fn stack(&self, id: u64) -> StackId {
        look_up(&self.stacks, id, StackId::EMPTY, Marker::Damaged.stack())
    }

    /// An unknown processor's system calls must not be taken for those that a known one has under the same numbers.
    #[inline]
    pub fn syscall(&self, id: u64) -> u32 {
        if self.has_unknown_processor { crate::arch::of_unknown_abi(id as u32) } else { id as u32 }
    }

    #[inline]
    pub fn text(&self, id: u64) -> TextId {
        look_up(&self.texts, id, TextId::default(), DAMAGED_TEXT)
    }
}

const DAMAGED_TEXT: TextId = TextId(1);

/// The entry for an id that counts from 1. Id 0 gives `zero`, and an id that was never defined gives `missing`.
#[inline]
fn look_up<T: Copy>(table: &[T], id: u64, zero: T, missing: T) -> T {
    (id as usize).checked_sub(1).map_or(zero, |index| table.get(index).copied().unwrap_or(missing))
}

/// Builds one catalog from the definition chunks of all segments. Equal things get one id.
pub struct CatalogBuilder {
    catalog: Catalog,
    runs: FxHashMap<u64, RunId>,
    beginnings: FxHashMap<RunId, Beginning>,
    processes: FxHashMap<(RunId, u32), ProcessId>,
    threads: FxHashMap<(RunId, u32), ThreadId>,
    metrics: FxHashMap<Metric, MetricId>,
    modules: FxHashMap<Module, ModuleId>,
    texts: FxHashMap<Arc<str>, TextId>,
    frames: FxHashMap<Frame, FrameId>,
    /// The frames that may get a name later, by their ticket.
    tickets: FxHashMap<(RunId, u32), FrameId>,
    stacks: StackInterner,
    table: TableReader,
    /// How many ids were skipped so far, because the chunks that defined them are damaged.
    missing_ids: usize,
}

/// The id of `key`. If it is new, `value` makes its entry, which is added to `table`.
fn intern<K: Hash + Eq, V, I: Copy + From<usize>>(
    ids: &mut FxHashMap<K, I>,
    table: &mut Vec<V>,
    key: K,
    value: impl FnOnce(&K) -> V,
) -> I {
    *ids.entry(key).or_insert_with_key(|key| {
        table.push(value(key));
        I::from(table.len() - 1)
    })
}

fn entries<T: DeserializeOwned>(payload: &[u8]) -> Result<Vec<Entry<T>>, Malformed> {
    serde_json::from_slice(payload).map_err(|_| Malformed)
}

/// Fills `table` with `missing` until `first_id` is its next id, and counts those entries in `skipped`.
fn skip_to<T: Copy>(table: &mut Vec<T>, first_id: u64, missing: T, skipped: &mut usize) -> Result<(), Malformed> {
    let count = (first_id as usize).checked_sub(table.len() + 1).ok_or(Malformed)?;
    *skipped = skipped.checked_add(count).filter(|&total| total <= MAX_MISSING_IDS).ok_or(Malformed)?;
    table.resize(table.len() + count, missing);
    Ok(())
}

impl CatalogBuilder {
    pub fn new() -> Self {
        let mut catalog = Catalog::default();
        catalog.texts.push(Marker::Damaged.name().into());
        Self {
            runs: FxHashMap::default(),
            beginnings: FxHashMap::default(),
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            metrics: FxHashMap::default(),
            modules: catalog.modules.iter().cloned().zip((0..).map(ModuleId)).collect(),
            texts: catalog.texts.iter().cloned().zip((0..).map(TextId)).collect(),
            frames: catalog.frames.iter().cloned().zip((0..).map(FrameId)).collect(),
            tickets: FxHashMap::default(),
            stacks: StackInterner::default(),
            table: TableReader::default(),
            missing_ids: 0,
            catalog,
        }
    }

    /// Takes in one chunk of definitions, and notes in `ids` what the segment's ids stand for.
    pub fn add(&mut self, ids: &mut CatalogIds, kind: u32, payload: &[u8]) -> Result<(), Malformed> {
        match kind {
            kind::RUN => self.add_run(ids, serde_json::from_slice(payload).map_err(|_| Malformed)?),
            kind::PROCESSES => entries(payload)?.into_iter().for_each(|entry| self.add_process(ids, entry)),
            kind::THREADS => entries(payload)?.into_iter().for_each(|entry| self.add_thread(ids, entry)),
            kind::METRICS => {
                for Entry { id, value } in entries(payload)? {
                    ids.metrics.insert(id, intern(&mut self.metrics, &mut self.catalog.metrics, value, Metric::clone));
                }
            }
            kind::MODULES => {
                for Entry { id, value } in entries(payload)? {
                    ids.modules.insert(id, intern(&mut self.modules, &mut self.catalog.modules, value, Module::clone));
                }
            }
            kind::STRINGS | kind::FRAMES | kind::STACKS => self.add_table(ids, kind, payload)?,
            kind::LATE_NAMES => entries(payload)?.into_iter().for_each(|entry| self.add_late_name(ids, entry)),
            _ => {}
        }
        Ok(())
    }

    fn add_run(&mut self, ids: &mut CatalogIds, mut run: Run) {
        // A segment whose first chunk is damaged has a nameless run by now, which this one fills in.
        let id = *self.runs.entry(run.key).or_insert_with(|| {
            ids.run.filter(|&run| Some(run) != ids.earlier_run).unwrap_or_else(|| {
                self.catalog.runs.push(Run::default());
                RunId::from(self.catalog.runs.len() - 1)
            })
        });
        if run.duration > run.start {
            let earliest = self.beginnings.entry(id).or_insert(Beginning::of(&run));
            if run.start < earliest.start {
                *earliest = Beginning::of(&run);
            }
        }
        // A daemon's dumps may have been joined in any order, so an earlier part must not shorten the run.
        let known = &self.catalog.runs[id.index()];
        if known.start > run.start {
            (run.duration, run.paused) = (run.duration.max(known.duration), run.paused.max(known.paused));
        }
        ids.has_unknown_processor = run.processor().is_none();
        self.catalog.runs[id.index()] = run;
        ids.run = Some(id);
    }

    /// The segment's run. If its run chunk is damaged, that is the previous segment's run, or else a new and nameless
    /// one.
    fn run_of(&mut self, ids: &mut CatalogIds) -> RunId {
        ids.run = ids.run.or(ids.earlier_run);
        *ids.run.get_or_insert_with(|| {
            self.catalog.runs.push(Run::default());
            RunId::from(self.catalog.runs.len() - 1)
        })
    }

    /// The entry for a process, which has the name `[damaged]` until a definition is seen.
    fn process(&mut self, run: RunId, id: u32) -> ProcessId {
        let unknown = |_: &_| Process { run, name: Marker::Damaged.name().into(), ..Process::default() };
        intern(&mut self.processes, &mut self.catalog.processes, (run, id), unknown)
    }

    fn add_process(&mut self, ids: &mut CatalogIds, Entry { id, value }: Entry<Process>) {
        let run = self.run_of(ids);
        let parent = value.parent.map(|parent| self.process(run, parent.0));
        let id = self.process(run, id);
        self.catalog.processes[id.index()] = Process { run, parent: parent.filter(|&parent| parent < id), ..value };
    }

    fn add_thread(&mut self, ids: &mut CatalogIds, Entry { id: local, value }: Entry<Thread>) {
        let run = self.run_of(ids);
        let process = self.process(run, value.process.0);
        let id = intern(&mut self.threads, &mut self.catalog.threads, (run, local), |_| Thread::default());
        self.catalog.threads[id.index()] = Thread { process, ..value };
        ids.threads.insert(local, id);
    }

    fn add_table(&mut self, ids: &mut CatalogIds, kind: u32, mut payload: &[u8]) -> Result<(), Malformed> {
        let first_id = take_varint(&mut payload)?;
        let tail = self.table.load(payload)?;
        let skipped = &mut self.missing_ids;
        match kind {
            kind::STRINGS => {
                skip_to(&mut ids.texts, first_id, DAMAGED_TEXT, skipped)?;
                self.add_strings(ids, tail)
            }
            kind::FRAMES => {
                skip_to(&mut ids.frames, first_id, Marker::Damaged.frame(), skipped)?;
                self.add_frames(ids, tail)
            }
            _ => {
                skip_to(&mut ids.stacks, first_id, Marker::Damaged.stack(), skipped)?;
                self.add_stacks(ids)
            }
        }
    }

    fn add_strings(&mut self, ids: &mut CatalogIds, mut tail: &[u8]) -> Result<(), Malformed> {
        for row in 0..self.table.rows() {
            let [len] = self.table.cells(row);
            let text = String::from_utf8_lossy(take_bytes(&mut tail, len)?).into();
            ids.texts.push(intern(&mut self.texts, &mut self.catalog.texts, text, Arc::clone));
        }
        Ok(())
    }

    fn add_frames(&mut self, ids: &mut CatalogIds, mut tail: &[u8]) -> Result<(), Malformed> {
        for row in 0..self.table.rows() {
            let [module, address, offset, symbol_count] = self.table.cells(row);
            if symbol_count == 0 {
                return Err(Malformed);
            }
            let mut symbols = Vec::new();
            for _ in 0..symbol_count {
                let function = self.catalog[ids.text(take_varint(&mut tail)?)].clone();
                let file = self.catalog[ids.text(take_varint(&mut tail)?)].clone();
                symbols.push(Symbol { function, file, line: take_varint(&mut tail)? as u32 });
            }
            let module = ids.modules.get(&(module as u32)).copied().unwrap_or(Marker::Damaged.module());
            let frame = Frame { module, address, function_start: address.wrapping_sub(offset), symbols };
            let id = self.add_frame(ids, frame);
            ids.frames.push(id);
        }
        Ok(())
    }

    fn add_frame(&mut self, ids: &mut CatalogIds, mut frame: Frame) -> FrameId {
        let Symbol { file, line, .. } = &mut frame.symbols[0];
        if **file != *Symbol::TICKET {
            return intern(&mut self.frames, &mut self.catalog.frames, frame, Frame::clone);
        }
        *file = Arc::default();
        let ticket = (self.run_of(ids), std::mem::take(line));
        intern(&mut self.tickets, &mut self.catalog.frames, ticket, |_| frame)
    }

    fn add_late_name(&mut self, ids: &mut CatalogIds, Entry { id, value }: Entry<LateName>) {
        let ticket = (self.run_of(ids), id);
        if let Some(id) = self.tickets.get(&ticket) {
            let frame = &mut self.catalog.frames[id.index()];
            (frame.function_start, frame.symbols[0].function) = (value.function_start, value.function);
        }
    }

    fn add_stacks(&mut self, ids: &mut CatalogIds) -> Result<(), Malformed> {
        for row in 0..self.table.rows() {
            let [distance, frame] = self.table.cells(row);
            let caller = ids.stack((ids.stacks.len() as u64 + 1).checked_sub(distance).ok_or(Malformed)?);
            let damaged = Marker::Damaged.frame();
            ids.stacks.push(self.stacks.push(caller, look_up(&ids.frames, frame, damaged, damaged)));
        }
        self.catalog.stacks.extend(self.stacks.take_new_nodes());
        Ok(())
    }

    pub fn has_run(&self) -> bool {
        !self.catalog.runs.is_empty()
    }

    /// Adds a thread and a metric to own the rows whose own were lost to damage.
    pub fn add_damaged_owner(&mut self) -> (ThreadId, MetricId) {
        let catalog = &mut self.catalog;
        let name = Marker::Damaged.name().to_owned();
        catalog.processes.push(Process { name: name.clone(), placeholder: true, ..Process::default() });
        let process = ProcessId::from(catalog.processes.len() - 1);
        catalog.threads.push(Thread { process, name: name.clone(), ..Thread::default() });
        catalog.metrics.push(Metric { name, unit: Unit::Count });
        ((catalog.threads.len() - 1).into(), (catalog.metrics.len() - 1).into())
    }

    /// What has been defined so far.
    pub fn catalog(&mut self) -> &mut Catalog {
        &mut self.catalog
    }

    /// The catalog, with each run's times counted from the beginning of what the file holds. `segments` learn to shift
    /// their rows alike.
    pub fn finish(mut self, segments: &mut [CatalogIds]) -> Catalog {
        let beginning =
            |(id, run): (usize, &Run)| self.beginnings.get(&id.into()).copied().unwrap_or(Beginning::of(run));
        let beginnings: Vec<_> = self.catalog.runs.iter().enumerate().map(beginning).collect();
        for ids in segments {
            ids.time_zero = ids.run.or(ids.earlier_run).map_or(0, |run| beginnings[run.index()].start);
        }
        rebase(&mut self.catalog, &beginnings);
        self.catalog
    }
}
