//! Cuts the kernel's BTF down to the types that the probes name.
//!
//! aya searches all of the kernel's types once for each of ours, which is a third of a recording's start-up.

use aya::Btf;
use rustc_hash::{FxHashMap, FxHashSet};

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;
const HEADER_WORDS: usize = 6;

fn kind(record: &[[u8; 4]]) -> u32 {
    u32::from_ne_bytes(record[1]) >> 24 & 0x7f
}

/// In words. `None` for a kind that is newer than this code.
fn record_length(record: &[[u8; 4]]) -> Option<usize> {
    let items = (u32::from_ne_bytes(*record.get(1)?) & 0xff_ffff) as usize;
    let extra = match kind(record) {
        POINTER | FORWARD..=FUNCTION | FLOAT | TYPE_TAG => 0,
        INT | VARIABLE | DECLARATION_TAG => 1,
        ARRAY => 3,
        ENUM | PROTOTYPE => 2 * items,
        STRUCT | UNION | SECTION | ENUM64 => 3 * items,
        _ => return None,
    };
    Some(3 + extra)
}

/// The words of a record that hold the ids of the types that it contains.
fn parts(record: &[[u8; 4]]) -> Vec<usize> {
    match kind(record) {
        ARRAY => vec![3, 4],
        STRUCT | UNION => (4..record.len()).step_by(3).collect(),
        TYPEDEF..=RESTRICT | TYPE_TAG => vec![2],
        _ => Vec::new(),
    }
}

/// Offsets and sizes stay, but ids change and every pointer is `void *`. `None` if `btf` is not understood.
pub fn named_in(object: &[u8], btf: &[u8]) -> Option<Btf> {
    let header: [[u8; 4]; HEADER_WORDS] = *btf.as_chunks().0.first_chunk()?;
    let [_, header_len, types_at, types_len, names_at, names_len] =
        header.map(|word| u32::from_ne_bytes(word) as usize);
    let section = |at: usize, len: usize| btf.get(header_len + at..)?.get(..len);
    let (mut words, names) = (section(types_at, types_len)?.as_chunks().0, section(names_at, names_len)?);
    let mut records = Vec::new();
    while !words.is_empty() {
        records.push(words.split_off(..record_length(words)?)?);
    }

    // `task___old` stands for `task`.
    let stem = |text: &'_ [u8]| text.windows(3).position(|three| three == b"___").unwrap_or(text.len());
    let wanted = FxHashSet::from_iter(object.split(|&byte| byte == 0).map(|text| &text[..stem(text)]));
    let is_wanted = |record: &[[u8; 4]]| {
        let name = names.get(u32::from_ne_bytes(record[0]) as usize..).and_then(|rest| rest.split(|&b| b == 0).next());
        name.is_some_and(|name| !name.is_empty() && wanted.contains(name))
    };
    let is_root =
        |record: &[[u8; 4]]| matches!(kind(record), STRUCT | UNION | ENUM | TYPEDEF | ENUM64) && is_wanted(record);
    let mut kept = Vec::from_iter((1..).zip(&records).filter(|(_, record)| is_root(record)).map(|(id, _)| id));
    let mut new_ids: FxHashMap<u32, u32> = kept.iter().copied().zip(1..).chain([(0, 0)]).collect();

    let (mut types, mut next) = (Vec::new(), 0);
    while let Some(&id) = kept.get(next) {
        let mut record = records.get(id as usize - 1)?.to_vec();
        for part in parts(&record) {
            let old = u32::from_ne_bytes(record[part]);
            let new = new_ids.entry(old).or_insert_with(|| {
                kept.push(old);
                kept.len() as u32
            });
            record[part] = new.to_ne_bytes();
        }
        if kind(&record) == POINTER {
            record[2] = [0; 4];
        }
        types.extend(record.as_flattened());
        next += 1;
    }
    let layout = [4 * HEADER_WORDS, 0, types.len(), types.len(), names.len()].map(|word| (word as u32).to_ne_bytes());
    Btf::parse(&[&header[0], layout.as_flattened(), &types, names].concat(), Default::default()).ok()
}

#[cfg(test)]
mod tests {
    use crate::capture::bpf::loader::{BTF_PATH, OBJECT};

    #[test]
    fn the_probes_get_the_same_offsets_as_from_all_types() {
        let Ok(btf) = std::fs::read(BTF_PATH) else { return };
        let code = |types: aya::Btf| {
            let mut object = aya_obj::Object::parse(OBJECT).unwrap();
            object.relocate_btf(&types).unwrap();
            let instructions = object.functions.into_values().flat_map(|function| function.instructions);
            Vec::from_iter(instructions.map(|instruction| (instruction.code, instruction.off, instruction.imm)))
        };
        assert!(code(super::named_in(OBJECT, &btf).unwrap()) == code(aya::Btf::from_sys_fs().unwrap()));
    }
}
