//! V8's tables from code to source, and the lines that they come to.

/// A place in the source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position(pub u64);

impl Position {
    /// In characters from the start of the script. Code that V8 brings along has none.
    pub fn in_script(self) -> Option<u32> {
        ((self.0 >> 1) as u32 & 0x3fff_ffff).checked_sub(1).filter(|_| self.0 & 1 == 0)
    }

    /// Which inlined call it is in, if any.
    pub fn inlining(self) -> Option<u16> {
        ((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Takes a number of seven bits a byte, the lowest first.
pub fn number(bytes: &mut &[u8]) -> Option<u64> {
    let mut rest = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
    let number = gimli::leb128::read::unsigned(&mut rest).ok()?;
    *bytes = rest.slice();
    Some(number)
}

pub fn numbers(mut bytes: &[u8]) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || number(&mut bytes))
}

/// Each offset in the code from which a position holds. Both are stored as differences.
pub fn positions(table: &[u8]) -> impl Iterator<Item = (i64, Position)> {
    let mut signed = numbers(table).map(|number| (number >> 1) as i64 ^ -((number & 1) as i64));
    // A function's entry counts as one before its code.
    let (mut offset, mut position) = (-1i64, 0u64);
    std::iter::from_fn(move || {
        // The sign only says whether a statement begins here.
        offset = offset.wrapping_add(signed.next().map(|step| if step < 0 { !step } else { step })?);
        position = position.wrapping_add_signed(signed.next()?);
        Some((offset, Position(position)))
    })
}

/// A value for each stretch of some code.
pub struct Stretches<T>(Box<[(u32, T)]>);

impl<T: Copy + PartialEq> Stretches<T> {
    /// Each value holds from its offset on.
    pub fn new(changes: impl Iterator<Item = (i64, T)>) -> Self {
        let mut changes = Vec::from_iter(changes.map(|(offset, value)| (offset.max(0) as u32, value)));
        changes.sort_by_key(|&(offset, _)| offset);
        changes.dedup_by_key(|(_, value)| *value);
        Self(changes.into())
    }

    pub fn at(&self, offset: u32) -> Option<T> {
        self.0[..self.0.partition_point(|&(start, _)| start <= offset)].last().map(|&(_, value)| value)
    }

    pub fn changes(&self) -> impl Iterator<Item = (i64, T)> {
        self.0.iter().map(|&(offset, value)| (offset.into(), value))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
