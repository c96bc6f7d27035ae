//! Remembers which stack results when a return address is pushed on a stack.
//!
//! The tables of frames and of stacks give the same answer, but they are large, and slow to look into for every frame.
//! Code in a file is remembered by its place there, so a process finds what earlier ones have left.

use crate::profile::StackId;
use crate::resolve::names::{AddressSpace, Modules};
use std::ops::Range;

const ENTRIES: usize = 1 << 13;
/// Later stacks get no guesses, which bounds their memory. The stacks that repeat most are met early.
const MOST_NODES: usize = 1 << 20;

const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Default)]
struct Entry {
    /// The return address, mixed with all that its meaning depends on.
    key: u64,
    caller: StackId,
    stack: StackId,
}

/// Gives the return addresses of one address space keys that differ wherever they could mean other code.
#[derive(Default)]
pub struct CallKeys {
    /// Differs for each program and each generation of its mappings.
    context: u64,
    /// The last region, and what makes a key of an address in it.
    region: Range<u64>,
    addend: u64,
}

impl CallKeys {
    #[inline]
    pub fn set_context(&mut self, context: u64) {
        if std::mem::replace(&mut self.context, context) != context {
            self.region = 0..0;
        }
    }

    #[inline]
    pub fn of(&mut self, call: u64, space: &AddressSpace, modules: &Modules) -> u64 {
        if !self.region.contains(&call) {
            let region = space.find(call);
            self.region = region.map_or(0..0, |region| region.start..region.end);
            self.addend = match region.filter(|region| !modules.is_anonymous(region.module)) {
                Some(region) => (u64::from(region.module.0) << 47).wrapping_sub(region.bias),
                None => self.context.wrapping_mul(ODD),
            };
        }
        call.wrapping_add(self.addend)
    }
}

/// What is known of the stack with the same id.
#[derive(Clone, Copy, Default)]
struct Node {
    /// The key of its innermost frame.
    key: u64,
    /// The stack that was last made by pushing a frame on it.
    last_callee: StackId,
    /// The one that its caller last went on to after it.
    next: StackId,
}

/// Programs repeat themselves, so we first guess that the call is the same as last time, and then that it is the one
/// that followed last time. Stacks get their ids in the order in which they are first seen, so the guesses read memory
/// nearly in order. A hash table would miss the cache for nearly every frame.
#[derive(Default)]
pub struct RecentCalls {
    nodes: Vec<Node>,
    /// For calls that defeat the guesses. A new entry replaces the one in its place.
    others: Vec<Entry>,
}

impl RecentCalls {
    /// The stack that is `caller` and the frame with that key, from `make` if it is not remembered.
    #[inline]
    pub fn get(&mut self, caller: StackId, key: u64, make: impl FnOnce() -> StackId) -> StackId {
        let node = |stack: StackId| self.nodes.get(stack.index()).copied().unwrap_or_default();
        let is_wanted = |stack: StackId| node(stack).key == key && stack != StackId::EMPTY;
        let last = node(caller).last_callee;
        if is_wanted(last) {
            return last;
        }
        let next = node(last).next;
        let stack = if is_wanted(next) { next } else { self.look_up(caller, key, make) };
        // A frame that stacks leave out makes no new stack.
        if stack != caller && stack.index() < MOST_NODES {
            self.link(caller, last, stack, key);
        }
        stack
    }

    #[inline]
    fn link(&mut self, caller: StackId, last: StackId, stack: StackId, key: u64) {
        // A stack's id is above that of its caller.
        if self.nodes.len() <= stack.index() {
            self.nodes.resize(stack.index() + 1, Node::default());
        }
        self.nodes[stack.index()].key = key;
        self.nodes[caller.index()].last_callee = stack;
        if last != StackId::EMPTY {
            self.nodes[last.index()].next = stack;
        }
    }

    fn look_up(&mut self, caller: StackId, key: u64, make: impl FnOnce() -> StackId) -> StackId {
        self.others.resize(ENTRIES, Entry::default());
        let entry = &mut self.others[((key ^ u64::from(caller.0) << 32).wrapping_mul(ODD) >> 50) as usize % ENTRIES];
        if (entry.key, entry.caller) != (key, caller) {
            *entry = Entry { key, caller, stack: make() };
        }
        entry.stack
    }
}
