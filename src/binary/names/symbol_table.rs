//! The function symbols of a binary and its debug files, with one name for each address.

use object::LittleEndian as LE;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;

use crate::binary::elf::{Binary, Section, string_at};

/// How many symbols may lie inside a larger one and still leave it visible after them.
const NESTING_LIMIT: usize = 16;

/// One function. It is kept small, since a large program has hundreds of thousands.
#[derive(Clone, Copy)]
pub struct Symbol {
    pub start: u64,
    size: u32,
    /// An offset in the table of strings whose index is `strings`.
    name: u32,
    strings: u8,
    /// 0 for global, 1 for weak and 2 for local.
    privacy: u8,
    /// An indirect function's symbol is at the resolver that chooses its code.
    is_indirect: bool,
}

impl Symbol {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }
}

/// Symbols in order of address, and the strings of each table that they came from.
#[derive(Default)]
pub struct SymbolTable {
    symbols: Vec<Symbol>,
    strings: Vec<Vec<u8>>,
}

impl SymbolTable {
    /// Reads `.symtab` and `.dynsym` of each file, and says whether there was any `.symtab`.
    pub fn read<'a>(files: impl Iterator<Item = &'a Binary>) -> (SymbolTable, bool) {
        let mut table = SymbolTable::default();
        let mut is_complete = false;
        for file in files {
            for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
                let Some(section) = file.sections.iter().find(|section| section.kind == kind) else { continue };
                let added = if file.is_64 {
                    table.add::<Sym64<LE>>(file, section)
                } else {
                    table.add::<Sym32<LE>>(file, section)
                };
                is_complete |= added.is_some() && kind == elf::SHT_SYMTAB;
            }
        }
        let mut symbols = std::mem::take(&mut table.symbols);
        // Lookups go backwards, so a resolver's own name wins over the indirect function's.
        let place = |symbol: &Symbol| (symbol.start, !symbol.is_indirect);
        symbols.sort_unstable_by(|a, b| place(a).cmp(&place(b)).then_with(|| table.rank(a).cmp(&table.rank(b))));
        symbols.dedup_by_key(|symbol| place(symbol));
        symbols.shrink_to_fit();
        table.symbols = symbols;
        (table, is_complete)
    }

    pub fn name(&self, symbol: &Symbol) -> &[u8] {
        string_at(&self.strings[usize::from(symbol.strings)], symbol.name as usize)
    }

    /// The innermost symbol whose size reaches over `address`.
    pub fn covering(&self, address: u64) -> Option<Symbol> {
        self.up_to(address).take(NESTING_LIMIT).find(|symbol| address - symbol.start < symbol.size.into())
    }

    /// The symbol at exactly `start`, if it has no size, as is common in assembly.
    pub fn sizeless_at(&self, start: u64) -> Option<Symbol> {
        self.up_to(start).next().filter(|symbol| symbol.start == start && symbol.size == 0)
    }

    /// The last exported symbol without a size from `start` up to `address`.
    pub fn exported_sizeless_in(&self, start: u64, address: u64) -> Option<Symbol> {
        let mut within = self.up_to(address).take(NESTING_LIMIT).take_while(|symbol| symbol.start >= start);
        within.find(|symbol| symbol.size == 0 && symbol.privacy < 2)
    }

    /// The indirect function whose code this resolver chooses.
    pub fn indirect_at(&self, resolver: u64) -> Option<Symbol> {
        self.up_to(resolver).take_while(|symbol| symbol.start == resolver).find(|symbol| symbol.is_indirect)
    }

    /// The symbols that start at or before `address`, nearest first.
    fn up_to(&self, address: u64) -> impl Iterator<Item = Symbol> {
        let after = self.symbols.partition_point(|symbol| symbol.start <= address);
        self.symbols[..after].iter().rev().copied()
    }

    fn add<S: Sym<Endian = LE>>(&mut self, file: &Binary, section: &Section) -> Option<()> {
        let strings = file.read_section(file.sections.get(section.link as usize)?)?;
        let bytes = file.read_section(section)?;
        let (entries, _) = object::pod::slice_from_bytes::<S>(&bytes, bytes.len() / size_of::<S>()).ok()?;
        for entry in entries {
            let is_function = matches!(entry.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE);
            let is_named = match strings.get(entry.st_name(LE) as usize..).unwrap_or_default() {
                // Arm's mapping symbols only mark where code and data begin.
                [b'$', b'x' | b'd' | b'a' | b't', 0 | b'.', ..] | [0, ..] | [] => false,
                // Red Hat's compilers mark the start and the end of each file's code, with `.annobin_init.c` and the like.
                [b'.', ..] => entry.st_type() != elf::STT_NOTYPE,
                _ => true,
            };
            if is_function && is_named && file.is_code_symbol(entry.st_shndx(LE).0, entry.st_value(LE).into()) {
                self.symbols.push(Symbol {
                    start: entry.st_value(LE).into(),
                    size: u32::try_from(entry.st_size(LE).into()).unwrap_or(0),
                    name: entry.st_name(LE),
                    strings: self.strings.len() as u8,
                    privacy: match entry.st_bind() {
                        elf::STB_LOCAL => 2,
                        elf::STB_WEAK => 1,
                        _ => 0,
                    },
                    is_indirect: entry.st_type() == elf::STT_GNU_IFUNC,
                });
            }
        }
        self.strings.push(strings);
        Some(())
    }

    /// Orders the aliases of one function, with the name that programs call it by first.
    fn rank(&self, symbol: &Symbol) -> impl Ord {
        let name = self.name(symbol).split(|&byte| byte == b'@').next().unwrap_or_default();
        let is_internal = name.starts_with(b"__GI_");
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        (symbol.size == 0, is_internal, underscores, symbol.privacy, name.len(), name)
    }
}
