//! Stacks, stored as one tree so that they share their outer frames.

use super::{FrameId, ModuleId, StackId};
use rustc_hash::FxHashMap;

/// A frame that stands for missing knowledge. Every catalog starts with one module, frame and stack for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// The root of a stack whose outer frames could not be found.
    Truncated,
    /// The event was counted, but a full buffer cost it its stack.
    Dropped,
    /// CPU time that no sample explains.
    Unsampled,
    /// CPU time in the kernel, where sampling was not permitted.
    KernelUnsampled,
    /// The source takes no stack for this kind of event.
    NoStack,
    /// The part of the file that defined the stack is damaged.
    Damaged,
}

impl Marker {
    pub const ALL: [Self; 6] =
        [Self::Truncated, Self::Dropped, Self::Unsampled, Self::KernelUnsampled, Self::NoStack, Self::Damaged];

    pub fn name(self) -> &'static str {
        match self {
            Self::Truncated => "[truncated]",
            Self::Dropped => "[stack dropped]",
            Self::Unsampled => "[unsampled]",
            Self::KernelUnsampled => "[kernel, not sampled]",
            Self::NoStack => "[no stack]",
            Self::Damaged => "[damaged]",
        }
    }

    pub fn module(self) -> ModuleId {
        ModuleId(self as u32)
    }

    pub fn frame(self) -> FrameId {
        FrameId(self as u32)
    }

    /// The stack that holds this marker alone.
    pub fn stack(self) -> StackId {
        StackId(self as u32 + 1)
    }
}

/// A stack is its innermost frame and the stack of its caller, whose id is always lower.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackNode {
    pub caller: StackId,
    pub frame: FrameId,
}

impl StackId {
    pub const EMPTY: Self = Self(0);
}

/// The nodes that every catalog starts with: a placeholder for the empty stack, then the markers.
pub(super) fn initial_nodes() -> Vec<StackNode> {
    let frames = std::iter::once(FrameId(0)).chain(Marker::ALL.map(Marker::frame));
    frames.map(|frame| StackNode { caller: StackId::EMPTY, frame }).collect()
}

/// Hands out one id for each distinct stack. The nodes that it makes belong at the end of a catalog's `stacks`.
pub struct StackInterner {
    ids: FxHashMap<StackNode, StackId>,
    new_nodes: Vec<StackNode>,
}

impl Default for StackInterner {
    fn default() -> Self {
        let ids = initial_nodes().into_iter().enumerate().skip(1).map(|(id, node)| (node, id.into())).collect();
        Self { ids, new_nodes: Vec::new() }
    }
}

impl StackInterner {
    pub fn push(&mut self, caller: StackId, frame: FrameId) -> StackId {
        let node = StackNode { caller, frame };
        let next = StackId::from(self.ids.len() + 1);
        *self.ids.entry(node).or_insert_with(|| {
            self.new_nodes.push(node);
            next
        })
    }

    pub fn take_new_nodes(&mut self) -> Vec<StackNode> {
        std::mem::take(&mut self.new_nodes)
    }
}
