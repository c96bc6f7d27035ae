//! Threads that help the one that drains, and sleep in between.
//!
//! They run in real time as it does, since it waits for them. So they must not spin while idle, as the threads of a
//! general pool do: that would keep targets off their CPUs.

use super::system;
use crate::events::Threads;
use std::sync::mpsc::{Receiver, Sender, channel};

/// A borrowed job. Dropping `_running` says that the helper has let go of it, even in a panic.
struct Assignment {
    job: &'static (dyn Fn(usize) + Sync),
    _running: Sender<()>,
}

/// Waits on drop until every assignment is gone. Fields are dropped in order, so our own sender goes first.
struct Join {
    running: Sender<()>,
    _wait: Wait,
}

struct Wait(Receiver<()>);

impl Drop for Wait {
    fn drop(&mut self) {
        // Nothing is ever sent, so this returns when the last sender is dropped.
        let _ = self.0.recv();
    }
}

/// The helpers end when this is dropped.
pub struct Crew {
    helpers: Vec<Sender<Assignment>>,
}

impl Crew {
    /// Has fewer than `threads` if the system allows no more.
    pub fn start(threads: usize) -> Self {
        let start_helper = |number| {
            let (helper, assignments) = channel::<Assignment>();
            let work = move || {
                system::prefer_this_thread();
                assignments.into_iter().for_each(|assignment| (assignment.job)(number));
            };
            std::thread::Builder::new().name("unwind".into()).spawn(work).ok().map(|_| helper)
        };
        Self { helpers: (1..threads).map_while(start_helper).collect() }
    }
}

impl Threads for Crew {
    fn count(&self) -> usize {
        self.helpers.len() + 1
    }

    fn run(&self, job: &(dyn Fn(usize) + Sync)) {
        let (running, ended) = channel();
        let join = Join { running, _wait: Wait(ended) };
        // SAFETY: only assignments hold this, and dropping `join` waits for them all, even in a panic.
        let lent = unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(job) };
        for helper in &self.helpers {
            let _ = helper.send(Assignment { job: lent, _running: join.running.clone() });
        }
        job(0);
    }
}
