//! Stands in for the section headers of a file that has none, from what the loader reads.

use object::LittleEndian as LE;
use object::elf::{self, Dyn32, Dyn64, Sym32, Sym64};
use object::read::elf::Dyn;

use super::headers::{Section, Segments};
use super::source::Source;

const DYNAMIC_LIMIT: u64 = 64 << 10;
const HASH_TABLE_LIMIT: u64 = 64 << 20;
const CHAIN_LIMIT: u32 = 4096;

/// What the file tells the loader, as tags and values.
pub fn entries(source: &Source, segments: &Segments, is_64: bool) -> Vec<(elf::DynamicTag, u64)> {
    fn parse<Entry: Dyn<Endian = LE>>(bytes: &[u8]) -> Vec<(elf::DynamicTag, u64)> {
        let entries = object::pod::slice_from_bytes::<Entry>(bytes, bytes.len() / size_of::<Entry>());
        entries.map_or(&[][..], |entries| entries.0).iter().map(|it| (it.d_tag(LE), it.d_val(LE).into())).collect()
    }
    let segment = segments.of_kind(elf::PT_DYNAMIC);
    let bytes = segment.and_then(|it| segments.read(source, it.address, it.file_size.min(DYNAMIC_LIMIT)));
    bytes.as_deref().map(if is_64 { parse::<Dyn64<LE>> } else { parse::<Dyn32<LE>> }).unwrap_or_default()
}

/// The tables of exported names and of relocations. The strings come first, so that a `link` of 0 finds them.
pub fn sections(source: &Source, segments: &Segments, is_64: bool) -> Option<Vec<Section>> {
    let read_words = |address, count| words(source, segments, address, count);
    let entries = entries(source, segments, is_64);
    let value = |tag| entries.iter().find(|entry| entry.0 == tag).map(|entry| entry.1);
    let (word, symbol_size) = if is_64 { (8, size_of::<Sym64<LE>>()) } else { (4, size_of::<Sym32<LE>>()) };
    let section = |kind, address: Option<u64>, size: Option<u64>| segments.section_at(kind, address?, size?);
    let by_hash = || read_words(value(elf::DT_HASH)?, 2)?.get(1).copied();
    let symbol_count = by_hash().or_else(|| count_in_gnu_hash(read_words, value(elf::DT_GNU_HASH)?, word));
    let symbols_size = symbol_count.map(|count| u64::from(count) * symbol_size as u64);
    let strings = section(elf::SHT_STRTAB, value(elf::DT_STRTAB), value(elf::DT_STRSZ))?;
    let others = [
        section(elf::SHT_DYNSYM, value(elf::DT_SYMTAB), symbols_size),
        section(if is_64 { elf::SHT_RELA } else { elf::SHT_REL }, value(elf::DT_JMPREL), value(elf::DT_PLTRELSZ)),
        section(elf::SHT_RELA, value(elf::DT_RELA), value(elf::DT_RELASZ)),
        section(elf::SHT_REL, value(elf::DT_REL), value(elf::DT_RELSZ)),
    ];
    Some([strings].into_iter().chain(others.into_iter().flatten()).collect())
}

/// The number of symbols, which a GNU hash table does not state. The last symbol is the one that ends the last chain,
/// and a chain ends at a hash whose lowest bit is set.
fn count_in_gnu_hash(read_words: impl Fn(u64, u32) -> Option<Vec<u32>>, table: u64, word: u64) -> Option<u32> {
    let &[bucket_count, first_hashed, bloom_words] = &read_words(table, 3)?[..] else { return None };
    let buckets = table.checked_add(16 + word * u64::from(bloom_words))?;
    let last_chain = read_words(buckets, bucket_count)?.into_iter().max()?;
    let Some(skipped) = last_chain.checked_sub(first_hashed) else { return Some(first_hashed) };
    let chain = buckets.checked_add(4 * (u64::from(bucket_count) + u64::from(skipped)))?;
    let length = read_words(chain, CHAIN_LIMIT)?.iter().position(|hash| hash & 1 == 1)? + 1;
    last_chain.checked_add(length as u32)
}

/// Up to `count` 32-bit words.
fn words(source: &Source, segments: &Segments, address: u64, count: u32) -> Option<Vec<u32>> {
    let bytes = segments.read(source, address, (4 * u64::from(count)).min(HASH_TABLE_LIMIT))?;
    Some(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
}
