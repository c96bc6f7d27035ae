//! Layers: whether a cost fell in user code, in the kernel, or in an idle CPU.

use crate::profile::{Catalog, Marker, ModuleId, ModuleKind, StackId};
use crate::query::{Entry, Query};
use std::hash::Hash;

/// The part of the system that a cost fell in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Layer {
    User,
    Kernel,
    /// Kernel modules.
    Modules,
    Idle,
    /// Set apart only in a recording of the whole machine. Elsewhere an interrupt counts as kernel or module code.
    Interrupts,
    /// The cost has a marker in place of a stack. This is the marker's module.
    Unknown(ModuleId),
}

impl Layer {
    /// The layer of a module's code. Idle time and interrupts need the whole entry: see [`layer_of`].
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

/// The layer of an entry's innermost frame, unless the entry is in an interrupt or belongs to an idle CPU.
pub fn layer_of(query: &Query, entry: &Entry) -> Layer {
    let catalog = query.catalog;
    let process = &catalog[catalog[entry.thread].process];
    let is_idle = process.pid == 0 && (process.name.starts_with("swapper") || process.name == "[idle]");
    match Layer::of(catalog, catalog[catalog[entry.stack].frame].module) {
        Layer::Kernel if catalog[process.run].recorded.machine && is_in_interrupt(query, entry.stack) => {
            Layer::Interrupts
        }
        layer if !is_idle || layer == Layer::Modules && is_in_interrupt(query, entry.stack) => layer,
        _ => Layer::Idle,
    }
}

fn is_in_interrupt(query: &Query, stack: StackId) -> bool {
    let frames = query.catalog.frames_of(stack).map(|frame| &query.catalog[frame]);
    frames.take_while(|frame| query.catalog[frame.module].kind.is_kernel()).any(|frame| {
        let name = &*frame.symbols[0].function;
        matches!(name, "__do_softirq" | "handle_softirqs" | "__common_interrupt" | "do_interrupt_handler")
            || name.starts_with("__sysvec_")
    })
}
