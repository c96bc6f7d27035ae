//! Stacks, stored as one tree so that they share their outer frames.

use super::trie::Trie;
use super::{FrameId, ModuleId, StackId};

/// A frame that stands for missing knowledge. Every catalog starts with one module, frame and stack for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// The root of a stack whose outer frames could not be found.
    Truncated,
    /// The event was counted, but its stack was dropped because the buffer was full.
    Dropped,
    /// CPU time that no sample explains.
    Unsampled,
    /// CPU time in the kernel, where sampling was not permitted.
    KernelUnsampled,
    /// The source takes no stack for this kind of event.
    NoStack,
    /// The part of the file that defined the stack is damaged.
    Damaged,
    /// Memory that was resident before the recording began.
    ResidentBefore,
    /// Resident memory that a child has from its parent, and has not written to.
    Inherited,
    /// The rest of the kernel's count of resident memory.
    OtherResident,
}

impl Marker {
    pub const ALL: [Self; 9] = [
        Self::Truncated,
        Self::Dropped,
        Self::Unsampled,
        Self::KernelUnsampled,
        Self::NoStack,
        Self::Damaged,
        Self::ResidentBefore,
        Self::Inherited,
        Self::OtherResident,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Truncated => "[truncated]",
            Self::Dropped => "[stack dropped]",
            Self::Unsampled => "[unsampled]",
            Self::KernelUnsampled => "[kernel, not sampled]",
            Self::NoStack => "[no stack]",
            Self::Damaged => "[damaged]",
            Self::ResidentBefore => "[resident before]",
            Self::Inherited => "[inherited at fork]",
            Self::OtherResident => "[other resident]",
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
    ids: Trie,
    new_nodes: Vec<StackNode>,
}

impl Default for StackInterner {
    fn default() -> Self {
        let ids = initial_nodes().into_iter().skip(1).map(|node| (node.caller.0, node.frame.0)).collect();
        Self { ids, new_nodes: Vec::new() }
    }
}

impl StackInterner {
    /// The stack that has `frame` called from `caller`.
    #[inline]
    pub fn push(&mut self, caller: StackId, frame: FrameId) -> StackId {
        StackId(self.ids.child(caller.0, frame.0, || self.new_nodes.push(StackNode { caller, frame })))
    }

    /// As `push`, if that stack was made before.
    #[inline]
    pub fn find(&self, caller: StackId, frame: FrameId) -> Option<StackId> {
        self.ids.find(caller.0, frame.0).map(StackId)
    }

    /// A stack's frames, root first.
    pub fn frames_of(&mut self, stack: StackId) -> Vec<FrameId> {
        let nodes = std::iter::successors(self.ids.origin(stack.0), |&(caller, _)| self.ids.origin(caller));
        let mut frames = Vec::from_iter(nodes.map(|(_, frame)| FrameId(frame)));
        frames.reverse();
        frames
    }

    /// The nodes that were made since this was last asked, in the order of their ids.
    pub fn take_new_nodes(&mut self) -> Vec<StackNode> {
        std::mem::take(&mut self.new_nodes)
    }
}
