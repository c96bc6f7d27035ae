//! Describes a stack to the probes: the ranges to read, and the words in them to compare.

use super::layout::{self, KnownStack, MATCH_RANGES, MATCH_REGISTERS, MATCH_SIZE, MAX_RANGES, MAX_WORDS, Range};
use crate::capture::HOST;

/// Reading this many bytes costs about as much as starting another read.
const WORTH_SKIPPING: u64 = 768;

/// Where a probe finds a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Spot {
    Register(u8),
    /// This many bytes above the stack pointer.
    Stack(i64),
}

/// What a value moves with, from one thread or process to another.
#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    Fixed,
    Stack,
    /// The first value with this base, which is called an anchor.
    Anchor(usize),
}

/// One value that a probe compares.
#[derive(Clone, Copy, PartialEq)]
pub struct Check {
    pub spot: Spot,
    pub value: u64,
    pub base: Base,
}

impl Check {
    /// `None` for a register.
    pub fn offset(&self) -> Option<i64> {
        if let Spot::Stack(offset) = self.spot { Some(offset) } else { None }
    }
}

fn place_of_register(number: u8) -> u16 {
    (MATCH_REGISTERS + 8 * usize::from(number)) as u16
}

/// Fills in the ranges that cover these rising offsets, and returns where in a probe's area each word lands.
fn lay_out(offsets: &[i64], known: &mut KnownStack) -> Option<Vec<u16>> {
    // A new range starts at each of the longest distances between words, as far as there are ranges to spare.
    let mut distances: Vec<_> = offsets.windows(2).map(|pair| pair[1].abs_diff(pair[0])).collect();
    distances.sort_unstable_by(|a, b| b.cmp(a));
    let longest_within_range = distances.get(MAX_RANGES - 1).copied().unwrap_or(0).max(WORTH_SKIPPING);

    let (mut previous, mut end) = (None, MATCH_RANGES as u64);
    let place = |&offset: &i64| {
        let step = previous.replace(offset).map(|previous| offset.abs_diff(previous));
        let step = step.filter(|&step| step <= longest_within_range).unwrap_or_else(|| {
            known.ranges[known.range_count as usize] = Range { from: offset, to: end as u32, length: 0 };
            known.range_count += 1;
            8
        });
        end = step.checked_add(end).filter(|&end| end < MATCH_SIZE as u64 && offset % 4 == 0)?;
        known.ranges[known.range_count as usize - 1].length += step as u32;
        Some(end as u16 - 8)
    };
    offsets.iter().map(place).collect()
}

/// Makes the entry for a stack whose stack pointer was `sp`. The checks of its words are in rising order. `None` if a
/// probe could not make them all.
pub fn describe(sp: u64, checks: &[Check]) -> Option<KnownStack> {
    if checks.len() > MAX_WORDS {
        return None;
    }
    let mut known: KnownStack = layout::zeroed();
    let mut places = lay_out(&Vec::from_iter(checks.iter().filter_map(Check::offset)), &mut known)?.into_iter();
    for (index, check) in checks.iter().enumerate() {
        let place = match check.spot {
            Spot::Stack(_) => places.next()?,
            Spot::Register(number) => {
                known.uses_registers |= u32::from(number != HOST.frames.instruction_pointer);
                place_of_register(number)
            }
        };
        let (reference, base) = match check.base {
            Base::Fixed => (0, 0),
            Base::Stack => (place_of_register(HOST.frames.stack_pointer), sp),
            Base::Anchor(anchor) => {
                if known.anchor_offsets[anchor] == 0 {
                    (known.anchor_offsets[anchor], known.anchors[anchor]) = (place, check.value);
                }
                (known.anchor_offsets[anchor], known.anchors[anchor])
            }
        };
        (known.offsets[index], known.references[index]) = (place, reference);
        known.differences[index] = check.value.wrapping_sub(base);
    }
    // The probes compare four words at a time. Those that fill the last group compare the word of zero with itself.
    known.word_count = checks.len().next_multiple_of(4) as u16;
    Some(known)
}

/// The words of a kernel stack that hold the return addresses of its `chain`, by offset.
///
/// A stale copy of an address cannot be told from the real one, so every copy is taken. The chain starts with frames
/// below the stack's base, which are the probe's own. The frame of a system call's entry is left out: its place is
/// random, and the system call's number implies it.
pub fn return_addresses(chain: &[u64], stack: &[u8], in_syscall: bool) -> Option<Vec<(u64, u64)>> {
    let chain = if in_syscall { chain.split_last()?.1 } else { chain };
    let words =
        stack.as_chunks().0.iter().zip((0..).step_by(8)).map(|(word, offset)| (offset, u64::from_ne_bytes(*word)));
    let found: Vec<_> = words.filter(|(_, value)| chain.contains(value)).collect();
    let is_found = |address: &&u64| found.iter().any(|word| word.1 == **address);
    let own_frames = chain.iter().take_while(|address| !is_found(address)).count();
    let (is_plausible, rest) = (own_frames <= MOST_OWN_FRAMES && own_frames < chain.len(), &chain[own_frames..]);
    (is_plausible && rest.iter().all(|address| is_found(&address))).then_some(found)
}

/// How many frames at the start of a kernel chain can be the probe's own.
const MOST_OWN_FRAMES: usize = 3;

#[cfg(test)]
mod tests {
    use super::*;

    fn fixed(offset: i64, value: u64) -> Check {
        Check { spot: Spot::Stack(offset), value, base: Base::Fixed }
    }

    #[test]
    fn far_words_get_ranges_of_their_own() {
        let known = describe(0x1000, &[fixed(8, 1), fixed(0x20, 2), fixed(0x8_f000, 3)]).unwrap();
        let start = MATCH_RANGES as u32;
        let ranges: Vec<_> =
            known.ranges[..known.range_count as usize].iter().map(|r| (r.from, r.to - start, r.length)).collect();
        assert_eq!(ranges, [(8, 0, 32), (0x8_f000, 32, 8)]);
        assert_eq!(known.offsets[..3], [0, 24, 32].map(|offset| start as u16 + offset));
        assert_eq!(known.differences[..known.word_count as usize], [1, 2, 3, 0]);
    }

    #[test]
    fn a_stack_that_does_not_fit_is_not_described() {
        let spread = |count: i64, step: i64| Vec::from_iter((0..count).map(|index| fixed(index * step, 1)));
        assert!(describe(0, &spread(256, 56)).is_some());
        assert!(describe(0, &spread(257, 8)).is_none());
        assert!(describe(0, &spread(40, 1024)).is_none());
    }

    #[test]
    fn a_kernel_chain_needs_all_its_return_addresses() {
        let stack: Vec<u8> = [0u64, 20, 5, 20, 30].iter().flat_map(|word| word.to_ne_bytes()).collect();
        assert_eq!(return_addresses(&[10, 20, 30, 40], &stack, true), Some(vec![(8, 20), (24, 20), (32, 30)]));
        assert_eq!(return_addresses(&[10, 20, 30, 40], &stack, false), None);
    }
}
