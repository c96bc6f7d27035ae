//! Requests that wait for the backend, and the thread that sends them, oldest first.

use super::backend::{Backend, Failure};
use crate::cli::target::tell;
use crate::views::text::{bytes, counted};
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Dropping it makes a last attempt at what still waits.
pub struct Spool {
    inbox: Option<Sender<Vec<u8>>>,
    thread: Option<JoinHandle<()>>,
}

impl Spool {
    /// `patience` bounds the last attempt.
    pub fn start(backend: Backend, max_bytes: u64, patience: Duration) -> Result<Self> {
        let (inbox, arrivals) = channel();
        let (waiting, held_bytes, lost, failure) = Default::default();
        let queue =
            Queue { backend, max_bytes, waiting, held_bytes, lost, failure, delay: FIRST_DELAY, due: Instant::now() };
        let thread = std::thread::Builder::new().name("push".into()).spawn(move || queue.run(&arrivals, patience));
        Ok(Self { inbox: Some(inbox), thread: Some(thread.context("cannot start a thread; raise `ulimit -u`")?) })
    }

    pub fn add(&self, request: Vec<u8>) -> Result<()> {
        self.inbox.as_ref().and_then(|inbox| inbox.send(request).ok()).context("the thread that pushes crashed")
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.inbox = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Queue {
    backend: Backend,
    max_bytes: u64,
    waiting: VecDeque<Vec<u8>>,
    held_bytes: u64,
    lost: u64,
    /// Why the last attempt failed, so that the log says it once.
    failure: Option<String>,
    delay: Duration,
    due: Instant,
}

impl Queue {
    fn run(mut self, arrivals: &Receiver<Vec<u8>>, patience: Duration) {
        loop {
            let wait = match self.waiting.is_empty() {
                true => Duration::MAX,
                false => self.due.saturating_duration_since(Instant::now()),
            };
            match arrivals.recv_timeout(wait) {
                Ok(request) => self.add(request),
                Err(RecvTimeoutError::Timeout) => drop(self.send_oldest()),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let start = Instant::now();
        while start.elapsed() < patience && self.send_oldest() {}
        if !self.waiting.is_empty() {
            self.lose(self.waiting.len() as u64, "the daemon ends before the backend has taken all");
        } else if self.lost > 0 {
            tell(&format!("push: {} lost in all", counted(self.lost, "period")));
        }
    }

    /// The newest stays whatever its size, so that a small spool does not stop all pushing.
    fn add(&mut self, request: Vec<u8>) {
        self.held_bytes += request.len() as u64;
        self.waiting.push_back(request);
        let before = self.waiting.len();
        while self.held_bytes > self.max_bytes && self.waiting.len() > 1 {
            self.remove_oldest();
        }
        if self.waiting.len() < before {
            let reason = format!("the spool is full at {}; raise --spool-size", bytes(self.max_bytes));
            self.lose((before - self.waiting.len()) as u64, &reason);
        }
    }

    fn remove_oldest(&mut self) {
        self.held_bytes -= self.waiting.pop_front().map_or(0, |request| request.len() as u64);
    }

    fn lose(&mut self, periods: u64, reason: &str) {
        self.lost += periods;
        tell(&format!("push: lost {} ({} in all): {reason}", counted(periods, "period"), self.lost));
    }

    /// Returns whether the queue moved on.
    fn send_oldest(&mut self) -> bool {
        let Some(request) = self.waiting.front() else { return false };
        match self.backend.send(request) {
            Ok(()) if self.failure.take().is_some() => tell("push: the backend takes profiles again"),
            Ok(()) => {}
            Err(Failure::Refused(reason)) => self.lose(1, &format!("the backend refused it: {reason}")),
            Err(Failure::Passing { reason, retry_after }) => {
                // Machines that lost their backend together must not all come back together.
                let jitter = 1.0 - (RandomState::new().hash_one(0) % 1000) as f64 / 4000.0;
                let asked = retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
                self.due = Instant::now() + self.delay.mul_f64(jitter).max(asked);
                self.delay = (self.delay * 2).min(LONGEST_DELAY);
                if self.failure.as_ref() != Some(&reason) {
                    tell(&format!("push failed, and will be tried again: {reason}"));
                }
                self.failure = Some(reason);
                return false;
            }
        }
        self.delay = FIRST_DELAY;
        self.remove_oldest();
        true
    }
}
