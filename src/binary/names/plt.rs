//! Which function each PLT stub leads to.

use object::LittleEndian as LE;
use object::elf::{self, Rela64, Sym64};
use rustc_hash::FxHashMap;

use super::symbol_table::SymbolTable;
use crate::binary::elf::{Binary, Section, string_at};

/// Raw names, by the address of the slot that the loader fills in.
#[derive(Default)]
pub struct PltTargets(FxHashMap<u64, Box<[u8]>>);

/// A longer name is not kept, since a file may name it from any number of slots.
const NAME_LIMIT: usize = 16 << 10;

impl PltTargets {
    pub fn read(binary: &Binary, symbols: &SymbolTable) -> PltTargets {
        let Some(processor) = binary.processor else { return PltTargets::default() };
        let dynsym = binary.sections.iter().find(|section| section.kind == elf::SHT_DYNSYM);
        let read =
            |section: Option<&Section>| section.and_then(|section| binary.read_section(section)).unwrap_or_default();
        let strings = read(dynsym.and_then(|section| binary.sections.get(section.link as usize)));
        let imports = read(dynsym);
        let imports: &[Sym64<LE>] = object::pod::slice_from_all_bytes(&imports).unwrap_or_default();
        let mut targets = PltTargets::default();
        // A file that was linked with `--emit-relocs` also has relocations that the loader never sees.
        for section in binary.sections.iter().filter(|section| section.kind == elf::SHT_RELA && section.address != 0) {
            let bytes = read(Some(section));
            for relocation in object::pod::slice_from_all_bytes::<Rela64<LE>>(&bytes).unwrap_or_default() {
                let kind = relocation.r_type(LE, false).0;
                let name = if processor.relocations.symbol.contains(&kind) {
                    let import = imports.get(relocation.r_sym(LE, false) as usize);
                    import.map(|import| string_at(&strings, import.st_name.get(LE) as usize))
                } else if kind == processor.relocations.indirect {
                    symbols.indirect_at(relocation.r_addend.get(LE) as u64).map(|symbol| symbols.name(&symbol))
                } else {
                    None
                };
                if let Some(name) = name.filter(|name| (1..NAME_LIMIT).contains(&name.len())) {
                    targets.0.insert(relocation.r_offset.get(LE), name.into());
                }
            }
        }
        targets
    }

    pub fn name(&self, slot: u64) -> Option<&[u8]> {
        self.0.get(&slot).map(|name| &**name)
    }
}
