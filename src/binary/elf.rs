//! An ELF file's headers, and access to its sections and segments.

use std::fs::File;
use std::io::{self, Read};
use std::sync::OnceLock;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache};

use super::frame_section::FrameSection;
use super::source::{Buffer, Source};
use super::{compression, x86_64};

const NOTES_LIMIT: u64 = 64 << 10;
const SECTION_NAMES_LIMIT: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BinaryError {
    #[error("it cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it is not a regular file")]
    NotRegular,
    #[error("it is not an ELF file")]
    NotElf,
    #[error("it is a big-endian ELF file, which is not supported")]
    BigEndian,
    #[error("its ELF headers are damaged or cut short")]
    Damaged,
}

pub(super) struct Section {
    name: u32,
    pub kind: elf::SectionType,
    pub address: u64,
    pub size: u64,
    pub link: u32,
    pub is_code: bool,
    offset: u64,
    is_compressed: bool,
}

impl Section {
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }
}

pub(super) struct Segment {
    pub kind: elf::ProgramType,
    pub address: u64,
    pub file_size: u64,
    offset: u64,
    is_code: bool,
}

/// An open ELF file. Only its headers are held in memory at first.
pub struct Binary {
    pub(super) source: Source,
    pub(super) is_64: bool,
    /// Whether its registers and instructions are the ones that the unwinder knows.
    pub(super) is_native: bool,
    pub(super) entry: u64,
    pub(super) sections: Vec<Section>,
    pub(super) segments: Vec<Segment>,
    section_names: Vec<u8>,
    build_id: Option<Vec<u8>>,
    /// Kept here because the unwinder and the symbolizer both need it.
    eh_frame: OnceLock<Option<FrameSection>>,
}

