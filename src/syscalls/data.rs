//! The form in which a recording keeps what a system call's arguments pointed to.
//!
//! It is a run of items. Each has a byte for its argument's index, with the top bit set if it was read at the return,
//! then a 16-bit length, then that many bytes. The next bit marks the buffers that a list of `iovec`s leads to. Each of
//! those has its own length in 64 bits, then a 16-bit length, then so many of its first bytes.

use super::plan::{Moment, Read, What};

const AT_RETURN: u8 = 0x80;
/// Set in the `argument` of an item that holds the buffers of a list of `iovec`s.
pub const BUFFERS: u8 = 0x40;

/// What one read of a plan copied.
pub struct Item<'a> {
    pub argument: u8,
    pub at: Moment,
    pub bytes: &'a [u8],
}

/// Appends the item for one read of a plan.
pub fn push(data: &mut Vec<u8>, read: &Read, bytes: &[u8]) {
    let at = if read.at == Moment::Return { AT_RETURN } else { 0 };
    data.push(read.argument | at | if matches!(read.what, What::Buffers { .. }) { BUFFERS } else { 0 });
    push_counted(data, bytes);
}

/// Appends one buffer to an item of buffers. `len` is its whole length.
pub fn push_buffer(item: &mut Vec<u8>, len: u64, first_bytes: &[u8]) {
    item.extend(len.to_le_bytes());
    push_counted(item, first_bytes);
}

fn push_counted(data: &mut Vec<u8>, bytes: &[u8]) {
    let len = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
    data.extend(len.to_le_bytes());
    data.extend(&bytes[..len.into()]);
}

fn take_counted<'a>(data: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u16::from_le_bytes(*data.split_off(..2)?.first_chunk()?);
    data.split_off(..usize::from(len))
}

/// The whole length and the first bytes of each buffer in an item of buffers.
pub fn buffers(mut item: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        Some((u64::from_le_bytes(*item.split_off(..8)?.first_chunk()?), take_counted(&mut item)?))
    })
}

/// The items in `data`, up to the first that is incomplete.
pub fn items(mut data: &[u8]) -> impl Iterator<Item = Item<'_>> {
    std::iter::from_fn(move || {
        let (tag, bytes) = (*data.split_off_first()?, take_counted(&mut data)?);
        let at = if tag & AT_RETURN == 0 { Moment::Entry } else { Moment::Return };
        Some(Item { argument: tag & !AT_RETURN, at, bytes })
    })
}
