//! Keeps the debug information of code that the linker dropped from being taken for that of live code.
//!
//! A linker does not remove it, but gives it addresses from 0 on. In a position-independent file, a large dropped
//! function then covers live ones. So as DWARF is read, each address below the file's code is moved far above it.

use std::cell::Cell;
use std::rc::Rc;

use gimli::{EndianRcSlice, LittleEndian, RelocateReader, SectionId};

use crate::binary::elf::Binary;

/// Reads a DWARF section, and moves the addresses of dropped code as it goes.
pub type Reader = RelocateReader<EndianRcSlice<LittleEndian>, Mover>;

/// Makes the readers for one file.
#[derive(Clone, Debug)]
pub struct DroppedCode(Rc<Shared>);

#[derive(Debug)]
struct Shared {
    /// The lowest address of any code in the file.
    first_live: u64,
    /// The bits that are set in an address to move it.
    far_away: u64,
    address_size: usize,
    is_reading_unit_roots: Cell<bool>,
}

/// Moves the addresses in one section.
#[derive(Clone, Debug)]
pub struct Mover(DroppedCode, SectionId);

impl DroppedCode {
    pub fn new(file: &Binary) -> DroppedCode {
        let code = file.sections.iter().filter(|section| section.is_code);
        let first_live = code.map(|section| section.address).min().unwrap_or(0);
        let (far_away, address_size) = if file.is_64 { (1 << 63, 8) } else { (0xe000_0000, 4) };
        DroppedCode(Rc::new(Shared { first_live, far_away, address_size, is_reading_unit_roots: Cell::new(false) }))
    }

    pub fn reader(&self, bytes: Rc<[u8]>, section: SectionId) -> Reader {
        Reader::new(EndianRcSlice::new(bytes, LittleEndian), Mover(self.clone(), section))
    }

    /// Runs `read` without moving addresses in `.debug_info`. In a unit's root entry,
    /// a `DW_AT_low_pc` of 0 is the base of its range lists, and must stay.
    pub fn reading_unit_roots<T>(&self, read: impl FnOnce() -> T) -> T {
        self.0.is_reading_unit_roots.set(true);
        let result = read();
        self.0.is_reading_unit_roots.set(false);
        result
    }
}

impl gimli::Relocate for Mover {
    fn relocate_address(&self, offset: usize, value: u64) -> gimli::Result<u64> {
        let Mover(DroppedCode(shared), section) = self;
        let is_address = || match section {
            SectionId::DebugInfo => !shared.is_reading_unit_roots.get(),
            // This section holds pairs of an address and a length.
            SectionId::DebugAranges => offset.is_multiple_of(2 * shared.address_size),
            SectionId::DebugAddr | SectionId::DebugLine | SectionId::DebugRngLists => true,
            // Those in `.debug_ranges` may be offsets from a base.
            _ => false,
        };
        Ok(if value < shared.first_live && is_address() { value | shared.far_away } else { value })
    }

    fn relocate_offset(&self, _: usize, value: usize) -> gimli::Result<usize> {
        Ok(value)
    }
}
