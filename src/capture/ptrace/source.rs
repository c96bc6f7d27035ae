//! The recorder's side: starts the tracer, and reads its records as a stream.

use super::decoder::Decoder;
use super::link::{BACKLOG_BEGINS, BACKLOG_IS_SENT, Kind, Link, Record};
use super::tracees::Tracees;
use super::tracer::{Job, Tracer};
use super::{attach, interpreters, kernel};
use crate::capture::{Description, Request, SampledMetric, Sink, Source, Stream, Target, Timing, system};
use crate::events::{Event, EventKind, InterpreterChange};
use anyhow::{Context, Result, bail};
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

const TIME_TO_LEAVE: Duration = Duration::from_secs(5);
const TRACER_DIED: &str = "the process wallprof-tracer was killed, so nothing later was traced";

/// The tracer process, and our ends of the pipe and the bell that `link` describes.
pub struct PtraceSource {
    tracer: u32,
    /// The target may get our seccomp filter, in which case the tracer has to outlive us.
    has_filter: bool,
    is_attached: bool,
    reports_pending: bool,
    pipe: PipeReader,
    capacity: u64,
    interpreter_pipe: PipeWriter,
    bell: UnixStream,
    /// A copy of the tracer's end of the bell. Without it, our end would be readable for ever once the tracer has
    /// ended.
    _tracers_bell: UnixStream,
    buffer: Vec<u8>,
    position: usize,
    decoder: Decoder,
    /// The tracer has closed the pipe, by choice or by dying.
    is_closed: bool,
    /// The tracer has sent its last record, so it was not killed.
    has_ended: bool,
    stopped_at: Option<u64>,
}

impl PtraceSource {
    /// Traces only system calls, beside perf events that give the rest.
    pub fn for_syscalls(target: &Target, request: &Request, description: &mut Description) -> Result<Self> {
        description.source = format!("{} and ptrace", description.source);
        let job = Job { syscalls: request.syscalls.clone(), frequency: None, script_frequency: request.frequency };
        Self::open(target, job, description)
    }

    /// Takes only samples with script frames, beside perf events. It needs no `start`.
    pub fn for_visits(target: &Target, script_frequency: u64) -> Result<Self> {
        Self::open(target, Job { syscalls: None, frequency: None, script_frequency }, &mut Description::default())
    }

    /// Gives everything through ptrace, for when perf events are forbidden.
    pub fn alone(target: &Target, request: &Request) -> Result<(Self, Description)> {
        if !std::path::Path::new("/proc/self/schedstat").exists() {
            bail!("this kernel has no /proc/PID/schedstat; use one built with CONFIG_SCHED_INFO");
        }
        let metrics =
            Vec::from_iter((request.frequency > 0).then(|| SampledMetric { name: "cpu".into(), is_time: true }));
        let mut description =
            Description { source: "ptrace".into(), metrics, timing: Timing::Intervals, ..Description::default() };
        let left_out =
            request.events.iter().map(|event| format!("`{}` is not recorded: it needs perf events.", event.name));
        description.notes.extend(left_out);
        let job = Job { syscalls: request.syscalls.clone(), frequency: Some(request.frequency), script_frequency: 0 };
        Ok((Self::open(target, job, &mut description)?, description))
    }

    fn open(target: &Target, job: Job, description: &mut Description) -> Result<Self> {
        let (is_alone, has_filter) = (job.frequency.is_some(), job.wants_filter(target));
        let reports_pending = job.syscalls.as_ref().is_some_and(|syscalls| syscalls.pending);
        description.syscalls = job.syscalls.is_some();
        let channels = io::pipe().and_then(|pipe| Ok((pipe, io::pipe()?, UnixStream::pair()?)));
        let ((pipe, entry), (tracers_pipe, interpreter_pipe), (bell, tracers_bell)) =
            channels.context("cannot start a tracer; raise `ulimit -n`")?;
        let ends = [entry.as_raw_fd(), tracers_bell.as_raw_fd(), tracers_pipe.as_raw_fd()];
        kernel::prepare_pipe([tracers_pipe.as_raw_fd(), interpreter_pipe.as_raw_fd()]);
        let capacity = kernel::prepare_pipe([pipe.as_raw_fd(), entry.as_raw_fd()]);
        // The clock is set up on first use, which must not be under way in another thread when we fork.
        system::now();
        let (recorder, kept_bell) = (std::process::id(), tracers_bell.try_clone()?);
        let trace = move || {
            let mut bell = tracers_bell;
            if job.only_visits() {
                let _ = writeln!(bell, "{}", serde_json::json!(Ok::<[String; 0], String>([])));
                let tracees = Tracees::new(Link::new(entry, capacity, bell, recorder), tracers_pipe);
                return Tracer::new(job, target, tracees).run(&[], system::now());
            }
            let attached = attach::attach(target, recorder, job.syscalls.is_some());
            let greeting = attached.as_ref().map(|attached| &attached.notes);
            let mut origin = [0; 8];
            if writeln!(bell, "{}", serde_json::json!(greeting)).and_then(|()| bell.read_exact(&mut origin)).is_ok()
                && let Ok(attached) = attached
            {
                Tracer::new(job, target, Tracees::new(Link::new(entry, capacity, bell, recorder), tracers_pipe))
                    .run(&attached.tasks, u64::from_ne_bytes(origin));
            }
        };
        let source = Self {
            tracer: kernel::spawn(&ends, trace).context("cannot start a tracer; check `ulimit -u`")?,
            has_filter,
            is_attached: matches!(target, Target::Running(_)),
            reports_pending,
            pipe,
            capacity: capacity as u64,
            interpreter_pipe,
            bell,
            _tracers_bell: kept_bell,
            buffer: Vec::new(),
            position: 0,
            decoder: Decoder::new(is_alone),
            is_closed: false,
            has_ended: false,
            stopped_at: None,
        };
        description.notes.extend(source.greeting()?);
        description.tracer = Some(source.tracer);
        if has_filter {
            description.notes.push(
                "A seccomp filter picks the calls. It lasts for the target's life, makes LeakSanitizer fail, and without \
                 root sets no_new_privs."
                    .into(),
            );
        }
        Ok(source)
    }

