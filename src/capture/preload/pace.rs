//! Chooses the pause between two rounds. The library cannot wake us, and each round costs the target a CPU for a moment.

use std::time::Duration;

/// In nanoseconds.
const SHORTEST_PAUSE: u64 = 100_000;
const USUAL_PAUSE: u64 = 2_000_000;
/// Each round pushes the target out of a CPU's cache, and starts with little of its own there. So rounds are rarer
/// once no thread has waited for `CALM_AFTER`.
const CALM_PAUSE: u64 = 6_000_000;
const CALM_AFTER: u64 = 200_000_000;
/// The part of the fullest ring that we would like to find written. The rest is for bursts.
const WANTED_FILL: f32 = 0.25;

#[derive(Default)]
pub struct Pace {
    pause: u64,
    last_round: u64,
    last_wait: u64,
}

impl Pace {
    /// `fullest` is the largest part of any ring that the round found written. A thread that `has_waited` for us, or
    /// has lacked a rule, may well do that again.
    pub fn note_round(&mut self, now: u64, fullest: f32, has_waited: bool, lacked_rule: bool) {
        if has_waited {
            self.last_wait = now;
        }
        let longest = if now.saturating_sub(self.last_wait) < CALM_AFTER { USUAL_PAUSE } else { CALM_PAUSE };
        let since_last = now.saturating_sub(std::mem::replace(&mut self.last_round, now));
        let until_filled = if fullest > 0.0 { (since_last as f32 * WANTED_FILL / fullest) as u64 } else { u64::MAX };
        let wanted = if has_waited || lacked_rule { 0 } else { until_filled.min(self.pause + self.pause / 4) };
        self.pause = wanted.clamp(SHORTEST_PAUSE, longest);
    }

    pub fn pause(&self) -> Duration {
        Duration::from_nanos(self.pause)
    }
}
