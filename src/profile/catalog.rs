//! The things that rows refer to.

use super::{
    FrameId, Marker, MetricId, ModuleId, Process, ProcessId, Run, RunId, StackId, StackNode, TextId, Thread, ThreadId,
    stacks,
};
use serde::{Deserialize, Serialize};
use std::ops::Index;
use std::sync::Arc;

/// Everything that rows refer to. It can be indexed by any id, and every id in a catalog, or in the rows that come with
/// it, is in range.
#[derive(Clone, Debug)]
pub struct Catalog {
    pub runs: Vec<Run>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub metrics: Vec<Metric>,
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<StackNode>,
    /// Paths, names of marks, reasons and other strings. The first is empty.
    pub texts: Vec<Arc<str>>,
}

impl Default for Catalog {
    fn default() -> Self {
        let module =
            |marker: Marker| Module { kind: ModuleKind::Marker, path: marker.name().into(), ..Module::default() };
        let frame = |marker: Marker| Frame {
            module: marker.module(),
            address: 0,
            function_start: 0,
            symbols: vec![Symbol::named(marker.name())],
        };
        Self {
            runs: Vec::new(),
            processes: Vec::new(),
            threads: Vec::new(),
            metrics: Vec::new(),
            modules: Marker::ALL.map(module).into(),
            frames: Marker::ALL.map(frame).into(),
            stacks: stacks::initial_nodes(),
            texts: vec!["".into()],
        }
    }
}

impl Catalog {
    /// The run that a thread belongs to.
    pub fn run_of(&self, thread: ThreadId) -> &Run {
        &self[self[self[thread].process].run]
    }

    /// A stack's frames, innermost first: kernel frames, then user frames.
    pub fn frames_of(&self, mut stack: StackId) -> impl Iterator<Item = FrameId> + '_ {
        std::iter::from_fn(move || {
            (stack != StackId::EMPTY).then(|| {
                let node = self[stack];
                stack = node.caller;
                node.frame
            })
        })
    }
}

macro_rules! index_by {
    ($($id:ty => $table:ident: $item:ty),* $(,)?) => {$(
        impl Index<$id> for Catalog {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }
    )*};
}

index_by!(
    RunId => runs: Run,
    ProcessId => processes: Process,
    ThreadId => threads: Thread,
    MetricId => metrics: Metric,
    ModuleId => modules: Module,
    FrameId => frames: Frame,
    StackId => stacks: StackNode,
    TextId => texts: Arc<str>,
);

/// What a sample's weight measures. Metrics that other rows imply, such as `wait`, have no entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Metric {
    pub name: String,
    pub unit: Unit,
}

impl Metric {
    /// The name of the metric whose samples explain on-CPU time.
    pub const CPU: &str = "cpu";
    /// With this before its name, a metric holds the costs of edges. Each of its stacks is a caller and a callee, and
    /// counts in no total.
    pub const EDGE_PREFIX: &str = "edge of ";
    /// Where rows are sums, the metric with this before its name holds how many samples each sum has.
    pub const SAMPLES_PREFIX: &str = "samples of ";

    /// Whether it only says more about another metric, and is not shown itself.
    pub fn is_auxiliary(name: &str) -> bool {
        name.starts_with(Self::EDGE_PREFIX) || name.starts_with(Self::SAMPLES_PREFIX)
    }
}

/// What a metric's numbers are in. A unit that only a newer wallprof knows reads as a count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Nanoseconds,
    Bytes,
    #[default]
    #[serde(other)]
    Count,
}

/// A program, a library, the kernel, or any other thing that holds code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Module {
    pub kind: ModuleKind,
    /// The path as the target saw it. Modules without a file have a bracketed name: `[kernel]`, `[ext4]`, `[vdso]`.
    pub path: String,
    /// In hexadecimal; empty if there is none.
    pub build_id: String,
    /// Whether it lacks a table of local names, so that most of its functions go by address.
    pub stripped: bool,
    /// Set for a script's file. Its frames have lines in place of addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<Language>,
    /// It holds the code that runs scripts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_interpreter: bool,
}

/// What a script is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Python,
    Java,
    #[serde(rename = "javascript")]
    JavaScript,
    /// One that only a newer wallprof knows.
    #[serde(other)]
    Unknown,
}

impl Language {
    /// What follows the name of a function in trees and folded stacks.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Python => "_[py]",
            Self::Java => "_[j]",
            Self::JavaScript => "_[js]",
            Self::Unknown => "",
        }
    }
}

impl Module {
    /// The names of HotSpot's file, and of the one that starts it in `java`.
    pub const JVM: &str = "libjvm.so";
    pub const JVM_LAUNCHER: &str = "libjli.so";

    /// Whether it is glibc or musl.
    pub fn is_c_library(&self) -> bool {
        let name = self.name();
        ["libc.", "libc-", "libpthread", "ld-musl"].iter().any(|prefix| name.starts_with(prefix))
    }

    /// The last part of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModuleKind {
    Kernel,
    KernelModule,
    Bpf,
    /// Executable memory without a file, such as a JIT compiler's.
    Anonymous,
    /// Holds one [`Marker`] frame.
    Marker,
    #[default]
    #[serde(other)]
    User,
}

impl ModuleKind {
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::KernelModule | Self::Bpf)
    }
}

/// One code address, and the functions that it lies in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub module: ModuleId,
    /// The ELF virtual address where the module has a file. For a caller it is the last byte of the call.
    pub address: u64,
    /// Where the symbol or unwind entry around `address` starts, or `address` itself if none does.
    pub function_start: u64,
    /// The function that owns the code, then those inlined into it. There is always at least one.
    pub symbols: Vec<Symbol>,
}

/// A function, and a place in its source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Symbol {
    /// The demangled name, or `module+0xSTART` for a function with no name.
    pub function: Arc<str>,
    /// Empty if unknown.
    pub file: Arc<str>,
    /// Zero if unknown.
    pub line: u32,
}

impl Symbol {
    /// Stands in for the file of a frame whose name may come later, as with code from a JIT compiler. The symbol's line
    /// is then a ticket: a number that the late name refers to. Readers clear both.
    pub const TICKET: &str = "[ticket]";

    pub fn named(function: &str) -> Self {
        Self { function: function.into(), file: Arc::default(), line: 0 }
    }
}
