//! Remembers which stack a return address made of its caller's, in front of the two large tables that say so.

use crate::profile::StackId;

const ENTRIES: usize = 1 << 14;

#[derive(Clone, Copy, Default)]
struct Entry {
    /// The return address, mixed with all that its meaning depends on.
    key: u64,
    caller: StackId,
    stack: StackId,
}

#[derive(Default)]
pub struct RecentCalls(Vec<Entry>);

impl RecentCalls {
    /// `context` differs wherever the address could mean other code.
    #[inline]
    pub fn get(&mut self, context: u64, caller: StackId, address: u64, make: impl FnOnce() -> StackId) -> StackId {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        self.0.resize(ENTRIES, Entry::default());
        let key = address ^ context.wrapping_mul(ODD);
        let entry = &mut self.0[((key ^ u64::from(caller.0) << 24).wrapping_mul(ODD) >> 44) as usize % ENTRIES];
        if (entry.key, entry.caller) != (key, caller) {
            *entry = Entry { key, caller, stack: make() };
        }
        entry.stack
    }
}
