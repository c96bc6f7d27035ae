//! Puts copies of stacks together from their pieces, has them unwound, and says what a record's `stack` refers to.

use super::evidence::Reads;
use super::known_stacks::KnownStacks;
use super::layout::{self, FIRST_KNOWN_ID, Head, Piece, SLOT_COUNT, STACK_FIRST_SLOT, STACK_NONE};
use super::skipped_ranges::RangeSkipper;
use crate::arch::Registers;
use crate::capture::HOST;
use crate::capture::scripts::{self, ScriptReader, StillThread};
use crate::capture::{Sink, system};
use crate::events::{KnownStack, Segment, StackCopy, UserStack};
use rustc_hash::FxHashMap;

/// How much to read of the stack of a thread that was asleep when we came. The rest is read as for any partial copy.
const LIVE_READ: usize = 64 << 10;

/// The pieces of one copy that have arrived so far.
#[derive(Default)]
struct Assembly {
    segments: Vec<Segment>,
    bytes: Vec<u8>,
}

impl Assembly {
    fn add(&mut self, address: u64, bytes: &[u8]) {
        match self.segments.last_mut() {
            Some(last) if last.address + last.len as u64 == address => last.len += bytes.len(),
            _ => self.segments.push(Segment { address, offset: self.bytes.len(), len: bytes.len() }),
        }
        self.bytes.extend(bytes);
    }
}

#[derive(Default)]
struct ThreadStacks {
    /// The last copy that each kind of probe sent, unwound.
    slots: [Option<KnownStack>; SLOT_COUNT],
    /// The known stack that the thread last blocked in, with its id. The system call may return long after that id is
    /// forgotten.
    blocked_in: Option<(u32, KnownStack)>,
}

/// Every stack that a record can refer to.
pub struct Stacks {
    pub known: KnownStacks,
    /// For the threads that were asleep when we came.
    pub scripts: ScriptReader,
    skipper: RangeSkipper,
    threads: FxHashMap<u32, ThreadStacks>,
    /// The copies whose last piece has yet to come, by thread and slot.
    unfinished: FxHashMap<(u32, u32), Assembly>,
    /// The buffers of the last finished copy, kept for the next.
    spare: Assembly,
    copies: u64,
    moved: u64,
}

impl Stacks {
    pub fn new(known: KnownStacks, skipper: RangeSkipper) -> Self {
        let (scripts, threads, unfinished, spare) = Default::default();
        Self { known, scripts, skipper, threads, unfinished, spare, copies: 0, moved: 0 }
    }

    /// How well recognising has worked so far, for those who tune it.
    pub fn statistics(&self) -> String {
        format!("{} stacks were copied, and {} were known from elsewhere", self.copies, self.moved)
    }

    /// Takes one piece of a copy, and has the stack unwound if that was the last.
    pub fn add_piece(&mut self, head: &Head, piece: &Piece, bytes: &[u8], sink: &mut dyn Sink) {
        let has = |flag| piece.flags & flag != 0;
        if has(layout::PIECE_READ_LIVE) {
            return self.read_sleeper(head, piece, sink);
        }
        if has(layout::PIECE_FIRST) && has(layout::PIECE_LAST) {
            return self.unwind(
                head,
                piece,
                &[Segment { address: piece.address, offset: 0, len: bytes.len() }],
                bytes,
                sink,
            );
        }
        let key = (head.tid, head.stack);
        let assembly = self.unfinished.entry(key).or_insert_with(|| std::mem::take(&mut self.spare));
        if has(layout::PIECE_FIRST) {
            assembly.segments.clear();
            assembly.bytes.clear();
        }
        assembly.add(piece.address, bytes);
        if has(layout::PIECE_LAST)
            && let Some(assembly) = self.unfinished.remove(&key)
        {
            self.unwind(head, piece, &assembly.segments, &assembly.bytes, sink);
            self.spare = assembly;
        }
    }

    fn read_sleeper(&mut self, head: &Head, piece: &Piece, sink: &mut dyn Sink) {
        let (&Head { pid, tid, .. }, registers) = (head, &Registers::from_values(HOST, &piece.registers));
        let (address, mut bytes) = (registers.sp(), vec![0; LIVE_READ]);
        let len = system::read_memory(tid, address, &mut bytes);
        let script =
            self.scripts.copy(&StillThread { pid, tid, registers, thread_pointer: Some(piece.top), waits: true });
        self.unwind(head, piece, &[Segment { address, offset: 0, len }], &bytes, sink);
        if let Some(script) = script {
            scripts::describe_codes(&script, pid, sink);
            self.add_script(head, head.stack.wrapping_sub(STACK_FIRST_SLOT), &script.chain, sink);
        }
    }

