//! The timers that take CPU samples. There is one on each CPU, and it runs only while targets use that CPU.
//!
//! A timer for each thread would start afresh in every child and miss the short ones, and every context switch would
//! have to set and cancel it. A CPU's timer has neither fault, but a probe cannot start it. So a probe that sees a
//! target arrive wakes a thread of ours, which does. The recorder stops a timer whose CPU has seen no target for a
//! while. It waits longer each time, so that a target that runs seldom and briefly is not always gone before the start.

use super::layout::timer;
use super::loader::{CLOCK_SAMPLER, Probes};
use super::maps::SharedArray;
use super::ring::Ring;
use crate::capture::Target;
use crate::capture::perf::event::{self, PerfEvent};
use crate::capture::perf::{EachCpu, Sampled, Wanted};
use crate::capture::system::{self, page_size};
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// In nanoseconds: how long a timer runs on after the last target has left its CPU.
const FIRST_PATIENCE: u64 = 25_000_000;
const LONGEST_PATIENCE: u64 = 6_400_000_000;
const PATIENCE_GROWTH: u64 = 4;

struct Timer {
    event: PerfEvent,
    /// When it was last started, if it is on.
    started_at: Option<u64>,
    /// How long it runs on after the last target has left its CPU.
    patience: u64,
}

/// What the recorder shares with the thread that starts timers.
#[derive(Default)]
struct Switchboard {
    /// By CPU.
    timers: BTreeMap<u32, Timer>,
    /// The probes' `cpu_timers`, and its length. `None` if timers always run.
    states: Option<(SharedArray<u64>, usize)>,
    /// False before the recording, in a pause, and afterwards.
    is_sampling: bool,
    /// The time from each request to the start of its timer, summed.
    delay: u64,
}

fn word_of(states: &Option<(SharedArray<u64>, usize)>, cpu: u32, word: usize) -> Option<&AtomicU64> {
    let (states, _) = states.as_ref().filter(|(_, cpus)| (cpu as usize) < *cpus)?;
    Some(states.word(cpu as usize * timer::WORDS + word))
}

impl Switchboard {
    fn add(&mut self, cpu: u32, event: PerfEvent, wanted_at_once: bool) {
        let state = word_of(&self.states, cpu, timer::STATE);
        let is_on = wanted_at_once || state.is_none();
        state.inspect(|state| state.store(if is_on { timer::ON } else { timer::OFF }, Ordering::Relaxed));
        event.set_enabled(is_on && self.is_sampling);
        self.timers.insert(cpu, Timer { event, started_at: is_on.then(system::now), patience: FIRST_PATIENCE });
    }

    fn start_requested(&mut self) {
        for (&cpu, timer) in self.timers.iter_mut().filter(|(_, timer)| timer.started_at.is_none()) {
            let Some(state) = word_of(&self.states, cpu, timer::STATE) else { continue };
            let requested_at = state.load(Ordering::Relaxed);
            if requested_at != timer::OFF {
                timer.event.set_enabled(self.is_sampling);
                state.store(timer::ON, Ordering::Relaxed);
                let now = system::now();
                timer.started_at = Some(now);
                self.delay += if self.is_sampling { now.saturating_sub(requested_at) } else { 0 };
            }
        }
    }

    /// Returns how soon a timer that has only just started may be due to stop.
    fn stop_unused(&mut self, now: u64) -> Duration {
        let mut soonest = Duration::MAX;
        for (&cpu, timer) in &mut self.timers {
            let [used_at, state] = [timer::USED_AT, timer::STATE].map(|word| word_of(&self.states, cpu, word));
            let (Some(started_at), Some(used_at), Some(state)) = (timer.started_at, used_at, state) else { continue };
            let due = started_at.max(used_at.load(Ordering::Relaxed)) + timer.patience;
            if due <= now {
                // A target that arrives at this very moment is found by the next tick.
                state.store(timer::OFF, Ordering::Relaxed);
                timer.event.set_enabled(false);
                timer.started_at = None;
                timer.patience = LONGEST_PATIENCE.min(timer.patience * PATIENCE_GROWTH);
            } else if now < started_at + FIRST_PATIENCE {
                soonest = soonest.min(Duration::from_nanos(due - now));
            }
        }
        soonest
    }
}

