//! Unwinds stacks and interns them.

use super::ahead::{KnownPart, WalksAhead};
use super::partial_copies::{COMPARED_VM_WORDS, CopyMemory, Finisher, LastReturns, OuterFrames, PartialCopy};
use super::simple_rules;
use crate::arch::Processor;
use crate::binary::{Code, CodeMap, FrameAddress, Stop, Walk, unwind};
use crate::events::{FrameRule, KnownStack, RawStack, StackCopy, Threads, Unwound, UpcomingCopy, UserStack};
use crate::profile::{Marker, StackId, StackInterner, StackNode};
use crate::resolve::host::Host;
use crate::resolve::names::{AddressSpace, KernelFrame, KernelRole, Locations};

/// A thread's last whole stack, root first. The next one usually shares most of it, which saves hashing those frames.
#[derive(Default)]
struct LastStack {
    generation: u64,
    frames: Vec<(u64, StackId)>,
}

/// What is kept of one thread's earlier stacks, to make its next one cheaper or whole.
#[derive(Default)]
pub struct ThreadStacks {
    last: LastStack,
    outer_frames: OuterFrames,
    /// Whenever its copy is partial, the thread waits until we have read the rest, as a reporter does.
    holds_still: bool,
}

impl ThreadStacks {
    pub fn holding_still() -> Self {
        Self { holds_still: true, ..Self::default() }
    }
}

/// The thread and process that a stack belongs to, as far as unwinding needs them.
pub struct StackOwner<'a> {
    pub tid: u32,
    pub stacks: &'a mut ThreadStacks,
    pub space: &'a AddressSpace,
    /// `exec` has dropped the old program, and the new one has not been seen to run. A stack that shows it clears this.
    pub is_loading: &'a mut bool,
}

/// All stacks of a recording, and buffers that each unwinding uses again. The buffers still describe the last stack
/// afterwards.
#[derive(Default)]
pub struct Stacks {
    interner: StackInterner,
    pub ahead: WalksAhead,
    walk: Walk,
    /// The last walk ended because its outermost frame's rule led nowhere.
    last_rule_failed: bool,
    finisher: Finisher,
    /// The address and value of each word that the last walk read from its copy.
    words: Vec<(u64, u64)>,
    /// The kernel half of the last stack that was resolved, outermost first.
    kernel: Vec<KernelFrame>,
    /// The user part of the last stack that was resolved.
    user: StackId,
}

/// Addresses to look up, root first. Every entry but the innermost is a return address, which may lie just past
/// the end of its function.
fn callers_first(chain: &[u64]) -> impl Iterator<Item = u64> {
    chain.iter().enumerate().rev().map(|(depth, address)| address.wrapping_sub(u64::from(depth > 0)))
}

impl Stacks {
    pub fn new(page_size: u64) -> Self {
        Self { finisher: Finisher::new(page_size), ..Self::default() }
    }

    /// The id of the stack with both halves, the user half outermost.
    pub fn resolve(
        &mut self,
        raw: &RawStack,
        mut owner: StackOwner,
        locations: &mut Locations,
        host: &mut impl Host,
    ) -> StackId {
        self.look_up_kernel_frames(raw.kernel, locations);
        self.user = StackId::EMPTY;
        self.user = match &raw.user {
            UserStack::None => StackId::EMPTY,
            UserStack::Dropped => return Marker::Dropped.stack(),
            UserStack::Addresses(chain) => self.intern(StackId::EMPTY, callers_first(chain), owner.space, locations),
            UserStack::Linked { chain, link } => self.intern_linked(chain, *link, owner.space, locations),
            UserStack::Known(known) => self.unless_stale(*known, owner.is_loading),
            UserStack::Copy(copy) => {
                let known = self.unwind(copy, &mut owner, locations, host).stack;
                self.unless_stale(known, owner.is_loading)
            }
        };
        match self.kernel.iter().fold(self.user, |caller, frame| self.interner.push(caller, frame.id)) {
            StackId::EMPTY => Marker::NoStack.stack(),
            stack => stack,
        }
    }

