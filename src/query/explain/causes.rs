//! Why a thread waited, in terms that let like waits of different threads be summed.

use crate::profile::{LockHint, TextId, WaitReason, Waker};
use crate::query::tally::WaitKey;
use crate::query::{Query, program_name, subcommand};
use std::hash::Hash;

/// What ended a wait. Tasks go by name, so that many like wakers are one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WokenBy<'p> {
    #[default]
    Unknown,
    Interrupt,
    Timer,
    /// A task that was not recorded.
    Outside,
    /// A thread of the waiter's own process, by name.
    Thread(&'p str),
    /// A program and its subcommand, which may be empty.
    Process(&'p str, &'p str),
}

/// What a thread waited for, and what ended the wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WaitCause<'p> {
    /// The system call that it waited in.
    pub syscall: Option<u32>,
    pub reason: WaitReason,
    /// The file or endpoints that it waited on.
    pub object: TextId,
    pub waker: WokenBy<'p>,
}

impl<'p> WaitCause<'p> {
    pub fn of(query: &Query<'p>, key: &WaitKey) -> Self {
        let catalog = query.catalog;
        let waker = match key.waker {
            _ if key.reason.is_pause() => WokenBy::Unknown,
            Waker::Unknown => WokenBy::Unknown,
            Waker::Interrupt => WokenBy::Interrupt,
            Waker::Timer => WokenBy::Timer,
            Waker::Outside => WokenBy::Outside,
            Waker::Thread(waker, _) => match &catalog[waker] {
                waker if waker.process == catalog[key.thread].process => {
                    WokenBy::Thread(if query.is_in_jvm(key.thread) { without_number(&waker.name) } else { &waker.name })
                }
                waker => WokenBy::Process(program_name(&catalog[waker.process]), subcommand(&catalog[waker.process])),
            },
        };
        // Such a number tells people nothing, and would keep like waits apart. So would a condition's two futexes.
        let is_number = ["pipe:[", "shared:[", "0x"].iter().any(|start| catalog[key.object].starts_with(start));
        let object = if is_number || key.lock == LockHint::Counter { TextId::default() } else { key.object };
        WaitCause { syscall: key.syscall, reason: key.reason, object, waker }
    }
}

/// Java numbers the threads of a pool.
fn without_number(name: &str) -> &str {
    name.trim_end_matches(|letter: char| letter.is_ascii_digit()).strip_suffix(['-', '#']).unwrap_or(name)
}
