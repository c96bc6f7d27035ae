//! What it takes to find a runtime that is linked into a large program.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::Sym;
use std::ops::Range;

use crate::arch::Processor;
use crate::binary::elf::{Binary, string_at};

impl Binary {
    pub fn known_processor(&self) -> Option<&'static Processor> {
        self.processor
    }

    /// Whether the names that the file exports or imports contain this text. It does not read the symbols themselves.
    pub fn has_dynamic_name(&self, text: &[u8]) -> bool {
        let table = self.sections.iter().find(|table| table.kind == elf::SHT_DYNSYM);
        let strings = table.and_then(|table| self.read_section(self.sections.get(table.link as usize)?));
        strings.is_some_and(|strings| memchr::memmem::find(&strings, text).is_some())
    }

    /// Visits each symbol of a 64-bit file whose name has one of these beginnings, local ones too.
    pub fn for_each_symbol_beginning(&self, beginnings: &[&str], mut visit: impl FnMut(&[u8], Range<u64>)) {
        // A full table repeats the dynamic one.
        let of_kind = |kind| self.sections.iter().find(|table| table.kind == kind && self.is_64);
        let Some(table) = of_kind(elf::SHT_SYMTAB).or_else(|| of_kind(elf::SHT_DYNSYM)) else { return };
        let strings = self.sections.get(table.link as usize).and_then(|strings| self.read_section(strings));
        let (Some(strings), Some(bytes)) = (strings, self.read_section(table)) else { return };
        let symbols = object::pod::slice_from_bytes::<Sym64<LE>>(&bytes, bytes.len() / size_of::<Sym64<LE>>());
        for symbol in symbols.map_or(&[][..], |symbols| symbols.0).iter().filter(|it| it.st_shndx(LE).0 != 0) {
            let name = strings.get(symbol.st_name(LE) as usize..).unwrap_or_default();
            if beginnings.iter().any(|beginning| name.starts_with(beginning.as_bytes())) {
                let start = symbol.st_value(LE);
                visit(string_at(name, 0), start..start.saturating_add(symbol.st_size(LE)));
            }
        }
    }

    /// The longest stretch of code that has no unwind entries.
    pub fn longest_code_without_tables(&self) -> Option<Range<u64>> {
        self.eh_frame()?.longest_uncovered_part(self.section_range(".text").or_else(|| self.code_range())?)
    }
}
