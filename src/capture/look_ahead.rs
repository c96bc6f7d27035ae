//! Decides when the copies of stacks in a backlog are unwound on several threads, and on how many.

use super::crew::Crew;
use crate::events::Threads;

/// Sets the number of threads, whatever the machine.
const VARIABLE: &str = "WALLPROF_UNWIND_THREADS";
const CPUS_FOR_A_THREAD: usize = 16;
/// Beyond this, the part of the work that must stay in order takes longer than the part that is shared.
const MOST_THREADS: usize = 8;
/// Waking the helpers costs as much as unwinding some tens of stacks.
const FEWEST_COPIES: usize = 64;

pub struct LookAhead {
    threads: usize,
    is_chosen_by_user: bool,
    /// Started by the first backlog.
    crew: Option<Crew>,
}

impl LookAhead {
    /// `None` if one thread does it all.
    pub fn for_this_machine() -> Option<Self> {
        let cpus = || std::thread::available_parallelism().map_or(1, usize::from);
        let chosen = std::env::var(VARIABLE).ok().and_then(|text| text.parse::<u8>().ok()).map(usize::from);
        let threads = chosen.unwrap_or_else(|| cpus().div_ceil(CPUS_FOR_A_THREAD).min(MOST_THREADS));
        (threads > 1).then_some(Self { threads, is_chosen_by_user: chosen.is_some(), crew: None })
    }

    /// The threads to unwind on, if there are enough copies for that to pay.
    pub fn threads_for(&mut self, copies: usize) -> Option<&dyn Threads> {
        (copies >= FEWEST_COPIES).then(|| self.crew.get_or_insert_with(|| Crew::start(self.threads)) as &dyn Threads)
    }

    /// Tells a user who chose the number of threads what came of it.
    pub fn closing_note(&self, unwound: u64) -> Option<String> {
        let threads = self.crew.as_ref().map_or(self.threads, Crew::count);
        self.is_chosen_by_user.then(|| format!("{unwound} stacks were unwound on {threads} threads."))
    }
}
