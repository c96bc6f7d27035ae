//! The life of a target: starting it or finding it, passing signals on, and knowing when to stop.

use crate::capture::{Child, LaunchError, Received, Signals, Target, procfs, system};
use crate::profile::{Exit, Usage};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// An interactive target may take Ctrl-C as input, so only two in quick succession end it.
const DOUBLE_INTERRUPT: Duration = Duration::from_secs(2);
const TIME_TO_TERMINATE: Duration = Duration::from_secs(2);
const LIVENESS_INTERVAL: Duration = Duration::from_millis(50);

/// The target as the user named it.
pub enum Whom {
    Command(Vec<OsString>),
    Processes(Vec<u32>),
    /// A cgroup or the machine, until the command ends if there is one. The command stays in our own cgroup.
    Wide(Target, Vec<OsString>),
}

/// How a subject ended. The exit and the usage are known only for a launched command.
#[derive(Clone, Copy, Default)]
pub struct Ending {
    pub exit: Option<Exit>,
    pub usage: Option<Usage>,
}

impl Ending {
    fn of((status, usage): (i32, libc::rusage)) -> Self {
        let nanoseconds = |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
        let usage = Usage {
            user_ns: nanoseconds(usage.ru_utime),
            system_ns: nanoseconds(usage.ru_stime),
            voluntary_switches: usage.ru_nvcsw as u64,
            involuntary_switches: usage.ru_nivcsw as u64,
            minor_faults: usage.ru_minflt as u64,
            major_faults: usage.ru_majflt as u64,
            peak_rss_bytes: usage.ru_maxrss as u64 * 1024,
        };
        Self { exit: Some(Exit::from_wait_status(status)), usage: Some(usage) }
    }

    pub fn shell_status(&self) -> u8 {
        self.exit.map_or(0, Exit::shell_status)
    }
}

/// A target that is being recorded, and every reason to stop: its end, a deadline, or a signal to us.
pub struct Subject {
    pub target: Target,
    /// The command's words. It is empty unless we launched the target.
    pub command: Vec<String>,
    child: Option<Child>,
    signals: Signals,
    duration: Option<Duration>,
    deadline: Option<Instant>,
    last_signal: Option<Instant>,
    last_seen_alive: Instant,
    must_stop: bool,
    /// The last `wait` ended for another reason than a signal, so neither signals nor the child need a look.
    is_unsignalled: bool,
    stop_condition: Box<dyn Fn() -> bool>,
    /// Set it to end the recorder but not the subject, which the next recorder finds running.
    pub changes_recorder: Arc<AtomicBool>,
    ending: Option<Ending>,
}

pub(super) fn find_processes(ids: &[u32]) -> Result<Vec<u32>> {
    let find = |&id: &u32| match procfs::process_of(id) {
        Some(pid) if pid == std::process::id() => bail!("process {id} is wallprof itself; name another"),
        Some(pid) => Ok(pid),
        None => bail!("there is no process {id}; check the id with `ps`"),
    };
    ids.iter().map(find).collect()
}

impl Subject {
    /// A command is forked, and waits for `release`. Call this before any thread starts.
    pub fn prepare(whom: &Whom, duration: Option<Duration>) -> Result<Self> {
        let signals = Signals::take_over().context("cannot take over signals; raise `ulimit -n`")?;
        let text = |words: &[OsString]| words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let (target, child, command) = match whom {
            Whom::Command(words) => {
                let child = Child::prepare(words, &signals)?;
                (Target::Launched(child.pid), Some(child), text(words))
            }
            Whom::Wide(target, words) => {
                let child = (!words.is_empty()).then(|| Child::prepare(words, &signals)).transpose()?;
                (target.clone(), child, text(words))
            }
            Whom::Processes(ids) => (Target::Running(find_processes(ids)?), None, Vec::new()),
        };
        // After the fork, so that the target keeps its own limits.
        system::raise_limit(libc::RLIMIT_NOFILE);
        system::raise_limit(libc::RLIMIT_MEMLOCK);
        let (deadline, last_signal, ending, last_seen_alive) = (None, None, None, Instant::now());
        Ok(Self {
            target,
            command,
            child,
            signals,
            duration,
            deadline,
            last_signal,
            last_seen_alive,
            must_stop: false,
            is_unsignalled: false,
            stop_condition: Box::new(|| false),
            changes_recorder: Arc::default(),
            ending,
        })
    }

    /// Lets a launched command run, and starts the clock of `-d`.
    pub fn release(&mut self) -> Result<(), LaunchError> {
        self.child.as_mut().map_or(Ok(()), Child::release)?;
        self.deadline = self.duration.and_then(|duration| Instant::now().checked_add(duration));
        Ok(())
    }

    /// Sleeps until one of `descriptors` is readable, something happens to the target, or `timeout` has passed.
    pub fn wait(&mut self, descriptors: &[RawFd], timeout: Duration) {
        let left = self.deadline.map_or(timeout, |deadline| deadline.saturating_duration_since(Instant::now()));
        let signals = self.signals.descriptor();
        let readable = system::first_readable([signals].iter().chain(descriptors).copied(), timeout.min(left));
        self.is_unsignalled = readable.is_some_and(|first| first != signals);
    }

