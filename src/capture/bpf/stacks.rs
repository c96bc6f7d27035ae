//! Puts copies of stacks together from their pieces, has them unwound, and says what a record's `stack` refers to.

use super::gaps::StackGaps;
use super::known_stacks::KnownStacks;
use super::layout::{self, FIRST_KNOWN_ID, Head, Piece, SLOT_COUNT, STACK_FIRST_SLOT, STACK_NONE};
use crate::capture::{Sink, system};
use crate::events::{KnownStack, RawRegisters, Segment, StackCopy, UserStack};
use rustc_hash::FxHashMap;

/// The rest of a sleeper's stack is read as that of any cut one.
const LIVE_READ: usize = 64 << 10;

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
    slots: [Option<KnownStack>; SLOT_COUNT],
    /// The known stack that it last blocked in. The call may return long after that id is forgotten.
    blocked_in: Option<(u32, KnownStack)>,
}

pub struct Stacks {
    pub known: KnownStacks,
    gaps: StackGaps,
    threads: FxHashMap<u32, ThreadStacks>,
    /// By thread and slot.
    unfinished: FxHashMap<(u32, u32), Assembly>,
    spare: Assembly,
}

impl Stacks {
    pub fn new(known: KnownStacks, gaps: StackGaps) -> Self {
        let (threads, unfinished, spare) = Default::default();
        Self { known, gaps, threads, unfinished, spare }
    }

    pub fn add_piece(&mut self, head: &Head, piece: &Piece, bytes: &[u8], sink: &mut dyn Sink) {
        let has = |flag| piece.flags & flag != 0;
        if has(layout::PIECE_READ_LIVE) {
            let (address, mut bytes) = (piece.registers[RawRegisters::SP], vec![0; LIVE_READ]);
            let len = system::read_memory(head.tid, address, &mut bytes);
            return self.unwind(head, piece, &[Segment { address, offset: 0, len }], &bytes, sink);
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

    fn unwind(&mut self, head: &Head, piece: &Piece, segments: &[Segment], bytes: &[u8], sink: &mut dyn Sink) {
        let registers = RawRegisters { values: piece.registers, known: (1 << piece.registers.len()) - 1 };
        // A return probe finds the thread just after the call that its stack should show.
        let mut at_call = registers;
        if head.stack >= STACK_FIRST_SLOT + layout::SLOT_FIRST_PROBE {
            at_call.set(RawRegisters::IP, registers.ip().wrapping_sub(1));
        }
        let unwound = sink.unwind(head.time, head.pid, head.tid, &StackCopy { registers: &at_call, segments, bytes });
        if unwound.stack.is_whole && !unwound.lacked_memory && piece.flags & layout::PIECE_REPEATS != 0 {
            self.known.learn_user_stack(piece.owner, &registers, &unwound);
        }
        if piece.flags & layout::PIECE_CUT == 0 && (segments.len() > 1 || bytes.len() > 16 << 10) {
            self.gaps.learn(piece.owner, registers.sp(), &unwound, segments.len() > 1);
        }
        let slots = &mut self.threads.entry(head.tid).or_default().slots;
        if let Some(slot) = slots.get_mut(head.stack.wrapping_sub(STACK_FIRST_SLOT) as usize) {
            *slot = Some(unwound.stack);
        }
    }

    #[inline]
    pub fn user_stack(&mut self, head: &Head, sink: &mut dyn Sink) -> UserStack<'static> {
        let known = match head.stack {
            STACK_NONE => return UserStack::None,
            slot @ STACK_FIRST_SLOT..FIRST_KNOWN_ID => {
                self.threads.get(&head.tid).and_then(|thread| thread.slots[(slot - STACK_FIRST_SLOT) as usize])
            }
            id => self.known.user_stack(id, head, sink).or_else(|| {
                self.threads
                    .get(&head.tid)?
                    .blocked_in
                    .filter(|blocked_in| blocked_in.0 == id)
                    .map(|blocked_in| blocked_in.1)
            }),
        };
        known.map_or(UserStack::Dropped, UserStack::Known)
    }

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
