//! Folded stacks: `process;root;…;leaf VALUE`.

use std::cmp::Reverse;
use std::fmt;

use regex::Regex;

pub struct Folded {
    /// Largest first.
    pub stacks: Vec<(String, u64)>,
}

impl Folded {
    pub fn parse(text: &str) -> Self {
        let parse_line =
            |line: &str| line.rsplit_once(' ').and_then(|(stack, value)| Some((stack.into(), value.parse().ok()?)));
        let mut stacks: Vec<(String, u64)> =
            text.lines().map(|line| parse_line(line).unwrap_or_else(|| panic!("not a folded stack: {line}"))).collect();
        stacks.sort_by_key(|(_, value)| Reverse(*value));
        Self { stacks }
    }

    pub fn total(&self) -> u64 {
        self.stacks.iter().map(|(_, value)| value).sum()
    }

    /// The sum of the stacks that match a regular expression.
    pub fn sum(&self, pattern: &str) -> u64 {
        self.select(pattern, true).total()
    }

    /// From 0 to 1. An empty profile fails the test, so that no upper bound holds for lack of data.
    #[track_caller]
    pub fn share(&self, pattern: &str) -> f64 {
        assert!(self.total() > 0, "the profile is empty");
        self.sum(pattern) as f64 / self.total() as f64
    }

    #[track_caller]
    pub fn assert_share(&self, pattern: &str, range: std::ops::RangeInclusive<f64>) {
        let share = self.share(pattern);
        assert!(range.contains(&share), "{pattern} has a share of {share:.4}, outside {range:?}, in\n{self}");
    }

    /// As `assert_share`, for a share of time that a busy machine can move.
    #[track_caller]
    pub fn assert_time_share(&self, pattern: &str, range: std::ops::RangeInclusive<f64>) {
        let share = self.share(pattern);
        let message = format!("{pattern} has a share of {share:.4}, outside {range:?}, in\n{self}");
        super::assert_time(range.contains(&share), message);
    }

    pub fn matching(&self, pattern: &str) -> Self {
        self.select(pattern, true)
    }

    pub fn without(&self, pattern: &str) -> Self {
        self.select(pattern, false)
    }

    /// Leaves out the CPU time that has no stack.
    pub fn sampled(&self) -> Self {
        self.without(r"\[unsampled\]|\[kernel, not sampled\]")
    }

    fn select(&self, pattern: &str, wanted: bool) -> Self {
        let pattern = Regex::new(pattern).unwrap();
        Self { stacks: self.stacks.iter().filter(|(stack, _)| pattern.is_match(stack) == wanted).cloned().collect() }
    }
}

impl fmt::Display for Folded {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.stacks.iter().take(12).try_for_each(|(stack, value)| writeln!(out, "{value:>12} {stack:.400}"))
    }
}
