//! `.eh_frame` or `.debug_frame`, with an index from address to entry.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Pointer, UnwindContext, UnwindSection,
};

use super::elf::Binary;
use super::rule::Rule;
use super::source::SIZE_LIMIT;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Code that one unwind entry describes: as a rule, one function.
pub struct Extent {
    pub range: Range<u64>,
    pub is_signal_trampoline: bool,
}

pub struct FrameSection {
    bytes: Vec<u8>,
    is_eh_frame: bool,
    address_size: u8,
    bases: BaseAddresses,
    /// Each entry's first address and its offset in `bytes`, sorted.
    index: Vec<(u64, usize)>,
}

impl FrameSection {
    pub fn eh_frame(binary: &Binary) -> Option<FrameSection> {
        let header = Header::read(binary);
        let (address, bytes) = match binary.section(".eh_frame") {
            Some(section) => (section.address, binary.read_section(section)?),
            None => {
                let address = header.as_ref()?.eh_frame;
                (address, binary.read_loaded(address, SIZE_LIMIT)?)
            }
        };
        let mut section = FrameSection::unindexed(binary, bytes, true);
        section.bases = BaseAddresses::default().set_eh_frame(address);
        section.index = match header {
            Some(header) if header.eh_frame == address && !header.index.is_empty() => header.index,
            _ => section.scan(&section.as_eh_frame()),
        };
        section.index.sort_unstable();
        Some(section)
    }

    pub fn debug_frame(binary: &Binary) -> Option<FrameSection> {
        let mut section = FrameSection::unindexed(binary, binary.read_named(".debug_frame")?, false);
        section.index = section.scan(&section.as_debug_frame());
        section.index.sort_unstable();
        Some(section)
    }

    pub fn extent(&self, address: u64) -> Option<Extent> {
        let entry = if self.is_eh_frame {
            self.entry(&self.as_eh_frame(), address)
        } else {
            self.entry(&self.as_debug_frame(), address)
        }?;
        Some(Extent {
            range: entry.initial_address()..entry.end_address(),
            is_signal_trampoline: entry.is_signal_trampoline(),
        })
    }

    /// `None` when no entry covers the address.
    pub fn rule(&self, address: u64, context: &mut UnwindContext<usize>) -> Option<Rule> {
        if self.is_eh_frame {
            self.rule_in(&self.as_eh_frame(), address, context)
        } else {
            self.rule_in(&self.as_debug_frame(), address, context)
        }
    }

    pub fn has_entry_starting_in(&self, range: Range<u64>) -> bool {
        let next = self.index.partition_point(|&(start, _)| start < range.start);
        self.index.get(next).is_some_and(|(start, _)| range.contains(start))
    }

    fn unindexed(binary: &Binary, bytes: Vec<u8>, is_eh_frame: bool) -> FrameSection {
        let address_size = address_size(binary);
        FrameSection { bytes, is_eh_frame, address_size, bases: BaseAddresses::default(), index: Vec::new() }
    }

    fn as_eh_frame(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_address_size(self.address_size);
        section
    }

    fn as_debug_frame(&self) -> DebugFrame<Slice<'_>> {
        let mut section = DebugFrame::new(&self.bytes, LittleEndian);
        section.set_address_size(self.address_size);
        section
    }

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
        context: &mut UnwindContext<usize>,
    ) -> Option<Rule> {
        let entry = self.entry(section, address)?;
        let row = entry.unwind_info_for_address(section, &self.bases, context, address);
        Some(row.ok().and_then(|row| Rule::from_row(row, entry.cie(), &self.bytes)).unwrap_or(Rule::Missing))
    }
}

/// What `.eh_frame_hdr` says.
struct Header {
    eh_frame: u64,
    index: Vec<(u64, usize)>,
}

impl Header {
    fn read(binary: &Binary) -> Option<Header> {
        let segment = binary.segments.iter().find(|segment| segment.kind == object::elf::PT_GNU_EH_FRAME)?;
        let bytes = binary.read_loaded(segment.address, segment.file_size)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address);
        let header = EhFrameHdr::new(&bytes, LittleEndian).parse(&bases, address_size(binary)).ok()?;
        let eh_frame = header.eh_frame_ptr().direct().ok()?;
        let mut index = Vec::new();
        if let Some(table) = header.table() {
            index.reserve_exact(bytes.len() / 8);
            let mut rows = table.iter(&bases);
            while let Ok(Some((Pointer::Direct(start), Pointer::Direct(entry)))) = rows.next() {
                index.push((start, entry.wrapping_sub(eh_frame) as usize));
            }
        }
        Some(Header { eh_frame, index })
    }
}

fn address_size(binary: &Binary) -> u8 {
    if binary.is_64 { 8 } else { 4 }
}
