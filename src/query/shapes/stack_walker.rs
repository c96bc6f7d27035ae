//! Leads from a stack to its node in a tree that is being built.

use crate::profile::{Catalog, FrameId, StackId};
use rustc_hash::FxHashMap;

/// Remembering every frame would take more memory than the tree. With every eighth, no walk repeats more than seven.
const STRIDE: usize = 8;

/// Remembers where stacks have led, so that the outer frames that they share are not walked again and again.
#[derive(Default)]
pub struct StackWalker {
    /// The node that a stack leads to from a given node.
    ends: FxHashMap<(u32, StackId), u32>,
    /// Scratch space for the frames that are yet to be walked.
    unwalked: Vec<StackId>,
}

impl StackWalker {
    /// The node that `stack` leads to from `start`. `step` gives the node that one frame leads to. It is called from
    /// the outermost frame inwards, and may be called again with what it has seen before.
    pub fn walk(
        &mut self,
        catalog: &Catalog,
        start: u32,
        mut stack: StackId,
        mut step: impl FnMut(u32, FrameId) -> u32,
    ) -> u32 {
        let mut node = start;
        while stack != StackId::EMPTY {
            if let Some(&end) = self.ends.get(&(start, stack)) {
                node = end;
                break;
            }
            self.unwalked.push(stack);
            stack = catalog[stack].caller;
        }
        for (steps, stack) in (1..).zip(self.unwalked.drain(..).rev()) {
            node = step(node, catalog[stack].frame);
            if steps % STRIDE == 0 {
                self.ends.insert((start, stack), node);
            }
        }
        node
    }
}
