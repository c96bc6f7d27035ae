//! Stops the threads of interpreters for samples with script frames, where perf events take all other samples.
//!
//! perf copies only the native stack, and script frames are gone by the time that its sample is read. So each such
//! thread has a clock of its CPU time that sends it a signal, which stops it since it is traced. An interrupt from us
//! could fall inside a system call and cut a write short. The clock ticks only in user code.

use crate::capture::perf::event::{self, PerfEvent, Scope};
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

/// A program ignores it unless it asks for it, so a tick that outlives the tracer does no harm.
pub const TICK: i32 = libc::SIGURG;
/// The `si_code` of a tick, `POLL_IN`. A socket's urgent data and `kill` have others.
pub const TICK_CODE: i32 = 1;

pub struct ScriptClocks {
    /// In nanoseconds.
    pub period: u64,
    /// By tid, each with its pid. A thread whose clock could not be opened keeps perf's samples.
    clocks: FxHashMap<u32, (u32, Option<PerfEvent>)>,
}

impl ScriptClocks {
    pub fn new(frequency: u64) -> Self {
        Self { period: 1_000_000_000 / frequency, clocks: FxHashMap::default() }
    }

    /// Does nothing if the thread has a clock.
    pub fn start(&mut self, pid: u32, tid: u32) {
        self.clocks.entry(tid).or_insert_with(|| {
            let mut attributes = event::attributes(&event::software(sys::PERF_COUNT_SW_TASK_CLOCK));
            attributes.__bindgen_anon_1.sample_period = self.period;
            let clock = PerfEvent::open(&attributes, Scope::Thread(tid), None).ok();
            (
                pid,
                clock
                    .filter(|clock| clock.signal_on_sample(tid, TICK).is_ok())
                    .inspect(|clock| clock.set_enabled(true)),
            )
        });
    }

    pub fn stop_thread(&mut self, tid: u32) {
        self.clocks.remove(&tid);
    }

    pub fn stop_process(&mut self, pid: u32) {
        self.clocks.retain(|_, clock| clock.0 != pid);
    }
}
