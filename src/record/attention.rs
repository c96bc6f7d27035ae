//! Decides whether each fork and mapping must wake the recorder.
//!
//! A mapped file is opened at once, since it may soon be gone. But a build or a script runs the same few programs again
//! and again, a dozen mappings each, and every wake-up takes a CPU from the target. So while programs start often and
//! bring nothing new, only their `exec` wakes the recorder, and it reads the rest a moment later. A new program is
//! still met at once, and so is whatever an `rm` is about to delete.

use std::time::Duration;

/// The longest that a fork or mapping goes unread.
pub const LONGEST_GLANCE_AWAY: Duration = Duration::from_millis(10);
/// In nanoseconds: programs start often if the last did within this time.
const EXEC_INTERVAL: u64 = 100_000_000;
/// In nanoseconds: for how long after something new, more is expected.
const ALERT_TIME: u64 = 100_000_000;

/// What the target's programs have brought lately. Times are on the events' clock.
#[derive(Default)]
pub struct Attention {
    last_exec: u64,
    alert_until: u64,
    /// The mount namespace of the last program that started.
    mounts: Option<u64>,
}

impl Attention {
    /// `mounts` identifies the program's mount namespace, unless the program is gone. In another one, a known program
    /// can load other libraries, which vanish with it.
    pub fn note_exec(&mut self, mounts: Option<u64>, now: u64) {
        self.last_exec = now;
        if mounts.is_some() && std::mem::replace(&mut self.mounts, mounts) != mounts {
            self.note_news(now);
        }
    }

    /// Something was mapped that had to be looked up in the live process.
    pub fn note_news(&mut self, now: u64) {
        self.alert_until = self.alert_until.max(now + ALERT_TIME);
    }

    /// A file was gone before it could be opened. That target gets our full attention from now on.
    pub fn note_miss(&mut self) {
        self.alert_until = u64::MAX;
    }

    pub fn may_glance_away(&self, now: u64) -> bool {
        now >= self.alert_until && now < self.last_exec + EXEC_INTERVAL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_known_programs_in_one_namespace_is_routine() {
        let (mut attention, second) = (Attention::default(), 1_000_000_000);
        let mut is_routine_after_exec = |mounts, now| {
            attention.note_exec(mounts, now);
            attention.may_glance_away(now)
        };
        let execs = [Some(1), Some(1), None, Some(2), Some(2)].into_iter().zip(1..);
        let routine = Vec::from_iter(execs.map(|(mounts, count)| is_routine_after_exec(mounts, count * second)));
        assert_eq!(routine, [false, true, true, false, true]);
        assert!(!attention.may_glance_away(6 * second));
        attention.note_miss();
        attention.note_news(7 * second);
        attention.note_exec(Some(2), 9 * second);
        assert!(!attention.may_glance_away(9 * second));
    }
}
