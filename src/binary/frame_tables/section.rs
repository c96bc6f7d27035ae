//! `.eh_frame` or `.debug_frame`, with an index from address to entry.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Pointer, UnwindContext, UnwindSection, Vendor,
};

use super::row::RowReader;
use crate::arch::FrameConvention;
use crate::arch::rule::Rule;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// This adds one instruction, which marks where a return address is signed. No other known processor uses its number.
const VENDOR: Vendor = Vendor::AArch64;

/// Code that one unwind entry describes: as a rule, one function.
pub struct Extent {
    pub range: Range<u64>,
    pub is_signal_trampoline: bool,
    /// It has a table of the places at which exceptions are caught or cleaned up after.
    pub has_handlers: bool,
}

/// One unwind table. Its entries are parsed only when they are asked about.
pub struct FrameSection {
    bytes: Vec<u8>,
    is_eh_frame: bool,
    address_size: u8,
    bases: BaseAddresses,
    /// Each entry's first address and its offset in `bytes`, sorted.
    index: Vec<(u64, usize)>,
}

impl FrameSection {
    /// The table is loaded at `address`. If `header` has an index for it, that saves reading every entry.
    pub fn eh_frame(bytes: Vec<u8>, address: u64, header: Option<EhFrameHeader>, address_size: u8) -> FrameSection {
        let mut section = FrameSection::unindexed(bytes, true, address_size);
        section.bases = BaseAddresses::default().set_eh_frame(address);
        section.index = match header {
            Some(header) if header.eh_frame == address && !header.index.is_empty() => header.index,
            _ => section.scan(&section.as_eh_frame()),
        };
        section.index.sort_unstable();
        section
    }

    pub fn debug_frame(bytes: Vec<u8>, address_size: u8) -> FrameSection {
        let mut section = FrameSection::unindexed(bytes, false, address_size);
        section.index = section.scan(&section.as_debug_frame());
        section.index.sort_unstable();
        section
    }

    /// What the entry that covers `address` describes.
    pub fn extent(&self, address: u64) -> Option<Extent> {
        let entry = if self.is_eh_frame {
            self.entry(&self.as_eh_frame(), address)
        } else {
            self.entry(&self.as_debug_frame(), address)
        }?;
        Some(Extent {
            range: entry.initial_address()..entry.end_address(),
            is_signal_trampoline: entry.is_signal_trampoline(),
            has_handlers: entry.lsda().is_some(),
        })
    }

    /// `None` when no entry covers the address.
    pub fn rule(&self, address: u64, convention: &FrameConvention, context: &mut UnwindContext<usize>) -> Option<Rule> {
        if self.is_eh_frame {
            self.rule_in(&self.as_eh_frame(), address, convention, context)
        } else {
            self.rule_in(&self.as_debug_frame(), address, convention, context)
        }
    }

    /// The part of `within` around `address`, which has no entry, up to the nearest code that has.
    pub fn uncovered_part(&self, address: u64, within: Range<u64>) -> Range<u64> {
        let next = self.index.partition_point(|&(start, _)| start <= address);
        // An entry that cannot be read, as one for arm64's second signing key, still says where a function starts.
        let end_of = |&(start, _): &(u64, usize)| self.extent(start).map_or(start, |extent| extent.range.end);
        let start = self.index[..next].last().map_or(0, end_of).max(within.start);
        start..self.index.get(next).map_or(u64::MAX, |&(start, _)| start).min(within.end)
    }

    /// The longest stretch of `within` that lies between two entries.
    pub fn longest_uncovered_part(&self, within: Range<u64>) -> Option<Range<u64>> {
        let pairs = self.index.windows(2).filter(|pair| within.contains(&pair[0].0) && within.contains(&pair[1].0));
        let widest = pairs.max_by_key(|pair| pair[1].0 - pair[0].0)?;
        Some(self.uncovered_part(widest[0].0, within))
    }

    fn unindexed(bytes: Vec<u8>, is_eh_frame: bool, address_size: u8) -> FrameSection {
        FrameSection { bytes, is_eh_frame, address_size, bases: BaseAddresses::default(), index: Vec::new() }
    }

    fn as_eh_frame(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_vendor(VENDOR);
        section.set_address_size(self.address_size);
        section
    }

    fn as_debug_frame(&self) -> DebugFrame<Slice<'_>> {
        let mut section = DebugFrame::new(&self.bytes, LittleEndian);
        section.set_vendor(VENDOR);
        section.set_address_size(self.address_size);
        section
    }

    /// Makes an unsorted index by reading every entry, up to the first damage.
    fn scan<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S) -> Vec<(u64, usize)> {
        let mut index = Vec::new();
        let mut entries = section.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            // A linker leaves the entries of discarded functions at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(S::cie_from_offset)
                && entry.initial_address() != 0
                && entry.len() != 0
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index
    }

    fn entry<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
    ) -> Option<FrameDescriptionEntry<Slice<'a>>> {
        let after = self.index.partition_point(|&(start, _)| start <= address);
        // An empty function's entry shares its address with the next one.
        self.index[..after].iter().rev().take(4).find_map(|&(_, offset)| {
            let entry = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset).ok()?;
            entry.contains(address).then_some(entry)
        })
    }

    fn rule_in<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
        convention: &FrameConvention,
        context: &mut UnwindContext<usize>,
    ) -> Option<Rule> {
        let entry = self.entry(section, address)?;
        let row = entry.unwind_info_for_address(section, &self.bases, context, address);
        let reader = RowReader {
            convention,
            section: &self.bytes,
            return_column: entry.cie().return_address_register(),
            is_signal_trampoline: entry.cie().is_signal_trampoline(),
        };
        Some(row.ok().and_then(|row| reader.rule(row)).unwrap_or(Rule::Missing))
    }
}

/// What `.eh_frame_hdr` says.
pub struct EhFrameHeader {
    /// The address of `.eh_frame`.
    pub eh_frame: u64,
    /// In the form of [`FrameSection::index`]. Empty if the linker wrote none.
    index: Vec<(u64, usize)>,
}

impl EhFrameHeader {
    /// `bytes` are loaded at `address`.
    pub fn parse(bytes: &[u8], address: u64, address_size: u8) -> Option<EhFrameHeader> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(address);
        let header = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, address_size).ok()?;
        let eh_frame = header.eh_frame_ptr().direct().ok()?;
        let mut index = Vec::new();
        if let Some(table) = header.table() {
            index.reserve_exact(bytes.len() / 8);
            let mut rows = table.iter(&bases);
            while let Ok(Some((Pointer::Direct(start), Pointer::Direct(entry)))) = rows.next() {
                index.push((start, entry.wrapping_sub(eh_frame) as usize));
            }
        }
        Some(EhFrameHeader { eh_frame, index })
    }
}
