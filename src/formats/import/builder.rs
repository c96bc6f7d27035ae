//! Builds a profile from names and numbers, within a bound on memory.

use crate::profile::*;
use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

/// The metric of formats that count without saying what.
pub const SAMPLES: &str = "samples";
pub const MAX_DEPTH: usize = 100_000;
const MAX_METRICS: usize = 1000;
const MAX_TABLES_MIB: usize = 512;
const ROWS_PER_BATCH: usize = 1 << 16;
const UNKNOWN: &str = "[unknown]";

/// About what one entry of each table takes, with its index.
const STACK_BYTES: usize = 64;
const TEXT_BYTES: usize = 80;
const FRAME_BYTES: usize = 256;
const SYMBOL_BYTES: usize = 96;
const OTHER_BYTES: usize = 1024;

/// A profile under construction. Its methods for names, tasks, frames and stacks return the same id for the same input.
pub struct Builder {
    pub run: Run,
    pub catalog: Catalog,
    rows: Rows,
    writer: Writer<Vec<u8>>,
    stacks: StackInterner,
    texts: FxHashSet<Arc<str>>,
    modules: FxHashMap<String, ModuleId>,
    frames: FxHashMap<Frame, FrameId>,
    processes: FxHashMap<(u32, Arc<str>), ProcessId>,
    threads: FxHashMap<(ProcessId, u32), ThreadId>,
    spent: usize,
}

impl Builder {
    /// `totals` is set for a format that holds sums, and not single samples.
    pub fn new(source: &str, totals: Option<Shape>) -> Result<Self> {
        let totals = totals.map(|shape| Totals { shape, sample_counts: vec![SAMPLES.into()] });
        let key = RandomState::new().hash_one(source);
        let (catalog, rows, stacks, texts, modules, frames, processes, threads) = Default::default();
        let (run, writer) = (Run { key, source: source.into(), totals, ..Run::default() }, Writer::new(Vec::new())?);
        Ok(Self { run, catalog, rows, writer, stacks, texts, modules, frames, processes, threads, spent: 0 })
    }

