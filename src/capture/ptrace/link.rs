//! The pipe from the tracer to the recorder, and the bell beside it: a socket on which single bytes wake the other
//! side.
//!
//! A record is written before its thread runs on, so it is never behind that thread's perf records. The recorder is
//! woken only by the bell, since waking it for each system call would double the cost. A full pipe holds the target up.
//!
//! A recorder that is suspended, as by Ctrl-Z, must not hold the target up. Records then wait in a backlog of bounded
//! size. The recorder reads all of that before it merges any, since perf's records of the same time must not overtake
//! them.

use super::kernel;
use crate::capture::{procfs, system};
use rustc_hash::FxHashSet;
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
    /// A copy of a stack, for the next `Enter`, `Sample` or `Leave`.
    Stack,
    /// The description of a code object, and the script frames that go with the last `Stack`. The word of the second
    /// says whether they are sure to be the thread's own.
    ScriptCode, Script,
    Enter, Return, Sample, Leave,
    /// A process cannot be stopped for samples. The bytes say why.
    Unstoppable,
    /// The tracer waits until the recorder has come this far.
    Question,
    /// Its word says how many records found no room in the backlog.
    Lost,
    End,
    /// The thread is no longer traced. The bytes are its process's name, for the thread that asked.
    Released,
}

pub const MOST_WORDS: usize = crate::arch::Registers::CAPACITY + 2;
/// A word that stands for `None`.
pub const ABSENT: u64 = u64::MAX;
const HEADER_LEN: usize = 24;
/// What the tracer's bell can say.
pub const NEWS: u8 = 0;
pub const BACKLOG_BEGINS: u8 = 1;
pub const BACKLOG_IS_SENT: u8 = 2;
/// A wait for the recorder that lasts this long may be one for a suspended recorder.
const SUSPICIOUS_WAIT: Duration = Duration::from_millis(10);

impl Kind {
    /// Records of this kind are left out once the backlog has this many bytes. Those that follow tasks and their times
    /// are the last to go.
    fn backlog_limit(self) -> usize {
        match self {
            Self::Stack | Self::Enter | Self::Sample | Self::Signal => 8 << 20,
            Self::Held => 16 << 20,
            Self::Return | Self::Question | Self::Lost | Self::End => usize::MAX,
            _ => 64 << 20,
        }
    }
}

/// The thread that a record is about.
#[derive(Clone, Copy, Default)]
pub struct Who {
    pub pid: u32,
    pub tid: u32,
}

/// One message from the tracer. Its kind says what its words and bytes mean.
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

/// The tracer's end of the pipe and the bell.
pub struct Link {
    /// `None` once the recorder wants no more.
    pipe: Option<PipeWriter>,
    bell: UnixStream,
    capacity: usize,
    pending: Vec<u8>,
    /// The bytes written since the bell last rang.
    unannounced: usize,
    recorder: u32,
    recorder_left: bool,
    has_backlog: bool,
    /// The last record was a stack. The record that it is for must not be left out, or another would get that stack.
    stack_is_unused: bool,
    /// How many `Question`s the recorder has yet to answer.
    unanswered: usize,
    lost: u64,
    /// The threads whose last `Enter` was left out.
    in_lost_syscall: FxHashSet<u32>,
}

impl Link {
    pub fn new(pipe: PipeWriter, capacity: usize, bell: UnixStream, recorder: u32) -> Self {
        let _ = bell.set_nonblocking(true);
        let (pending, unannounced, recorder_left, has_backlog, unanswered, lost, in_lost_syscall) = Default::default();
        let pipe = Some(pipe);
        Self {
            pipe,
            bell,
            capacity,
            pending,
            unannounced,
            recorder,
            recorder_left,
            has_backlog,
            stack_is_unused: false,
            unanswered,
            lost,
            in_lost_syscall,
        }
    }

    pub fn send(&mut self, who: Who, kind: Kind, words: &[u64], bytes: &[u8]) {
        self.send_at(system::now(), who, kind, words, bytes);
    }

    pub fn send_at(&mut self, time: u64, who: Who, kind: Kind, words: &[u64], bytes: &[u8]) {
        if self.has_backlog && !self.admits(who, kind) {
            return;
        }
        self.stack_is_unused = kind == Kind::Stack
            || matches!(kind, Kind::Question | Kind::ScriptCode | Kind::Script) && self.stack_is_unused;
        let shape = kind as u64 | (words.len() as u64) << 8 | (bytes.len() as u64) << 16;
        let header = [time, u64::from(who.pid) << 32 | u64::from(who.tid), shape];
        header.iter().chain(words).for_each(|word| self.pending.extend(word.to_ne_bytes()));
        self.pending.extend(bytes);
    }

