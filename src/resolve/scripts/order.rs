//! Merges a chain into a native stack.
//!
//! A chain falls into groups, one for each call of the evaluator, and each group follows its call's native frame. The
//! two are matched from the inside, since the outer end of either may be missing: a copy may be partial, and a greenlet
//! has a chain of its own on top of another's native stack.

use crate::profile::{FrameId, Marker};

/// A native stack, root first.
pub struct NativeStack {
    pub frames: Vec<FrameId>,
    /// The indexes of the evaluator's frames.
    pub evaluators: Vec<usize>,
}

/// Script frames, outermost first, and the index at which each group of them starts.
#[derive(Default)]
pub struct Groups {
    pub frames: Vec<FrameId>,
    pub starts: Vec<usize>,
    /// The chain lacks its outer part.
    pub is_cut: bool,
}

impl NativeStack {
    pub fn is_whole(&self) -> bool {
        self.frames.first() != Some(&Marker::Truncated.frame())
    }

    /// Fills `merged` with all frames, root first. `has_nested_chains` remembers whether the process was ever seen to
    /// run a chain on top of another's native stack.
    pub fn merge(&self, groups: &Groups, has_nested_chains: &mut bool, merged: &mut Vec<FrameId>) {
        let mut evaluators = &self.evaluators[..];
        if !groups.is_cut && evaluators.len() > groups.starts.len() {
            // The evaluator runs a few instructions before its group is linked, and after. It calls nothing then.
            let is_innermost = evaluators.last() == Some(&(self.frames.len() - 1));
            *has_nested_chains |= !is_innermost && !groups.starts.is_empty();
            if is_innermost && !*has_nested_chains {
                evaluators = &evaluators[..evaluators.len() - 1];
            }
        }
        merged.clear();
        // A whole stack that never enters the evaluator is that of a coroutine or the like, and the chain is not its own.
        if groups.frames.is_empty() || evaluators.is_empty() && self.is_whole() {
            return merged.extend(&self.frames);
        }
        let matched = evaluators.len().min(groups.starts.len());
        let evaluators = &evaluators[evaluators.len() - matched..];
        let starts = &groups.starts[groups.starts.len() - matched..];
        // Groups that have no native frame go just inside `[truncated]`, or else before the first that has one.
        let unmatched = &groups.frames[..starts.first().copied().unwrap_or(groups.frames.len())];
        let mut next = if self.is_whole() || unmatched.is_empty() { evaluators[0] } else { 1 };
        if groups.is_cut {
            merged.push(Marker::Truncated.frame());
        } else {
            merged.extend(&self.frames[..next]);
        }
        merged.extend(unmatched);
        for (index, &evaluator) in evaluators.iter().enumerate() {
            merged.extend(&self.frames[std::mem::replace(&mut next, evaluator + 1)..=evaluator]);
            merged.extend(&groups.frames[starts[index]..starts.get(index + 1).copied().unwrap_or(groups.frames.len())]);
        }
        merged.extend(&self.frames[next..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `E` is the evaluator, `?` is `[truncated]`, and digits are script frames, with a space between groups.
    fn merged(native: &str, chain: &str, has_nested_chains: &mut bool) -> String {
        let frame = |letter| if letter == '?' { Marker::Truncated.frame() } else { FrameId(letter as u32) };
        let evaluators = native.match_indices('E').map(|(index, _)| index).collect();
        let mut groups = Groups { is_cut: chain.starts_with('?'), ..Groups::default() };
        for group in chain.trim_start_matches('?').split(' ') {
            groups.starts.push(groups.frames.len());
            groups.frames.extend(group.chars().map(frame));
        }
        let mut merged = Vec::new();
        NativeStack { frames: native.chars().map(frame).collect(), evaluators }.merge(
            &groups,
            has_nested_chains,
            &mut merged,
        );
        merged.iter().map(|&id| if id == Marker::Truncated.frame() { '?' } else { id.0 as u8 as char }).collect()
    }

    #[test]
    fn each_group_follows_its_own_evaluator() {
        for (native, chain, expected) in [
            ("mEcEz", "12 3", "mE12cE3z"),
            ("mEcE", "12", "mE12cE"),
            ("?cEz", "12 3", "?12cE3z"),
            ("?z", "12 3", "?123z"),
            ("mEcEcEz", "?2 3", "?E2cE3z"),
            ("mz", "1", "mz"),
        ] {
            assert_eq!(merged(native, chain, &mut false), expected);
        }
    }

    #[test]
    fn a_greenlet_keeps_to_the_inner_evaluator() {
        let mut has_nested_chains = false;
        assert_eq!(merged("mEgEz", "12", &mut has_nested_chains), "mEgE12z");
        assert_eq!(merged("mEgE", "12", &mut has_nested_chains), "mEgE12");
    }
}
