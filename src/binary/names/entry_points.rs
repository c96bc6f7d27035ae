//! Where a file's functions begin, under all of their names.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::Sym;
use std::ops::Range;

use crate::binary::elf::{Binary, DebugSearch, string_at};

impl Binary {
    /// Visits the raw name and the file offset of each function that can be called. One may come several times.
    pub fn for_each_entry_point(&self, search: &DebugSearch, mut visit: impl FnMut(&str, u64)) {
        self.for_each_function(search, |name, range| {
            self.code_offset(range.start).into_iter().for_each(|at| visit(name, at))
        });
    }

    /// As `for_each_entry_point`, with each function's addresses. Those are empty if its symbol has no size.
    pub fn for_each_function(&self, search: &DebugSearch, mut visit: impl FnMut(&str, Range<u64>)) {
        if self.processor.is_none() {
            return;
        }
        let separate = self.section(".symtab").is_none().then(|| search.debug_file(self, &mut Vec::new())).flatten();
        for file in [self].into_iter().chain(separate.as_ref().map(|file| &file.binary)) {
            for table in file.sections.iter().filter(|table| matches!(table.kind, elf::SHT_SYMTAB | elf::SHT_DYNSYM)) {
                let strings = file.sections.get(table.link as usize).and_then(|strings| file.read_section(strings));
                let (Some(strings), Some(bytes)) = (strings, file.read_section(table)) else { continue };
                let symbols = object::pod::slice_from_bytes::<Sym64<LE>>(&bytes, bytes.len() / size_of::<Sym64<LE>>());
                for symbol in symbols.map_or(&[][..], |symbols| symbols.0) {
                    let address = symbol.st_value(LE);
                    if symbol.st_type() == elf::STT_FUNC
                        && file.is_code_symbol(symbol.st_shndx(LE).0, address)
                        && address != self.entry
                        && let Ok(name) = std::str::from_utf8(string_at(&strings, symbol.st_name(LE) as usize))
                        && !is_piece(name)
                    {
                        visit(name, address..address.saturating_add(symbol.st_size(LE)));
                    }
                }
            }
        }
    }
}

/// Whether a compiler split this code off a function. It is entered from the middle of that one, so it is no entry
/// point.
fn is_piece(name: &str) -> bool {
    name.split('.').skip(1).any(|word| word == "cold" || word == "part")
}
