//! Decodes the GNU and 4.4BSD formats, of either word size and byte order. Neither file says which it has.

use anyhow::{Result, bail};

const GNU_MAGIC: &[u8] = b"gmon";
const SPROF_VERSION: u64 = 0x1ffff;
const BSD_VERSION: u64 = 0x0005_1879;

/// Ticks in equal bins of the addresses from `low` to `high`.
pub struct Histogram<'a> {
    pub low: u64,
    pub high: u64,
    /// Ticks in one `unit`; zero if unknown.
    pub rate: u64,
    pub unit: String,
    bins: Words<'a>,
    bin_bytes: usize,
}

impl Histogram<'_> {
    pub fn bins(&self) -> impl ExactSizeIterator<Item = u64> {
        self.bins.rest.chunks_exact(self.bin_bytes).map(|bin| self.bins.value(bin))
    }
}

/// One record of a file. Counts of basic blocks are only noticed, and not read.
pub enum Record<'a> {
    Histogram(Histogram<'a>),
    Arc { from: u64, to: u64, count: u64 },
    BasicBlocks,
}

/// Unread bytes, from which numbers of any width are taken in the file's byte order.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub rest: &'a [u8],
    pub is_big_endian: bool,
}

impl<'a> Words<'a> {
    fn value(&self, bytes: &[u8]) -> u64 {
        let shift = |sum: u64, &byte: &u8| sum << 8 | u64::from(byte);
        if self.is_big_endian { bytes.iter().fold(0, shift) } else { bytes.iter().rev().fold(0, shift) }
    }

    pub fn take(&mut self, length: u64) -> Option<Self> {
        Some(Self { rest: self.rest.split_off(..usize::try_from(length).ok()?)?, ..*self })
    }

    pub fn number(&mut self, bytes: u64) -> Option<u64> {
        self.take(bytes).map(|word| word.value(word.rest))
    }

    fn at(mut self, offset: u64, bytes: u64) -> Option<u64> {
        self.take(offset)?;
        self.number(bytes)
    }
}

fn byte_orders(rest: &[u8]) -> [Words<'_>; 2] {
    [false, true].map(|is_big_endian| Words { rest, is_big_endian })
}

fn bsd_layout(bytes: &[u8]) -> Option<(Words<'_>, u64)> {
    let mut layouts = byte_orders(bytes).into_iter().flat_map(|words| [(words, 8), (words, 4)]);
    layouts.find(|(words, width)| words.at(2 * width + 4, 4) == Some(BSD_VERSION))
}

pub fn recognises(head: &[u8]) -> bool {
    head.starts_with(GNU_MAGIC) && head.iter().take(8).any(|&byte| byte == 0) || bsd_layout(head).is_some()
}

type Visit<'v> = &'v mut dyn FnMut(Record) -> Result<()>;

pub fn for_each(bytes: &[u8], visit: Visit) -> Result<()> {
    if bytes.starts_with(GNU_MAGIC) {
        return gnu(bytes, visit);
    }
    let Some((mut words, width)) = bsd_layout(bytes) else { bail!("it is no gmon.out file") };
    let Some(histogram) = bsd_histogram(&mut words, width) else {
        bail!("it is a BSD gmon.out file whose histogram is cut short or damaged");
    };
    visit(Record::Histogram(histogram))?;
    while !words.rest.is_empty() {
        let Some(arc) = arc(&mut words, width, width) else { bail!("it is a BSD gmon.out file that is cut short") };
        visit(arc)?;
    }
    Ok(())
}

fn arc(words: &mut Words, width: u64, count_width: u64) -> Option<Record<'static>> {
    Some(Record::Arc { from: words.number(width)?, to: words.number(width)?, count: words.number(count_width)? })
}

fn bsd_histogram<'a>(words: &mut Words<'a>, width: u64) -> Option<Histogram<'a>> {
    let (low, high, size) = (words.number(width)?, words.number(width)?, words.number(4)?);
    let (_version, rate, spare, _) = (words.take(4)?, words.number(4)?, words.number(4)?, words.take(8)?);
    let bins = words.take(size.checked_sub(2 * width + 24)?)?;
    // FreeBSD keeps the bits of a bin in the spare word, and OpenBSD the length of the arcs.
    let bits = (spare as i32).unsigned_abs();
    let bin_bytes = if spare != words.rest.len() as u64 && matches!(bits, 32 | 64) { bits as usize / 8 } else { 2 };
    (low <= high).then(|| Histogram { low, high, rate, unit: "seconds".into(), bins, bin_bytes })
}

fn gnu(bytes: &[u8], visit: Visit) -> Result<()> {
    let version = |wanted| byte_orders(bytes).into_iter().find(|words| words.at(4, 4) == Some(wanted));
    let mut words = match (version(1), version(SPROF_VERSION)) {
        (Some(words), _) => words,
        (_, Some(_)) => bail!("it is the profile of a shared object, from LD_PROFILE; read it with `sprof`"),
        _ => bail!("it is a GNU gmon.out file of an unknown version; wallprof reads version 1"),
    };
    let fits = |mut words: Words, width| {
        std::iter::from_fn(|| (!words.rest.is_empty()).then(|| gnu_record(&mut words, width))).all(|it| it.is_some())
    };
    let Some(width) = words.take(20).and_then(|_| [8, 4].into_iter().find(|&width| fits(words, width))) else {
        bail!("it is a GNU gmon.out file that is cut short or damaged");
    };
    std::iter::from_fn(|| gnu_record(&mut words, width)).try_for_each(visit)
}

fn gnu_record<'a>(words: &mut Words<'a>, width: u64) -> Option<Record<'a>> {
    match words.number(1)? {
        0 => {
            let (low, high, count, rate) =
                (words.number(width)?, words.number(width)?, words.number(4)?, words.number(4)?);
            let unit = words.take(16)?.rest[..15].split(|&byte| byte == 0).next()?;
            let (unit, bins) = (String::from_utf8_lossy(unit).into(), words.take(2 * count)?);
            (low <= high).then_some(Record::Histogram(Histogram { low, high, rate, unit, bins, bin_bytes: 2 }))
        }
        1 => arc(words, width, 4),
        2 => {
            let count = words.number(width)?;
            words.take(count.checked_mul(2 * width)?).map(|_| Record::BasicBlocks)
        }
        _ => None,
    }
}
