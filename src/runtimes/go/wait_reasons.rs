//! Reads the names of the reasons for which a goroutine waits. Their numbers change with almost every release.
//!
//! The runtime has them in an array of strings, each an address and a length. A stripped file has no symbol for it, so
//! it is known by its first two: the empty one, and [`FIRST_NAME`].

use super::module::data_sections;
use crate::binary::Binary;

const FIRST_NAME: &str = "GC assist marking";
/// An array that lacks this one is some other.
const SURE_NAME: &str = "chan receive";
const LONGEST_NAME: u64 = 64;
/// A reason's number is one byte.
const MOST_REASONS: usize = 256;

/// The names by number. The array's length is not stored, so strings that follow it may come after the last.
pub fn wait_reasons(binary: &Binary) -> Option<Vec<String>> {
    let name = |&[address, length]: &[u64; 2]| {
        let bytes = binary.read_loaded(address, (1..=LONGEST_NAME).contains(&length).then_some(length)?)?;
        String::from_utf8(bytes).ok().filter(|name| name.len() as u64 == length)
    };
    data_sections(binary).find_map(|words| {
        let could_start = |(_, four): &(usize, &[u64])| four[1] == 0 && four[3] == FIRST_NAME.len() as u64;
        words.windows(4).enumerate().filter(could_start).find_map(|(start, _)| {
            let strings = words[start + 2..].as_chunks().0;
            name(&strings[0]).filter(|first| first == FIRST_NAME)?;
            let names = [String::new()].into_iter().chain(strings.iter().map_while(name)).take(MOST_REASONS);
            Some(Vec::from_iter(names)).filter(|names| names.iter().any(|name| name == SURE_NAME))
        })
    })
}
