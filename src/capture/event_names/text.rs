//! The small pieces of syntax in event names and in sysfs.

use std::fs;
use std::path::Path;

/// Splits `a,cpu/x=1,y=2/,b` at the commas outside slashes.
pub fn split_list(text: &str) -> Vec<&str> {
    let mut inside_slashes = false;
    let is_separator = move |letter: char| {
        inside_slashes ^= letter == '/';
        letter == ',' && !inside_slashes
    };
    text.split(is_separator).map(str::trim).collect()
}

/// Reads the kernel's `0-3,8` form, skipping what is malformed.
pub fn parse_cpu_list(text: &str) -> Vec<u32> {
    text.trim().split(',').filter_map(parse_range).flat_map(|(first, last)| first..=last).collect()
}

/// Writes ascending numbers in that form.
pub fn cpu_list(cpus: &[u32]) -> String {
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(cpus.chunk_by(|a, b| a + 1 == *b).map(range)).join(",")
}

/// `3` or `0-7`. Both CPU numbers and bit positions fit 16 bits, which bounds what a bad file can make us allocate.
pub fn parse_range(text: &str) -> Option<(u32, u32)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some((first.parse::<u16>().ok()?.into(), last.parse::<u16>().ok()?.into()))
}

pub fn raw_code(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    let digits = digits.strip_prefix("0x").unwrap_or(digits);
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

pub fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// `; did you mean "x"?`, or nothing when no name is close.
pub fn suggestion(typed: &str, known: impl Iterator<Item = String>) -> String {
    let typed = typed.to_lowercase();
    known
        .map(|name| (strsim::damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, name)| *distance <= name.len().max(typed.len()) / 2)
        .map_or_else(String::new, |(_, name)| format!("; did you mean {name:?}?"))
}
