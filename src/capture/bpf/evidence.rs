//! What the unwinding of a user stack depended on, in a form that holds on other threads and in other processes.
//!
//! A walk reads two kinds of addresses. Those in the stack move with the stack pointer. Those in a file's code move
//! together, by whole pages, when the file is mapped elsewhere. A probe can check both without knowing the mappings,
//! and the recorder then checks that the same files lie at the new addresses.

use super::layout::MAX_ANCHORS;
use super::pattern::{Base, Check, Spot};
use super::processor::address_mask;
use crate::arch::{RegisterMask, Registers};
use crate::capture::Sink;
use crate::events::{MappedCode, Segment, StackCopy};

/// Where the first address in each file's code is. Unused ones are zero.
pub type Anchors = [u64; MAX_ANCHORS];

/// An address in the stack may lie this far outside the words that were read, as the top of the outermost frame does.
const STACK_MARGIN: u64 = 256;

/// The addresses of a stack that lie in one mapping.
struct Group {
    code: MappedCode,
    lowest: u64,
    highest: u64,
    /// `None` if they must stay where they are.
    anchor: Option<usize>,
}

/// The registers and words that a walk read, and the code that they pointed into.
pub struct Evidence {
    registers: Registers,
    pub checks: Vec<Check>,
    pub anchors: Anchors,
    pub word_mask: u64,
    groups: Vec<Group>,
}

/// What one walk read.
pub struct Reads {
    /// The registers that it began with.
    pub registers: Registers,
    /// The instruction pointer as a probe sees it. A return probe's walk begins just before that.
    pub ip: u64,
    pub used_registers: RegisterMask,
    /// Addresses and values.
    pub words: Vec<(u64, u64)>,
    /// The bits of each value that counted.
    pub word_mask: u64,
}

impl Evidence {
    /// Sorts what a walk in process `pid` read by what it moves with. With `may_move` false, only the stack may move.
    pub fn gather(mut reads: Reads, may_move: bool, pid: u32, sink: &dyn Sink) -> Self {
        reads.words.sort_unstable();
        reads.words.dedup();
        let (registers, sp) = (reads.registers, reads.registers.sp());
        let addresses = || reads.words.iter().map(|word| word.0).chain([sp]);
        let (lowest, highest) = (addresses().min().unwrap_or(sp), addresses().max().unwrap_or(sp));
        let stack = lowest.saturating_sub(STACK_MARGIN)..=highest.saturating_add(STACK_MARGIN);

        let ip = Spot::Register(registers.processor.frames.instruction_pointer);
        let used = reads.used_registers & !registers.mask_of_sp_and_ip();
        let others = (0..).zip(registers.values).filter(|(number, _)| used >> number & 1 != 0);
        let spots = [(ip, reads.ip)].into_iter().chain(others.map(|(number, value)| (Spot::Register(number), value)));
        let spots = spots.chain(reads.words.iter().map(|word| (Spot::Stack(word.0.wrapping_sub(sp) as i64), word.1)));

        let (mut groups, mut checks, mut memberships) = (Vec::new(), Vec::new(), Vec::new());
        for (spot, signed) in spots {
            // The probes ignore the signature of a return address, which differs with the process and the thread.
            let value = signed & address_mask() & reads.word_mask;
            // A return address may lie just past the end of its mapping.
            let inside = if spot == ip { registers.ip() } else { value.wrapping_sub(1) };
            let group = join_group(&mut groups, inside, || sink.code_at(pid, inside));
            let value = if group.is_some() { value } else { signed };
            let base = if group.is_none() && stack.contains(&value) { Base::Stack } else { Base::Fixed };
            checks.push(Check { spot, value, base });
            memberships.push(group);
        }

        // Of a lone address a probe could check only the place within its page, which other call sites may share.
        let may_move = may_move && groups.len() <= MAX_ANCHORS && groups.iter().all(|group| !group.code.is_generated);
        let mut anchors = Anchors::default();
        for (index, group) in groups.iter_mut().enumerate().filter(|(_, it)| may_move && it.lowest != it.highest) {
            group.anchor = Some(index);
            for (check, _) in checks.iter_mut().zip(&memberships).filter(|(_, member)| **member == Some(index)) {
                check.base = Base::Anchor(index);
                if anchors[index] == 0 {
                    anchors[index] = check.value;
                }
            }
        }
        Self { registers, checks, anchors, word_mask: reads.word_mask, groups }
    }