    /// Whether the backlog takes the record. A `Return` goes with its `Enter`, whether that was kept or left out.
    fn admits(&mut self, who: Who, kind: Kind) -> bool {
        let has_room = self.stack_is_unused || self.pending.len() < kind.backlog_limit();
        match kind {
            Kind::Script => return self.stack_is_unused,
            Kind::Return => return !self.in_lost_syscall.remove(&who.tid),
            Kind::Enter if has_room => _ = self.in_lost_syscall.remove(&who.tid),
            Kind::Enter => _ = self.in_lost_syscall.insert(who.tid),
            _ => {}
        }
        self.lost += u64::from(!has_room && !matches!(kind, Kind::Stack | Kind::Held));
        has_room
    }

    fn recorder_is_suspended(&self) -> bool {
        matches!(procfs::state(self.recorder), Some('T' | 't'))
    }

    /// Writes all that is pending, unless the recorder is suspended.
    pub fn flush(&mut self) {
        if !self.write_pending() {
            if !std::mem::replace(&mut self.has_backlog, true) {
                self.say(BACKLOG_BEGINS);
            }
        } else if std::mem::take(&mut self.has_backlog) {
            self.in_lost_syscall.clear();
            self.pending.shrink_to_fit();
            if self.lost > 0 {
                let lost = std::mem::take(&mut self.lost);
                self.send(Who::default(), Kind::Lost, &[lost], &[]);
            }
            self.say(BACKLOG_IS_SENT);
            self.flush();
        }
    }

    fn say(&mut self, word: u8) {
        let _ = self.bell.write(&[word]);
    }

    /// Writes to the pipe, and waits for room unless the recorder is suspended. Returns whether all was written.
    fn write_pending(&mut self) -> bool {
        let mut written = 0;
        while let Some(mut pipe) = self.pipe.as_ref().filter(|_| written < self.pending.len()) {
            match pipe.write(&self.pending[written..]) {
                Ok(len) => written += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if self.has_backlog && written == 0 || self.recorder_is_suspended() {
                        self.pending.drain(..written);
                        return false;
                    }
                    let _ = self.bell.write(&[NEWS]);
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
        true
    }

    pub fn ring(&mut self) {
        self.unannounced = 0;
        self.say(NEWS);
    }

    /// Whether `let_recorder_catch_up` can be expected to wait until it has.
    pub fn recorder_keeps_up(&self) -> bool {
        !self.has_backlog && self.unanswered == 0
    }

    /// Waits until the recorder has handled all that was sent, so that it finds the target as it is now.
    pub fn let_recorder_catch_up(&mut self) {
        if self.has_backlog || self.unanswered > 0 && self.recorder_is_suspended() {
            return;
        }
        self.unanswered += 1;
        self.send(Who::default(), Kind::Question, &[], &[]);
        self.flush();
        // A recorder that was awake already may have taken the bell for an earlier one.
        let mut patience = Duration::from_micros(200);
        while !self.recorder_left && !self.has_backlog {
            self.ring();
            system::wait_readable([self.bell.as_raw_fd()], patience);
            self.listen();
            if self.unanswered == 0 || patience >= SUSPICIOUS_WAIT && self.recorder_is_suspended() {
                return;
            }
            patience = (patience * 2).min(Duration::from_secs(1));
        }
    }

    /// Takes an answer if one has come.
    pub fn listen(&mut self) {
        let answer = self.bell.read(&mut [0]).map_err(|error| error.kind());
        self.recorder_left |= !matches!(answer, Ok(1) | Err(ErrorKind::WouldBlock));
        self.unanswered = self.unanswered.saturating_sub(answer.unwrap_or(0));
    }

    pub fn recorder_left(&self) -> bool {
        self.recorder_left
    }

    pub fn close(&mut self) {
        self.send(Who::default(), Kind::End, &[], &[]);
        self.flush();
        while let (true, Some(pipe)) = (self.has_backlog, &self.pipe) {
            kernel::wait_writable(pipe.as_raw_fd());
            self.flush();
        }
        self.ring();
        self.pipe = None;
    }
}
