//! Tells what a JVM's safepoints were for, from the stacks of its threads.
//!
//! The VM thread stops the others to carry out an operation. If it is seen inside a collection, that is proof. But a
//! short pause may have no sample. Each operation has a thread that asked for it and waits, whose stack says why. So a
//! safepoint is a collection too if all who were waiting so had asked for one. In doubt it stays a safepoint.

use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A wait is settled once its thread has a CPU again, so this must cover its time on the run queue.
const MOST_REMEMBERED: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Collection,
    Other,
}

/// What is known of the recent operations of one JVM.
#[derive(Default)]
pub struct Operations {
    /// The times at which the VM thread was inside a collection, in their order.
    collecting: VecDeque<u64>,
    /// The threads that wait for an operation, by tid, with the time at which they began.
    open: FxHashMap<u32, (u64, Purpose)>,
    /// The start, end and purpose of such waits.
    ended: VecDeque<(u64, u64, Purpose)>,
}

fn remember<T>(recent: &mut VecDeque<T>, new: T) {
    if recent.len() == MOST_REMEMBERED {
        recent.pop_front();
    }
    recent.push_back(new);
}

impl Operations {
    pub fn note_collecting(&mut self, time: u64) {
        remember(&mut self.collecting, time);
    }

    pub fn begin_request(&mut self, tid: u32, time: u64, purpose: Purpose) {
        self.open.insert(tid, (time, purpose));
    }

    /// Call it when any wait of the thread ends.
    pub fn end_request(&mut self, tid: u32, time: u64) {
        if let Some((start, purpose)) = self.open.remove(&tid) {
            remember(&mut self.ended, (start, time, purpose));
        }
    }

    pub fn collected_between(&self, start: u64, end: u64) -> bool {
        let next = self.collecting.get(self.collecting.partition_point(|&time| time < start));
        let was_asked_for = |wanted: Purpose| {
            let open = self.open.values().map(|&(since, purpose)| (since, u64::MAX, purpose));
            let mut requests = open.chain(self.ended.iter().rev().copied());
            requests.any(|(since, until, purpose)| purpose == wanted && since < end && until > start)
        };
        next.is_some_and(|&time| time <= end) || was_asked_for(Purpose::Collection) && !was_asked_for(Purpose::Other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_requests_of_both_kinds_only_the_vm_thread_tells() {
        let mut operations = Operations::default();
        operations.begin_request(1, 10, Purpose::Collection);
        operations.begin_request(2, 20, Purpose::Other);
        operations.note_collecting(35);
        operations.end_request(1, 40);
        let stops = [(0, 5), (11, 19), (21, 30), (31, 39), (41, 50)];
        assert_eq!(
            stops.map(|(start, end)| operations.collected_between(start, end)),
            [false, true, false, true, false]
        );
    }
}
