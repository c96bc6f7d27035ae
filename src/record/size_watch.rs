//! Reads the resident sizes of the recorded processes from /proc, on a thread of its own so that draining never waits.

use super::live_host::LiveHost;
use crate::capture::procfs::Status;
use crate::capture::{Target, system};
use crate::events::SizeReading;
use crate::resolve::Resolver;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// Times are in nanoseconds. A command that is over sooner than this does not pay for a thread.
const FIRST_READING: u64 = 20_000_000;
/// The time between two rounds grows from the first to the second while no size changes.
const SHORTEST_INTERVAL: u64 = 50_000_000;
const LONGEST_INTERVAL: u64 = 400_000_000;
/// The thread rests for at least this many times the CPU time of a round.
const REST_FACTOR: u64 = 500;

/// The pid and one tid of each process.
type Processes = Vec<(u32, u32)>;

pub struct SizeWatch {
    /// When to say next which processes there are.
    due: u64,
    /// The ends of the channels to the thread, which ends when they close.
    thread: Option<(Sender<Processes>, Receiver<SizeReading>)>,
    listed: Processes,
    /// Readings that are newer than the events so far.
    early: Vec<SizeReading>,
}

impl SizeWatch {
    pub fn new(origin: u64, target: &Target) -> Self {
        let due = if matches!(target, Target::Launched(_)) { origin + FIRST_READING } else { origin };
        Self { due, thread: None, listed: Vec::new(), early: Vec::new() }
    }

    /// How soon `list_processes` should be called again.
    pub fn patience(&self, now: u64) -> Duration {
        if self.thread.is_none() { Duration::from_nanos(self.due.saturating_sub(now)) } else { Duration::MAX }
    }

    /// Keeps the thread's list of processes up to date.
    pub fn list_processes(&mut self, now: u64, resolver: &Resolver<LiveHost>) {
        if now < self.due {
            return;
        }
        let (lists, _) = self.thread.get_or_insert_with(|| {
            let ((lists, to_read), (read, readings)) = (channel(), channel());
            // Without the thread there are no readings, and sizes are shown as not measured.
            let _ = std::thread::Builder::new().name("sizes".into()).spawn(move || watch(&to_read, &read));
            (lists, readings)
        });
        let processes = resolver.processes_to_measure();
        // The list is empty in a pause, whose end should bring a reading at once.
        self.due = if processes.is_empty() { now } else { now + SHORTEST_INTERVAL };
        if processes != self.listed {
            self.listed.clone_from(&processes);
            let _ = lists.send(processes);
        }
    }

    /// Gives the resolver the readings up to `now`.
    pub fn hand_over(&mut self, now: u64, resolver: &mut Resolver<LiveHost>) {
        self.early.extend(self.thread.iter().flat_map(|(_, readings)| readings.try_iter()));
        self.early.extract_if(.., |reading| reading.time <= now).for_each(|reading| resolver.take_size(&reading));
    }
}

fn read(pid: u32, tid: u32) -> Option<SizeReading> {
    let (time, status) = (system::now(), Status::of(tid)?);
    let bytes = |name| Some(status.field(name)?.split_whitespace().next()?.parse::<u64>().ok()? << 10);
    let resident = [bytes("RssAnon")?, bytes("RssFile")? + bytes("RssShmem")?];
    Some(SizeReading { time, pid, resident, peak: bytes("VmHWM")? })
}

fn watch(lists: &Receiver<Processes>, readings: &Sender<SizeReading>) {
    // If /proc shows another pid namespace, our pids name other processes there.
    if Status::own().and_then(|own| own.last_number("Pid")) != Some(std::process::id()) {
        return;
    }
    let (mut processes, mut interval, mut last_sum) = (Processes::new(), SHORTEST_INTERVAL, 0);
    let (mut rested_at, mut due) = (0, u64::MAX);
    loop {
        match lists.recv_timeout(Duration::from_nanos(due.saturating_sub(system::now()))) {
            Ok(list) => {
                (processes, due) = (list, rested_at);
                continue;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let (began, mut sum) = (system::thread_cpu_time(), 0);
        for reading in processes.iter().filter_map(|&(pid, tid)| read(pid, tid)) {
            sum += reading.peak + reading.resident.iter().sum::<u64>();
            let _ = readings.send(reading);
        }
        let is_still = std::mem::replace(&mut last_sum, sum) == sum;
        interval = if is_still { LONGEST_INTERVAL.min(interval + interval / 4) } else { SHORTEST_INTERVAL };
        let now = system::now();
        rested_at = now + (system::thread_cpu_time() - began) * REST_FACTOR;
        due = if processes.is_empty() { u64::MAX } else { rested_at.max(now + interval) };
    }
}
