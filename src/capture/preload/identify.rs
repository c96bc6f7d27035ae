//! Finds out which target thread has greeted us. In a pid namespace, the id that it knows is not ours.

use crate::capture::{procfs, system};
use crate::events::Members;

pub struct Claim {
    pub tid: u32,
    pub cookie_address: u64,
    pub cookie: u64,
}

impl Claim {
    /// `None` if its memory cannot be read.
    fn is_in(&self, tid: u32) -> Option<bool> {
        let mut word = [0; 8];
        if system::read_memory(tid, self.cookie_address, &mut word) == word.len() {
            return Some(u64::from_ne_bytes(word) == self.cookie);
        }
        (std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT)).then_some(false)
    }
}

fn id_in_own_namespace(tid: u32) -> Option<u32> {
    procfs::status_field(tid, "NSpid")?.split_whitespace().next_back()?.parse().ok()
}

/// The thread's id and its process's, in our namespace. `taken` says which threads have greeted us before.
pub fn identify(claim: &Claim, members: &dyn Members, taken: impl Fn(u32) -> bool) -> Option<(u32, u32)> {
    let direct = members.process_of(claim.tid).map(|pid| (claim.tid, pid));
    let has_id = |tid| id_in_own_namespace(tid) == Some(claim.tid);
    if direct.is_some_and(|(tid, _)| claim.is_in(tid) == Some(true) && has_id(tid)) {
        return direct;
    }
    let threads = members.live_threads();
    let find = |wanted: &dyn Fn(u32, u32) -> bool| threads.iter().copied().find(|&(tid, pid)| wanted(tid, pid));
    find(&|tid, _| claim.is_in(tid) == Some(true) && has_id(tid))
        // A child of the raw `clone` call still has its parent's id in the C library.
        .or_else(|| find(&|tid, pid| tid == pid && claim.is_in(tid) == Some(true)))
        .or_else(|| find(&|tid, _| !taken(tid) && claim.is_in(tid).is_none() && has_id(tid)))
}
