//! CPU time. Slices say how much each thread had, and samples say what it was spent on.
//!
//! Time that no sample explains gets a row of its own. It is never spread over the stacks that were seen, since what
//! sampling misses (the kernel, the start of a short process) is unlike what it sees.

use super::amount::add;
use super::{Amount, Detail, Entry, Query, Result};
use crate::profile::{Marker, Metric, Run, ThreadId};
use rustc_hash::FxHashMap;

/// The CPU time of one thread, or of one thread on one CPU.
#[derive(Default)]
struct Account {
    timed: u64,
    sampled: u64,
    cpus: u64,
}

impl Account {
    fn unexplained(&self) -> u64 {
        self.timed.saturating_sub(self.sampled)
    }

    /// The timer leaves up to one unfinished period on each CPU. Where it fired only in user mode, more than that is
    /// time in the kernel.
    fn presumed_kernel(&self, run: &Run) -> u64 {
        if run.recorded.kernel || run.cpu_period == 0 {
            return 0;
        }
        self.unexplained().saturating_sub(run.cpu_period.saturating_mul(self.cpus))
    }
}

impl Query<'_> {
    /// Unfiltered but for time, so that a thread's figures are the same whichever threads are shown with it.
    pub(super) fn cpu_entries(&self, by_cpu: bool) -> Result<Vec<Entry>> {
        let detail = |cpu| if by_cpu { Detail::Cpu(cpu) } else { Detail::None };
        let mut accounts: FxHashMap<(ThreadId, Detail), Account> = FxHashMap::default();
        let mut is_timed = vec![false; self.catalog.threads.len()];
        for (&(thread, cpu), &time) in self.slices()? {
            let account = accounts.entry((thread, detail(cpu))).or_default();
            add(&mut account.timed, time);
            account.cpus += u64::from(time > 0);
            is_timed[thread.index()] = true;
        }

        let mut entries = self.sample_entries(Metric::CPU, by_cpu)?;
        entries.sort_unstable_by_key(|entry| (entry.stack, entry.thread));
        let is_timed = |entry: &Entry| is_timed[entry.thread.index()];
        for entry in entries.iter().filter(|entry| is_timed(entry)) {
            add(&mut accounts.entry((entry.thread, entry.detail)).or_default().sampled, entry.amount.weight);
        }
        let mut shrinkers: FxHashMap<_, _> =
            accounts.iter().map(|(&key, account)| (key, shrinker(account.sampled, account.timed))).collect();
        for Entry { thread, detail, amount, .. } in &mut entries {
            if let Some(shrink) = shrinkers.get_mut(&(*thread, *detail)) {
                *amount = Amount::sampled(shrink(amount.weight), amount.samples);
            }
        }
        self.add_unexplained(accounts.into_iter().collect(), &mut entries);
        Ok(entries)
    }

    fn add_unexplained(&self, mut accounts: Vec<((ThreadId, Detail), Account)>, entries: &mut Vec<Entry>) {
        let run_of = |thread: ThreadId| self.catalog[self.catalog[thread].process].run;
        accounts.sort_unstable_by_key(|&((thread, detail), _)| (run_of(thread), thread, detail.rank()));
        for accounts in accounts.chunk_by(|a, b| run_of(a.0.0) == run_of(b.0.0)) {
            let run = &self.catalog[run_of(accounts[0].0.0)];
            let presumed =
                accounts.iter().map(|(_, account)| account.presumed_kernel(run)).fold(0, u64::saturating_add);
            let mut shrink = shrinker(presumed, run.usage.map_or(0, |usage| usage.system_ns));
            for &((thread, detail), ref account) in accounts {
                let kernel = shrink(account.presumed_kernel(run));
                let rest = account.unexplained().saturating_sub(kernel);
                for (marker, time) in [(Marker::KernelUnsampled, kernel), (Marker::Unsampled, rest)] {
                    entries.push(Entry { thread, stack: marker.stack(), detail, amount: Amount::exact(time) });
                }
            }
        }
    }
}

/// Scales parts that sum to `sum` so that they sum to exactly `limit`, if that is less.
pub(super) fn shrinker(sum: u64, limit: u64) -> impl FnMut(u64) -> u64 {
    let (mut taken, mut given) = (0, 0);
    move |part| {
        if sum <= limit {
            return part;
        }
        add(&mut taken, part);
        let due = (u128::from(taken) * u128::from(limit) / u128::from(sum)) as u64;
        due - std::mem::replace(&mut given, due)
    }
}
