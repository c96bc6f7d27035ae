//! Gives a place in shared memory one name, wherever each process has mapped it.
//!
//! No event announces mappings of data, so the host is asked when a process first waits in one.

use crate::profile::FutexName;
use crate::resolve::host::DataMapping;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The host is asked again after this many nanoseconds, since other memory may have taken a mapping's place.
const TRUSTED_FOR: u64 = 5_000_000_000;
const MOST_REMEMBERED: usize = 1 << 12;

#[derive(Clone)]
struct Known {
    start: u64,
    end: u64,
    offset: u64,
    /// `None` if the memory is private.
    name: Option<Rc<str>>,
    asked_at: u64,
}

#[derive(Default)]
pub struct SharedMemory {
    by_pid: FxHashMap<u32, Vec<Known>>,
    /// By device and inode. A file may have several paths, and the first one stands.
    names: FxHashMap<(u64, u64), Rc<str>>,
}

impl SharedMemory {
    /// `None` if the memory is private.
    pub fn name(
        &mut self,
        pid: u32,
        address: u64,
        time: u64,
        ask: impl FnOnce() -> Option<DataMapping>,
    ) -> Option<String> {
        let covers = |known: &&Known| (known.start..known.end).contains(&address);
        let own = self.by_pid.get(&pid).and_then(|all| all.iter().find(covers)).cloned();
        let known = match own {
            Some(known) if time.saturating_sub(known.asked_at) < TRUSTED_FOR => known,
            own => {
                let asked = ask().map(|mapping| self.learn(mapping));
                // The process has ended. One that has the same address is a relative, and they share the mapping.
                let inherited = || self.by_pid.values().flatten().find(covers).cloned();
                let known = asked.or(own).or_else(inherited).unwrap_or_else(|| unknown(address));
                self.remember(pid, Known { asked_at: time, ..known })
            }
        };
        Some(FutexName::Within(&known.name?, known.offset.wrapping_add(address - known.start)).to_string())
    }

    fn learn(&mut self, DataMapping { start, end, offset, shared, path }: DataMapping) -> Known {
        let name = shared.map(|identity @ (_, inode)| {
            let name = || path.unwrap_or_else(|| format!("shared:[{inode}]")).into();
            self.names.entry(identity).or_insert_with(name).clone()
        });
        Known { start, end, offset, name, asked_at: 0 }
    }

    fn remember(&mut self, pid: u32, new: Known) -> Known {
        if self.by_pid.len().max(self.names.len()) >= MOST_REMEMBERED {
            *self = Self::default();
        }
        let all = self.by_pid.entry(pid).or_default();
        all.retain(|old| old.end <= new.start || new.end <= old.start);
        all.push(new.clone());
        new
    }
}

/// Its address stands for its offset, which joins at least the processes that a fork gave it to.
fn unknown(address: u64) -> Known {
    let end = address.saturating_add(1);
    Known { start: address, end, offset: address, name: Some("shared:[?]".into()), asked_at: 0 }
}
