//! Builds small recordings in memory, for tests of everything that reads one.

use super::{CallTree, Filter, Label, Measure, Query, Split};
use crate::profile::*;

pub struct Fixture {
    pub run: Run,
    pub catalog: Catalog,
    pub rows: Rows,
    /// These join `rows` when they are written, so that a test can still change them.
    syscalls: Vec<Syscall>,
    stacks: StackInterner,
}

impl Fixture {
    /// A finished run of 10 seconds that recorded everything.
    pub fn new() -> Self {
        let metrics = vec![Metric::CPU.into()];
        let recorded = Recorded {
            metrics,
            kernel: true,
            switches: true,
            syscalls: true,
            heap: true,
            calls: true,
            ..Recorded::default()
        };
        let run = Run { key: 1, duration: 10_000_000_000, closed: true, recorded, ..Run::default() };
        let mut catalog = Catalog::default();
        catalog.metrics.push(Metric { name: Metric::CPU.into(), unit: Unit::Nanoseconds });
        Self { run, catalog, rows: Rows::default(), syscalls: Vec::new(), stacks: StackInterner::default() }
    }

    /// Returns the main thread. Pids and tids count up from 100.
    pub fn process(&mut self, command: &str, parent: Option<ThreadId>) -> ThreadId {
        let command: Vec<String> = command.split(' ').map(Into::into).collect();
        self.catalog.processes.push(Process {
            pid: 100 + self.catalog.threads.len() as u32,
            parent: parent.map(|thread| self.catalog[thread].process),
            name: command[0].rsplit('/').next().unwrap().into(),
            command,
            ..Process::default()
        });
        let process = ProcessId::from(self.catalog.processes.len() - 1);
        self.add_thread(process, &self.catalog[process].name.clone())
    }

    pub fn thread(&mut self, sibling: ThreadId, name: &str) -> ThreadId {
        self.add_thread(self.catalog[sibling].process, name)
    }

    fn add_thread(&mut self, process: ProcessId, name: &str) -> ThreadId {
        let tid = 100 + self.catalog.threads.len() as u32;
        self.catalog.threads.push(Thread { process, tid, name: name.into(), ..Thread::default() });
        ThreadId::from(self.catalog.threads.len() - 1)
    }

    /// Frames are separated by spaces, root first. `k:` marks a kernel frame, `a/b` inlines `b` into `a`, `f@7` is
    /// on line 7, and `[truncated]` is the marker.
    pub fn stack(&mut self, path: &str) -> StackId {
        let mut stack = StackId::EMPTY;
        for word in path.split_terminator(' ') {
            let frame = if word == "[truncated]" { Marker::Truncated.frame() } else { self.frame(word) };
            stack = self.stacks.push(stack, frame);
        }
        self.catalog.stacks.extend(self.stacks.take_new_nodes());
        stack
    }

    fn frame(&mut self, word: &str) -> FrameId {
        let (kind, path, names) = match word.strip_prefix("k:") {
            Some(names) => (ModuleKind::Kernel, "[kernel]", names),
            None => (ModuleKind::User, "/bin/app", word),
        };
        let module = intern(&mut self.catalog.modules, Module { kind, path: path.into(), ..Module::default() }).into();
        let symbols = names.split('/').map(|name| match name.split_once('@') {
            Some((name, line)) => {
                Symbol { file: "/src/app.c".into(), line: line.parse().unwrap(), ..Symbol::named(name) }
            }
            None => Symbol::named(name),
        });
        let address = crc32fast::hash(word.as_bytes()).into();
        let frame = Frame { module, address, function_start: address, symbols: symbols.collect() };
        intern(&mut self.catalog.frames, frame).into()
    }

    pub fn text(&mut self, text: &str) -> TextId {
        intern(&mut self.catalog.texts, text.into()).into()
    }

    pub fn sample(&mut self, time: u64, thread: ThreadId, path: &str, weight: u64) {
        let stack = self.stack(path);
        self.rows.samples.push(Sample { time, thread, stack, weight, ..Sample::default() });
    }

    pub fn slice(&mut self, start: u64, thread: ThreadId, cpu: u32, duration: u64) {
        self.rows.slices.push(Slice { start, thread, cpu, duration });
    }

    pub fn wait(&mut self, start: u64, thread: ThreadId, path: &str, blocked: u64, runqueue: u64) -> &mut Wait {
        let stack = self.stack(path);
        self.rows.waits.push_mut(Wait { start, thread, stack, blocked, runqueue, switches: 1, ..Wait::default() })
    }

    pub fn syscall(&mut self, start: u64, thread: ThreadId, path: &str, number: u32, duration: u64) -> &mut Syscall {
        let stack = self.stack(path);
        self.syscalls.push_mut(Syscall { start, thread, stack, number, duration, calls: 1, ..Syscall::default() })
    }

    /// A span that is named after the last function of `path`. Add those of a thread in the order of their ends.
    pub fn span(&mut self, start: u64, thread: ThreadId, path: &str, duration: u64) {
        let (kind, stack) = (IntervalKind::Span, self.stack(path));
        let object = self.text(path.rsplit(' ').next().unwrap());
        self.run.recorded.intervals = vec![kind];
        self.rows.intervals.push(Interval { kind, thread, start, duration, stack, object });
    }

    /// A positive change is one allocation, and a negative one is one free.
    pub fn heap(&mut self, time: u64, thread: ThreadId, path: &str, change: i64) {
        let row = HeapChange { time, thread, stack: self.stack(path), ..HeapChange::default() };
        self.rows.heap.push(match change {
            0.. => HeapChange { allocations: 1, allocated_bytes: change.unsigned_abs(), ..row },
            _ => HeapChange { frees: 1, freed_bytes: change.unsigned_abs(), ..row },
        });
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut rows = self.rows.clone();
        rows.syscalls.extend(self.syscalls.iter().cloned());
        self.bytes_of_batches(&[rows])
    }

    /// Each batch gets chunks of its own.
    pub fn bytes_of_batches(&self, batches: &[Rows]) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new()).unwrap();
        (0..self.catalog.processes.len()).for_each(|id| writer.process_changed(id.into()));
        (0..self.catalog.threads.len()).for_each(|id| writer.thread_changed(id.into()));
        batches.iter().for_each(|rows| writer.write(&self.run, &self.catalog, rows).unwrap());
        writer.into_inner()
    }

    pub fn profile(&self) -> Profile {
        Profile::from_bytes(self.bytes()).unwrap()
    }

    /// The lines of folded output.
    pub fn folded_with(&self, metric: &str, filter: Filter, split: Split) -> Vec<String> {
        let profile = self.profile();
        let query = Query::new(&profile, filter).unwrap();
        let weights = query.weights_split(&Measure::find(query.catalog, Some(metric)).unwrap(), split).unwrap();
        let mut out = Vec::new();
        crate::formats::folded::write(&CallTree::new(&query, &weights, &Label::Command.all(query.catalog)), &mut out)
            .unwrap();
        String::from_utf8(out).unwrap().lines().map(Into::into).collect()
    }

    pub fn folded(&self, metric: &str) -> Vec<String> {
        self.folded_with(metric, Filter::default(), Split::None)
    }

    pub fn folded_during(&self, metric: &str, time: &str) -> Vec<String> {
        self.folded_with(metric, Filter { time: Some(time.parse().unwrap()), ..Filter::default() }, Split::None)
    }
}

fn intern<T: PartialEq>(table: &mut Vec<T>, item: T) -> usize {
    table.iter().position(|held| *held == item).unwrap_or_else(|| {
        table.push(item);
        table.len() - 1
    })
}
