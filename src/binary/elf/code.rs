//! What a file says about its machine code: its unwind entries, its PLT stubs, and the instructions themselves.

use std::ops::Range;

use object::elf;

use super::dynamic;
use super::file::Binary;
use super::source::SIZE_LIMIT;
use crate::arch::{Disassembled, Executable, GoEntry, PltStub};
use crate::binary::frame_tables::{EhFrameHeader, FrameSection};

const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
/// No real function is nearly this long.
const DISASSEMBLY_LIMIT: u64 = 4 << 20;

impl Binary {
    /// Reads the unwind tables now, and not when the first stack needs them.
    pub fn load_unwind_tables(&self) {
        self.eh_frame();
    }

    /// `None` if the file is for an unknown processor, or does not hold these addresses.
    pub fn disassemble(&self, range: Range<u64>) -> Option<Vec<Disassembled>> {
        let (processor, size) = (self.processor?, range.end.checked_sub(range.start)?);
        let code = self.read_loaded(range.start, size.min(DISASSEMBLY_LIMIT))?;
        Some(processor.instructions.disassemble(&code, range.start))
    }

    /// How the Go function with these addresses begins.
    pub fn go_entry(&self, function: Range<u64>) -> Option<GoEntry> {
        self.processor?.instructions.go_entry(self, function)
    }

    /// False if the kernel may do harm with a probe on the function that starts at this offset in the file.
    pub fn can_probe(&self, offset: u64) -> bool {
        let start = self.load_bias(0, 1, offset).map(u64::wrapping_neg);
        self.processor.zip(start).is_none_or(|(processor, start)| processor.instructions.can_probe(self, start))
    }

    pub(in crate::binary) fn plt_stub(&self, address: u64) -> Option<PltStub> {
        // Without section headers, any code may be a stub. It is one if it jumps through an import's slot.
        let section_start = if self.has_section_headers { self.plt_section_start(address)? } else { 0 };
        self.processor?.instructions.plt_stub(self, section_start, address)
    }

    /// Reads the table the first time that it is asked for.
    pub(in crate::binary) fn eh_frame(&self) -> Option<&FrameSection> {
        self.eh_frame.get_or_init(|| self.read_eh_frame()).as_ref()
    }

    pub(in crate::binary) fn read_debug_frame(&self) -> Option<FrameSection> {
        Some(FrameSection::debug_frame(self.read_named(".debug_frame")?, self.address_size()))
    }

    /// The stretch of code around `address` that neither `.eh_frame` nor `debug_frame` describes.
    pub(in crate::binary) fn uncovered_code(
        &self,
        address: u64,
        debug_frame: Option<&FrameSection>,
    ) -> Option<Range<u64>> {
        let section = self.sections.iter().find(|section| section.is_code && section.contains(address));
        let code = section.map(|section| section.address..section.address.saturating_add(section.size));
        let code = code.or_else(|| self.segments.code_ranges().find(|segment| segment.contains(&address)))?;
        Some(
            self.eh_frame()
                .into_iter()
                .chain(debug_frame)
                .fold(code, |code, table| table.uncovered_part(address, code)),
        )
    }

    fn read_eh_frame(&self) -> Option<FrameSection> {
        let header = self.segments.of_kind(elf::PT_GNU_EH_FRAME).and_then(|segment| {
            let bytes = self.read_loaded(segment.address, segment.file_size)?;
            EhFrameHeader::parse(&bytes, segment.address, self.address_size())
        });
        let (address, bytes) = match self.section(".eh_frame") {
            Some(section) => (section.address, self.read_section(section)?),
            // The header does not say how long the table is, so the rest of its segment is read.
            None => {
                let address = header.as_ref()?.eh_frame;
                (address, self.read_loaded(address, SIZE_LIMIT)?)
            }
        };
        Some(FrameSection::eh_frame(bytes, address, header, self.address_size()))
    }

    fn address_size(&self) -> u8 {
        if self.is_64 { 8 } else { 4 }
    }
}

impl Executable for Binary {
    fn read_loaded(&self, address: u64, limit: u64) -> Option<Vec<u8>> {
        self.segments.read(&self.source, address, limit)
    }

    fn entry_point(&self) -> u64 {
        self.entry
    }

    fn global_offset_table(&self) -> Option<u64> {
        let entries = dynamic::entries(&self.source, &self.segments, self.is_64);
        let stated = entries.into_iter().find(|entry| entry.0 == elf::DT_PLTGOT).map(|entry| entry.1);
        stated.or_else(|| Some(self.section(".got.plt")?.address))
    }

    fn plt_section_start(&self, address: u64) -> Option<u64> {
        let is_plt = |name: &[u8]| PLT_SECTIONS.iter().any(|plt| plt.as_bytes() == name);
        let mut around =
            self.sections.iter().filter(|section| section.kind != elf::SHT_NOBITS && section.contains(address));
        around.find(|section| is_plt(self.section_name(section))).map(|section| section.address)
    }
}
