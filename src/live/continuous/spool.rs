//! Requests that wait for the backend, and the thread that sends them.
//!
//! They go oldest first. One that the backend defers moves to a second queue, which is sent only while the first is
//! empty, so that it holds up no other.

use super::backend::{Backend, Failure, FailureKind};
use super::losses::Losses;
use crate::formats::pyroscope::{MAX_PROFILE_BYTES, Request};
use crate::views::console::tell;
use crate::views::text::bytes;
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// Pyroscope's default rate limit.
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
/// How often one request is tried. Attempts during an outage do not count, since they say nothing about the request.
const MOST_ATTEMPTS: u32 = 8;
/// How many requests are sent at once. A machine has many series, and one after another they could take longer than a
/// period.
const MOST_AT_ONCE: usize = 16;

/// The handle on the sending thread. Dropping it makes a last attempt to send what still waits.
pub struct Spool {
    inbox: Option<Sender<Vec<Request>>>,
    thread: Option<JoinHandle<()>>,
}

impl Spool {
    /// Starts the thread. `patience` is how long the last attempt may take, when the spool is dropped.
    pub fn start(backend: Backend, max_bytes: u64, patience: Duration) -> Result<Self> {
        let (inbox, arrivals) = channel();
        let (fresh, deferred, held_bytes, periods, losses, outage) = Default::default();
        let sender = Queues { backend, max_bytes, fresh, deferred, held_bytes, periods, losses, outage };
        let thread = thread::Builder::new().name("push".into()).spawn(move || sender.run(&arrivals, patience));
        Ok(Self { inbox: Some(inbox), thread: Some(thread.context("cannot start a thread; raise `ulimit -u`")?) })
    }

    pub fn add(&self, period: Vec<Request>) -> Result<()> {
        self.inbox.as_ref().and_then(|inbox| inbox.send(period).ok()).context("the thread that pushes crashed")
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.inbox = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Pending {
    request: Request,
    period: u64,
    attempts: u32,
}

/// Requests in the order of their periods. None is sent before `due`, and `delay` doubles with each failure.
struct Queue {
    waiting: VecDeque<Pending>,
    delay: Duration,
    due: Instant,
}

impl Default for Queue {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), delay: FIRST_DELAY, due: Instant::now() }
    }
}

impl Queue {
    fn pause(&mut self, time: Duration) {
        self.due = self.due.max(Instant::now() + time);
    }

    fn back_off(&mut self) {
        // Machines that lost their backend together must not all come back together.
        let jitter = 1.0 - (RandomState::new().hash_one(0) % 1000) as f64 / 4000.0;
        self.pause(self.delay.mul_f64(jitter));
        self.delay = (self.delay * 2).min(LONGEST_DELAY);
    }

    /// Returns a request to the queue, ahead of its period's other requests, so that it is the next of them to be
    /// tried.
    fn put_back(&mut self, pending: Pending) {
        self.waiting.insert(self.waiting.partition_point(|other| other.period < pending.period), pending);
    }

    /// The oldest request, and others of its period that fit in the rate limit's burst with it.
    fn take_batch(&mut self, most: usize) -> Vec<Pending> {
        let mut batch = Vec::from_iter(self.waiting.pop_front());
        let mut size: usize = batch.iter().map(|first| first.request.profile_bytes).sum();
        while batch.len() < most
            && let Some(next) = self.waiting.pop_front_if(|next| {
                next.period == batch[0].period && size + next.request.profile_bytes <= MAX_PROFILE_BYTES
            })
        {
            size += next.request.profile_bytes;
            batch.push(next);
        }
        batch
    }
}

/// The state of the sending thread.
struct Queues {
    backend: Backend,
    max_bytes: u64,
    fresh: Queue,
    deferred: Queue,
    held_bytes: u64,
    /// How many periods have arrived. Each gets the next number.
    periods: u64,
    losses: Losses,
    /// Why nothing gets through, so that the log says it once.
    outage: Option<String>,
}

