//! Finds the runtime's `moduledata`, which says where the function table and the code are.
//!
//! No symbol or section leads to either in every kind of build, so the record is known by its shape.

use crate::binary::Binary;

/// Go's linker puts this section in every program and library.
const GO_SECTION: &str = ".go.buildinfo";
/// Go 1.26 gives the record a section of its own.
const DATA_SECTIONS: [&str; 3] = [".go.module", ".noptrdata", ".data"];
const RELOCATION_SECTIONS: [&str; 2] = [".rela.dyn", ".rela"];
/// A damaged file may claim any size, so no more than this is read.
const SIZE_LIMIT: u64 = 512 << 20;
/// How many records of the right shape are tried.
const CANDIDATE_LIMIT: usize = 16;

// The places of the record's words. It starts with the table's address, and a slice for each part of the table.
const NAMES: usize = 1;
const FUNCTIONS: usize = 13;
const LOWEST_ADDRESS: usize = 20;
const TEXT: usize = 22;
const FUNCTION_DATA_1_18: usize = 38;
const FUNCTION_DATA_1_20: usize = 40;
const WORDS: usize = FUNCTION_DATA_1_20 + 1;

/// A layout of the table, by the release that brought it.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    Go1_18,
    Go1_20,
}

/// The bytes of a function table, and the addresses that its offsets count from.
pub struct Module {
    pub version: Version,
    pub table: Vec<u8>,
    pub text: u64,
    /// Where the first function starts.
    pub lowest_address: u64,
    /// Where the functions' other data is, such as their lists of inlined calls.
    pub function_data: u64,
}

/// Whether Go's linker made this file, or a part of it.
pub fn is_go(binary: &Binary) -> bool {
    binary.section_range(GO_SECTION).is_some()
}

impl Module {
    pub fn find(binary: &Binary) -> Option<Module> {
        data_sections(binary).find_map(|words| {
            let mut candidates = words.windows(WORDS).filter(|record| has_shape(record)).take(CANDIDATE_LIMIT);
            candidates.find_map(|record| Module::read(binary, record))
        })
    }

    fn read(binary: &Binary, record: &[u64]) -> Option<Module> {
        // The magic number, two bytes of padding, the smallest size of an instruction, and the size of a pointer.
        let (version, function_data) = match binary.read_loaded(record[0], 8)?[..] {
            [0xf0, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, 8] => (Version::Go1_18, record[FUNCTION_DATA_1_18]),
            [0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, 8] => (Version::Go1_20, record[FUNCTION_DATA_1_20]),
            _ => return None,
        };
        let size = record[FUNCTIONS].checked_add(record[FUNCTIONS + 1])?.checked_sub(record[0])?;
        let table = binary.read_loaded(record[0], size.min(SIZE_LIMIT))?;
        Some(Module { version, table, text: record[TEXT], lowest_address: record[LOWEST_ADDRESS], function_data })
    }
}

/// The words of each section that holds the runtime's variables.
pub(super) fn data_sections(binary: &Binary) -> impl Iterator<Item = Vec<u64>> {
    let relocations = RELOCATION_SECTIONS.iter().find_map(|name| words_of(binary, name)).unwrap_or_default().1;
    DATA_SECTIONS.iter().filter_map(move |name| {
        let (address, mut words) = words_of(binary, name)?;
        relocate(&mut words, address, &relocations);
        Some(words)
    })
}

/// A section's address and contents.
fn words_of(binary: &Binary, section: &str) -> Option<(u64, Vec<u64>)> {
    let range = binary.section_range(section)?;
    let bytes = binary.read_loaded(range.start, (range.end - range.start).min(SIZE_LIMIT))?;
    Some((range.start, bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()))
}

/// Some linkers leave the pointers of a position-independent file zero, for the loader to fill in.
fn relocate(words: &mut [u64], address: u64, relocations: &[u64]) {
    for &[place, symbol_and_type, addend] in relocations.as_chunks().0 {
        if symbol_and_type >> 32 == 0
            && let Some(word @ 0) = words.get_mut((place.wrapping_sub(address) / 8) as usize)
        {
            *word = addend;
        }
    }
}

/// The names follow the table's short header, and the slices are full and in rising order.
fn has_shape(record: &[u64]) -> bool {
    let slices = record[NAMES..FUNCTIONS + 3].as_chunks().0;
    (64..=256).contains(&record[NAMES].wrapping_sub(record[0]))
        && slices.iter().all(|&[_, length, capacity]| length == capacity && length > 0)
        && slices.is_sorted_by_key(|slice| slice[0])
}
