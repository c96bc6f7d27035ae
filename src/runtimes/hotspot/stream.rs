//! Unpacks the streams of numbers in which HotSpot keeps lines and inlined scopes.

/// A number takes up to five bytes, each worth 64 times the one before. A byte below this is its last.
const FIRST_CONTINUING_BYTE: u8 = 192;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    WithZeros,
    /// From version 20, every byte is one higher than its worth.
    WithoutZeros,
}

pub struct Stream<'a> {
    pub rest: &'a [u8],
    pub encoding: Encoding,
}

impl Stream<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for position in 0..5 {
            let byte = self.byte()?;
            let worth = byte.checked_sub((self.encoding == Encoding::WithoutZeros).into())?;
            sum = sum.wrapping_add(u32::from(worth) << (6 * position));
            if byte < FIRST_CONTINUING_BYTE {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|folded| (folded >> 1) as i32 ^ -((folded & 1) as i32))
    }

    /// A method's table of lines: pairs of the index of a bytecode and the line that begins there.
    pub fn lines(&mut self) -> Option<Vec<(u16, u16)>> {
        let (mut pairs, mut index, mut line) = (Vec::new(), 0u16, 0u16);
        loop {
            let (bytecodes, lines) = match self.byte()? {
                0 => return Some(pairs),
                0xff => (self.signed()?, self.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            (index, line) = (index.wrapping_add(bytecodes as u16), line.wrapping_add(lines as u16));
            pairs.push((index, line));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_encodings_are_unpacked() {
        let read = |rest, encoding| Stream { rest, encoding }.unsigned();
        assert_eq!(read(&[191], Encoding::WithZeros), Some(191));
        assert_eq!(read(&[200, 3], Encoding::WithZeros), Some(200 + 3 * 64));
        assert_eq!(read(&[200, 3], Encoding::WithoutZeros), Some(199 + 2 * 64));
        assert_eq!([read(&[0], Encoding::WithoutZeros), read(&[200], Encoding::WithZeros)], [None, None]);
    }

    #[test]
    fn lines_may_go_back_and_must_end() {
        let lines = |rest| Stream { rest, encoding: Encoding::WithZeros }.lines();
        assert_eq!(lines(&[0xff, 0, 80, 4 << 3 | 1, 0xff, 6, 3, 0]), Some(vec![(0, 40), (4, 41), (7, 39)]));
        assert_eq!(lines(&[0xff, 0, 80, 4 << 3 | 1]), None);
    }
}