    /// The user half of the last stack that was resolved.
    #[inline]
    pub fn last_user_stack(&self) -> StackId {
        self.user
    }

    /// The roles of the kernel frames in the last stack that was resolved, innermost first.
    pub fn kernel_roles(&self) -> impl Iterator<Item = KernelRole> + Clone {
        self.kernel.iter().rev().filter_map(|frame| frame.role)
    }

    /// Leaves out our own probes and the code that calls them. That code stays if it calls only someone else's probe.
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

    /// Drops a truncated user stack during `exec` and `exit`, when the registers are those of a program that is gone.
    fn unless_stale(&self, stack: KnownStack, is_loading: &mut bool) -> StackId {
        // An event with no kernel frames is from user space, so the new program runs.
        *is_loading &= !self.kernel.is_empty();
        let is_stale = || *is_loading || self.kernel_roles().any(|role| role == KernelRole::DropsUserStack);
        if !stack.is_whole && is_stale() { StackId::EMPTY } else { StackId(stack.id) }
    }

    /// Unwinds and interns the user half alone.
    pub fn unwind(
        &mut self,
        copy: &StackCopy,
        owner: &mut StackOwner,
        locations: &mut Locations,
        host: &mut impl Host,
    ) -> Unwound<'_> {
        let unwound = self.unwind_in(owner.space, owner.tid, owner.stacks, copy, locations, host);
        *owner.is_loading &= !unwound.stack.is_whole;
        unwound
    }

    /// Has `threads` walk copies that are yet to be unwound. `space_of` gives a process's address space by its pid.
    pub fn walk_ahead<'a>(
        &mut self,
        copies: &[UpcomingCopy],
        threads: &dyn Threads,
        space_of: impl Fn(u32) -> Option<&'a AddressSpace>,
        locations: &Locations,
    ) {
        self.ahead.walk(copies, threads, space_of, locations, &self.interner);
    }

    /// The frames of the last copy that was unwound, innermost first. The outermost is left out if its rule proved
    /// wrong.
    pub fn walked(&self) -> &[FrameAddress] {
        &self.walk.frames[..self.walk.frames.len().saturating_sub(self.last_rule_failed.into())]
    }

    /// Adds the simple rules for the frames of the last copy that was unwound.
    pub fn add_simple_rules(
        &self,
        processor: &Processor,
        space: &AddressSpace,
        locations: &mut Locations,
        rules: &mut Vec<(u64, FrameRule)>,
    ) {
        simple_rules::add_rules(self.walked(), processor, &mut locations.modules.code_map(space), rules);
    }

    /// As `unwind`, in any address space, since a reporter has its own view of the mappings.
    pub fn unwind_in(
        &mut self,
        space: &AddressSpace,
        tid: u32,
        thread: &mut ThreadStacks,
        copy: &StackCopy,
        locations: &mut Locations,
        host: &mut impl Host,
    ) -> Unwound<'_> {
        // A reporter walks most of its stacks itself, without the names of a virtual machine. The rest must match them.
        let vm = space.vm.as_deref().filter(|_| !thread.holds_still);
        let mut code = locations.vms.code_map(vm, space, &mut locations.modules);
        self.words.clear();
        let known = self.ahead.take(copy, space, &mut self.walk, &mut self.words);
        let mut memory = CopyMemory { copy, last_returns: LastReturns::default(), words: &mut self.words };
        let stop = match known {
            Some(_) => Stop::Root,
            None => unwind(copy.registers, &mut code, &mut memory, &mut self.walk),
        };
        let word_mask = if self.walk.is_32_bit { u32::MAX.into() } else { u64::MAX };
        let last_returns = memory.last_returns.masked(word_mask);
        let last_words = &self.words[self.words.len().saturating_sub(vm.map_or(0, |_| COMPARED_VM_WORDS))..];
        let partial = PartialCopy { tid, copy, last_returns, last_words, word_mask };
        let finished = match stop {
            Stop::MemoryMissing if thread.holds_still => Some(self.finisher.finish_still(&partial, &mut code, host)),
            Stop::OtherStackMissing if copy.is_still => Some(self.finisher.finish_still(&partial, &mut code, host)),
            Stop::MemoryMissing => {
                self.finisher.finish(&partial, &mut thread.outer_frames, &mut code, host).then_some(Stop::Root)
            }
            _ => None,
        };
        drop(code);
        if finished.is_some() {
            std::mem::swap(&mut self.walk, &mut self.finisher.walk);
        }
        let last_stop = finished.unwrap_or(stop);
        self.last_rule_failed = matches!(last_stop, Stop::NoCall | Stop::UnmappedCode);
        let is_whole = last_stop == Stop::Root;
        let id = match known {
            Some(known) => self.intern_rest(known, space, locations),
            None if is_whole => self.intern_whole(&mut thread.last, space, locations),
            None => self.intern_rest(KnownPart { frames: 0, stack: Marker::Truncated.stack() }, space, locations),
        };
        Unwound {
            stack: KnownStack { id: id.0, is_whole },
            used_registers: self.walk.used_registers,
            words: &self.words,
            word_mask,
            lacked_memory: matches!(stop, Stop::MemoryMissing | Stop::OtherStackMissing),
            is_provisional: vm.is_some() && locations.vms.has_unknown(&self.walk.frames),
        }
    }

    /// The stack of two frames that stands for an edge. `caller` and `callee` are return addresses, one in each
    /// function.
    #[inline]
    pub fn intern_edge(
        &mut self,
        caller: u64,
        callee: u64,
        space: &AddressSpace,
        locations: &mut Locations,
    ) -> StackId {
        let addresses = [caller, callee].into_iter().map(|address| address.wrapping_sub(1));
        self.intern(StackId::EMPTY, addresses, space, locations)
    }

    /// Interns a chain of frame pointers, with `link` as the innermost function's caller if that has no frame.
    fn intern_linked(&mut self, chain: &[u64], link: u64, space: &AddressSpace, locations: &mut Locations) -> StackId {
        let Some(&leaf) = chain.first() else { return StackId::EMPTY };
        let is_frameless = match locations.modules.code_map(space).locate(leaf) {
            Code::Table { table, address } => table.returns_by_link(address),
            _ => false,
        };
        let skipped = (is_frameless && chain.get(1) != Some(&link)).then(|| link.wrapping_sub(1));
        let callers = callers_first(chain).take(chain.len() - 1);
        self.intern(StackId::EMPTY, callers.chain(skipped).chain([leaf]), space, locations)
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

    /// The stack that is `caller` and one more frame. The runtime library's frames are left out, except where it waits
    /// for us.
    #[inline]
    pub fn push_user(
        &mut self,
        caller: StackId,
        address: u64,
        space: &AddressSpace,
        locations: &mut Locations,
    ) -> StackId {
        if space.is_own_code(address) && !locations.waiting.has_address(space, address) {
            return caller;
        }
        let frame = locations.user_frame(space, address);
        self.interner.find(caller, frame).unwrap_or_else(|| {
            let stack = self.interner.push(caller, frame);
            locations.waiting.note_stack(stack, frame);
            locations.jvm.note_stack(stack, caller, frame);
            stack
        })
    }

    /// Interns the frames of the last walk that lie inside `known`.
    fn intern_rest(&mut self, known: KnownPart, space: &AddressSpace, locations: &mut Locations) -> StackId {
        let frames = std::mem::take(&mut self.walk.frames);
        let addresses = frames.iter().rev().skip(known.frames).map(|frame| frame.lookup());
        let stack = self.intern(known.stack, addresses, space, locations);
        self.walk.frames = frames;
        stack
    }

    /// Interns the last walk, starting from the part that it shares with the thread's last whole stack.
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

    pub fn interner(&mut self) -> &mut StackInterner {
        &mut self.interner
    }

    pub fn take_new_nodes(&mut self) -> Vec<StackNode> {
        self.interner.take_new_nodes()
    }
}
