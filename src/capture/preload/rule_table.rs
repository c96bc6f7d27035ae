//! Our side of the hash table in which the library looks up unwind rules.

use super::layout::{self, LARGEST_RULE_TABLE, RULE_PROBES, rule_entry};
use super::memory::Memory;

const FIRST_SIZE: usize = 1024;

/// It doubles when it is half full. At its largest it is emptied instead, since most keys are then those of programs
/// that have ended, and the others are learnt again from a copy.
pub struct RuleTable {
    size: usize,
    used: usize,
}

impl Default for RuleTable {
    fn default() -> Self {
        Self { size: FIRST_SIZE, used: 0 }
    }
}

/// The key and the rule in an entry that is in use.
fn read(memory: &Memory, entry: usize) -> Option<(u64, u64)> {
    let (check, rule) = (memory.get(entry + rule_entry::CHECK), memory.get(entry + rule_entry::RULE));
    (check != 0).then_some((check ^ rule, rule))
}

impl RuleTable {
    /// Returns whether that is news.
    pub fn set(&mut self, memory: &Memory, key: u64, rule: u64) -> bool {
        let is_news = self.put(memory, key, rule).unwrap_or_else(|| {
            self.make_room(memory);
            self.put(memory, key, rule).is_some()
        });
        memory.set(layout::RULE_TABLE_SIZE, self.size as u64);
        is_news
    }

    /// As `set`, but gives `None` for lack of room.
    fn put(&mut self, memory: &Memory, key: u64, rule: u64) -> Option<bool> {
        let mut entries = (layout::rule_place(key)..).take(RULE_PROBES).map(|at| layout::rule_entry(self.size, at));
        let entry = entries.find(|&entry| read(memory, entry).is_none_or(|found| found.0 == key))?;
        match read(memory, entry) {
            Some((_, old)) if old == rule => return Some(false),
            Some(_) => {}
            None if self.used >= self.size / 2 => return None,
            None => self.used += 1,
        }
        memory.set(entry + rule_entry::RULE, rule);
        memory.set(entry + rule_entry::CHECK, key ^ rule);
        Some(true)
    }

    fn make_room(&mut self, memory: &Memory) {
        let old_size = self.size;
        (self.size, self.used) = (LARGEST_RULE_TABLE.min(old_size * 2), 0);
        for entry in (0..old_size).map(|place| layout::rule_entry(old_size, place)) {
            if self.size == old_size {
                memory.set(entry + rule_entry::CHECK, 0);
            } else if let Some((key, rule)) = read(memory, entry) {
                self.put(memory, key, rule);
            }
        }
    }
}