    /// Takes the script frames that go with the head's stack, and puts the two together in `slot`.
    pub fn add_script(&mut self, head: &Head, slot: u32, chain: &[u8], sink: &mut dyn Sink) {
        let stack = match self.user_stack(head, sink) {
            UserStack::Known(native) => Some(sink.scripts().splice(head.time, head.pid, head.tid, native, chain)),
            _ => None,
        };
        self.fill_slot(&Head { stack: STACK_FIRST_SLOT.wrapping_add(slot), ..*head }, stack);
    }

    fn unwind(&mut self, head: &Head, piece: &Piece, segments: &[Segment], bytes: &[u8], sink: &mut dyn Sink) {
        self.copies += 1;
        let registers = Registers::from_values(HOST, &piece.registers);
        // A return probe finds the thread just after the call that its stack should show.
        let mut at_call = registers;
        if head.stack >= STACK_FIRST_SLOT + layout::SLOT_FIRST_PROBE && piece.flags & layout::PIECE_AT_PROBE == 0 {
            at_call.set_ip(registers.ip().wrapping_sub(1));
        }
        let copy =
            StackCopy { registers: &at_call, segments, bytes, is_still: piece.flags & layout::PIECE_READ_LIVE != 0 };
        let unwound = sink.unwind(head.time, head.pid, head.tid, &copy);
        let (has_holes, is_large) = (segments.len() > 1, bytes.len() > 16 << 10);
        if piece.flags & layout::PIECE_PARTIAL == 0 && (has_holes || is_large) {
            self.skipper.learn(piece.owner, registers.sp(), &unwound, has_holes);
        }
        let stack = unwound.stack;
        if stack.is_whole
            && !unwound.lacked_memory
            && !unwound.is_provisional
            && piece.flags & layout::PIECE_REPEATS != 0
        {
            let (ip, used_registers) = (registers.ip(), unwound.used_registers);
            let (words, word_mask) = (unwound.words.to_vec(), unwound.word_mask);
            let reads = Reads { registers: at_call, ip, used_registers, words, word_mask };
            self.known.learn_user_stack(piece.program, piece.top, reads, stack, head.pid, sink);
        }
        self.fill_slot(head, Some(stack));
    }

    /// Takes a record that stands in for a copy.
    pub fn add_moved(&mut self, head: &Head, moved: &layout::MovedStack, sink: &mut dyn Sink) {
        self.moved += 1;
        let stack = self.known.moved_stack(moved, head, sink);
        self.fill_slot(head, stack);
    }

    fn fill_slot(&mut self, head: &Head, stack: Option<KnownStack>) {
        let slots = &mut self.threads.entry(head.tid).or_default().slots;
        if let Some(slot) = slots.get_mut(head.stack.wrapping_sub(STACK_FIRST_SLOT) as usize) {
            *slot = stack;
        }
    }

    /// The stack that a record refers to: none, its thread's last copy in a slot, or a known stack.
    #[inline]
    pub fn user_stack(&mut self, head: &Head, sink: &mut dyn Sink) -> UserStack<'static> {
        let known = match head.stack {
            STACK_NONE => return UserStack::None,
            slot @ STACK_FIRST_SLOT..FIRST_KNOWN_ID => {
                self.threads.get(&head.tid).and_then(|thread| thread.slots[(slot - STACK_FIRST_SLOT) as usize])
            }
            id => self.known.user_stack(id, None, head, sink).or_else(|| {
                self.threads
                    .get(&head.tid)?
                    .blocked_in
                    .filter(|blocked_in| blocked_in.0 == id)
                    .map(|blocked_in| blocked_in.1)
            }),
        };
        known.map_or(UserStack::Dropped, UserStack::Known)
    }

    /// Remembers the known stack in which a thread blocks, for the record of its system call's return.
    pub fn keep_for_return(&mut self, head: &Head, stack: UserStack) {
        if let (UserStack::Known(stack), FIRST_KNOWN_ID..) = (stack, head.stack) {
            self.threads.entry(head.tid).or_default().blocked_in = Some((head.stack, stack));
        }
    }

    pub fn change_thread_id(&mut self, old: u32, new: u32) {
        let stacks = self.threads.remove(&old);
        self.threads.extend(stacks.map(|stacks| (new, stacks)));
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.threads.remove(&tid);
        self.unfinished.retain(|key, _| key.0 != tid);
    }
}