    /// Lets another thread end the recording. It is asked whenever the recorder wakes.
    pub fn stop_when(&mut self, condition: impl Fn() -> bool + 'static) {
        self.stop_condition = Box::new(condition);
    }

    /// Whether a launched target has ended, the time is up, or the user asked to stop.
    pub fn is_over(&mut self) -> bool {
        if !std::mem::take(&mut self.is_unsignalled) {
            while let Some(signal) = self.signals.next_request_to_stop() {
                self.handle(signal);
            }
            if let (Some(child), None) = (&mut self.child, self.ending) {
                self.ending = child.reap(false).map(Ending::of);
            }
        }
        self.must_stop
            || (self.stop_condition)()
            || self.ending.is_some()
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub fn wants_another_recorder(&self) -> bool {
        self.changes_recorder.load(Ordering::Relaxed)
    }

    /// Prepares for the next recorder, by making the target the roots of the processes that are left. `live` has the
    /// orphans too, which a search for descendants would miss.
    pub fn go_on_with(&mut self, mut live: Vec<u32>) {
        if self.target.is_wide() {
            return;
        }
        let alive = procfs::threads_of(&live);
        live.retain(|&pid| {
            let is_alive = |pid| alive.iter().any(|task| task.pid == pid);
            alive.iter().any(|task| task.pid == pid && !is_alive(task.parent_pid))
        });
        live.sort_unstable();
        self.target = Target::Running(live);
    }

    /// Sleeps until the subject is over. It polls /proc, for a caller that has no events to tell it when attached
    /// processes end.
    pub fn wait_until_over(&mut self) {
        while !self.is_over() {
            if let Target::Running(pids) = &self.target
                && self.last_seen_alive.elapsed() >= LIVENESS_INTERVAL
            {
                if procfs::threads_of(pids).is_empty() {
                    return;
                }
                self.last_seen_alive = Instant::now();
            }
            self.wait(&[], if self.child.is_some() { Duration::from_secs(3600) } else { LIVENESS_INTERVAL });
        }
    }

    /// For a daemon, which outlives its target: sleeps until a signal asks it to end, or the time is up.
    pub fn wait_until_dismissed(&mut self) {
        system::give_back_code();
        while self.signals.next_request_to_stop().is_none() && self.deadline.is_none_or(|end| Instant::now() < end) {
            if let (Some(child), None) = (&mut self.child, self.ending) {
                self.ending = child.reap(false).map(Ending::of);
            }
            self.wait(&[], Duration::from_secs(u32::MAX.into()));
        }
    }

    /// Passes a first signal on to a launched command, unless the terminal has sent it there too. A repeated signal, or
    /// any signal without a command, stops the recording.
    fn handle(&mut self, signal: Received) {
        let previous = self.last_signal.replace(Instant::now());
        let insists = previous.is_some_and(|time| !signal.from_terminal || time.elapsed() < DOUBLE_INTERRUPT);
        match &self.child {
            Some(child) if !insists => {
                // A hang-up goes to the session's leader alone, which may be us.
                if self.ending.is_none() && (!signal.from_terminal || signal.number == libc::SIGHUP) {
                    system::send_signal(child.pid, signal.number);
                }
            }
            _ => self.must_stop = true,
        }
    }

    /// For what is left to do after the target's end: sleeps a moment, and says whether the user wants no more of it.
    pub fn is_interrupted_within(&mut self, timeout: Duration) -> bool {
        system::wait_readable([self.signals.descriptor()], timeout);
        self.signals.next_request_to_stop().is_some()
    }

    pub fn ended_by_itself(&self) -> bool {
        self.ending.is_some()
    }

    /// Ends a launched command that is still running, with its descendants. Attached processes run on.
    pub fn end(&mut self) -> Ending {
        if let (Some(child), None) = (&mut self.child, self.ending) {
            let family = procfs::with_descendants(&[child.pid]);
            for signal in [libc::SIGTERM, libc::SIGCONT] {
                family.iter().for_each(|&pid| system::send_signal(pid, signal));
            }
            let (start, mut alive) = (Instant::now(), family);
            while !alive.is_empty() && start.elapsed() < TIME_TO_TERMINATE {
                std::thread::sleep(Duration::from_millis(2));
                alive.retain(|&pid| !procfs::threads_of(&[pid]).is_empty());
            }
            procfs::with_descendants(&alive).into_iter().for_each(|pid| system::send_signal(pid, libc::SIGKILL));
            self.ending = child.reap(true).map(Ending::of);
        }
        let ending = self.ending.unwrap_or_default();
        // The command only set the time, so its usage is not the target's.
        Ending { usage: ending.usage.filter(|_| !self.target.is_wide()), ..ending }
    }
}
