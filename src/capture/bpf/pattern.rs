//! Describes a stack to the probes: the ranges to read, and the words in them to compare.

use super::layout::{self, KnownStack, MATCH_SIZE, MAX_RANGES, MAX_WORDS, Range};

/// Reading this many bytes costs about as much as starting another read.
const WORTH_SKIPPING: u64 = 768;

/// `words` are addresses and values, sorted. `None` if a probe could not check them all.
pub fn describe(base: u64, words: &[(u64, u64)]) -> Option<KnownStack> {
    if words.len() > MAX_WORDS || words.iter().any(|word| !word.0.wrapping_sub(base).is_multiple_of(8)) {
        return None;
    }
    let mut distances: Vec<_> = words.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    distances.sort_unstable_by(|a, b| b.cmp(a));
    let longest_within_range = distances.get(MAX_RANGES - 1).copied().unwrap_or(0).max(WORTH_SKIPPING);

    let mut known: KnownStack = layout::zeroed();
    let (mut previous, mut end) = (None, 0);
    for (index, &(address, value)) in words.iter().enumerate() {
        let step = previous.replace(address).map(|previous| address - previous);
        let step = step.filter(|&step| step <= longest_within_range).unwrap_or_else(|| {
            known.ranges[known.range_count as usize] =
                Range { from: address.wrapping_sub(base) as i64, to: end as u32, length: 0 };
            known.range_count += 1;
            8
        });
        end = step.checked_add(end).filter(|&end| end < MATCH_SIZE as u64)?;
        known.ranges[known.range_count as usize - 1].length += step as u32;
        (known.offsets[index], known.words[index]) = (end as u16 - 8, value);
    }
    let padded = words.len().next_multiple_of(4);
    for index in words.len()..padded {
        (known.offsets[index], known.words[index]) = (known.offsets[index - 1], known.words[index - 1]);
    }
    known.word_count = padded as u16;
    Some(known)
}

/// The words of a kernel stack that hold the return addresses of its `chain`, by offset.
///
/// A stale copy of an address cannot be told from the real one, so every copy is taken. The chain starts with frames
/// below the stack's base, which are the probe's own. A call's entry is left out: its place is random, and the call's
/// number implies it.
pub fn return_addresses(chain: &[u64], stack: &[u8], in_call: bool) -> Option<Vec<(u64, u64)>> {
    let chain = if in_call { chain.split_last()?.1 } else { chain };
    let words =
        stack.as_chunks().0.iter().zip((0..).step_by(8)).map(|(word, offset)| (offset, u64::from_ne_bytes(*word)));
    let found: Vec<_> = words.filter(|(_, value)| chain.contains(value)).collect();
    let is_found = |address: &&u64| found.iter().any(|word| word.1 == **address);
    let own_frames = chain.iter().take_while(|address| !is_found(address)).count();
    (own_frames <= MOST_OWN_FRAMES
        && own_frames < chain.len()
        && chain[own_frames..].iter().all(|address| is_found(&address)))
    .then_some(found)
}

const MOST_OWN_FRAMES: usize = 3;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn far_words_get_ranges_of_their_own() {
        let known = describe(0x1000, &[(0x1008, 1), (0x1020, 2), (0x9_0000, 3)]).unwrap();
        let ranges: Vec<_> =
            known.ranges[..known.range_count as usize].iter().map(|r| (r.from, r.to, r.length)).collect();
        assert_eq!(ranges, [(8, 0, 32), (0x8_f000, 32, 8)]);
        assert_eq!(known.offsets[..known.word_count as usize], [0, 24, 32, 32]);
        assert_eq!(known.words[..4], [1, 2, 3, 3]);
    }

    #[test]
    fn a_stack_that_does_not_fit_is_not_described() {
        let spread = |count: u64, step: u64| Vec::from_iter((0..count).map(|index| (index * step, index)));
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
