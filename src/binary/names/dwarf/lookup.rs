//! Loads a file's DWARF, and finds the functions at an address in it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{DwarfPackage, SectionId};

use super::dropped_code::{DroppedCode, Reader};
use super::units::Units;
use crate::binary::elf::{Binary, DebugSearch};

/// One function at an address, as DWARF names it.
pub struct DwarfFrame<'a> {
    pub name: Option<Reader>,
    pub file: Option<&'a str>,
    pub line: u32,
}

/// The debug information of one binary.
pub struct Dwarf {
    units: Units,
    dropped: DroppedCode,
    search: DebugSearch,
    /// The `.dwp` file, which is looked for when the first split unit is needed.
    package: std::cell::OnceCell<Option<DwarfPackage<Reader>>>,
}

impl Dwarf {
    /// `path` is where `file` was found, unless it is the binary itself.
    pub fn read(
        file: &Binary,
        path: Option<&Path>,
        search: &DebugSearch,
        problems: &mut Vec<String>,
    ) -> Result<Dwarf, gimli::Error> {
        let (mut loaded, dropped) = (Vec::new(), DroppedCode::new(file));
        let mut sections = gimli::Dwarf::load(|id| {
            load(file, id, Some(id.name()), &dropped).inspect(|bytes| loaded.push((id, bytes.clone())))
        })?;
        if let Some(supplement) = search.supplement(file, path, problems) {
            sections.load_sup(|id| load(&supplement, id, Some(id.name()), &dropped))?;
        }
        let units = Units::new(sections, loaded, dropped.clone())?;
        Ok(Dwarf { units, dropped, search: search.clone(), package: Default::default() })
    }

    /// The functions at `address`, outermost first, and the name of a `.dwo` that was not found.
    pub fn frames(&self, address: u64, missing: &mut Option<PathBuf>) -> Result<Vec<DwarfFrame<'_>>, gimli::Error> {
        match self.units.lone(address).map(|unit| self.frames_in(unit, address, missing)) {
            Some(Ok(frames)) if !frames.is_empty() => Ok(frames),
            // Assembly in the middle of C has no lines, and looking for them in all of glibc takes long.
            asked @ (None | Some(Ok(_))) if !self.units.may_another_cover(address, asked.is_some()) => Ok(Vec::new()),
            _ => self.frames_in(self.units.all()?, address, missing),
        }
    }

    fn frames_in<'a>(
        &self,
        context: &'a Context<Reader>,
        address: u64,
        missing: &mut Option<PathBuf>,
    ) -> Result<Vec<DwarfFrame<'a>>, gimli::Error> {
        let mut lookup = context.find_frames(address);
        let mut found = loop {
            match lookup {
                LookupResult::Output(output) => break output?,
                LookupResult::Load { load, continuation } => {
                    let unit = self.split_unit(&load);
                    if unit.is_none() {
                        *missing = Some(as_path(load.path.as_ref()).to_owned());
                    }
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        };
        let mut frames = Vec::new();
        while let Some(frame) = found.next()? {
            let (file, line) = frame.location.map_or((None, None), |location| (location.file, location.line));
            frames.push(DwarfFrame {
                name: frame.function.map(|function| function.name),
                file,
                line: line.unwrap_or(0),
            });
        }
        frames.reverse();
        Ok(frames)
    }

    /// A unit that `-gsplit-dwarf` left outside the binary, from the `.dwp` file or else its own `.dwo`.
    fn split_unit(&self, wanted: &SplitDwarfLoad<Reader>) -> Option<gimli::Dwarf<Reader>> {
        let package = self.package.get_or_init(|| {
            let file = self.search.package()?;
            let empty = self.dropped.reader(Rc::default(), SectionId::DebugInfo);
            DwarfPackage::load(|id| load(&file, id, id.dwo_name(), &self.dropped), empty).ok()
        });
        if let Some(Ok(Some(unit))) = package.as_ref().map(|package| package.find_cu(wanted.dwo_id, &wanted.parent)) {
            return Some(unit);
        }
        self.search.split_files(as_path(wanted.comp_dir.as_ref()), as_path(wanted.path.as_ref())).find_map(|file| {
            let mut sections = gimli::Dwarf::load(|id| load(&file, id, id.dwo_name(), &self.dropped)).ok()?;
            sections.make_dwo(&wanted.parent);
            let unit = sections.unit(sections.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(wanted.dwo_id)).then_some(sections)
        })
    }
}

fn as_path(text: Option<&Reader>) -> &Path {
    Path::new(OsStr::from_bytes(text.map_or(&[], |text| text.inner())))
}

fn load(file: &Binary, id: SectionId, name: Option<&str>, dropped: &DroppedCode) -> Result<Reader, gimli::Error> {
    // The other sections describe variables, types and macros, and can be as large again.
    let is_needed = matches!(
        id,
        SectionId::DebugAbbrev
            | SectionId::DebugAddr
            | SectionId::DebugAranges
            | SectionId::DebugCuIndex
            | SectionId::DebugInfo
            | SectionId::DebugLine
            | SectionId::DebugLineStr
            | SectionId::DebugRanges
            | SectionId::DebugRngLists
            | SectionId::DebugStr
            | SectionId::DebugStrOffsets
    ) || file.section(".debug_cu_index").is_some();
    let bytes = match name.filter(|_| is_needed).and_then(|name| file.section(name)) {
        Some(section) => file.read_section_to(section).ok_or(gimli::Error::Io)?,
        None => Rc::default(),
    };
    Ok(dropped.reader(bytes, id))
}
