//! An ELF file's headers, and access to its sections and segments.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::OnceLock;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache};

use super::headers::{Section, Segments, string_at};
use super::runtime_table::{RuntimeReading, RuntimeTable};
use super::source::{Buffer, Source};
use super::supplement::Link;
use super::{compression, dynamic};
use crate::arch::{self, Processor};
use crate::binary::frame_tables::FrameSection;

// A damaged header may claim any size, so no more than this is read.
const NOTES_LIMIT: u64 = 64 << 10;
const SECTION_NAMES_LIMIT: u64 = 16 << 20;

/// Why a file cannot be used at all.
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

/// An open ELF file. Only its headers are held in memory at first.
pub struct Binary {
    pub(in crate::binary) source: Source,
    pub(in crate::binary) is_64: bool,
    /// `None` for an unknown processor. Such a file has names, but is not unwound or disassembled.
    pub(in crate::binary) processor: Option<&'static Processor>,
    pub(in crate::binary) entry: u64,
    /// Without them, `sections` holds only nameless stand-ins for the tables that the loader reads.
    pub(in crate::binary) has_section_headers: bool,
    pub(in crate::binary) sections: Vec<Section>,
    pub(super) segments: Segments,
    section_names: Vec<u8>,
    build_id: Option<Vec<u8>>,
    /// Kept here because the unwinder and the symbolizer both need it.
    pub(super) eh_frame: OnceLock<Option<FrameSection>>,
    runtime_table: OnceLock<RuntimeReading>,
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

    pub fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    /// Calls `read` unless the file has a table already.
    pub fn attach_runtime_table(&self, read: impl FnOnce() -> RuntimeReading) {
        self.runtime_table.get_or_init(read);
    }

    pub(in crate::binary) fn runtime_table(&self) -> Option<&dyn RuntimeTable> {
        self.runtime_table.get()?.as_deref().ok()
    }

    pub(in crate::binary) fn runtime_problem(&self) -> Option<&'static str> {
        self.runtime_table.get()?.as_ref().err().copied()
    }

    /// False for a separate debug file, which has the headers of the code's sections without their bytes.
    pub fn has_code(&self) -> bool {
        !self.has_section_headers
            || self.sections.iter().any(|section| section.is_code && section.kind != elf::SHT_NOBITS)
    }

    /// Whether the file itself holds DWARF.
    pub fn has_lines(&self) -> bool {
        self.section(".debug_info").is_some()
    }

    /// The ELF virtual addresses from its first executable segment to the end of its last.
    pub fn code_range(&self) -> Option<Range<u64>> {
        self.segments.code_ranges().reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
    }

    /// Run-time address minus ELF virtual address, for an executable mapping at `start` of `len`
    /// bytes from file `offset`. The difference wraps.
    pub fn load_bias(&self, start: u64, len: u64, offset: u64) -> Option<u64> {
        self.segments.load_bias(start, len, offset)
    }

    fn parse(source: Source) -> Result<Binary, BinaryError> {
        let mut identity = Vec::new();
        source.cursor(0).take(6).read_to_end(&mut identity)?;
        // The magic number is followed by the class (32 or 64 bits) and the byte order.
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
        let by_machine = if header.is_class_64() { arch::by_elf_machine } else { arch::by_32_bit_elf_machine };
        let mut binary = Binary {
            is_64: header.is_class_64(),
            processor: by_machine(header.e_machine(LE)),
            entry: header.e_entry(LE).into(),
            has_section_headers: sections.len() > 1,
            sections: sections.iter().map(Section::from_header).collect(),
            segments: Segments::from_headers(segments),
            section_names: section_names.unwrap_or_default(),
            build_id,
            eh_frame: OnceLock::new(),
            runtime_table: OnceLock::new(),
            source,
        };
        if !binary.has_section_headers {
            binary.sections = dynamic::sections(&binary.source, &binary.segments, binary.is_64).unwrap_or_default();
        }
        binary.build_id = binary.build_id.take().or_else(|| binary.id_as_supplement());
        Ok(binary)
    }

    /// Whether a symbol with this section number and value is defined in code.
    pub(in crate::binary) fn is_code_symbol(&self, section: u16, address: u64) -> bool {
        if self.has_section_headers {
            self.sections.get(usize::from(section)).is_some_and(|section| section.is_code)
        } else {
            section != 0 && self.code_offset(address).is_some()
        }
    }

    /// Where in the file the code at a virtual address is.
    pub fn code_offset(&self, address: u64) -> Option<u64> {
        self.segments.code_offset(address)
    }

    /// Whether a virtual address is in the file's code or data, zeroed data included.
    pub fn is_loaded_at(&self, address: u64) -> bool {
        self.segments.contain(address)
    }

    /// The addresses of the section with this name.
    pub fn section_range(&self, name: &str) -> Option<Range<u64>> {
        self.section(name).map(|section| section.address..section.address.saturating_add(section.size))
    }

    /// The section with this name, if the file holds its bytes. `.zdebug_x` stands for `.debug_x`.
    pub(in crate::binary) fn section(&self, name: &str) -> Option<&Section> {
        let debug_suffix = name.as_bytes().strip_prefix(b".debug_");
        self.sections.iter().find(|section| {
            let found = self.section_name(section);
            let matches =
                found == name.as_bytes() || debug_suffix.is_some() && found.strip_prefix(b".zdebug_") == debug_suffix;
            matches && section.kind != elf::SHT_NOBITS && section.size > 0
        })
    }

    pub(super) fn section_name(&self, section: &Section) -> &[u8] {
        let rest = self.section_names.get(section.name as usize..).unwrap_or_default();
        string_at(&rest[..rest.len().min(64)], 0)
    }

    /// A section's bytes, decompressed.
    pub(in crate::binary) fn read_section(&self, section: &Section) -> Option<Vec<u8>> {
        self.read_section_to(section)
    }

    /// As [`Self::read_section`], into the kind of buffer that the caller needs.
    pub(in crate::binary) fn read_section_to<B: Buffer>(&self, section: &Section) -> Option<B> {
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

    pub(in crate::binary) fn read_named(&self, name: &str) -> Option<Vec<u8>> {
        self.read_section(self.section(name)?)
    }

    /// Up to `limit` bytes from a virtual address, stopping at the end of its segment.
    pub fn read_loaded(&self, address: u64, limit: u64) -> Option<Vec<u8>> {
        self.segments.read(&self.source, address, limit)
    }

    /// The build id of the file that holds what this one shares with other debug files.
    pub fn supplement_id(&self) -> Option<Vec<u8>> {
        Some(self.supplement_link()?.id)
    }

    pub(super) fn supplement_link(&self) -> Option<Link> {
        let standard = self.read_named(".debug_sup").and_then(|bytes| Link::from_debug_sup(&bytes, false));
        standard.or_else(|| Link::from_alt_link(&self.read_named(".gnu_debugaltlink")?))
    }

    /// A DWARF 5 supplement has no build id, but repeats the checksum that links to it hold.
    fn id_as_supplement(&self) -> Option<Vec<u8>> {
        Some(Link::from_debug_sup(&self.read_named(".debug_sup")?, true)?.id).filter(|id| !id.is_empty())
    }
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