    /// Whether other processes can have this stack although their code is mapped elsewhere.
    pub fn can_move(&self) -> bool {
        !self.groups.is_empty() && self.groups.iter().all(|group| group.anchor.is_some())
    }

    pub fn stack_pointer(&self) -> u64 {
        self.registers.sp()
    }

    fn shift(&self, anchor: Option<usize>, anchors: &Anchors) -> u64 {
        anchor.map_or(0, |index| anchors[index].wrapping_sub(self.anchors[index]))
    }

    /// Whether process `pid` has the same code at these anchors, so that the same words mean the same stack.
    pub fn holds_in(&self, pid: u32, anchors: &Anchors, sink: &dyn Sink) -> bool {
        self.groups.iter().all(|group| {
            let shift = self.shift(group.anchor, anchors);
            let is_same = |code: MappedCode| {
                (code.module, code.bias) == (group.code.module, group.code.bias.wrapping_add(shift))
                    && !code.is_generated
                    && group.highest.wrapping_add(shift) < code.end
            };
            !group.code.is_generated && sink.code_at(pid, group.lowest.wrapping_add(shift)).is_some_and(is_same)
        })
    }

    /// What the same walk would have read with the code at these anchors.
    pub fn moved_to(&self, anchors: &Anchors) -> Reads {
        let (registers, word_mask) = (self.registers, self.word_mask);
        let mut reads = Reads { registers, ip: 0, used_registers: 0, words: Vec::new(), word_mask };
        for check in &self.checks {
            let shift = if let Base::Anchor(index) = check.base { self.shift(Some(index), anchors) } else { 0 };
            match check.spot {
                Spot::Stack(offset) => {
                    reads
                        .words
                        .push((self.registers.sp().wrapping_add_signed(offset), check.value.wrapping_add(shift)));
                }
                Spot::Register(number) => {
                    let value = &mut reads.registers.values[usize::from(number)];
                    *value = value.wrapping_add(shift);
                    reads.used_registers |= 1 << number;
                    if number == self.registers.processor.frames.instruction_pointer {
                        reads.ip = check.value.wrapping_add(shift);
                    }
                }
            }
        }
        reads
    }
}

/// Adds an address to the group of its mapping, and returns that group's index. `None` if it is not in code.
fn join_group(groups: &mut Vec<Group>, address: u64, look_up: impl FnOnce() -> Option<MappedCode>) -> Option<usize> {
    let Some(index) = groups.iter().position(|group| (group.code.start..group.code.end).contains(&address)) else {
        groups.push(Group { code: look_up()?, lowest: address, highest: address, anchor: None });
        return Some(groups.len() - 1);
    };
    let group = &mut groups[index];
    (group.lowest, group.highest) = (group.lowest.min(address), group.highest.max(address));
    Some(index)
}

impl Reads {
    /// Gives `unwind` a copy of a stack that has these words and no others.
    pub fn as_copy<T>(&self, unwind: impl FnOnce(&StackCopy) -> T) -> T {
        let segment = |(index, word): (usize, &(u64, u64))| Segment { address: word.0, offset: index * 8, len: 8 };
        let segments: Vec<_> = self.words.iter().enumerate().map(segment).collect();
        let bytes: Vec<_> = self.words.iter().flat_map(|word| word.1.to_le_bytes()).collect();
        unwind(&StackCopy { registers: &self.registers, segments: &segments, bytes: &bytes, is_still: false })
    }
}