impl Binary {
    pub fn open(file: File) -> Result<Binary, BinaryError> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(BinaryError::NotRegular);
        }
        Binary::parse(Source::File { file, length: metadata.len(), modified: metadata.modified()? })
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Binary, BinaryError> {
        Binary::parse(Source::Bytes(bytes))
    }

    /// Reads the unwind tables now, and not when the first stack needs them.
    pub fn load_unwind_tables(&self) {
        self.eh_frame();
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    /// A separate debug file has the sections' headers without their bytes.
    pub fn has_code(&self) -> bool {
        self.sections.is_empty()
            || self.sections.iter().any(|section| section.is_code && section.kind != elf::SHT_NOBITS)
    }

    pub fn has_lines(&self) -> bool {
        self.section(".debug_info").is_some()
    }

    /// The build id of the file that holds what this one shares with other debug files.
    pub fn supplement_id(&self) -> Option<Vec<u8>> {
        let link = self.read_named(".gnu_debugaltlink")?;
        link.get(string_at(&link, 0).len() + 1..).map(Vec::from)
    }

    /// Run-time address minus ELF virtual address, for an executable mapping at `start` of `len`
    /// bytes from file `offset`. The difference wraps.
    pub fn load_bias(&self, start: u64, len: u64, offset: u64) -> Option<u64> {
        let shared_bytes = |segment: &Segment| {
            let end = segment.offset.saturating_add(segment.file_size);
            end.min(offset.saturating_add(len)).saturating_sub(segment.offset.max(offset))
        };
        // Segments may share a page of the file, so a mapping can overlap its neighbours too.
        let segment = self
            .loaded_segments()
            .filter(|segment| shared_bytes(segment) > 0)
            .max_by_key(|segment| (segment.is_code, shared_bytes(segment)))?;
        Some(start.wrapping_sub(offset).wrapping_add(segment.offset).wrapping_sub(segment.address))
    }

    fn parse(source: Source) -> Result<Binary, BinaryError> {
        let mut identity = Vec::new();
        source.cursor(0).take(6).read_to_end(&mut identity)?;
        match identity.strip_prefix(&elf::ELFMAG).ok_or(BinaryError::NotElf)? {
            [1, 1] => Binary::parse_class::<FileHeader32<LE>>(source),
            [2, 1] => Binary::parse_class::<FileHeader64<LE>>(source),
            [_, 2] => Err(BinaryError::BigEndian),
            _ => Err(BinaryError::Damaged),
        }
    }

    fn parse_class<Elf: FileHeader<Endian = LE>>(source: Source) -> Result<Binary, BinaryError> {
        let data = ReadCache::new(source.cursor(0));
        let header = Elf::parse(&data).map_err(|_| BinaryError::Damaged)?;
        let segments = header.program_headers(LE, &data).map_err(|_| BinaryError::Damaged)?;
        // A program runs without section headers, so it should unwind without them.
        let sections = header.section_headers(LE, &data).unwrap_or_default();
        let section_names = header.shstrndx(LE, &data).ok().and_then(|index| {
            let (offset, size) = sections.get(index as usize)?.file_range(LE)?;
            source.read(offset, size.min(SECTION_NAMES_LIMIT))
        });
        let note_sections = sections
            .iter()
            .filter(|section| section.sh_type(LE) == elf::SHT_NOTE)
            .filter_map(|section| Some((section.file_range(LE)?, section.sh_addralign(LE))));
        let note_segments = segments
            .iter()
            .filter(|segment| segment.p_type(LE) == elf::PT_NOTE)
            .map(|segment| (segment.file_range(LE), segment.p_align(LE)));
        let build_id = note_sections.chain(note_segments).take(64).find_map(|((offset, size), align)| {
            find_build_id::<Elf>(&source.read(offset, size.min(NOTES_LIMIT))?, align)
        });
        Ok(Binary {
            is_64: header.is_class_64(),
            is_native: header.is_class_64() && header.e_machine(LE) == x86_64::MACHINE,
            entry: header.e_entry(LE).into(),
            sections: sections.iter().map(convert_section).collect(),
            segments: segments.iter().map(convert_segment).collect(),
            section_names: section_names.unwrap_or_default(),
            build_id,
            eh_frame: OnceLock::new(),
            source,
        })
    }

    /// Where in the file the code at a virtual address is.
    pub(super) fn code_offset(&self, address: u64) -> Option<u64> {
        self.loaded_segments().filter(|segment| segment.is_code).find_map(|segment| {
            segment.offset.checked_add(address.checked_sub(segment.address).filter(|&at| at < segment.file_size)?)
        })
    }

    fn loaded_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The section with this name, if the file holds its bytes. `.zdebug_x` stands for `.debug_x`.
    pub(super) fn section(&self, name: &str) -> Option<&Section> {
        let debug_suffix = name.as_bytes().strip_prefix(b".debug_");
        self.sections.iter().find(|section| {
            let found = self.section_name(section);
            let matches =
                found == name.as_bytes() || debug_suffix.is_some() && found.strip_prefix(b".zdebug_") == debug_suffix;
            matches && section.kind != elf::SHT_NOBITS && section.size > 0
        })
    }

    fn section_name(&self, section: &Section) -> &[u8] {
        let rest = self.section_names.get(section.name as usize..).unwrap_or_default();
        string_at(&rest[..rest.len().min(64)], 0)
    }

    /// A section's bytes, decompressed.
    pub(super) fn read_section(&self, section: &Section) -> Option<Vec<u8>> {
        self.read_section_to(section)
    }

    pub(super) fn read_section_to<B: Buffer>(&self, section: &Section) -> Option<B> {
        if section.kind == elf::SHT_NOBITS || section.offset.checked_add(section.size)? > self.source.len() {
            return None;
        }
        let stored = self.source.cursor(section.offset).take(section.size);
        let expanded = if section.is_compressed {
            compression::expand_section(stored, section.size, self.is_64)
        } else if self.section_name(section).starts_with(b".zdebug_") {
            compression::expand_gnu_section(stored, section.size)
        } else {
            B::read(stored, section.size)
        };
        expanded.filter(|_| !self.source.has_changed())
    }

    pub(super) fn read_named(&self, name: &str) -> Option<Vec<u8>> {
        self.read_section(self.section(name)?)
    }

    /// Up to `limit` bytes from a virtual address, stopping at the end of its segment.
    pub(super) fn read_loaded(&self, address: u64, limit: u64) -> Option<Vec<u8>> {
        self.loaded_segments().find_map(|segment| {
            let within = address.checked_sub(segment.address).filter(|&at| at < segment.file_size)?;
            self.source.read(segment.offset.checked_add(within)?, limit.min(segment.file_size - within))
        })
    }

    pub(super) fn eh_frame(&self) -> Option<&FrameSection> {
        self.eh_frame.get_or_init(|| FrameSection::eh_frame(self)).as_ref()
    }
}

/// The NUL-terminated string at `offset`; empty when that is out of range.
pub(super) fn string_at(table: &[u8], offset: usize) -> &[u8] {
    let rest = table.get(offset..).unwrap_or_default();
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, |string| string.to_bytes())
}

fn find_build_id<Elf: FileHeader<Endian = LE>>(notes: &[u8], align: Elf::Word) -> Option<Vec<u8>> {
    let mut notes = NoteIterator::<Elf>::new(LE, align, notes).ok()?;
    while let Ok(Some(note)) = notes.next() {
        if note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID && !note.desc().is_empty() {
            return Some(note.desc().to_vec());
        }
    }
    None
}

fn convert_section(header: &impl SectionHeader<Endian = LE>) -> Section {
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

fn convert_segment(header: &impl ProgramHeader<Endian = LE>) -> Segment {
    Segment {
        kind: header.p_type(LE),
        address: header.p_vaddr(LE).into(),
        file_size: header.p_filesz(LE).into(),
        offset: header.p_offset(LE).into(),
        is_code: header.p_flags(LE).contains(elf::PF_X),
    }
}
