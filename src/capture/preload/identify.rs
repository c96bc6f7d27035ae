//! Finds out which target thread has greeted us. In a pid namespace, the id that it knows is not ours.

use super::layout::{slot, slot_field};
use super::memory::Memory;
use crate::capture::{procfs, system};
use crate::events::ReportSink;
use rustc_hash::FxHashMap;

/// What a thread says of itself: its id, and an address at which only its process holds `cookie`.
pub struct Claim {
    pub tid: u32,
    pub cookie_address: u64,
    pub cookie: u64,
}

impl Claim {
    pub fn in_slot(memory: &Memory, index: usize) -> Self {
        let field = |field| memory.get(slot_field(index, field));
        Self { tid: field(slot::TID) as u32, cookie_address: field(slot::COOKIE_ADDRESS), cookie: field(slot::COOKIE) }
    }

    /// Whether the thread is known to have the same id for us as for itself.
    pub fn is_literal(&self) -> bool {
        self.is_in(self.tid) == Some(true) && id_in_own_namespace(self.tid) == Some(self.tid)
    }

    /// Whether the memory of `tid` holds the cookie. `None` if it cannot be read.
    fn is_in(&self, tid: u32) -> Option<bool> {
        let mut word = [0; 8];
        if system::read_memory(tid, self.cookie_address, &mut word) == word.len() {
            return Some(u64::from_ne_bytes(word) == self.cookie);
        }
        (std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT)).then_some(false)
    }
}

fn id_in_own_namespace(tid: u32) -> Option<u32> {
    procfs::Status::of(tid)?.last_number("NSpid")
}

/// Searches the live threads. Thousands can greet at once, so one of these serves a whole round and keeps what it read.
#[derive(Default)]
pub struct Search {
    threads: Option<Vec<(u32, u32)>>,
    own_ids: FxHashMap<u32, Option<u32>>,
}

impl Search {
    /// The thread's id and its process's, in our namespace. `taken` says which threads have greeted us before.
    pub fn identify(
        &mut self,
        claim: &Claim,
        reporters: &dyn ReportSink,
        taken: impl Fn(u32) -> bool,
    ) -> Option<(u32, u32)> {
        let direct = reporters.process_of(claim.tid).map(|pid| (claim.tid, pid));
        if direct.is_some() && claim.is_literal() {
            return direct;
        }
        let threads = self.threads.get_or_insert_with(|| reporters.live_threads());
        let mut has_id = |tid| *self.own_ids.entry(tid).or_insert_with(|| id_in_own_namespace(tid)) == Some(claim.tid);
        let find =
            |wanted: &mut dyn FnMut(u32, u32) -> bool| threads.iter().copied().find(|&(tid, pid)| wanted(tid, pid));
        find(&mut |tid, _| !taken(tid) && has_id(tid) && claim.is_in(tid) == Some(true))
            .or_else(|| find(&mut |tid, _| has_id(tid) && claim.is_in(tid) == Some(true)))
            // A child of the raw `clone` call still has its parent's id in the C library.
            .or_else(|| find(&mut |tid, pid| tid == pid && claim.is_in(tid) == Some(true)))
            .or_else(|| find(&mut |tid, _| !taken(tid) && has_id(tid) && claim.is_in(tid).is_none()))
    }
}
