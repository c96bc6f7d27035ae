//! Finds things in the kernel's BTF without parsing all of it, which would take most of a recording's start-up.

use crate::capture::system::SharedMemory;
use aya::Btf;
use rustc_hash::{FxHashMap, FxHashSet};
use std::fs::File;
use std::io;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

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

/// Gives the kernel's BTF to `read`. From Linux 6.16 on it can be mapped, which is far quicker than copying it.
pub fn with_bytes<T>(read: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
    let file = File::open(BTF_PATH)?;
    let len = file.metadata()?.len() as usize;
    match SharedMemory::map_privately(&file, len) {
        // SAFETY: the mapping is that long and outlives the call, and the kernel never changes its BTF.
        Ok(memory) => Ok(read(unsafe { std::slice::from_raw_parts(memory.as_ptr(), len) })),
        Err(_) => Ok(read(&std::fs::read(BTF_PATH)?)),
    }
}

fn kind(record: &[[u8; 4]]) -> u32 {
    u32::from_ne_bytes(record[1]) >> 24 & 0x7f
}

/// The length of a type's record, in 32-bit words. `None` for a kind that is newer than this code.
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

/// The words of a record that say where its own name is, and those of its members.
fn name_words(record: &[[u8; 4]]) -> Vec<usize> {
    let members = match kind(record) {
        STRUCT | UNION | ENUM64 => (3..record.len()).step_by(3),
        ENUM => (3..record.len()).step_by(2),
        _ => (0..0).step_by(1),
    };
    [0].into_iter().chain(members).collect()
}

/// The kernel's types, each as its words. A type's id is one more than its index.
pub struct KernelTypes<'a> {
    magic: [u8; 4],
    records: Vec<&'a [[u8; 4]]>,
    names: &'a [u8],
}

impl<'a> KernelTypes<'a> {
    /// `None` if `btf` is not understood.
    pub fn index(btf: &'a [u8]) -> Option<Self> {
        let header: [[u8; 4]; HEADER_WORDS] = *btf.as_chunks().0.first_chunk()?;
        let [_, header_len, types_at, types_len, names_at, names_len] =
            header.map(|word| u32::from_ne_bytes(word) as usize);
        let section = |at: usize, len: usize| btf.get(header_len + at..)?.get(..len);
        let (mut words, names) = (section(types_at, types_len)?.as_chunks().0, section(names_at, names_len)?);
        let mut records = Vec::with_capacity(words.len() / 3);
        while !words.is_empty() {
            records.push(words.split_off(..record_length(words)?)?);
        }
        Some(Self { magic: header[0], records, names })
    }

    pub fn function(&self, name: &str) -> Option<u32> {
        self.find(FUNCTION, name)
    }

    pub fn structure(&self, name: &str) -> Option<u32> {
        self.find(STRUCT, name)
    }

    pub fn typedef(&self, name: &str) -> Option<u32> {
        self.find(TYPEDEF, name)
    }

    fn name_at(&self, offset: [u8; 4]) -> Option<&'a [u8]> {
        let rest = self.names.get(u32::from_ne_bytes(offset) as usize..)?;
        Some(std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_bytes())
    }

    fn find(&self, wanted: u32, name: &str) -> Option<u32> {
        let name = [name.as_bytes(), b"\0"].concat();
        let has_name =
            |at: [u8; 4]| self.names.get(u32::from_ne_bytes(at) as usize..).is_some_and(|it| it.starts_with(&name));
        let index = self.records.iter().position(|record| kind(record) == wanted && has_name(record[0]))?;
        Some(index as u32 + 1)
    }

    /// The types whose names occur in `object`, with the types that they contain. Offsets and sizes stay, but ids
    /// change and every pointer is `void *`. aya searches all that it is given once for each type of ours.
    pub fn named_in(&self, object: &[u8]) -> Option<Btf> {
        let Self { magic, records, .. } = self;
        // `task___old` stands for `task`.
        let stem = |text: &'_ [u8]| text.windows(3).position(|three| three == b"___").unwrap_or(text.len());
        let wanted = FxHashSet::from_iter(object.split(|&byte| byte == 0).map(|text| &text[..stem(text)]));
        let is_wanted =
            |record: &[[u8; 4]]| self.name_at(record[0]).is_some_and(|name| !name.is_empty() && wanted.contains(name));
        let is_root =
            |record: &[[u8; 4]]| matches!(kind(record), STRUCT | UNION | ENUM | TYPEDEF | ENUM64) && is_wanted(record);
        let mut kept = Vec::from_iter((1..).zip(records).filter(|(_, record)| is_root(record)).map(|(id, _)| id));
        let mut new_ids: FxHashMap<u32, u32> = kept.iter().copied().zip(1..).chain([(0, 0)]).collect();

        let (mut types, mut kept_names, mut next) = (Vec::new(), vec![0], 0);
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
            for index in name_words(&record) {
                let name = self.name_at(record[index])?;
                record[index] = if name.is_empty() { [0; 4] } else { (kept_names.len() as u32).to_ne_bytes() };
                kept_names.extend(name.iter().chain(&[0]));
            }
            if kind(&record) == POINTER {
                record[2] = [0; 4];
            }
            types.extend(record.as_flattened());
            next += 1;
        }
        let layout =
            [4 * HEADER_WORDS, 0, types.len(), types.len(), kept_names.len()].map(|word| (word as u32).to_ne_bytes());
        Btf::parse(&[magic, layout.as_flattened(), &types, &kept_names].concat(), Default::default()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::{BTF_PATH, KernelTypes};
    use crate::capture::bpf::processor::OBJECT;

    #[test]
    fn the_probes_get_the_same_offsets_as_from_all_types() {
        let Ok(btf) = std::fs::read(BTF_PATH) else { return };
        let code = |types: aya::Btf| {
            let mut object = aya_obj::Object::parse(OBJECT).unwrap();
            object.relocate_btf(&types).unwrap();
            let instructions = object.functions.into_values().flat_map(|function| function.instructions);
            Vec::from_iter(instructions.map(|instruction| (instruction.code, instruction.off, instruction.imm)))
        };
        assert!(
            code(KernelTypes::index(&btf).unwrap().named_in(OBJECT).unwrap()) == code(aya::Btf::from_sys_fs().unwrap())
        );
    }
}
