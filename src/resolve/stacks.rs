//! Turns a raw stack into an interned one.

use super::Host;
use super::cut_stacks::{CopyMemory, Cut, CutStack, Finisher};
use super::locations::Locations;
use super::space::AddressSpace;
use super::tasks::{LiveProcess, LiveThread};
use crate::binary::{FrameAddress, Registers, Stop, Walk, unwind};
use crate::events::{RawStack, StackCopy, UserStack};
use crate::profile::{Marker, StackId, StackInterner, StackNode};

/// A thread's last whole stack, root first. The next one usually shares most of it, which saves hashing those frames.
#[derive(Default)]
pub struct LastStack {
    generation: u64,
    frames: Vec<(u64, StackId)>,
}

#[derive(Default)]
pub struct Stacks {
    interner: StackInterner,
    walk: Walk,
    finisher: Finisher,
}

/// Addresses to look up, root first. Every entry but the innermost is a return address, which may lie just past
/// the end of its function.
fn callers_first(chain: &[u64]) -> impl Iterator<Item = u64> {
    chain.iter().enumerate().rev().map(|(depth, address)| address.wrapping_sub(u64::from(depth > 0)))
}

impl Stacks {
    pub fn resolve(
        &mut self,
        raw: &RawStack,
        thread: &mut LiveThread,
        process: &mut LiveProcess,
        locations: &mut Locations,
        host: &mut impl Host,
    ) -> StackId {
        let user = match &raw.user {
            UserStack::None => StackId::EMPTY,
            UserStack::Addresses(chain) => self.intern(StackId::EMPTY, callers_first(chain), &process.space, locations),
            UserStack::Copy(copy) => {
                let reached_root = self.unwind(copy, thread, &process.space, locations, host);
                process.loading &= !reached_root && !raw.kernel.is_empty();
                let mut kernel = callers_first(raw.kernel);
                if reached_root {
                    self.intern_whole(&mut thread.last_stack, &process.space, locations)
                } else if process.loading || kernel.any(|address| locations.kernel_frame(address).drops_user_stack) {
                    // The registers are those of a program that is gone.
                    StackId::EMPTY
                } else {
                    let frames = std::mem::take(&mut self.walk.frames);
                    let addresses = frames.iter().rev().map(|frame| frame.lookup());
                    let stack = self.intern(Marker::Truncated.stack(), addresses, &process.space, locations);
                    self.walk.frames = frames;
                    stack
                }
            }
        };
        let push = |caller, address| self.interner.push(caller, locations.kernel_frame(address).id);
        match callers_first(raw.kernel).fold(user, push) {
            StackId::EMPTY => Marker::NoStack.stack(),
            stack => stack,
        }
    }

    /// Leaves the frames in `self.walk`, and returns whether they reach the root.
    fn unwind(
        &mut self,
        copy: &StackCopy,
        thread: &mut LiveThread,
        space: &AddressSpace,
        locations: &mut Locations,
        host: &mut impl Host,
    ) -> bool {
        let registers = Registers::from_array(copy.registers.values, copy.registers.known);
        let mut code = locations.code_map(space);
        let mut memory = CopyMemory { copy, cut: Cut::default() };
        match unwind(&registers, &mut code, &mut memory, &mut self.walk) {
            Stop::Root => true,
            Stop::MemoryMissing => {
                let stack = CutStack { tid: thread.tid, registers: &registers, copy, cut: memory.cut };
                let finished = self.finisher.finish(&stack, &mut thread.outer_frames, &mut code, host);
                if finished {
                    std::mem::swap(&mut self.walk, &mut self.finisher.walk);
                }
                finished
            }
            _ => false,
        }
    }

    fn intern(
        &mut self,
        root: StackId,
        addresses: impl Iterator<Item = u64>,
        space: &AddressSpace,
        locations: &mut Locations,
    ) -> StackId {
        addresses.fold(root, |caller, address| self.interner.push(caller, locations.user_frame(space, address)))
    }

    fn intern_whole(&mut self, last: &mut LastStack, space: &AddressSpace, locations: &mut Locations) -> StackId {
        if std::mem::replace(&mut last.generation, space.generation()) != space.generation() {
            last.frames.clear();
        }
        let addresses = self.walk.frames.iter().rev().copied().map(FrameAddress::lookup);
        let shared = addresses.clone().zip(&last.frames).take_while(|(address, known)| *address == known.0).count();
        last.frames.truncate(shared);
        let mut stack = last.frames.last().map_or(StackId::EMPTY, |known| known.1);
        for address in addresses.skip(shared) {
            stack = self.interner.push(stack, locations.user_frame(space, address));
            last.frames.push((address, stack));
        }
        stack
    }

    pub fn take_new_nodes(&mut self) -> Vec<StackNode> {
        self.interner.take_new_nodes()
    }
}
