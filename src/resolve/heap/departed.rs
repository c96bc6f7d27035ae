//! The threads that have only just ended or called `exec`, and whose greeting may not have been read yet.

use crate::profile::ThreadId;
use rustc_hash::FxHashMap;

/// A thread, and the program that it runs or ran.
#[derive(Clone, Copy)]
pub struct Member {
    pub id: ThreadId,
    pub pid: u32,
    pub tid: u32,
    /// The program's place in the table.
    pub program: usize,
}

/// Two generations of them, each by tid, and in the order of their ends.
#[derive(Default)]
pub struct Departed {
    older: FxHashMap<u32, Vec<Member>>,
    newer: FxHashMap<u32, Vec<Member>>,
}

impl Departed {
    pub fn add(&mut self, member: Member) {
        self.newer.entry(member.tid).or_default().push(member);
    }

    /// The oldest comes first.
    pub fn with_id(&self, tid: u32) -> impl Iterator<Item = Member> {
        self.older.get(&tid).into_iter().chain(self.newer.get(&tid)).flatten().copied()
    }

    /// Gives up the older generation, and begins a new one.
    pub fn take_older(&mut self) -> impl Iterator<Item = Member> + use<> {
        std::mem::replace(&mut self.older, std::mem::take(&mut self.newer)).into_values().flatten()
    }
}
