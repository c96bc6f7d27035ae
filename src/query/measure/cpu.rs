//! CPU time. Slices say how much each thread had, and samples say what it was spent on.
//!
//! Time that no sample explains gets a row of its own. It is never spread over the stacks that were seen, since what
//! sampling misses (the kernel, the start of a short process) is unlike what it sees.

use crate::profile::{Marker, Metric, Run, ThreadId};
use crate::query::amount::add;
use crate::query::{Amount, Detail, Entry, Query, Result};
use rustc_hash::FxHashMap;

/// The CPU time of one thread, or of one thread on one CPU.
#[derive(Default)]
struct Account {
    /// What the slices add up to.
    timed: u64,
    /// What the samples add up to.
    sampled: u64,
    /// How many CPUs the thread ran on.
    cpus: u64,
}

impl Account {
    fn unexplained(&self) -> u64 {
        self.timed.saturating_sub(self.sampled)
    }

    /// The unexplained time that was probably spent in the kernel. The sampling timer leaves up to one unfinished
    /// period on each CPU, and if it fired only in user mode, anything beyond that is kernel time.
    fn presumed_kernel(&self, run: &Run) -> u64 {
        if run.recorded.kernel || run.cpu_period == 0 {
            return 0;
        }
        self.unexplained().saturating_sub(run.cpu_period.saturating_mul(self.cpus))
    }
}

/// CPU time by thread and stack. Only the time window applies here, so that a thread's figures are the same whichever
/// threads are shown with it.
pub fn cpu_entries(query: &Query, by_cpu: bool) -> Result<Vec<Entry>> {
    let detail = |cpu| if by_cpu { Detail::Cpu(cpu) } else { Detail::None };
    let mut accounts: FxHashMap<(ThreadId, Detail), Account> = FxHashMap::default();
    let mut is_timed = vec![false; query.catalog.threads.len()];
    for (&(thread, cpu), &time) in query.tallies.slices()? {
        let account = accounts.entry((thread, detail(cpu))).or_default();
        add(&mut account.timed, time);
        account.cpus += u64::from(time > 0);
        is_timed[thread.index()] = true;
    }

    let mut entries = sample_entries(query, Metric::CPU, by_cpu)?;
    entries.sort_unstable_by_key(|entry| (entry.stack, entry.thread));
    let is_timed = |entry: &Entry| is_timed[entry.thread.index()];
    for entry in entries.iter().filter(|entry| is_timed(entry)) {
        add(&mut accounts.entry((entry.thread, entry.detail)).or_default().sampled, entry.amount.weight);
    }
    // Samples can add up to more than the slices say, by chance. They are then scaled down to the true time.
    let mut shrinkers: FxHashMap<_, _> =
        accounts.iter().map(|(&key, account)| (key, shrinker(account.sampled, account.timed))).collect();
    for Entry { thread, detail, amount, .. } in &mut entries {
        if let Some(shrink) = shrinkers.get_mut(&(*thread, *detail)) {
            *amount = Amount::sampled(shrink(amount.weight), amount.samples);
        }
    }
    add_unexplained(query, accounts.into_iter().collect(), &mut entries);
    Ok(entries)
}

/// Books the time that no sample explains to `[kernel, not sampled]` and `[unsampled]`.
fn add_unexplained(query: &Query, mut accounts: Vec<((ThreadId, Detail), Account)>, entries: &mut Vec<Entry>) {
    let run_of = |thread: ThreadId| query.catalog[query.catalog[thread].process].run;
    accounts.sort_unstable_by_key(|&((thread, detail), _)| (run_of(thread), thread, detail.rank()));
    for accounts in accounts.chunk_by(|a, b| run_of(a.0.0) == run_of(b.0.0)) {
        let run = &query.catalog[run_of(accounts[0].0.0)];
        let presumed = accounts.iter().map(|(_, account)| account.presumed_kernel(run)).fold(0, u64::saturating_add);
        // The kernel's own account of system time caps what may be presumed.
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

/// The samples of one metric, by thread and stack.
pub fn sample_entries(query: &Query, metric: &str, by_cpu: bool) -> Result<Vec<Entry>> {
    let is_wanted: Vec<bool> = query.catalog.metrics.iter().map(|held| held.name == metric).collect();
    let wanted = query.tallies.samples(by_cpu)?.iter().filter(|(key, _)| is_wanted[key.metric.index()]);
    let entries = wanted.map(|(key, sums)| Entry {
        thread: key.thread,
        stack: key.stack,
        detail: if by_cpu { Detail::Cpu(key.cpu) } else { Detail::None },
        // If each sample stands for one event, the sum is an exact count. A sum of an unknown number of samples is
        // taken as exact too.
        amount: match sums.weight == sums.samples || sums.samples == 0 {
            true => Amount { samples: sums.samples, ..Amount::exact(sums.weight) },
            false => Amount::sampled(sums.weight, sums.samples),
        },
    });
    Ok(entries.collect())
}

/// Returns a function that scales down, one after another, parts that add up to `sum`, so that they add up to exactly
/// `limit`. If `sum` is within the limit, the parts stay as they are.
pub fn shrinker(sum: u64, limit: u64) -> impl FnMut(u64) -> u64 {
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
