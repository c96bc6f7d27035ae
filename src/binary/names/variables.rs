//! From an address in a file's data to the variable there.

use object::LittleEndian as LE;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;
use std::cmp::Reverse;

use super::demangle::demangle;
use crate::binary::elf::{Binary, DebugSearch, Section, string_at};

/// How many variables may lie inside a larger one and still leave it visible after them.
const NESTING_LIMIT: usize = 16;

struct Variable {
    start: u64,
    size: u64,
    /// An offset in the table of strings whose index is `strings`.
    name: u32,
    strings: usize,
}

/// The variables of one binary, static ones too, in order of address.
#[derive(Default)]
pub struct Variables {
    variables: Vec<Variable>,
    strings: Vec<Vec<u8>>,
}

impl Variables {
    pub fn read(binary: &Binary, search: &DebugSearch) -> Self {
        let is_stripped = binary.section(".symtab").is_none();
        let separate = is_stripped.then(|| search.debug_file(binary, &mut Vec::new())).flatten();
        Self::of_files([binary].into_iter().chain(separate.as_ref().map(|file| &file.binary)))
    }

    /// The name of the innermost variable that covers an ELF virtual address, and the offset in it. Static variables
    /// that share a name have their address after it, as in `lock@0x4040`.
    pub fn at(&self, address: u64) -> Option<(String, u64)> {
        let after = self.variables.partition_point(|variable| variable.start <= address);
        let mut nearest = self.variables[..after].iter().rev().take(NESTING_LIMIT);
        let variable = nearest.find(|variable| address - variable.start < variable.size)?;
        let raw = without_serial(self.name(variable));
        let mut name = demangle(&String::from_utf8_lossy(raw)).into_owned();
        if self.variables.iter().any(|other| other.start != variable.start && without_serial(self.name(other)) == raw) {
            name += &format!("@{:#x}", variable.start);
        }
        Some((name, address - variable.start))
    }

    fn of_files<'a>(files: impl IntoIterator<Item = &'a Binary>) -> Self {
        let mut table = Self::default();
        for file in files {
            for section in file.sections.iter().filter(|it| matches!(it.kind, elf::SHT_SYMTAB | elf::SHT_DYNSYM)) {
                if file.is_64 {
                    table.add::<Sym64<LE>>(file, section)
                } else {
                    table.add::<Sym32<LE>>(file, section)
                };
            }
        }
        let mut variables = std::mem::take(&mut table.variables);
        // Lookups go backwards, so of several aliases the shortest name wins.
        variables.sort_unstable_by_key(|it| (it.start, Reverse(it.size), Reverse(table.name(it).len())));
        Self { variables, ..table }
    }

    fn name(&self, variable: &Variable) -> &[u8] {
        string_at(&self.strings[variable.strings], variable.name as usize)
    }

    fn add<S: Sym<Endian = LE>>(&mut self, file: &Binary, section: &Section) -> Option<()> {
        let strings = file.read_section(file.sections.get(section.link as usize)?)?;
        let bytes = file.read_section(section)?;
        let (entries, _) = object::pod::slice_from_bytes::<S>(&bytes, bytes.len() / size_of::<S>()).ok()?;
        for entry in entries.iter().filter(|entry| entry.st_type() == elf::STT_OBJECT && entry.st_shndx(LE).0 != 0) {
            let (start, size, name) = (entry.st_value(LE).into(), entry.st_size(LE).into(), entry.st_name(LE));
            if size > 0 && strings.get(name as usize).is_some_and(|&first| first != 0) {
                self.variables.push(Variable { start, size, name, strings: self.strings.len() });
            }
        }
        self.strings.push(strings);
        Some(())
    }
}

/// GCC numbers the static variables of functions, as in `lock.0`.
fn without_serial(name: &[u8]) -> &[u8] {
    match name.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(dot @ 1..) if name[dot] == b'.' => &name[..dot],
        _ => name,
    }
}
