//! Which function each PLT stub leads to.

use object::LittleEndian as LE;
use object::elf::{self, Rel32, Rela64, Sym32, Sym64};
use rustc_hash::FxHashMap;

use super::symbol_table::SymbolTable;
use crate::binary::elf::{Binary, Section, string_at};

/// Raw names, by the address of the slot that the loader fills in.
#[derive(Default)]
pub struct PltTargets(FxHashMap<u64, Box<[u8]>>);

/// A longer name is not kept, since a file may name it from any number of slots.
const NAME_LIMIT: usize = 16 << 10;

struct Relocation {
    slot: u64,
    kind: u32,
    symbol: u32,
    /// A 32-bit file keeps it in the slot itself.
    addend: Option<u64>,
}

fn relocations(table: &[u8], is_64: bool) -> Vec<Relocation> {
    let wide = |it: &Rela64<LE>| Relocation {
        slot: it.r_offset.get(LE),
        kind: it.r_type(LE, false).0,
        symbol: it.r_sym(LE, false),
        addend: Some(it.r_addend.get(LE) as u64),
    };
    let narrow = |it: &Rel32<LE>| Relocation {
        slot: it.r_offset.get(LE).into(),
        kind: it.r_type(LE).0,
        symbol: it.r_sym(LE),
        addend: None,
    };
    match is_64 {
        true => object::pod::slice_from_all_bytes(table).unwrap_or_default().iter().map(wide).collect(),
        false => object::pod::slice_from_all_bytes(table).unwrap_or_default().iter().map(narrow).collect(),
    }
}

impl PltTargets {
    pub fn read(binary: &Binary, symbols: &SymbolTable) -> PltTargets {
        let Some(processor) = binary.processor else { return PltTargets::default() };
        let dynsym = binary.sections.iter().find(|section| section.kind == elf::SHT_DYNSYM);
        let read =
            |section: Option<&Section>| section.and_then(|section| binary.read_section(section)).unwrap_or_default();
        let strings = read(dynsym.and_then(|section| binary.sections.get(section.link as usize)));
        let imports = read(dynsym);
        // Both sizes of symbol begin with the offset of the name.
        let symbol_size = if binary.is_64 { size_of::<Sym64<LE>>() } else { size_of::<Sym32<LE>>() };
        let name_offset = |index: u32| imports.chunks_exact(symbol_size).nth(index as usize)?.first_chunk().copied();
        let table_kind = if binary.is_64 { elf::SHT_RELA } else { elf::SHT_REL };
        let mut targets = PltTargets::default();
        // A file that was linked with `--emit-relocs` also has relocations that the loader never sees.
        for section in binary.sections.iter().filter(|section| section.kind == table_kind && section.address != 0) {
            for Relocation { slot, kind, symbol, addend } in relocations(&read(Some(section)), binary.is_64) {
                let name = if processor.relocations.symbol.contains(&kind) {
                    name_offset(symbol).map(|offset| string_at(&strings, u32::from_le_bytes(offset) as usize))
                } else if kind == processor.relocations.indirect {
                    let in_slot = || Some(u32::from_le_bytes(*binary.read_loaded(slot, 4)?.first_chunk()?).into());
                    addend
                        .or_else(in_slot)
                        .and_then(|resolver| symbols.indirect_at(resolver))
                        .map(|symbol| symbols.name(&symbol))
                } else {
                    None
                };
                if let Some(name) = name.filter(|name| (1..NAME_LIMIT).contains(&name.len())) {
                    targets.0.insert(slot, name.into());
                }
            }
        }
        targets
    }

    pub fn name(&self, slot: u64) -> Option<&[u8]> {
        self.0.get(&slot).map(|name| &**name)
    }
}
