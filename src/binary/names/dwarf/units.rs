//! Parses only the compilation units that addresses fall in. glibc has thousands, and a profile touches a few.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::sync::Arc;

use addr2line::Context;
use gimli::{DebugInfoOffset, Reader as _, SectionId, UnitHeader};
use rustc_hash::FxHashSet;

use super::dropped_code::{DroppedCode, Reader};

/// Parsing a unit alone and in its place costs a walk over the headers of all units. So if a file has no more units than
/// this, or once this many were parsed so, it is cheaper to parse them all together.
const FEW: usize = 32;

/// A unit that was parsed by itself, or `None` if it is damaged.
type Lone = Option<Box<Context<Reader>>>;

/// The compilation units of one file, parsed one by one or all together.
pub struct Units {
    sections: Vec<(SectionId, Reader)>,
    whole: Arc<gimli::Dwarf<Reader>>,
    all: OnceCell<Result<Context<Reader>, gimli::Error>>,
    /// From `.debug_aranges`, by start, each with its place in `lone`.
    ranges: Vec<(Range<u64>, usize)>,
    /// For each of `ranges`, the furthest end of those before it.
    earlier_ends: Vec<u64>,
    /// Whether `.debug_aranges` has every unit. It lacks those of some compilers.
    are_all_listed: OnceCell<bool>,
    lone: Vec<(DebugInfoOffset, OnceCell<Lone>)>,
    /// How many units have been parsed alone and in their place.
    parsed: Cell<usize>,
    dropped: DroppedCode,
}

impl Units {
    /// `sections` are those that `whole` was made of.
    pub fn new(
        whole: gimli::Dwarf<Reader>,
        sections: Vec<(SectionId, Reader)>,
        dropped: DroppedCode,
    ) -> Result<Self, gimli::Error> {
        let (mut ranges, mut lone) = (Vec::new(), Vec::new());
        let mut headers = whole.debug_aranges.headers();
        while let Some(header) = headers.next()? {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                if entry.length() != 0 {
                    ranges.push((entry.range().begin..entry.range().end, lone.len()));
                }
            }
            lone.push((header.debug_info_offset(), OnceCell::new()));
        }
        // Each unit that is parsed alone would parse all of a supplement again.
        if lone.len() <= FEW || whole.sup.is_some() {
            ranges.clear();
        }
        ranges.sort_unstable_by_key(|(range, unit)| (range.start, *unit));
        let earlier_ends = ranges.iter().scan(0, |end, (range, _)| Some(std::mem::replace(end, range.end.max(*end))));
        let units = Self {
            sections,
            whole: whole.into(),
            all: OnceCell::new(),
            earlier_ends: earlier_ends.collect(),
            ranges,
            are_all_listed: OnceCell::new(),
            lone,
            parsed: Cell::new(0),
            dropped,
        };
        if units.ranges.is_empty() {
            units.all()?;
        }
        Ok(units)
    }

    pub fn all(&self) -> Result<&Context<Reader>, gimli::Error> {
        let parse = || self.dropped.reading_unit_roots(|| Context::from_arc_dwarf(self.whole.clone()));
        self.all.get_or_init(parse).as_ref().map_err(|error| *error)
    }

    fn last_range_from(&self, address: u64) -> Option<usize> {
        self.ranges.partition_point(|(range, _)| range.start <= address).checked_sub(1)
    }

    /// Whether some unit may describe `address`, apart from its `lone` one if that `was_asked`.
    pub fn may_another_cover(&self, address: u64, was_asked: bool) -> bool {
        let is_listed = self.last_range_from(address).is_some_and(|index| {
            address < self.earlier_ends[index] || !was_asked && self.ranges[index].0.contains(&address)
        });
        self.ranges.is_empty() || is_listed || !self.are_all_listed.get_or_init(|| self.lists_every_unit())
    }

    fn lists_every_unit(&self) -> bool {
        let listed = FxHashSet::from_iter(self.lone.iter().map(|(offset, _)| *offset));
        let mut headers = self.whole.units();
        loop {
            match headers.next() {
                Ok(Some(header)) if header.debug_info_offset().is_some_and(|offset| listed.contains(&offset)) => {}
                next => return matches!(next, Ok(None)),
            }
        }
    }

    /// The unit that covers `address`, by itself. A reference to another unit is an error there.
    pub fn lone(&self, address: u64) -> Option<&Context<Reader>> {
        let (range, unit) = &self.ranges[self.last_range_from(address)?];
        let (offset, context) = &self.lone[*unit];
        let is_worth_it = context.get().is_some() || self.all.get().is_none() && self.parsed.get() < FEW;
        (range.contains(&address) && is_worth_it)
            .then(|| context.get_or_init(|| self.parse(*offset).ok()).as_deref())?
    }

    /// Whether the unit's abbreviations allow a reference by its offset in the whole of `.debug_info`.
    fn may_refer_by_section_offset(&self, header: &UnitHeader<Reader>) -> Result<bool, gimli::Error> {
        let mut table = gimli::Section::reader(&self.whole.debug_abbrev).clone();
        table.skip(header.debug_abbrev_offset().0)?;
        // Each abbreviation is a code, a tag, a flag for children, and pairs of name and form up to two zeroes.
        while !table.is_empty() && table.read_uleb128()? != 0 {
            table.skip_leb128()?;
            table.skip(1)?;
            loop {
                match (table.read_uleb128()?, gimli::DwForm(table.read_uleb128_u16()?)) {
                    (0, gimli::DW_FORM_null) => break,
                    (_, gimli::DW_FORM_ref_addr | gimli::DW_FORM_indirect) => return Ok(true),
                    (_, gimli::DW_FORM_implicit_const) => table.skip_leb128()?,
                    _ => {}
                }
            }
        }
        Ok(false)
    }

    /// addr2line is given only this unit's bytes, unless their offsets matter. Then it is given only this unit's
    /// abbreviations, since it skips the units whose abbreviations cannot be read.
    fn parse(&self, unit: DebugInfoOffset) -> Result<Box<Context<Reader>>, gimli::Error> {
        let header = self.whole.debug_info.header_from_offset(unit)?;
        let stays_in_place = self.may_refer_by_section_offset(&header)?;
        self.parsed.set(self.parsed.get() + usize::from(stays_in_place));
        let mut sections = gimli::Dwarf::load(|id| {
            let is_left_out = id == SectionId::DebugAbbrev || id == SectionId::DebugAranges && !stays_in_place;
            let found = self.sections.iter().find(|section| section.0 == id && !is_left_out);
            let mut bytes = found.map_or_else(|| self.dropped.reader([].into(), id), |section| section.1.clone());
            if id == SectionId::DebugInfo && !stays_in_place {
                bytes.skip(unit.0)?;
                bytes.truncate(header.length_including_self())?;
            }
            Ok::<_, gimli::Error>(bytes)
        })?;
        sections.abbreviations_cache.set::<Reader>(header.debug_abbrev_offset(), self.whole.abbreviations(&header)?);
        self.dropped.reading_unit_roots(|| Context::from_dwarf(sections)).map(Box::new)
    }
}
