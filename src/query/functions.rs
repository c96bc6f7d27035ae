//! Functions: what frames at different addresses have in common.

use super::{Entry, Query};
use crate::profile::{Catalog, FrameId, Marker, ModuleId, ModuleKind, StackId};
use rustc_hash::FxHashMap;
use std::ops::Index;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

impl FunctionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One name in one module. An inlined function is a function like any other.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: Arc<str>,
    /// The first module with its path.
    pub module: ModuleId,
    pub kind: ModuleKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Layer {
    User,
    Kernel,
    Modules,
    Idle,
    /// Only in a recording of the whole machine. Elsewhere it counts as the code that it runs.
    Interrupts,
    /// The cost has no stack that could tell.
    Unknown(ModuleId),
}

impl Layer {
    pub fn of(catalog: &Catalog, module: ModuleId) -> Self {
        match catalog[module].kind {
            ModuleKind::User | ModuleKind::Anonymous => Self::User,
            ModuleKind::Kernel | ModuleKind::Bpf => Self::Kernel,
            ModuleKind::KernelModule => Self::Modules,
            ModuleKind::Marker if module == Marker::KernelUnsampled.module() => Self::Kernel,
            ModuleKind::Marker => Self::Unknown(module),
        }
    }

    pub fn name(self, catalog: &Catalog) -> &str {
        match self {
            Self::User => "user",
            Self::Kernel => "kernel",
            Self::Modules => "modules",
            Self::Idle => "idle",
            Self::Interrupts => "interrupts",
            Self::Unknown(marker) => catalog[marker].name(),
        }
    }
}

pub struct Functions {
    list: Vec<Function>,
    /// The functions of all frames, end to end.
    by_frame: Vec<FunctionId>,
    frame_starts: Vec<u32>,
}

impl Functions {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let mut first_with_path = FxHashMap::default();
        let modules: Vec<ModuleId> = (catalog.modules.iter().enumerate())
            .map(|(id, module)| *first_with_path.entry((&module.path, module.kind)).or_insert(ModuleId::from(id)))
            .collect();
        let mut ids = FxHashMap::default();
        let mut functions = Self { list: Vec::new(), by_frame: Vec::new(), frame_starts: vec![0] };
        for frame in &catalog.frames {
            let module = modules[frame.module.index()];
            for symbol in &frame.symbols {
                let id = *ids.entry((module, &*symbol.function)).or_insert_with(|| {
                    functions.list.push(Function { name: symbol.function.clone(), module, kind: catalog[module].kind });
                    FunctionId(functions.list.len() as u32 - 1)
                });
                functions.by_frame.push(id);
            }
            functions.frame_starts.push(functions.by_frame.len() as u32);
        }
        functions
    }

    /// One for each of the frame's symbols, outermost first.
    pub fn of(&self, frame: FrameId) -> &[FunctionId] {
        &self.by_frame[self.frame_starts[frame.index()] as usize..self.frame_starts[frame.index() + 1] as usize]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (FunctionId, &Function)> {
        self.list.iter().enumerate().map(|(id, function)| (FunctionId(id as u32), function))
    }
}

impl Index<FunctionId> for Functions {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.list[id.index()]
    }
}

impl Query<'_> {
    /// The layer of an entry's innermost frame.
    pub fn layer_of(&self, entry: &Entry) -> Layer {
        let catalog = self.catalog;
        let process = &catalog[catalog[entry.thread].process];
        let is_idle = process.pid == 0 && (process.name.starts_with("swapper") || process.name == "[idle]");
        match Layer::of(catalog, catalog[catalog[entry.stack].frame].module) {
            Layer::Kernel if catalog[process.run].recorded.machine && self.is_in_interrupt(entry.stack) => {
                Layer::Interrupts
            }
            layer if !is_idle || layer == Layer::Modules && self.is_in_interrupt(entry.stack) => layer,
            _ => Layer::Idle,
        }
    }

    fn is_in_interrupt(&self, stack: StackId) -> bool {
        let frames = self.catalog.frames_of(stack).map(|frame| &self.catalog[frame]);
        frames.take_while(|frame| self.catalog[frame.module].kind.is_kernel()).any(|frame| {
            let name = &*frame.symbols[0].function;
            matches!(name, "__do_softirq" | "handle_softirqs" | "__common_interrupt") || name.starts_with("__sysvec_")
        })
    }

    pub(super) fn is_in_libc(&self, id: FunctionId) -> bool {
        let name = self.catalog[self.functions[id].module].name();
        ["libc.", "libc-", "libpthread", "ld-musl"].iter().any(|prefix| name.starts_with(prefix))
    }

    /// A stack's functions, innermost first, inlined ones included.
    pub fn functions_of(&self, stack: StackId) -> impl Iterator<Item = FunctionId> + '_ {
        self.catalog.frames_of(stack).flat_map(|frame| self.functions.of(frame).iter().rev().copied())
    }
}
