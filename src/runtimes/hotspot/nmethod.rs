//! A method that a JIT compiler has compiled, or the wrapper of a native method. HotSpot calls both an nmethod.

use super::layout::{DebugData, Layout, Metadata};
use super::stream::{Encoding, Stream};
use super::tables::Field;
use crate::runtimes::vm::Target;
use std::ops::Range;

const LARGEST_TABLE: u64 = 8 << 20;
const DEEPEST_INLINING: usize = 1024;

pub struct Nmethod {
    /// The address of its `Method`.
    pub method: u64,
    /// Where the method's own code ends, and the stubs for its calls begin.
    pub stubs: u64,
    /// A frame that is to be deoptimised returns to one of these.
    pub deopt_handlers: [u64; 2],
    /// How far above its stack pointer such a frame keeps the address that it would have returned to.
    pub original_pc: u64,
    /// Offsets in the code, in order, each with the offset of the scope of the instructions before it.
    points: Vec<(u32, u32)>,
    scopes: Vec<u8>,
    metadata: Vec<u8>,
    encoding: Encoding,
}

/// One of the methods that are active at an address.
pub struct Scope {
    pub method: u64,
    /// The index of its bytecode.
    pub index: u64,
}

impl Nmethod {
    /// `header` is a copy of the start of `blob`.
    pub fn read(header: &[u8], blob: &Range<u64>, layout: &Layout, target: &Target) -> Option<Self> {
        let the = &layout.nmethod;
        let [metadata, scopes, points] = tables(header, blob, layout)?;
        let copy = |table: Range<u64>| {
            target.bytes(table.start, table.end.checked_sub(table.start).filter(|&len| len <= LARGEST_TABLE)? as usize)
        };
        let point = |row| Some((the.pc_offset.of(row)? as u32, the.pc_scope.of(row)? as u32));
        let rows = copy(points)?;
        // The first and the last rows are only bounds, and have no scope.
        let points = Vec::from_iter(rows.chunks_exact(the.pc_size).filter_map(point).filter(|&(_, scope)| scope != 0));
        let [plain, of_method_handle] = the.deopt_handlers.map(|place| place.of(header, blob.start));
        let has_scopes = !points.is_empty();
        Some(Self {
            method: the.method.of(header)?,
            stubs: the.stubs.of(header, blob.start)?,
            deopt_handlers: [plain?, of_method_handle?],
            original_pc: the.original_pc.of(header)?,
            scopes: if has_scopes { copy(scopes)? } else { Vec::new() },
            metadata: if has_scopes { copy(metadata)? } else { Vec::new() },
            points,
            encoding: layout.encoding,
        })
    }

    /// About how much of the heap it takes, with the names that are kept for it later.
    pub fn bytes(&self) -> usize {
        24 * self.points.len() + self.scopes.len() + self.metadata.len()
    }

    /// The first point at or after an offset in the code: its own offset, and its scope.
    pub fn point_from(&self, offset: u64) -> Option<(u64, u32)> {
        let &(at, scope) = self.points.get(self.points.partition_point(|&(at, _)| u64::from(at) < offset))?;
        Some((at.into(), scope))
    }

    /// A scope, and those that it is inlined into.
    pub fn scopes(&self, mut offset: u32) -> Option<Vec<Scope>> {
        let mut scopes = Vec::new();
        while offset != 0 && scopes.len() < DEEPEST_INLINING {
            let mut stream = Stream { rest: self.scopes.get(offset as usize..)?, encoding: self.encoding };
            offset = stream.unsigned()?;
            let method = self.metadata.as_chunks().0.get(stream.unsigned()?.checked_sub(1)? as usize)?;
            // Indexes are kept one too high, since -1 stands for the method's entry.
            scopes.push(Scope {
                method: u64::from_le_bytes(*method),
                index: stream.unsigned()?.saturating_sub(1).into(),
            });
        }
        (offset == 0).then_some(scopes)
    }
}

/// Where the metadata, the scopes and the points are.
fn tables(header: &[u8], blob: &Range<u64>, layout: &Layout) -> Option<[Range<u64>; 3]> {
    let past = |base: u64, offset: &Field| base.checked_add(offset.of(header)?);
    let pcs_offset = &layout.nmethod.pcs_offset;
    match &layout.nmethod.debug_data {
        DebugData::InBlob { metadata_offset, scopes, dependencies_offset } => {
            let (scopes, points) = (scopes.of(header)?, past(blob.start, pcs_offset)?);
            let (start, end) = (past(blob.start, metadata_offset)?, past(blob.start, dependencies_offset)?);
            Some([start..scopes, scopes..points, points..end])
        }
        DebugData::Apart { block, block_size, scopes_offset, metadata } => {
            let metadata = match metadata {
                Metadata::InData(offset) => past(past(blob.start, &layout.blob.data_offset)?, offset)?..blob.end,
                Metadata::Apart { block, block_size, relocation_size } => {
                    past(block.of(header)?, relocation_size)?..past(block.of(header)?, block_size)?
                }
            };
            let block = block.of(header)?;
            let scopes = past(block, scopes_offset)?;
            Some([metadata, scopes..past(block, block_size)?, past(block, pcs_offset)?..scopes])
        }
    }
}
