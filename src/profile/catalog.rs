//! The things that rows refer to.

use super::{
    FrameId, Marker, MetricId, ModuleId, Process, ProcessId, Run, RunId, StackId, StackNode, TextId, Thread, ThreadId,
    stacks,
};
use serde::{Deserialize, Serialize};
use std::ops::Index;
use std::sync::Arc;

/// Index it by any id. Every id in a catalog, and in the rows that come with it, is in range.
#[derive(Clone, Debug)]
pub struct Catalog {
    pub runs: Vec<Run>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub metrics: Vec<Metric>,
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<StackNode>,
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
    /// Before a metric's name, it names the cost of calls. Each such stack is one edge, and in no total.
    pub const EDGE_PREFIX: &str = "edge of ";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Nanoseconds,
    Bytes,
    #[default]
    #[serde(other)]
    Count,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Module {
    pub kind: ModuleKind,
    /// As the target saw it. Modules without a file have a bracketed name: `[kernel]`, `[ext4]`, `[vdso]`.
    pub path: String,
    /// In hexadecimal; empty if there is none.
    pub build_id: String,
    /// No table of local names was found, so most of its functions go by address.
    pub stripped: bool,
}

impl Module {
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
    /// Never empty. The function that owns the code comes first, then those inlined into it.
    pub symbols: Vec<Symbol>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Symbol {
    /// Demangled; `module+0xSTART` for a function with no name.
    pub function: Arc<str>,
    /// Empty if unknown.
    pub file: Arc<str>,
    /// Zero if unknown.
    pub line: u32,
}

impl Symbol {
    /// As the file of a frame that is being written: its line is a ticket, by which the frame can be named later.
    /// Readers clear both.
    pub const TICKET: &str = "[ticket]";

    pub fn named(function: &str) -> Self {
        Self { function: function.into(), file: Arc::default(), line: 0 }
    }
}
