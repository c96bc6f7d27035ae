//! Reads objects from V8's heap. A pointer to one is its address plus one, and its first word points to its map.

use super::layout::Layout;
use crate::runtimes::vm::{Target, Witness};
use rustc_hash::FxHashMap;

/// This much of an object is read at once. It covers every field that lies at a fixed offset.
const HEAD: usize = 128;
const MAP_TYPE: usize = 12;
const ARRAY_LENGTH: usize = 8;
pub const ARRAY_START: usize = 16;
const MOST_ARRAY_BYTES: usize = 4 << 20;
const MOST_MAPS: usize = 4096;

/// The address that a word points to, unless it is a number. Weak pointers count, unless they were cleared.
pub fn address_of(word: u64) -> Option<u64> {
    (word & 5 == 1 && (256..1 << 56).contains(&word)).then_some(word & !3)
}

/// The small integer that a word holds.
pub fn integer_of(word: u64) -> i32 {
    (word >> 32) as i32
}

/// The start of an object. What lies past the end of the memory reads as zero.
pub struct Object {
    pub address: u64,
    pub kind: u16,
    bytes: [u8; HEAD],
}

impl Object {
    pub fn word(&self, offset: usize) -> u64 {
        self.bytes.get(offset..).and_then(|rest| rest.first_chunk()).map_or(0, |&bytes| u64::from_le_bytes(bytes))
    }

    pub fn u32(&self, offset: usize) -> u32 {
        self.word(offset) as u32
    }

    pub fn integer(&self, offset: usize) -> i32 {
        integer_of(self.word(offset))
    }

    /// Makes these bytes of it part of a witness.
    pub fn testify(&self, witness: &mut Witness, offset: usize, len: usize) {
        witness.add(self.address + offset as u64, self.bytes.get(offset..offset + len).unwrap_or_default());
    }
}

pub struct Heap {
    pub layout: Layout,
    /// The maps of the objects that are read here are made once, and never move.
    kinds: FxHashMap<u64, u16>,
}

impl Heap {
    pub fn new(layout: Layout) -> Self {
        Self { layout, kinds: FxHashMap::default() }
    }

    /// The type of the objects whose first word is this. `None` if that is no map, as in an object that has moved.
    pub fn kind_by_map(&mut self, target: &Target, map: u64) -> Option<u16> {
        if let Some(&kind) = self.kinds.get(&map) {
            return Some(kind);
        }
        let address = address_of(map)?;
        // The map of a map is its own map.
        let meta = target.u64(address)?;
        if target.u64(address_of(meta)?)? != meta {
            return None;
        }
        let kind = target.u16(address + MAP_TYPE as u64)?;
        if self.kinds.len() < MOST_MAPS {
            self.kinds.insert(map, kind);
        }
        Some(kind)
    }

    pub fn any_object(&mut self, target: &Target, pointer: u64) -> Option<Object> {
        let mut object = Object { address: address_of(pointer)?, kind: 0, bytes: [0; HEAD] };
        target.read_up_to(object.address, &mut object.bytes);
        object.kind = self.kind_by_map(target, object.word(0))?;
        Some(object)
    }

    pub fn object(&mut self, target: &Target, pointer: u64, kind: u16) -> Option<Object> {
        self.any_object(target, pointer).filter(|object| object.kind == kind)
    }

    pub fn byte_array(&mut self, target: &Target, pointer: u64) -> Option<Vec<u8>> {
        let array = self.any_object(target, pointer).filter(|it| self.layout.types.byte_arrays.contains(&it.kind))?;
        elements(target, &array, ARRAY_START, 1, usize::MAX)
    }

    /// At most the first `limit` words of an array.
    pub fn word_array(&mut self, target: &Target, pointer: u64, limit: usize) -> Option<Vec<u64>> {
        let array = self.any_object(target, pointer).filter(|it| self.layout.types.word_arrays.contains(&it.kind))?;
        let bytes = elements(target, &array, ARRAY_START, 8, limit)?;
        Some(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}

/// The bytes of at most `limit` elements of an array, each of `size` bytes.
pub fn elements(target: &Target, array: &Object, start: usize, size: usize, limit: usize) -> Option<Vec<u8>> {
    let len = usize::try_from(array.integer(ARRAY_LENGTH)).ok()?.min(limit) * size;
    match array.bytes.get(start..start + len) {
        Some(bytes) => Some(bytes.to_vec()),
        None if len <= MOST_ARRAY_BYTES => target.bytes(array.address + start as u64, len),
        None => None,
    }
}
