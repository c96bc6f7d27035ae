//! One cost of one thread at one stack, which is what every measure is broken down into.

use super::Amount;
use crate::profile::{StackId, TextId, ThreadId, WaitReason, Waker};
use std::hash::Hash;

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum State {
    Cpu,
    Runqueue,
    Blocked(WaitReason),
    /// Time before the first thread, after the last, or where events were lost.
    Unrecorded,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Runqueue => "run queue",
            Self::Blocked(reason) => reason.name(),
            Self::Unrecorded => "not recorded",
        }
    }
}

/// What keeps an entry apart from the others of its thread and stack. See [`Split`](super::Split).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    None,
    Cpu(u32),
    Syscall(u32),
    Waker(Waker),
    State(State),
    /// Why a goroutine waited.
    Parked(TextId),
}

impl Detail {
    /// A key to sort by, so that the order of entries does not depend on that of a hash table.
    pub fn rank(self) -> (u8, u32, u32) {
        match self {
            Self::None => (0, 0, 0),
            Self::Cpu(cpu) => (1, cpu, 0),
            Self::Syscall(number) => (2, number, 0),
            Self::Waker(Waker::Unknown) => (3, 0, 0),
            Self::Waker(Waker::Interrupt) => (4, 0, 0),
            Self::Waker(Waker::Timer) => (5, 0, 0),
            Self::Waker(Waker::Outside) => (6, 0, 0),
            Self::Waker(Waker::Thread(thread, stack)) => (7, thread.0, stack.0),
            Self::State(State::Cpu) => (8, 0, 0),
            Self::State(State::Runqueue) => (9, 0, 0),
            Self::State(State::Blocked(reason)) => (10, reason as u32, 0),
            Self::State(State::Unrecorded) => (11, 0, 0),
            Self::Parked(reason) => (12, reason.0, 0),
        }
    }

    pub fn syscall(self) -> Option<u32> {
        if let Self::Syscall(number) = self { Some(number) } else { None }
    }
}

/// The cost of one thread at one stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub thread: ThreadId,
    /// In finished weights this is never the empty stack: an event without one has `[no stack]`.
    pub stack: StackId,
    pub detail: Detail,
    /// In finished weights this is never zero.
    pub amount: Amount,
}
