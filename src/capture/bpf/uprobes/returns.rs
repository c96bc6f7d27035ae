//! Adds a probe where a timed call comes back, once it has been seen to leave by a tail call into unknown code.
//!
//! Direct calls in the same file have such probes from the start. A call through a pointer or from another file shows
//! only as the program runs.

use super::tracer::SharedPrograms;
use rustc_hash::FxHashSet;
use std::sync::mpsc::{Sender, channel};

/// We start again after this many, since processes come and go.
const MOST_REMEMBERED: usize = 65_536;

/// Reading a file and attaching take milliseconds, so a thread of their own does them.
pub struct ReturnProber {
    programs: SharedPrograms,
    /// Each is a pid and an address.
    asked: FxHashSet<(u32, u64)>,
    requests: Option<Sender<(u32, u64)>>,
}

impl ReturnProber {
    pub fn new(programs: SharedPrograms) -> Self {
        Self { programs, asked: FxHashSet::default(), requests: None }
    }

    /// If it fails, spans go on ending at the tail call, and the recording says so.
    pub fn ask(&mut self, pid: u32, address: u64) {
        if self.asked.len() == MOST_REMEMBERED {
            self.asked.clear();
        }
        if !self.asked.insert((pid, address)) {
            return;
        }
        let requests = self.requests.get_or_insert_with(|| {
            let ((sender, requests), shared) = (channel(), self.programs.clone());
            let _ = std::thread::Builder::new().name("returns".into()).spawn(move || {
                for (pid, address) in requests {
                    if let Ok(Some(programs)) = shared.lock().as_deref_mut() {
                        programs.probe_return(pid, address);
                    }
                }
            });
            sender
        });
        let _ = requests.send((pid, address));
    }
}
