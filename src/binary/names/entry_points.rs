//! Where a file's functions begin, under all of their names.

use object::LittleEndian as LE;
use object::elf::{self, Sym32, Sym64};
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
                match file.is_64 {
                    true => self.visit_functions::<Sym64<LE>>(file, &bytes, &strings, &mut visit),
                    false => self.visit_functions::<Sym32<LE>>(file, &bytes, &strings, &mut visit),
                }
            }
        }
    }

    /// `table` and `strings` are from `file`, which is this one or its debug file.
    fn visit_functions<S: Sym<Endian = LE>>(
        &self,
        file: &Binary,
        table: &[u8],
        strings: &[u8],
        visit: &mut impl FnMut(&str, Range<u64>),
    ) {
        let symbols = object::pod::slice_from_bytes::<S>(table, table.len() / size_of::<S>());
        for symbol in symbols.map_or(&[][..], |symbols| symbols.0) {
            let address = symbol.st_value(LE).into();
            if symbol.st_type() == elf::STT_FUNC
                && file.is_code_symbol(symbol.st_shndx(LE).0, address)
                && address != self.entry
                && let Ok(name) = std::str::from_utf8(string_at(strings, symbol.st_name(LE) as usize))
                && !is_piece(name)
            {
                visit(name, address..address.saturating_add(symbol.st_size(LE).into()));
            }
        }
    }
}

/// Whether a compiler split this code off a function. It is entered from the middle of that one, so it is no entry
/// point.
fn is_piece(name: &str) -> bool {
    name.split('.').skip(1).any(|word| word == "cold" || word == "part")
}