fn lock(board: &Mutex<Switchboard>) -> MutexGuard<'_, Switchboard> {
    board.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the timers that probes ask for, on a thread of its own: the recorder's can be busy for many milliseconds, as
/// when it first meets a large program. It ends when the other end of `lifeline` is closed.
fn serve_requests(board: &Mutex<Switchboard>, mut requests: Ring, bell: &OwnedFd, lifeline: &PipeReader) {
    system::prefer_this_thread();
    while !system::wait_for_either(lifeline.as_raw_fd(), bell.as_raw_fd()) {
        requests.skip_all();
        lock(board).start_requested();
    }
}

/// The timers of all CPUs.
pub struct Timers {
    board: Arc<Mutex<Switchboard>>,
    program: RawFd,
    /// Finds the CPUs that come online, for a cgroup or the machine.
    each_cpu: Option<EachCpu>,
    _lifeline: PipeWriter,
}

impl Timers {
    /// The length of the probes' table of timers, which is indexed by CPU.
    pub fn table_len() -> usize {
        event::present_cpus().into_iter().max().map_or(0, |last| last as usize + 1)
    }

    /// `switched` is the length that the probes' table was given, or zero if timers are always to run.
    pub fn open(target: &Target, clock: &Sampled, switched: usize, probes: &mut Probes) -> Result<Self> {
        let program = probes.load_program(CLOCK_SAMPLER)?;
        let (each_cpu, events) = EachCpu::open(&Target::Machine, &[Wanted { attributes: clock.labelled(), cpu: None }])
            .context("cannot start a timer on each CPU")?;
        let (lifeline, _lifeline) = io::pipe()?;
        let board = Arc::<Mutex<Switchboard>>::default();
        if switched > 0 {
            let states = probes.array("cpu_timers", switched * timer::WORDS)?;
            let requests = probes.ring("timer_requests", page_size())?;
            let (bell, shared) = (probes.descriptor("timer_requests")?.try_clone_to_owned()?, board.clone());
            let serve = move || serve_requests(&shared, requests, &bell, &lifeline);
            // Without the thread, timers always run.
            if std::thread::Builder::new().name("timers".into()).spawn(serve).is_ok() {
                lock(&board).states = Some((states, switched));
            }
        }
        let this = Self { board, program, each_cpu: target.is_wide().then_some(each_cpu), _lifeline };
        // A thread that runs already may never switch, and on a `nohz_full` CPU it has no tick either.
        let wanted_at_once = !matches!(target, Target::Launched(_));
        events.into_iter().try_for_each(|(_, event)| this.add(event, wanted_at_once))?;
        Ok(this)
    }

    fn add(&self, event: PerfEvent, wanted_at_once: bool) -> Result<()> {
        event.run_on_sample(self.program).context("cannot attach a probe to a timer")?;
        lock(&self.board).add(event.cpu.context("a timer has no CPU")?, event, wanted_at_once);
        Ok(())
    }

    /// Samples CPUs that have come online too. Until then their time shows as `[unsampled]`.
    pub fn follow_cpus(&mut self, now: u64) {
        let newcomers = self.each_cpu.as_mut().map(|each_cpu| each_cpu.newcomers(now)).unwrap_or_default();
        let _ = newcomers.into_iter().flatten().try_for_each(|(_, event)| self.add(event, true));
    }

    /// Stops the timers of CPUs that no target has used for a while. Returns how soon to call it again, at the latest.
    pub fn stop_unused(&self, now: u64) -> Duration {
        lock(&self.board).stop_unused(now)
    }

    pub fn set_sampling(&self, is_sampling: bool) {
        let mut board = lock(&self.board);
        board.is_sampling = is_sampling;
        for timer in board.timers.values().filter(|timer| timer.started_at.is_some()) {
            timer.event.set_enabled(is_sampling);
        }
    }

    pub fn stop(&mut self) {
        self.each_cpu = None;
        self.set_sampling(false);
    }

    /// For how long in all a target may have run on a CPU whose timer had not started yet.
    pub fn delay(&self) -> Duration {
        Duration::from_nanos(lock(&self.board).delay)
    }
}
