//! One thread's script frames at one moment, as a source sends them.

/// The bits of a chain's flags.
pub mod flag {
    /// The outer frames are missing: there were too many, or one could not be read.
    pub const CUT: u64 = 1;
    pub const HOLDS_GIL: u64 = 2;
    pub const AWAITS_GIL: u64 = 4;
}

/// One script frame, or the place where native code entered the evaluator, or both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    /// The key of its code object, or `NO_CODE`.
    pub code: u64,
    /// Where it is in the bytecode: in bytes, or in 3.10 in instructions.
    pub position: i32,
    /// The next link belongs to another call of the evaluator.
    pub is_entry: bool,
}

impl Link {
    pub const NO_CODE: u64 = 0;
    pub const BYTES: usize = 16;
    /// The most links of one chain. Python's usual limit is 1,000 frames, and each may have an entry of its own.
    pub const MOST: usize = 2040;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        (u128::from(self.code) | u128::from(self.position as u32) << 64 | u128::from(self.is_entry) << 96).to_le_bytes()
    }

    fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let all = u128::from_le_bytes(*bytes);
        Self { code: all as u64, position: (all >> 64) as i32, is_entry: all >> 96 != 0 }
    }
}

/// A word of flags, and then links, innermost first.
#[derive(Clone, Copy)]
pub struct Chain<'a> {
    flags: u64,
    links: &'a [[u8; Link::BYTES]],
}

impl<'a> Chain<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (flags, links) = bytes.split_first_chunk()?;
        let links = links.as_chunks().0;
        (links.len() <= Link::MOST).then_some(Self { flags: u64::from_le_bytes(*flags), links })
    }

    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    pub fn links(&self) -> impl DoubleEndedIterator<Item = Link> + 'a {
        self.links.iter().map(Link::from_bytes)
    }
}
