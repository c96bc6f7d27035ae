//! Names each program that the runtime library did not reach, and says why.

use crate::events::Mapping;
use crate::profile::LossKind;
use crate::resolve::output::Output;
use rustc_hash::FxHashMap;

/// A program that has not yet reported all that is wanted, and the clues to why it may never do so.
#[derive(Default)]
pub struct Awaited {
    name: String,
    was_running: bool,
    /// The path of the first file that it mapped, which is its executable.
    first_file: Vec<u8>,
    vdso_time: Option<u64>,
    has_loader: bool,
    is_go: bool,
    is_32_bit: bool,
    has_library: bool,
    /// The library runs in it, but cannot see its heap.
    has_greeted: bool,
    has_heap_probes: bool,
    has_go_probes: bool,
}

/// Go's allocator never calls `malloc`, so the library's greeting says nothing of it.
#[derive(Default)]
struct GoHeap {
    file_name: String,
    has_probes: bool,
}

const GO_HEAP_ADVICE: &str = "only uprobes see it; record as root with --uprobes or -p, or use Go's runtime/pprof";

/// What the runtime library is wanted for.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    pub heap: bool,
    pub calls: bool,
}

/// Watches each program from its start, and names it in a loss if it ends without having reported.
#[derive(Default)]
pub struct Missed {
    pub expected: Expected,
    /// By pid.
    awaited: FxHashMap<u32, Awaited>,
    go_heaps: FxHashMap<u32, GoHeap>,
}

impl Awaited {
    fn reason(&self) -> &'static str {
        match self {
            Self { was_running: true, .. } => "it was running already, so nothing could be preloaded",
            Self { is_32_bit: true, .. } => {
                "it is a 32-bit program, which cannot load wallprof's library; as root, uprobes see its malloc if that \
                 has a symbol, and --calls=REGEX counts calls"
            }
            Self { has_loader: false, has_go_probes: true, .. } => {
                "its C code is static, and has no symbols for uprobes"
            }
            Self { has_loader: false, is_go: true, .. } => {
                "it is a static Go program, which loads no library; as root, count calls with --calls=REGEX"
            }
            Self { has_loader: false, has_greeted: true, .. } => {
                "it was linked without the flags that `wallprof runtime` prints"
            }
            Self { has_loader: false, .. } => "it is static; link it with `wallprof runtime`",
            Self { has_greeted: true, .. } => "its executable has a malloc of its own; as root, add --uprobes",
            Self { has_library: true, .. } => {
                "it ended before it reached wallprof, or `ulimit -v` kept it from mapping the shared memory"
            }
            _ => {
                "its environment was cleared, or its sandbox, its credentials or a 32-bit parent kept it from preloading"
            }
        }
    }
}

impl Missed {
    /// A program starts, or is found already running.
    pub fn begin(&mut self, pid: u32, name: &[u8], was_running: bool) {
        if self.expected.heap || self.expected.calls {
            let name = String::from_utf8_lossy(name).into();
            self.awaited.entry(pid).or_insert(Awaited { name, was_running, ..Awaited::default() });
        }
    }

    /// Learns from a mapping whether the program has a dynamic loader, and whether that loaded our library.
    pub fn mapped(&mut self, pid: u32, mapping: &Mapping, time: u64) {
        if let Some(awaited) = self.awaited.get_mut(&pid) {
            let file_name = mapping.file_name();
            // Every program that was started through /proc/self/exe has this name.
            if awaited.name == "exe" {
                awaited.name = String::from_utf8_lossy(file_name).into();
            }
            awaited.vdso_time = awaited.vdso_time.or(mapping.is_vdso().then_some(time));
            awaited.is_32_bit |= mapping.is_vdso() && mapping.start <= u32::MAX.into();
            if awaited.first_file.is_empty() && mapping.has_file() {
                awaited.first_file = mapping.path.into();
            }
            // The kernel maps the executable, its loader if it has one, and then the vDSO. No other file comes so
            // early.
            let is_early = awaited.vdso_time.is_none_or(|vdso_time| time <= vdso_time);
            let is_second_file = mapping.has_file() && mapping.path != awaited.first_file;
            awaited.has_library |= mapping.is_runtime_library();
            awaited.has_loader |= (is_second_file && is_early) || awaited.has_library || file_name.starts_with(b"ld-");
        }
    }

    pub fn found_go(&mut self, pid: u32, mapping: &Mapping) {
        self.awaited.entry(pid).and_modify(|awaited| awaited.is_go = true);
        if self.expected.heap {
            self.go_heaps.entry(pid).or_default().file_name = String::from_utf8_lossy(mapping.file_name()).into();
        }
    }

    pub fn cover_go_heap(&mut self, pid: u32) {
        self.awaited.entry(pid).and_modify(|awaited| awaited.has_go_probes = true);
        self.go_heaps.entry(pid).or_default().has_probes = true;
    }

    /// The program has ended. Names it in a loss if it had Go code whose allocations were not seen.
    pub fn end_go(&mut self, pid: u32, time: u64, output: &mut Output) {
        if let Some(GoHeap { file_name, has_probes: false }) = self.go_heaps.remove(&pid) {
            output.loss(time, LossKind::MissedProcesses, 1, &format!("no Go heap for {file_name}: {GO_HEAP_ADVICE}"));
        }
    }

    /// The runtime library has reported from inside the program.
    pub fn greeted(&mut self, pid: u32, sees_heap: bool) {
        let awaited = self.take(pid).and_then(|awaited| self.after_greeting(awaited, sees_heap));
        self.awaited.extend(awaited.map(|awaited| (pid, awaited)));
    }

    /// Gives `None` if the greeting is all that was wanted.
    pub fn after_greeting(&self, awaited: Awaited, sees_heap: bool) -> Option<Awaited> {
        (self.expected.heap && !sees_heap).then_some(Awaited { has_greeted: true, ..awaited })
    }

    pub fn cover_heap(&mut self, pid: u32) {
        if let Some(awaited) = self.awaited.get_mut(&pid) {
            awaited.has_heap_probes = true;
        }
    }

    /// The program has ended. What this gives goes to `report`, once no greeting can be on its way any more.
    pub fn take(&mut self, pid: u32) -> Option<Awaited> {
        self.awaited.remove(&pid)
    }

    pub fn report(&self, awaited: &Awaited, time: u64, output: &mut Output) {
        // A Go program without probes has a loss of its own, with better advice.
        let lacks_heap = self.expected.heap && !awaited.has_heap_probes && (!awaited.is_go || awaited.has_go_probes);
        let lacking = match (lacks_heap, self.expected.calls && !awaited.has_greeted) {
            (true, true) => "heap or call counts",
            (true, false) => "heap",
            (false, true) => "call counts",
            (false, false) => return,
        };
        let reason = format!("no {lacking} for {}: {}", awaited.name, awaited.reason());
        output.loss(time, LossKind::MissedProcesses, 1, &reason);
    }

    pub fn end_all(&mut self, time: u64, output: &mut Output) {
        Vec::from_iter(self.go_heaps.keys().copied()).into_iter().for_each(|pid| self.end_go(pid, time, output));
        std::mem::take(&mut self.awaited).values().for_each(|awaited| self.report(awaited, time, output));
    }
}
