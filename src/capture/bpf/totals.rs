//! Reads the overflow totals: the counts and times that the probes add up in the kernel while a ring is full.

use super::layout::{self, Total, TotalKey};
use crate::capture::Sink;
use crate::events::{Event, EventKind, OverflowTotal, UNKNOWN_CPU};
use aya::maps::{HashMap, MapData};
use rustc_hash::FxHashMap;

/// One table of overflow totals. Entries only grow, and we report each one's growth, since emptying one could lose what
/// a probe adds meanwhile.
pub struct Totals {
    map: HashMap<MapData, TotalKey, Total>,
    reported: FxHashMap<(u32, u32, u32), Total>,
    overflows_seen: u64,
}

impl Totals {
    pub fn new(map: HashMap<MapData, TotalKey, Total>) -> Self {
        Self { map, reported: FxHashMap::default(), overflows_seen: 0 }
    }

    /// Reports what has been added since last time. `overflows` counts all additions so far, which saves reading an
    /// unchanged table. The entries of `dead` threads are removed.
    pub fn report(&mut self, overflows: u64, dead: &[u32], sink: &mut dyn Sink) {
        if std::mem::replace(&mut self.overflows_seen, overflows) != overflows {
            for (key, total) in self.map.iter().flatten() {
                let before = self.reported.insert((key.pid, key.tid, key.what), total).unwrap_or_else(layout::zeroed);
                if let Some(more) = growth(key.what, &before, &total) {
                    let kind = EventKind::Overflow(more);
                    sink.event(&Event { time: total.last, pid: key.pid, tid: key.tid, cpu: UNKNOWN_CPU, kind });
                }
            }
        }
        for ((pid, tid, what), _) in self.reported.extract_if(|key, _| dead.contains(&key.1)) {
            let _ = self.map.remove(&TotalKey { pid, tid, what });
        }
    }
}

fn growth(what: u32, before: &Total, after: &Total) -> Option<OverflowTotal> {
    let fields = |total: &Total| [total.count, total.errors, total.amount, total.extra];
    let grown @ [count, errors, amount, extra] =
        std::array::from_fn(|i| fields(after)[i].saturating_sub(fields(before)[i]));
    (grown != [0; 4]).then(|| match what {
        layout::TOTAL_CPU => OverflowTotal::Cpu { duration: amount },
        layout::TOTAL_BLOCKED | layout::TOTAL_PREEMPTED => OverflowTotal::Waits {
            preempted: what == layout::TOTAL_PREEMPTED,
            switches: count,
            blocked: amount,
            runqueue: extra,
        },
        layout::TOTAL_FIRST_METRIC.. => OverflowTotal::Samples {
            metric: (what - layout::TOTAL_FIRST_METRIC) as usize,
            samples: count,
            weight: amount,
        },
        number => OverflowTotal::Syscalls { number, calls: count, errors, duration: amount, switches: extra },
    })
}
