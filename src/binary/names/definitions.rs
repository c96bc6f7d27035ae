//! The functions and variables that a file defines, for those who look for some by name.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::Sym;
use rustc_hash::FxHashMap;
use std::ops::Range;

use crate::binary::elf::{Binary, string_at};

/// A large function jumps to at least this many places in each part of it. Bytes that only look like a jump never do.
const JUMPS_TO_A_PART: usize = 8;
const LONGEST_FUNCTION: u64 = 4 << 20;

impl Binary {
    pub fn is_64_bit(&self) -> bool {
        self.is_64
    }

    /// Visits the raw name and the addresses of each symbol that a 64-bit file itself defines and others may use. One
    /// may come twice.
    pub fn for_each_definition(&self, mut visit: impl FnMut(&[u8], Range<u64>)) {
        self.for_each_symbol(|name, place, is_local| {
            if !is_local {
                visit(name, place);
            }
        });
    }

    /// As `for_each_definition`, with the symbols that are local to the file. The last argument says which those are.
    pub fn for_each_symbol(&self, mut visit: impl FnMut(&[u8], Range<u64>, bool)) {
        let tables = self.sections.iter().filter(|table| matches!(table.kind, elf::SHT_SYMTAB | elf::SHT_DYNSYM));
        for table in tables.filter(|_| self.is_64) {
            let strings = self.sections.get(table.link as usize).and_then(|strings| self.read_section(strings));
            let (Some(strings), Some(bytes)) = (strings, self.read_section(table)) else { continue };
            let symbols = object::pod::slice_from_bytes::<Sym64<LE>>(&bytes, bytes.len() / size_of::<Sym64<LE>>());
            let symbols = symbols.map_or(&[][..], |symbols| symbols.0).iter();
            for symbol in symbols.filter(|symbol| symbol.st_shndx(LE).0 != 0) {
                let start = symbol.st_value(LE);
                let name = string_at(&strings, symbol.st_name(LE) as usize);
                visit(name, start..start.saturating_add(symbol.st_size(LE)), symbol.st_bind() == elf::STB_LOCAL);
            }
        }
    }

    /// The function, and the parts that the compiler moved away from it. Those have no names in a stripped file, so
    /// they are found by the function's jumps.
    pub fn parts_of_large_function(&self, function: Range<u64>) -> Vec<Range<u64>> {
        let code = self.read_loaded(function.start, (function.end - function.start).min(LONGEST_FUNCTION));
        let jumps =
            self.processor.zip(code).map(|(processor, code)| processor.instructions.far_jumps(&code, function.start));
        let mut targets = jumps.unwrap_or_default();
        targets.retain(|target| !function.contains(target));
        targets.sort_unstable();
        targets.dedup();
        let mut counts: FxHashMap<Range<u64>, usize> = FxHashMap::default();
        for part in targets.into_iter().filter_map(|target| self.eh_frame()?.extent(target)) {
            *counts.entry(part.range).or_default() += 1;
        }
        let parts = counts.into_iter().filter(|&(_, count)| count >= JUMPS_TO_A_PART).map(|(part, _)| part);
        parts.chain([function]).collect()
    }
}
