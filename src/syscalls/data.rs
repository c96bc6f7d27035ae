//! The form in which a recording keeps what a call's arguments pointed to.
//!
//! It is a run of items. Each has a byte for its argument's index, with the top bit set if it was read at the return,
//! then a 16-bit length, then that many bytes.

use super::{Moment, Read};

const AT_RETURN: u8 = 0x80;

pub struct Item<'a> {
    pub argument: u8,
    pub at: Moment,
    pub bytes: &'a [u8],
}

pub fn push(data: &mut Vec<u8>, read: &Read, bytes: &[u8]) {
    let len = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
    data.push(if read.at == Moment::Return { read.argument | AT_RETURN } else { read.argument });
    data.extend(len.to_le_bytes());
    data.extend(&bytes[..len.into()]);
}

/// Ends early at an item that is cut short.
pub fn items(mut data: &[u8]) -> impl Iterator<Item = Item<'_>> {
    std::iter::from_fn(move || {
        let (&[tag, low, high], rest) = data.split_first_chunk()?;
        let (bytes, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        data = rest;
        let at = if tag & AT_RETURN == 0 { Moment::Entry } else { Moment::Return };
        Some(Item { argument: tag & !AT_RETURN, at, bytes })
    })
}
