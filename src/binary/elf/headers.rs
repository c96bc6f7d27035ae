//! A file's sections and segments, in one form for 32-bit and 64-bit files.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{ProgramHeader, SectionHeader};

use super::source::Source;

/// A part of the file as the linker sees it.
pub struct Section {
    /// An offset in the table of section names.
    pub(super) name: u32,
    pub kind: elf::SectionType,
    /// Zero if it is not loaded.
    pub address: u64,
    /// As it is stored, which for a compressed section is less than what it holds.
    pub size: u64,
    /// The index of a section that it depends on, such as a symbol table's strings.
    pub link: u32,
    pub is_code: bool,
    pub(super) offset: u64,
    pub(super) is_compressed: bool,
}

impl Section {
    pub(super) fn from_header(header: &impl SectionHeader<Endian = LE>) -> Section {
        Section {
            name: header.sh_name(LE),
            kind: header.sh_type(LE),
            address: header.sh_addr(LE).into(),
            size: header.sh_size(LE).into(),
            link: header.sh_link(LE),
            is_code: header.sh_flags(LE).contains(elf::SHF_EXECINSTR),
            offset: header.sh_offset(LE).into(),
            is_compressed: header.sh_flags(LE).contains(elf::SHF_COMPRESSED),
        }
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }
}

/// A part of the file as the loader sees it.
pub struct Segment {
    kind: elf::ProgramType,
    pub address: u64,
    /// How many of its bytes are in the file. The loader fills any others with zeros.
    pub file_size: u64,
    memory_size: u64,
    offset: u64,
    is_code: bool,
}

impl Segment {
    fn offset_of(&self, address: u64) -> Option<u64> {
        self.offset.checked_add(address.checked_sub(self.address).filter(|&at| at < self.file_size)?)
    }
}

/// All of a file's segments. They say where in the file each virtual address is.
pub struct Segments(Vec<Segment>);

impl Segments {
    pub fn from_headers(headers: &[impl ProgramHeader<Endian = LE>]) -> Segments {
        let segments = headers.iter().map(|header| Segment {
            kind: header.p_type(LE),
            address: header.p_vaddr(LE).into(),
            file_size: header.p_filesz(LE).into(),
            memory_size: header.p_memsz(LE).into(),
            offset: header.p_offset(LE).into(),
            is_code: header.p_flags(LE).contains(elf::PF_X),
        });
        Segments(segments.collect())
    }

    pub fn of_kind(&self, kind: elf::ProgramType) -> Option<&Segment> {
        self.0.iter().find(|segment| segment.kind == kind)
    }

    /// The virtual addresses of each executable segment.
    pub fn code_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let code = self.loaded().filter(|segment| segment.is_code);
        code.map(|segment| segment.address..segment.address.saturating_add(segment.file_size))
    }

    /// The same for the other segments, as far as the file holds their bytes.
    pub fn data_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let data = self.loaded().filter(|segment| !segment.is_code);
        data.map(|segment| segment.address..segment.address.saturating_add(segment.file_size))
    }

    /// Where in the file the code at a virtual address is.
    pub fn code_offset(&self, address: u64) -> Option<u64> {
        self.loaded().filter(|segment| segment.is_code).find_map(|segment| segment.offset_of(address))
    }

    pub fn contain(&self, address: u64) -> bool {
        self.loaded().any(|segment| address.wrapping_sub(segment.address) < segment.memory_size)
    }

    /// Where in the file the byte at a virtual address is.
    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.loaded().find_map(|segment| segment.offset_of(address))
    }

    /// Up to `limit` bytes from a virtual address, stopping at the end of its segment.
    pub fn read(&self, source: &Source, address: u64, limit: u64) -> Option<Vec<u8>> {
        self.loaded().find_map(|segment| {
            let within = address.checked_sub(segment.address).filter(|&at| at < segment.file_size)?;
            source.read(segment.offset.checked_add(within)?, limit.min(segment.file_size - within))
        })
    }

    /// A nameless section for the bytes at a virtual address.
    pub fn section_at(&self, kind: elf::SectionType, address: u64, size: u64) -> Option<Section> {
        let offset = self.file_offset(address)?;
        Some(Section { name: 0, kind, address, size, link: 0, is_code: false, offset, is_compressed: false })
    }

    pub fn load_bias(&self, start: u64, len: u64, offset: u64) -> Option<u64> {
        let shared_bytes = |segment: &Segment| {
            let end = segment.offset.saturating_add(segment.file_size);
            end.min(offset.saturating_add(len)).saturating_sub(segment.offset.max(offset))
        };
        // Segments may share a page of the file, so a mapping can overlap its neighbours too.
        let segment = self
            .loaded()
            .filter(|segment| shared_bytes(segment) > 0)
            .max_by_key(|segment| (segment.is_code, shared_bytes(segment)))?;
        Some(start.wrapping_sub(offset).wrapping_add(segment.offset).wrapping_sub(segment.address))
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.0.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }
}

/// The NUL-terminated string at `offset`; empty when that is out of range.
pub fn string_at(table: &[u8], offset: usize) -> &[u8] {
    let rest = table.get(offset..).unwrap_or_default();
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, |string| string.to_bytes())
}