impl Queues {
    fn run(mut self, arrivals: &Receiver<Vec<Request>>, patience: Duration) {
        loop {
            match arrivals.recv_timeout(self.time_until_due().unwrap_or(Duration::MAX)) {
                Ok(period) => self.add(period),
                Err(RecvTimeoutError::Timeout) => self.send_batch(),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let start = Instant::now();
        (self.fresh.due, self.deferred.due) = (start, start);
        while let Some(wait) = self.time_until_due().filter(|&wait| start.elapsed() + wait < patience) {
            thread::sleep(wait);
            self.send_batch();
            if self.outage.is_some() {
                break;
            }
        }
        let rest = self.deferred.waiting.drain(..).chain(self.fresh.waiting.drain(..)).collect();
        self.lose(rest, "the daemon ends before the backend has taken all");
        self.losses.tell_totals();
    }

    /// How long until the next request may be sent, or `None` if nothing waits.
    fn time_until_due(&self) -> Option<Duration> {
        let next = [&self.fresh, &self.deferred].into_iter().find(|queue| !queue.waiting.is_empty())?;
        Some(next.due.max(self.fresh.due).saturating_duration_since(Instant::now()))
    }

    /// Queues a period, and drops the oldest requests if the spool is too full. The newest period stays whatever its
    /// size, so that a small spool does not stop all pushing.
    fn add(&mut self, requests: Vec<Request>) {
        if requests.is_empty() {
            return;
        }
        self.periods += 1;
        let period = self.periods;
        self.losses.open(period, requests.len() as u64);
        self.held_bytes += requests.iter().map(|request| request.body.len() as u64).sum::<u64>();
        self.fresh.waiting.extend(requests.into_iter().map(|request| Pending { request, period, attempts: 0 }));

        let (mut excess, mut dropped) = (self.held_bytes.saturating_sub(self.max_bytes), Vec::new());
        for queue in [&mut self.deferred, &mut self.fresh] {
            while let Some(oldest) = queue.waiting.pop_front_if(|oldest| excess > 0 && oldest.period < period) {
                excess = excess.saturating_sub(oldest.request.body.len() as u64);
                dropped.push(oldest);
            }
        }
        self.lose(dropped, &format!("the spool is full at {}; raise --spool-size", bytes(self.max_bytes)));
    }

    fn lose(&mut self, lost: Vec<Pending>, reason: &str) {
        self.held_bytes -= lost.iter().map(|pending| pending.request.body.len() as u64).sum::<u64>();
        self.losses.lost(lost.into_iter().map(|pending| (pending.period, pending.request.process)), reason);
    }

    fn send_batch(&mut self) {
        let is_retry = self.fresh.waiting.is_empty();
        let batch = match is_retry {
            true => self.deferred.take_batch(1),
            // One request is enough to find out whether an outage is over.
            false => self.fresh.take_batch(if self.outage.is_some() { 1 } else { MOST_AT_ONCE }),
        };
        let results = send_all(&self.backend, &batch);
        let mut kinds = Vec::new();
        for (pending, result) in batch.into_iter().zip(results) {
            kinds.push(result.as_ref().err().map(|failure| failure.kind));
            match result {
                Ok(()) => {
                    self.held_bytes -= pending.request.body.len() as u64;
                    self.losses.taken(pending.period);
                }
                Err(failure) => self.handle_failure(pending, failure, is_retry),
            }
        }
        let has = |kind| kinds.contains(&kind);
        if has(Some(FailureKind::Outage)) || has(Some(FailureKind::TimedOut)) {
            return self.fresh.back_off();
        }
        self.fresh.delay = FIRST_DELAY;
        if self.outage.take().is_some() && has(None) {
            tell("push: the backend takes profiles again");
        }
        if has(None) {
            self.deferred.delay = FIRST_DELAY;
            self.deferred.due = self.deferred.due.min(Instant::now() + FIRST_DELAY);
        }
        if is_retry && has(Some(FailureKind::Deferred)) {
            self.deferred.back_off();
        }
    }

    fn handle_failure(&mut self, mut pending: Pending, failure: Failure, is_retry: bool) {
        let Failure { kind, reason, retry_after } = failure;
        self.fresh.pause(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER));
        pending.attempts += u32::from(kind != FailureKind::Outage);
        match kind {
            FailureKind::Refused => self.lose(vec![pending], &format!("the backend refused it: {reason}")),
            _ if pending.attempts >= MOST_ATTEMPTS => {
                self.lose(vec![pending], &format!("gave up after {MOST_ATTEMPTS} attempts: {reason}"))
            }
            FailureKind::Deferred => {
                // Pause long enough for the rate limit to make room for another request of this size.
                self.fresh.pause(Duration::from_secs_f64(pending.request.profile_bytes as f64 / BYTES_PER_SECOND));
                if !is_retry && self.deferred.waiting.is_empty() {
                    tell(&format!(
                        "push: a profile was turned down, and will be tried again after the others: {reason}"
                    ));
                }
                self.deferred.put_back(pending);
            }
            FailureKind::TimedOut | FailureKind::Outage => {
                if self.outage.as_ref() != Some(&reason) {
                    tell(&format!("push failed, and will be tried again: {reason}"));
                }
                self.outage = Some(reason);
                let queue = if is_retry { &mut self.deferred } else { &mut self.fresh };
                queue.put_back(pending);
            }
        }
    }
}

/// Sends the requests at the same time. One for which no thread can be started is sent on this thread.
fn send_all(backend: &Backend, batch: &[Pending]) -> Vec<Result<(), Failure>> {
    thread::scope(|scope| {
        let start = |pending| {
            let pending: &Pending = pending;
            let send = move || backend.send(&pending.request.body);
            thread::Builder::new().spawn_scoped(scope, send).map_err(|_| send())
        };
        let started: Vec<_> = batch.iter().map(start).collect();
        let finish = |thread: thread::ScopedJoinHandle<_>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        started.into_iter().map(|sending| sending.map_or_else(|sent| sent, finish)).collect()
    })
}
