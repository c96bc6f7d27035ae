//! A quantity, and how far it can be trusted.

use std::iter::Sum;
use std::ops::AddAssign;

/// Below this many samples, the standard error of an estimate is over a fifth of its value.
pub const FEW_SAMPLES: u64 = 25;

/// A cost, with how much of it is an estimate from samples. Sums saturate, since a file can hold any numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// The cost, in the measure's unit.
    pub weight: u64,
    /// The part of `weight` that comes from samples. The rest was counted or timed.
    pub estimated: u64,
    /// How many samples the estimated part rests on.
    pub samples: u64,
}

impl Amount {
    pub fn exact(weight: u64) -> Self {
        Self { weight, estimated: 0, samples: 0 }
    }

    pub fn sampled(weight: u64, samples: u64) -> Self {
        Self { weight, estimated: weight, samples }
    }

    /// Whether most of the amount is estimated from so few samples that it should be marked as uncertain.
    pub fn is_rough(self) -> bool {
        self.samples < FEW_SAMPLES && self.estimated > self.weight / 2
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        add(&mut self.weight, other.weight);
        add(&mut self.estimated, other.estimated);
        add(&mut self.samples, other.samples);
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let mut sum = Self::default();
        amounts.for_each(|amount| sum += amount);
        sum
    }
}

/// Adds without overflow, since a file can hold any numbers.
#[inline]
pub fn add(sum: &mut u64, value: u64) {
    *sum = sum.saturating_add(value);
}

/// `part` as a percentage of `whole`, or zero if the whole is zero.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}
