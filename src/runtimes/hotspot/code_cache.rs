//! Finds the blob around an address of generated code.

use super::blob::Blob;
use super::layout::Layout;
use crate::runtimes::vm::{Recall, Target};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

const MOST_HEAPS: u64 = 8;
/// In the map of segments: this one is in no block.
const FREE: u8 = 0xff;
/// How much of that map is read at once, and how often.
const MAP_WINDOW: u64 = 512;
const MOST_WINDOWS: usize = 512;

/// A part of the code cache. Its map has a byte for each segment, which says how far to go back towards the start of
/// the segment's block.
struct Heap {
    address: u64,
    range: Range<u64>,
    segment_map: u64,
    segment_shift: u64,
}

pub struct CodeCache {
    heaps: Vec<Heap>,
    blobs: Recall<Rc<Blob>>,
    /// Where a sweeper frees code, these stand in for the turnover of the last round and of this one.
    turnovers: Option<[Option<u64>; 2]>,
    /// The address of the sweeper's count of its passes, if the symbol table tells it.
    sweeps: Option<u64>,
}

impl CodeCache {
    /// `None` until the JVM has generated its first routines, before which its heaps may not all be there.
    pub fn read(layout: &Layout, bias: u64, sweeps: Option<u64>, target: &Target) -> Option<Self> {
        let (the, array) = (&layout.heap, layout.statics.code_heaps.read(bias, target)?);
        let (len, data) = (the.array_len.read(array, target)?, the.array_data.read(array, target)?);
        let heap = |index: u64| {
            let address = target.u64(data.wrapping_add(8 * index))?;
            let heap = target.bytes(address, the.size)?;
            let (range, segment_map) = (the.start.of(&heap)?..the.end.of(&heap)?, the.segment_map.of(&heap)?);
            let segment_shift = the.segment_shift.of(&heap).filter(|shift| (4..16).contains(shift))?;
            Some(Heap { address, range, segment_map, segment_shift })
        };
        let heaps = (0..len.min(MOST_HEAPS)).map(heap).collect::<Option<_>>()?;
        Some(Self { heaps, blobs: Recall::default(), turnovers: layout.has_sweeper().then_some([None; 2]), sweeps })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.range.contains(&address))
    }

    /// The sweeper frees code that is in use only after another pass has begun, or a collection. Without its count, the
    /// heaps' own counters serve, which change far more often: whenever a block is freed or given out.
    pub fn begin_round(&mut self, layout: &Layout, collections: Option<u64>, target: &Target) {
        let Some([_, last]) = self.turnovers else { return };
        let of_heaps = || Vec::from_iter(self.heaps.iter().map(|heap| (heap.address, layout.heap.size)));
        let parts = self.sweeps.map_or_else(of_heaps, |address| vec![(address, 8)]);
        let mut bytes = vec![0; parts.iter().map(|part| part.1).sum()];
        let is_read = target.memory.read_parts(target.pid, &parts, &mut bytes) == bytes.len();
        self.turnovers = Some([last, is_read.then(|| FxBuildHasher.hash_one((&bytes, collections)))]);
    }

    /// The blob that was around that address at the event, and whether that is doubtful.
    pub fn blob(&mut self, address: u64, layout: &Layout, target: &mut Target) -> Option<(Rc<Blob>, bool)> {
        let heap = self.heaps.iter().find(|heap| heap.range.contains(&address))?;
        let moment = target.moment;
        if let Some([earlier, now]) = self.turnovers {
            (target.moment.earlier_turnover, target.moment.turnover) = (earlier, now);
        }
        let found = self.blobs.get(address, target, |target| Blob::read(heap.block(address, target)?, layout, target));
        target.moment = moment;
        found.filter(|it| it.value.code.contains(&address)).map(|it| (it.value.clone(), it.is_doubtful))
    }
}

impl Heap {
    /// Where the block around that address starts.
    fn block(&self, address: u64, target: &Target) -> Option<u64> {
        let mut segment = (address - self.range.start) >> self.segment_shift;
        for _ in 0..MOST_WINDOWS {
            let first = segment.saturating_sub(MAP_WINDOW - 1);
            let window = target.bytes(self.segment_map.wrapping_add(first), (segment - first + 1) as usize)?;
            while segment >= first {
                match window[(segment - first) as usize] {
                    0 => return Some(self.range.start + (segment << self.segment_shift)),
                    FREE => return None,
                    back => segment = segment.checked_sub(back.into())?,
                }
            }
        }
        None
    }
}
