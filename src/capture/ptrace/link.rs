//! The pipe from the tracer to the recorder, and the bell beside it.
//!
//! A record is written before its thread runs on, so it is never behind that thread's perf records. The recorder is
//! woken only by the bell, since waking it for each call would double the cost. A full pipe holds the target up.

use super::kernel;
use crate::capture::system;
use std::io::{ErrorKind, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        #[derive(Clone, Copy, PartialEq)]
        pub enum Kind { $($(#[$doc])* $name),* }
        const KINDS: &[Kind] = &[$(Kind::$name),*];
    };
}

kinds! {
    Found, Fork, Exec, Rename, Map, Command, Signal, Status, Exit, Held, Spent,
    /// It serves the next `Enter`, `Sample` or `Leave`.
    Stack,
    Enter, Return, Sample, Leave,
    /// The tracer waits until the recorder has come this far.
    Question,
    End,
}

pub const MOST_WORDS: usize = 18;
/// A word that stands for `None`.
pub const ABSENT: u64 = u64::MAX;
const HEADER_LEN: usize = 24;

#[derive(Clone, Copy, Default)]
pub struct Who {
    pub pid: u32,
    pub tid: u32,
}

pub struct Record<'a> {
    pub time: u64,
    pub who: Who,
    pub kind: Kind,
    pub words: [u64; MOST_WORDS],
    pub bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// The first record and its length, if all of it is there.
    pub fn parse(input: &'a [u8]) -> Option<(Self, usize)> {
        let mut fields = input.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        let (time, ids, shape) = (fields.next()?, fields.next()?, fields.next()?);
        let (kind, count, len) =
            (*KINDS.get(shape as u8 as usize)?, (shape >> 8) as u8 as usize, (shape >> 16) as usize);
        let start = HEADER_LEN + 8 * count;
        let (bytes, mut words) = (input.get(start..start + len)?, [0; MOST_WORDS]);
        words.iter_mut().zip(fields.take(count)).for_each(|(word, field)| *word = field);
        Some((Self { time, who: Who { pid: (ids >> 32) as u32, tid: ids as u32 }, kind, words, bytes }, start + len))
    }
}

/// The tracer's end.
pub struct Link {
    /// `None` once the recorder wants no more.
    pipe: Option<PipeWriter>,
    bell: UnixStream,
    capacity: usize,
    pending: Vec<u8>,
    unannounced: usize,
    recorder_left: bool,
}

impl Link {
    pub fn new(pipe: PipeWriter, capacity: usize, bell: UnixStream) -> Self {
        let _ = bell.set_nonblocking(true);
        Self { pipe: Some(pipe), bell, capacity, pending: Vec::new(), unannounced: 0, recorder_left: false }
    }

    pub fn send(&mut self, who: Who, kind: Kind, words: &[u64], bytes: &[u8]) {
        self.send_at(system::now(), who, kind, words, bytes);
    }

    pub fn send_at(&mut self, time: u64, who: Who, kind: Kind, words: &[u64], bytes: &[u8]) {
        let shape = kind as u64 | (words.len() as u64) << 8 | (bytes.len() as u64) << 16;
        let header = [time, u64::from(who.pid) << 32 | u64::from(who.tid), shape];
        header.iter().chain(words).for_each(|word| self.pending.extend(word.to_ne_bytes()));
        self.pending.extend(bytes);
    }

    pub fn flush(&mut self) {
        let mut written = 0;
        while let Some(mut pipe) = self.pipe.as_ref().filter(|_| written < self.pending.len()) {
            match pipe.write(&self.pending[written..]) {
                Ok(len) => written += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let _ = self.bell.write(&[0]);
                    kernel::wait_writable(pipe.as_raw_fd());
                }
                Err(_) => (self.pipe, self.recorder_left) = (None, true),
            }
        }
        self.pending.clear();
        self.unannounced += written;
        if self.unannounced > self.capacity / 4 {
            self.ring();
        }
    }

    pub fn ring(&mut self) {
        self.unannounced = 0;
        let _ = self.bell.write(&[0]);
    }

    /// Waits until the recorder has handled all that was sent, so that it finds the target as it is now.
    pub fn let_recorder_catch_up(&mut self) {
        self.send(Who::default(), Kind::Question, &[], &[]);
        self.flush();
        // A recorder that was awake already may have taken the bell for an earlier one.
        let mut patience = Duration::from_micros(200);
        while !self.recorder_left {
            self.ring();
            system::wait_readable([self.bell.as_raw_fd()], patience);
            if self.listen() {
                return;
            }
            patience = (patience * 2).min(Duration::from_secs(1));
        }
    }

    /// Returns whether an answer has come.
    pub fn listen(&mut self) -> bool {
        let answer = self.bell.read(&mut [0]).map_err(|error| error.kind());
        self.recorder_left |= !matches!(answer, Ok(1) | Err(ErrorKind::WouldBlock));
        answer == Ok(1)
    }

    pub fn recorder_left(&self) -> bool {
        self.recorder_left
    }

    pub fn close(&mut self) {
        self.send(Who::default(), Kind::End, &[], &[]);
        self.flush();
        self.ring();
        self.pipe = None;
    }
}
