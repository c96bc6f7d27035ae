//! Turns a raw stack into an interned one.

use super::Host;
use super::cut_stacks::{CopyMemory, Cut, CutStack, Finisher, OuterFrames};
use super::kernel_roles::KernelRole;
use super::locations::{KernelFrame, Locations};
use super::space::AddressSpace;
use super::tasks::{LiveProcess, LiveThread};
use crate::binary::{FrameAddress, Registers, Stop, Walk, unwind};
use crate::events::{KnownStack, RawStack, StackCopy, Unwound, UserStack};
use crate::profile::{FrameId, Marker, StackId, StackInterner, StackNode};

/// A thread's last whole stack, root first. The next one usually shares most of it, which saves hashing those frames.
#[derive(Default)]
struct LastStack {
    generation: u64,
    frames: Vec<(u64, StackId)>,
}

#[derive(Default)]
pub struct ThreadStacks {
    last: LastStack,
    outer_frames: OuterFrames,
    /// The thread waits for us whenever its copy is not whole.
    holds_still: bool,
}

impl ThreadStacks {
    pub fn holding_still() -> Self {
        Self { holds_still: true, ..Self::default() }
    }
}

#[derive(Default)]
pub struct Stacks {
    interner: StackInterner,
    /// For each stack, the user frame that was last pushed on it, and the result. A stack's nodes are mostly made in a
    /// row, so this stays in the CPU's cache where the interner's table does not.
    last_callees: Vec<Option<(FrameId, StackId)>>,
    walk: Walk,
    finisher: Finisher,
    words: Vec<(u64, u64)>,
    /// Outermost first.
    kernel: Vec<KernelFrame>,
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
        self.look_up_kernel_frames(raw.kernel, locations);
        let user = match &raw.user {
            UserStack::None => StackId::EMPTY,
            UserStack::Dropped => return Marker::Dropped.stack(),
            UserStack::Addresses(chain) => self.intern(StackId::EMPTY, callers_first(chain), &process.space, locations),
            UserStack::Known(known) => self.unless_stale(*known, process),
            UserStack::Copy(copy) => {
                let known = self.unwind(copy, thread, process, locations, host).stack;
                self.unless_stale(known, process)
            }
        };
        match self.kernel.iter().fold(user, |caller, frame| self.interner.push(caller, frame.id)) {
            StackId::EMPTY => Marker::NoStack.stack(),
            stack => stack,
        }
    }

    /// Of the last stack that was resolved, innermost first.
    pub fn kernel_roles(&self) -> impl Iterator<Item = KernelRole> + Clone {
        self.kernel.iter().rev().filter_map(|frame| frame.role)
    }

    /// Leaves out our own probes, and the code that calls them.
    fn look_up_kernel_frames(&mut self, chain: &[u64], locations: &mut Locations) {
        self.kernel.clear();
        self.kernel.extend(callers_first(chain).map(|address| locations.kernel_frame(address)));
        let is_ours = |frame: &KernelFrame| matches!(frame.role, Some(KernelRole::ProbeCaller | KernelRole::OurProbe));
        if let Some(first) = self.kernel.iter().position(is_ours) {
            let has = |role| self.kernel[first..].iter().any(|frame| frame.role == Some(role));
            if has(KernelRole::OurProbe) || !has(KernelRole::OtherProbe) {
                self.kernel.truncate(first);
            }
        }
    }

    /// During `exec` and `exit` the registers are those of a program that is gone.
    fn unless_stale(&self, stack: KnownStack, process: &mut LiveProcess) -> StackId {
        process.loading &= !self.kernel.is_empty();
        let is_stale = || process.loading || self.kernel_roles().any(|role| role == KernelRole::DropsUserStack);
        if !stack.is_whole && is_stale() { StackId::EMPTY } else { StackId(stack.id) }
    }

    pub fn unwind(
        &mut self,
        copy: &StackCopy,
        thread: &mut LiveThread,
        process: &mut LiveProcess,
        locations: &mut Locations,
        host: &mut impl Host,
    ) -> Unwound<'_> {
        let unwound = self.unwind_in(&process.space, thread.tid, &mut thread.stacks, copy, locations, host);
        process.loading &= !unwound.stack.is_whole;
        unwound
    }

    /// The frames of the last copy that was unwound, innermost first.
    pub fn walked(&self) -> &[FrameAddress] {
        &self.walk.frames
    }

    pub fn unwind_in(
        &mut self,
        space: &AddressSpace,
        tid: u32,
        thread: &mut ThreadStacks,
        copy: &StackCopy,
        locations: &mut Locations,
        host: &mut impl Host,
    ) -> Unwound<'_> {
        let registers = Registers::from_array(copy.registers.values, copy.registers.known);
        let mut code = locations.code_map(space);
        self.words.clear();
        let mut memory = CopyMemory { copy, cut: Cut::default(), words: &mut self.words };
        let stop = unwind(&registers, &mut code, &mut memory, &mut self.walk);
        let cut = CutStack { tid, registers: &registers, copy, cut: memory.cut };
        let finished = match stop {
            Stop::MemoryMissing if thread.holds_still => Some(self.finisher.finish_still(&cut, &mut code, host)),
            Stop::MemoryMissing => {
                self.finisher.finish(&cut, &mut thread.outer_frames, &mut code, host).then_some(Stop::Root)
            }
            _ => None,
        };
        drop(code);
        if finished.is_some() {
            std::mem::swap(&mut self.walk, &mut self.finisher.walk);
        }
        let is_whole = finished.unwrap_or(stop) == Stop::Root;
        let id = if is_whole {
            self.intern_whole(&mut thread.last, space, locations)
        } else {
            let frames = std::mem::take(&mut self.walk.frames);
            let id = self.intern(
                Marker::Truncated.stack(),
                frames.iter().rev().map(|frame| frame.lookup()),
                space,
                locations,
            );
            self.walk.frames = frames;
            id
        };
        Unwound {
            stack: KnownStack { id: id.0, is_whole },
            generation: space.generation(),
            used_registers: self.walk.used_registers,
            words: &self.words,
            lacked_memory: stop == Stop::MemoryMissing,
        }
    }

    fn intern(
        &mut self,
        root: StackId,
        addresses: impl Iterator<Item = u64>,
        space: &AddressSpace,
        locations: &mut Locations,
    ) -> StackId {
        addresses.fold(root, |caller, address| self.push_user(caller, address, space, locations))
    }

    #[inline]
    pub fn push_user(
        &mut self,
        caller: StackId,
        address: u64,
        space: &AddressSpace,
        locations: &mut Locations,
    ) -> StackId {
        if space.is_own_code(address) {
            return caller;
        }
        let frame = locations.user_frame(space, address);
        self.last_callees.resize(self.last_callees.len().max(caller.index() + 1), None);
        match &mut self.last_callees[caller.index()] {
            Some((last, stack)) if *last == frame => *stack,
            last => last.insert((frame, self.interner.push(caller, frame))).1,
        }
    }

    fn intern_whole(&mut self, last: &mut LastStack, space: &AddressSpace, locations: &mut Locations) -> StackId {
        if std::mem::replace(&mut last.generation, space.generation()) != space.generation() {
            last.frames.clear();
        }
        let frames = std::mem::take(&mut self.walk.frames);
        let addresses = frames.iter().rev().copied().map(FrameAddress::lookup);
        let shared = addresses.clone().zip(&last.frames).take_while(|(address, known)| *address == known.0).count();
        last.frames.truncate(shared);
        let mut stack = last.frames.last().map_or(StackId::EMPTY, |known| known.1);
        for address in addresses.skip(shared) {
            stack = self.push_user(stack, address, space, locations);
            last.frames.push((address, stack));
        }
        self.walk.frames = frames;
        stack
    }

    pub fn take_new_nodes(&mut self) -> Vec<StackNode> {
        self.interner.take_new_nodes()
    }
}
