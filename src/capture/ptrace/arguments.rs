//! Reads what a system call's arguments point to, from a stopped thread, as the system call's plan says.

use super::link::Who;
use crate::capture::{descriptors, system};
use crate::events::FileKind;
use crate::syscalls::limits::{LONGEST_ITEM, LONGEST_LISTED_TEXT, MOST_ELEMENTS, MOST_LISTED_TEXTS, MOST_MESSAGES};
use crate::syscalls::{Moment, Plan, RESULT, Read, What, data};

/// The register values of one system call.
pub struct Values {
    who: Who,
    pointer_size: usize,
    /// The arguments, and then the result.
    pub words: [u64; 7],
}

/// What was read, in the form of `syscalls::data`.
#[derive(Default)]
pub struct Items {
    pub data: Vec<u8>,
    /// A mask of the reads that found no memory.
    pub unread: u8,
    /// The kind of file behind the descriptor in the first argument.
    pub first_file: Option<FileKind>,
}

impl Values {
    pub fn new(who: Who, number: u32, arguments: [u64; 6]) -> Self {
        let pointer_size = crate::arch::abi_of(number).map_or(8, |abi| abi.word);
        let mask = u64::MAX >> (64 - 8 * pointer_size);
        Self {
            who,
            pointer_size,
            words: std::array::from_fn(|index| arguments.get(index).map_or(0, |word| word & mask)),
        }
    }

    pub fn read(&self, plan: &Plan, is_due: impl Fn(usize, &Read) -> bool) -> Items {
        let mut items = Items::default();
        for (index, read) in plan.reads.iter().enumerate().filter(|(index, read)| is_due(*index, read)) {
            let value = self.words[usize::from(read.argument)];
            let bytes = match read.what {
                What::Descriptor => {
                    let Some(file) = descriptors::describe(self.who.pid, self.who.tid, value as i32) else { continue };
                    items.first_file = items.first_file.or(Some(file.kind).filter(|_| read.argument == 0));
                    Some(file.name.into())
                }
                _ if value == 0 => continue,
                What::Text => self.text(value, LONGEST_ITEM),
                What::TextList => Some(self.text_list(value)),
                What::MessageLengths => self.message_lengths(value),
                What::Bytes(len) => self.bytes(value, len.into()),
                What::Buffers { by, most } => self.buffers(value, by, most, read.at),
                What::Counted { by, unit, most } => {
                    let counted = self.words[usize::from(by)] as u32 as usize * usize::from(unit);
                    self.bytes(value, counted.min(most.into()))
                }
            };
            match bytes {
                Some(bytes) => data::push(&mut items.data, read, &bytes),
                None => items.unread |= 1 << index,
            }
        }
        items
    }

    fn bytes(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len.min(LONGEST_ITEM)];
        (system::read_memory(self.who.tid, address, &mut bytes) == bytes.len()).then_some(bytes)
    }

    /// Reads a C string. `room` includes the NUL, which is left out. No page is touched that the system call itself
    /// would leave alone.
    fn text(&self, address: u64, room: usize) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < room - 1 {
            let next = address.wrapping_add(text.len() as u64);
            let in_page = system::page_size() - next as usize % system::page_size();
            let piece = self.bytes(next, in_page.min(room - 1 - text.len()))?;
            let end = piece.iter().position(|&byte| byte == 0);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                break;
            }
        }
        Some(text)
    }

    /// An element of an array of pointers or sizes.
    fn word(&self, array: u64, index: usize) -> Option<u64> {
        let (mut word, address) = ([0; 8], array.wrapping_add((index * self.pointer_size) as u64));
        let len = system::read_memory(self.who.tid, address, &mut word[..self.pointer_size]);
        (len == self.pointer_size).then_some(u64::from_le_bytes(word))
    }

    /// Reads the start of each buffer in an array of `iovec`. Argument `by` has their count; without it, `address` is
    /// that of a `msghdr`.
    fn buffers(&self, address: u64, by: Option<u8>, most: u16, at: Moment) -> Option<Vec<u8>> {
        let (vectors, count) = match by {
            Some(by) => (address, u64::from(self.words[usize::from(by)] as u32)),
            None => (self.word(address, 2)?, self.word(address, 3)?),
        };
        let mut filled = if at == Moment::Return { self.words[usize::from(RESULT)] } else { u64::MAX };
        let (mut item, mut room) = (Vec::new(), LONGEST_ITEM);
        for index in 0..(count as usize).min(MOST_ELEMENTS) {
            let (start, len) = (self.word(vectors, 2 * index)?, self.word(vectors, 2 * index + 1)?);
            let bytes = self.bytes(start, room.min(len.min(filled).min(most.into()) as usize))?;
            (filled, room) = (filled.saturating_sub(len), room - bytes.len());
            data::push_buffer(&mut item, len, &bytes);
        }
        Some(item)
    }

    /// Each `mmsghdr` has eight words, and its length in the first 32 bits of the last.
    fn message_lengths(&self, address: u64) -> Option<Vec<u8>> {
        let count = Some(self.words[usize::from(RESULT)] as usize).filter(|&count| count <= MOST_MESSAGES)?;
        let lengths = (0..count).map(|index| self.word(address, 8 * index + 7).map(|word| u64::from(word as u32)));
        Some(lengths.sum::<Option<u64>>()?.to_le_bytes().into())
    }

    fn text_list(&self, address: u64) -> Vec<u8> {
        let mut list = Vec::new();
        for index in 0..MOST_LISTED_TEXTS {
            let pointer = self.word(address, index).filter(|&pointer| pointer != 0 && list.len() < LONGEST_ITEM);
            let Some(text) = pointer.and_then(|pointer| self.text(pointer, LONGEST_LISTED_TEXT)) else { break };
            list.extend(text);
            list.push(0);
        }
        list
    }
}
