//! Parses only the compilation units that addresses fall in. glibc has thousands, and a profile touches a few.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::sync::Arc;

use addr2line::Context;
use gimli::{DebugInfoOffset, SectionId};

use super::dwarf::Reader;

/// Each lone unit costs a walk over all the headers, so with fewer units, or more in use, parsing all is cheaper.
const FEW: usize = 32;

/// `None` if the unit is damaged.
type Lone = Option<Box<Context<Reader>>>;

pub struct Units {
    sections: Vec<(SectionId, Reader)>,
    whole: Arc<gimli::Dwarf<Reader>>,
    all: OnceCell<Result<Context<Reader>, gimli::Error>>,
    /// From `.debug_aranges`, by start, each with its place in `lone`.
    ranges: Vec<(Range<u64>, usize)>,
    lone: Vec<(DebugInfoOffset, OnceCell<Lone>)>,
    parsed: Cell<usize>,
}

impl Units {
    /// `sections` are those that `whole` was made of.
    pub fn new(whole: gimli::Dwarf<Reader>, sections: Vec<(SectionId, Reader)>) -> Result<Self, gimli::Error> {
        let (mut ranges, mut lone) = (Vec::new(), Vec::new());
        let mut headers = whole.debug_aranges.headers();
        while let Some(header) = headers.next()? {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                // The linker leaves the ranges of discarded code at zero.
                if entry.address() != 0 && entry.length() != 0 {
                    ranges.push((entry.range().begin..entry.range().end, lone.len()));
                }
            }
            lone.push((header.debug_info_offset(), OnceCell::new()));
        }
        // Every context would parse all of a supplement.
        if lone.len() <= FEW || whole.sup.is_some() {
            ranges.clear();
        }
        ranges.sort_unstable_by_key(|(range, unit)| (range.start, *unit));
        let units = Self { sections, whole: whole.into(), all: OnceCell::new(), ranges, lone, parsed: Cell::new(0) };
        if units.ranges.is_empty() {
            units.all()?;
        }
        Ok(units)
    }

    pub fn all(&self) -> Result<&Context<Reader>, gimli::Error> {
        self.all.get_or_init(|| Context::from_arc_dwarf(self.whole.clone())).as_ref().map_err(|error| *error)
    }

    /// The unit that covers `address`, by itself. A reference to another unit is an error there.
    pub fn lone(&self, address: u64) -> Option<&Context<Reader>> {
        let (range, unit) = self.ranges[..self.ranges.partition_point(|(range, _)| range.start <= address)].last()?;
        let (offset, context) = &self.lone[*unit];
        let is_worth_it = context.get().is_some() || self.all.get().is_none() && self.parsed.get() < FEW;
        (range.contains(&address) && is_worth_it)
            .then(|| context.get_or_init(|| self.parse(*offset).ok()).as_deref())?
    }

    /// addr2line skips units whose abbreviations cannot be read, so it is given only this unit's.
    fn parse(&self, unit: DebugInfoOffset) -> Result<Box<Context<Reader>>, gimli::Error> {
        self.parsed.set(self.parsed.get() + 1);
        let header = self.whole.debug_info.header_from_offset(unit)?;
        let mut sections = gimli::Dwarf::load(|id| {
            let found = self.sections.iter().find(|section| section.0 == id && id != SectionId::DebugAbbrev);
            Ok::<_, gimli::Error>(found.map_or_else(|| Reader::new([].into(), gimli::LittleEndian), |s| s.1.clone()))
        })?;
        sections.abbreviations_cache.set::<Reader>(header.debug_abbrev_offset(), self.whole.abbreviations(&header)?);
        Context::from_dwarf(sections).map(Box::new)
    }
}
