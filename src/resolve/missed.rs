//! Names each program that the runtime library did not reach, and says why.

use super::output::Output;
use crate::events::Mapping;
use crate::profile::GapKind;
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Awaited {
    name: String,
    was_running: bool,
    has_loader: bool,
    has_library: bool,
    has_greeted: bool,
    has_heap_probes: bool,
}

/// What the runtime library is wanted for.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    pub heap: bool,
    pub calls: bool,
}

#[derive(Default)]
pub struct Missed {
    pub expected: Expected,
    awaited: FxHashMap<u32, Awaited>,
}

impl Awaited {
    fn reason(&self) -> &'static str {
        match self {
            Self { was_running: true, .. } => "it was running already, so nothing could be preloaded",
            Self { has_loader: false, has_greeted: true, .. } => {
                "it was linked without the flags that `wallprof runtime` prints"
            }
            Self { has_loader: false, .. } => "it is static; link it with `wallprof runtime`",
            Self { has_greeted: true, .. } => "its executable has a malloc of its own; as root, add --uprobes",
            Self { has_library: true, .. } => "it could not map the shared memory, or ended first; check `ulimit -v`",
            _ => "its environment was cleared, or its sandbox or credentials kept it from preloading",
        }
    }
}

impl Missed {
    pub fn begin(&mut self, pid: u32, name: &[u8], was_running: bool) {
        if self.expected.heap || self.expected.calls {
            let name = String::from_utf8_lossy(name).into();
            self.awaited.entry(pid).or_insert(Awaited { name, was_running, ..Awaited::default() });
        }
    }

    pub fn mapped(&mut self, pid: u32, mapping: &Mapping) {
        if let Some(awaited) = self.awaited.get_mut(&pid) {
            let file_name = mapping.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            if awaited.name == "exe" {
                awaited.name = String::from_utf8_lossy(file_name).into();
            }
            awaited.has_loader |= file_name.starts_with(b"ld-");
            awaited.has_library |= mapping.is_runtime_library();
        }
    }

    pub fn greeted(&mut self, pid: u32, sees_heap: bool) {
        if sees_heap || !self.expected.heap {
            self.awaited.remove(&pid);
        } else if let Some(awaited) = self.awaited.get_mut(&pid) {
            awaited.has_greeted = true;
        }
    }

    pub fn cover_heap(&mut self, pid: u32) {
        if let Some(awaited) = self.awaited.get_mut(&pid) {
            awaited.has_heap_probes = true;
        }
    }

    pub fn end(&mut self, pid: u32, time: u64, output: &mut Output) {
        let Some(awaited) = self.awaited.remove(&pid) else { return };
        let lacking =
            match (self.expected.heap && !awaited.has_heap_probes, self.expected.calls && !awaited.has_greeted) {
                (true, true) => "heap or call counts",
                (true, false) => "heap",
                (false, true) => "call counts",
                (false, false) => return,
            };
        output.gap(
            time,
            GapKind::MissedProcesses,
            1,
            &format!("no {lacking} for {}: {}", awaited.name, awaited.reason()),
        );
    }

    pub fn end_all(&mut self, time: u64, output: &mut Output) {
        Vec::from_iter(self.awaited.keys().copied()).into_iter().for_each(|pid| self.end(pid, time, output));
    }
}