    /// Counts memory against the limit, and fails once that is passed. Importers count their own tables here too.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes;
        if self.spent > MAX_TABLES_MIB << 20 {
            bail!("its distinct stacks and names take over {MAX_TABLES_MIB} MiB, the limit");
        }
        Ok(())
    }

    pub fn note(&mut self, note: impl Into<Option<String>>) {
        self.run.notes.extend(note.into());
    }

    pub fn text(&mut self, text: &str) -> Result<Arc<str>> {
        if let Some(known) = self.texts.get(text) {
            return Ok(known.clone());
        }
        self.spend(TEXT_BYTES + 3 * text.len())?;
        let text: Arc<str> = text.into();
        self.texts.insert(text.clone());
        Ok(text)
    }

    pub fn metric(&mut self, name: &str, unit: Unit) -> Result<MetricId> {
        // Every view takes `cpu` for nanoseconds.
        let name = if name == Metric::CPU && unit != Unit::Nanoseconds { "cpu-count" } else { name };
        let metrics = &mut self.catalog.metrics;
        if let Some(index) = metrics.iter().position(|metric| metric.name == name) {
            return Ok(index.into());
        }
        if metrics.len() == MAX_METRICS {
            bail!("it has over {MAX_METRICS} metrics, the limit");
        }
        metrics.push(Metric { name: name.into(), unit });
        self.spend(3 * name.len())?;
        if !Metric::is_auxiliary(name) {
            self.run.recorded.metrics.push(name.into());
        }
        Ok((self.catalog.metrics.len() - 1).into())
    }

    /// The process with this pid and name. With neither, it is the placeholder that owns all costs of a format without
    /// processes.
    pub fn process(&mut self, pid: u32, name: &str) -> Result<ProcessId> {
        let key = (pid, self.text(name)?);
        if let Some(&id) = self.processes.get(&key) {
            return Ok(id);
        }
        self.spend(OTHER_BYTES + 3 * name.len())?;
        let (id, placeholder) = (self.catalog.processes.len().into(), pid == 0 && name.is_empty());
        self.catalog.processes.push(Process { pid, name: name.into(), placeholder, ..Process::default() });
        self.processes.insert(key, id);
        Ok(id)
    }

    pub fn thread(&mut self, process: ProcessId, tid: u32, name: &str) -> Result<ThreadId> {
        if let Some(&id) = self.threads.get(&(process, tid)) {
            return Ok(id);
        }
        self.spend(OTHER_BYTES + 3 * name.len())?;
        let id = self.catalog.threads.len().into();
        self.catalog.threads.push(Thread { process, tid, name: name.into(), ..Thread::default() });
        self.threads.insert((process, tid), id);
        Ok(id)
    }

    pub fn main_thread(&mut self, pid: u32, name: &str) -> Result<ThreadId> {
        let process = self.process(pid, name)?;
        self.thread(process, pid, name)
    }

    /// The module at a path. An empty path is an unknown module. The kernel and its modules are known by their names.
    pub fn module(&mut self, path: &str) -> Result<ModuleId> {
        if let Some(&id) = self.modules.get(path) {
            return Ok(id);
        }
        self.spend(OTHER_BYTES + 4 * path.len())?;
        let ((kind, name), id) = (classify(path), self.catalog.modules.len().into());
        self.run.recorded.kernel |= kind.is_kernel();
        self.catalog.modules.push(Module { kind, path: name, ..Module::default() });
        self.modules.insert(path.into(), id);
        Ok(id)
    }

    pub fn symbol(&mut self, function: &str, file: &str, line: u32) -> Result<Symbol> {
        let function = self.text(if function.is_empty() { UNKNOWN } else { function })?;
        Ok(Symbol { function, file: self.text(file)?, line })
    }

    pub fn frame(&mut self, frame: Frame) -> Result<FrameId> {
        if let Some(&id) = self.frames.get(&frame) {
            return Ok(id);
        }
        if let [symbol] = &frame.symbols[..]
            && let Some(marker) = Marker::ALL.iter().find(|marker| marker.name() == &*symbol.function)
        {
            return Ok(marker.frame());
        }
        self.spend(FRAME_BYTES + frame.symbols.len() * SYMBOL_BYTES)?;
        let id = self.catalog.frames.len().into();
        self.catalog.frames.push(frame.clone());
        self.frames.insert(frame, id);
        Ok(id)
    }

    pub fn named_frame(&mut self, module: ModuleId, function: &str) -> Result<FrameId> {
        let symbols = vec![self.symbol(function, "", 0)?];
        self.frame(Frame { module, address: 0, function_start: 0, symbols })
    }

    /// The stack of these frames, of which the outermost comes first. No frames give `[no stack]`.
    pub fn stack(&mut self, frames: impl ExactSizeIterator<Item = FrameId>) -> Result<StackId> {
        if frames.len() > MAX_DEPTH {
            bail!("a stack has over {MAX_DEPTH} frames, the limit");
        }
        let stack = frames.fold(StackId::EMPTY, |caller, frame| self.stacks.push(caller, frame));
        let new_nodes = self.stacks.take_new_nodes();
        self.spend(new_nodes.len() * STACK_BYTES)?;
        self.catalog.stacks.extend(new_nodes);
        Ok(if stack == StackId::EMPTY { Marker::NoStack.stack() } else { stack })
    }

    pub fn sample(&mut self, sample: Sample) -> Result<()> {
        self.rows.samples.push(sample);
        self.write_if_full()
    }

    /// Adds a sum that has no time, as formats without single samples hold.
    pub fn total(&mut self, thread: ThreadId, stack: StackId, metric: MetricId, weight: u64) -> Result<()> {
        if weight == 0 {
            return Ok(());
        }
        self.sample(Sample { time: 0, thread, cpu: UNKNOWN_CPU, stack, metric, weight })
    }

    /// Adds a count of calls. `edge` is a stack of the caller and the callee.
    pub fn calls(&mut self, thread: ThreadId, edge: StackId, calls: u64) -> Result<()> {
        if calls > 0 {
            self.run.recorded.calls = true;
            self.rows.calls.push(CallCount { time: 0, thread, stack: edge, calls });
        }
        self.write_if_full()
    }

    pub fn lost(&mut self, count: u64, reason: &str) {
        self.catalog.texts.push(reason.into());
        let reason = (self.catalog.texts.len() - 1).into();
        self.rows.losses.push(Loss { time: 0, kind: LossKind::LostEvents, count, reason });
    }

    fn write_if_full(&mut self) -> Result<()> {
        if self.rows.count() >= ROWS_PER_BATCH {
            self.writer.write(&self.run, &self.catalog, &std::mem::take(&mut self.rows))?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Profile> {
        self.run.closed = true;
        self.writer.write(&self.run, &self.catalog, &self.rows)?;
        drop((self.catalog, self.stacks, self.frames, self.texts));
        Ok(Profile::from_bytes(self.writer.into_inner())?)
    }
}

fn classify(path: &str) -> (ModuleKind, String) {
    const USER_REGIONS: [&str; 8] = ["vdso", "vdso32", "vsyscall", "heap", "stack", "anon", "uprobes", "unknown"];
    let name = path.rsplit('/').next().unwrap_or(path);
    let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    let is_word = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if ["[kernel]", "[kernel.", "vmlinux"].iter().any(|start| name.starts_with(start)) || path == "/boot/kernel/kernel"
    {
        (ModuleKind::Kernel, "[kernel]".into())
    } else if let Some(stem) = [".ko", ".ko.xz", ".ko.zst", ".ko.gz"].iter().find_map(|end| name.strip_suffix(end)) {
        (ModuleKind::KernelModule, format!("[{stem}]"))
    } else if bracketed == Some("bpf") {
        (ModuleKind::Bpf, name.into())
    } else if bracketed.is_some_and(|word| is_word(word) && !USER_REGIONS.contains(&word)) {
        (ModuleKind::KernelModule, name.into())
    } else {
        (ModuleKind::User, if path.is_empty() { UNKNOWN } else { path }.into())
    }
}
