//! Which function each PLT stub leads to.

use object::LittleEndian as LE;
use object::elf::{self, Rela64, Sym64};
use rustc_hash::FxHashMap;

use super::elf::{Binary, Section, string_at};
use super::symbol_table::SymbolTable;
use super::x86_64;

/// Raw names, by the address of the slot that the loader fills in.
#[derive(Default)]
pub struct PltTargets(FxHashMap<u64, Box<[u8]>>);

/// A longer name is not kept, since a file may name it from any number of slots.
const NAME_LIMIT: usize = 16 << 10;

impl PltTargets {
    pub fn read(binary: &Binary, symbols: &SymbolTable) -> PltTargets {
        let dynsym = binary.sections.iter().find(|section| section.kind == elf::SHT_DYNSYM);
        let read =
            |section: Option<&Section>| section.and_then(|section| binary.read_section(section)).unwrap_or_default();
        let strings = read(dynsym.and_then(|section| binary.sections.get(section.link as usize)));
        let imports = read(dynsym);
        let imports: &[Sym64<LE>] = object::pod::slice_from_all_bytes(&imports).unwrap_or_default();
        let mut targets = PltTargets::default();
        for name in [".rela.plt", ".rela.dyn", ".rela.iplt"] {
            let bytes = read(binary.section(name));
            for relocation in object::pod::slice_from_all_bytes::<Rela64<LE>>(&bytes).unwrap_or_default() {
                let kind = relocation.r_type(LE, false).0;
                let name = if x86_64::SYMBOL_RELOCATIONS.contains(&kind) {
                    let import = imports.get(relocation.r_sym(LE, false) as usize);
                    import.map(|import| string_at(&strings, import.st_name.get(LE) as usize))
                } else if kind == x86_64::INDIRECT_RELOCATION {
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