    /// Notes about what was left out, or why the tracer could not attach.
    fn greeting(&self) -> Result<Vec<String>> {
        // The pipe becomes readable if the tracer dies, as it does where a sandbox kills for ptrace.
        system::wait_readable([self.bell.as_raw_fd(), self.pipe.as_raw_fd()], Duration::from_secs(3600));
        let mut line = String::new();
        if !matches!((&self.pipe).read(&mut [0]), Ok(0)) {
            BufReader::new(&self.bell).read_line(&mut line)?;
        }
        self.bell.set_nonblocking(true)?;
        let greeting: Result<Vec<String>, String> =
            serde_json::from_str(&line).ok().context("the tracer was killed; allow ptrace in the sandbox")?;
        greeting.map_err(anyhow::Error::msg)
    }

    fn read_pipe(&mut self) {
        self.buffer.drain(..std::mem::take(&mut self.position));
        // Twice the pipe's size takes in all that was there, and ends even if the tracer keeps writing.
        let mut limited = (&self.pipe).take(2 * self.capacity);
        self.is_closed |= limited.read_to_end(&mut self.buffer).is_ok() && limited.limit() > 0;
    }
}

impl Stream for PtraceSource {
    fn refresh(&mut self) {
        let (mut has_backlog, start) = (false, Instant::now());
        loop {
            let mut words = [0; 1024];
            let count = self.bell.read(&mut words).unwrap_or(0);
            let last = words[..count].iter().rfind(|word| matches!(**word, BACKLOG_BEGINS | BACKLOG_IS_SENT));
            has_backlog = last.map_or(has_backlog, |&word| word == BACKLOG_BEGINS);
            self.read_pipe();
            if !has_backlog || self.is_closed || start.elapsed() > TIME_TO_LEAVE {
                return;
            }
            system::wait_readable([self.bell.as_raw_fd(), self.pipe.as_raw_fd()], TIME_TO_LEAVE);
        }
    }

    fn next_time(&mut self) -> Option<u64> {
        Record::parse(&self.buffer[self.position..]).map(|(record, _)| record.time)
    }

    fn emit_until(&mut self, limit: u64, sink: &mut dyn Sink) {
        while let Some((mut record, len)) =
            Record::parse(&self.buffer[self.position..]).filter(|next| next.0.time <= limit)
        {
            self.position += len;
            record.time = record.time.min(self.stopped_at.unwrap_or(u64::MAX));
            match record.kind {
                Kind::Question => drop(self.bell.write(&[0])),
                Kind::End => self.has_ended = true,
                _ => self.decoder.decode(&record, sink),
            }
        }
    }
}

impl Source for PtraceSource {
    /// Returns once the tasks that exist already have been handed on.
    fn start(&mut self, origin: u64, sink: &mut dyn Sink) -> Result<()> {
        self.bell.write_all(&origin.to_ne_bytes()).context("the tracer has ended")?;
        while self.is_attached && self.buffer.is_empty() && !self.is_closed {
            system::wait_readable([self.pipe.as_raw_fd()], TIME_TO_LEAVE);
            self.refresh();
        }
        self.emit_until(origin, sink);
        Ok(())
    }

    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.bell.as_raw_fd()]
    }

    fn streams(&mut self) -> Vec<&mut dyn Stream> {
        vec![self]
    }

    fn follow_interpreter(&mut self, change: &InterpreterChange) {
        interpreters::send(&self.interpreter_pipe, change);
    }

    fn drained(&mut self, _now: u64) -> Duration {
        // The bell for a record that came during the drain may have been heard already.
        if self.next_time().is_some() { Duration::ZERO } else { Duration::MAX }
    }

    fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        if self.reports_pending {
            self.decoder.announce_pending(now, sink);
        }
    }

    fn report_open(&mut self, now: u64, sink: &mut dyn Sink) {
        self.decoder.report_sleepers(now, sink);
    }

    fn stop(&mut self) {
        if self.stopped_at.replace(system::now()).is_some() {
            return;
        }
        let _ = self.bell.shutdown(Shutdown::Write);
        system::send_signal(self.tracer, kernel::LEAVE);
        let start = Instant::now();
        while !self.is_closed && start.elapsed() < TIME_TO_LEAVE {
            system::wait_readable([self.pipe.as_raw_fd()], TIME_TO_LEAVE);
            self.read_pipe();
        }
    }

    fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        self.decoder.end_all_syscalls(now, sink);
        if !self.has_ended {
            sink.event(&Event::global(now, EventKind::Lost { count: 1, reason: TRACER_DIED }));
        }
    }
}

impl Drop for PtraceSource {
    /// When we exit, the target is free for the next tracer.
    fn drop(&mut self) {
        self.stop();
        if self.is_closed && !self.has_filter {
            system::reap(self.tracer);
        }
    }
}
