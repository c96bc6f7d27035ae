//! The times between the sleeps of each event loop, and the samples and waits that fall in them.

use super::places::{Place, Places};
use super::runs::Sighting;
use crate::profile::{Exit, Metric, Sample, Syscall, ThreadId, Wait};
use crate::query::explain::pools::is_unexplained;
use crate::query::tally::{Tally, WaitKey, Window};
use crate::query::{Query, Result};

/// The time between two sleeps of a loop.
pub struct Awake {
    pub time: Window,
    pub sightings: Vec<Sighting>,
    /// The calls in which it asked for events, if system calls were recorded.
    polls: Vec<Window>,
}

impl Awake {
    fn new(time: Window) -> Self {
        Self { time, sightings: Vec::new(), polls: Vec::new() }
    }

    /// `birth` is when its thread began, or the recording did.
    pub fn between_polls(mut self, birth: u64, least: u64) -> Vec<Self> {
        self.sightings.sort_by_key(|sighting| sighting.time.start);
        // Attaching takes a while, in which nothing is seen.
        if let Some(first) = self.sightings.first().filter(|_| self.time.start == birth) {
            self.time.start = first.time.start;
        }
        if self.polls.is_empty() {
            return vec![self];
        }
        let (mut parts, mut start) = (Vec::new(), self.time.start);
        for poll in self.polls.into_iter().chain([Window::of(self.time.end, 0)]) {
            let time = Window { start, end: poll.start }.within(self.time);
            if time.length() >= least {
                let index = |time| self.sightings.partition_point(|sighting| sighting.time.start < time);
                parts.push(Self {
                    sightings: self.sightings[index(time.start)..index(time.end)].into(),
                    ..Self::new(time)
                });
            }
            start = start.max(poll.end);
        }
        parts
    }
}

pub fn awake_times(query: &Query, places: &mut Places, least: u64) -> Result<Tally<ThreadId, Vec<Awake>>> {
    let (catalog, idle) = (query.catalog, &query.idleness()?.waits);
    let mut all: Tally<ThreadId, Vec<Awake>> = Tally::default();
    let mut add = |thread, since: Option<u64>, end| {
        let time = since.map(|start| Window { start, end }).filter(|time| time.length() >= least);
        all.entry(thread).or_default().extend(time.map(Awake::new));
    };
    // Only Node's stacks tell a loop from what comes before and after it. Other loops count from their first sleep to
    // their last, unless the recording began or ended in the middle of the thread's life.
    let threads = || (0..catalog.threads.len()).map(ThreadId::from);
    let mut woken = Vec::from_iter(threads().map(|id| {
        let was_running = catalog.run_of(id).command.is_empty() && catalog[id].start == 0;
        (places.is_node(id) || was_running).then_some(catalog[id].start)
    }));
    query.tallies.scan_whole(|wait: &Wait| {
        if wait.blocked == 0 || !places.has_loop(wait.thread) {
            return;
        }
        // A wait without a stack may have been for work.
        if wait.is_total() || is_unexplained(wait.stack) || idle.has(&WaitKey::of(wait)) {
            let length = if wait.is_total() { 0 } else { wait.blocked.saturating_add(wait.runqueue) };
            let since = &mut woken[wait.thread.index()];
            add(wait.thread, *since, wait.start);
            if since.is_some() || idle.has(&WaitKey::of(wait)) {
                *since = Some(wait.start.saturating_add(length));
            }
        }
    })?;
    for id in threads().filter(|&id| places.has_loop(id) && catalog.run_of(id).recorded.switches) {
        let (end, process) = (catalog[id].end, &catalog[catalog[id].process]);
        if places.is_node(id) || end.is_none() || matches!(process.exit, Some(Exit::Signal(_))) {
            add(id, woken[id.index()], end.unwrap_or(catalog.run_of(id).duration));
        }
    }
    Ok(all)
}

pub fn add_sightings(query: &Query, places: &mut Places, all: &mut Tally<ThreadId, Vec<Awake>>) -> Result<()> {
    fn find(all: &mut Tally<ThreadId, Vec<Awake>>, thread: ThreadId, time: u64) -> Option<&mut Awake> {
        let times = all.get_mut(&thread)?;
        let index = times.partition_point(|awake| awake.time.end <= time);
        times.get_mut(index).filter(|awake| awake.time.contains(time))
    }
    let is_cpu = Vec::from_iter(query.catalog.metrics.iter().map(|metric| metric.name == Metric::CPU));
    query.tallies.scan_whole(|&Sample { thread, time, stack, metric, .. }: &Sample| {
        if let Some(awake) = find(all, thread, time).filter(|_| is_cpu[metric.index()]) {
            let spot = places.of(thread, stack).clone();
            awake.sightings.push(Sighting { time: Window::of(time, 0), stack, spot, blocked: 0 });
        }
    })?;
    query.tallies.scan_whole(|wait @ &Wait { thread, start, stack, blocked, runqueue, .. }: &Wait| {
        if let Some(awake) = find(all, thread, start).filter(|_| !wait.is_total()) {
            let time = Window::of(start, blocked.saturating_add(runqueue));
            awake.sightings.push(Sighting { time, stack, spot: places.of(thread, stack).clone(), blocked });
        }
    })?;
    query.tallies.scan_whole(|call: &Syscall| {
        if let Some(awake) = find(all, call.thread, call.start).filter(|_| !call.is_total())
            && places.of(call.thread, call.stack).place == Place::Poll
        {
            awake.polls.push(Window::of(call.start, call.duration));
        }
    })
}
