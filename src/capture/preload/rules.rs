//! Publishes unwind rules, with which the library can follow a stack that it would otherwise have to copy.

use super::layout::{self, RULE_BUCKETS, RULE_WAYS};
use super::memory::Memory;
use crate::events::FrameRule;

pub struct Rules {
    /// Of each bucket. The oldest entry goes first, and that is usually one of a process that has ended.
    next_way: Vec<u8>,
    pub found: Vec<(u64, FrameRule)>,
}

impl Default for Rules {
    fn default() -> Self {
        Self { next_way: vec![0; RULE_BUCKETS], found: Vec::new() }
    }
}

fn encode(rule: FrameRule) -> u64 {
    match rule {
        FrameRule::Root => 1,
        FrameRule::DeadEnd => 2,
        FrameRule::Step { from_frame_pointer, is_guess, size, frame_pointer_below_top } => {
            let kind = 3 + u64::from(from_frame_pointer) + u64::from(is_guess);
            kind | u64::from(frame_pointer_below_top.unwrap_or(0)) << 8 | u64::from(size) << 32
        }
    }
}

impl Rules {
    /// Publishes those in `found`, for the program with that `layout`.
    pub fn publish(&mut self, memory: &Memory, layout: u64) {
        for (address, rule) in self.found.drain(..) {
            let (key, rule) = (address.wrapping_add(layout), encode(rule));
            let bucket = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % RULE_BUCKETS;
            if (0..RULE_WAYS).all(|way| memory.get(layout::rule_entry(bucket, way)) != key ^ rule) {
                let entry = layout::rule_entry(bucket, self.next_way[bucket].into());
                self.next_way[bucket] = (self.next_way[bucket] + 1) % RULE_WAYS as u8;
                memory.set(entry, key ^ rule);
                memory.set(entry + 1, rule);
            }
        }
    }
}
