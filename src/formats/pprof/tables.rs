//! The strings, functions, locations and mappings of a profile, each added when it is first used.

use super::proto::{Function, Label, Line, Location, Mapping, Profile};
use crate::profile::{Catalog, FrameId, ModuleId, ModuleKind, StackId};
use rustc_hash::FxHashMap;

/// A profile under construction, and the ids of what it already holds.
pub struct Tables<'c> {
    pub profile: Profile,
    catalog: &'c Catalog,
    strings: FxHashMap<String, i64>,
    functions: FxHashMap<(i64, i64), u64>,
    frames: FxHashMap<FrameId, u64>,
    markers: FxHashMap<i64, u64>,
    mappings: FxHashMap<ModuleId, u64>,
}

impl<'c> Tables<'c> {
    pub fn new(catalog: &'c Catalog) -> Self {
        let (profile, strings, functions, frames, markers, mappings) = Default::default();
        let mut tables = Self { profile, catalog, strings, functions, frames, markers, mappings };
        tables.string("");
        tables
    }

    pub fn string(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.profile.string_table.len() as i64;
        self.profile.string_table.push(text.into());
        self.strings.insert(text.into(), index);
        index
    }

    /// An empty text would read as the number zero, so it gives no label.
    pub fn text_label(&mut self, key: &str, text: &str) -> Option<Label> {
        (!text.is_empty()).then(|| Label { key: self.string(key), text: self.string(text), number: 0 })
    }

    pub fn number_label(&mut self, key: &str, number: u32) -> Option<Label> {
        (number != 0).then(|| Label { key: self.string(key), text: 0, number: number.into() })
    }

    /// The locations of a stack, innermost first.
    pub fn stack(&mut self, stack: StackId) -> Vec<u64> {
        self.catalog.frames_of(stack).map(|frame| self.location(frame)).collect()
    }

    /// A location that is a name alone.
    pub fn marker(&mut self, name: &str) -> u64 {
        let key = self.string(name);
        if let Some(&id) = self.markers.get(&key) {
            return id;
        }
        let line = vec![Line { function_id: self.function(name, ""), line: 0 }];
        let id = self.add_location(Location { line, ..Location::default() });
        self.markers.insert(key, id);
        id
    }

    fn add_location(&mut self, location: Location) -> u64 {
        let id = self.profile.location.len() as u64 + 1;
        self.profile.location.push(Location { id, ..location });
        id
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (name, filename) = (self.string(name), self.string(file));
        *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.profile.function.len() as u64 + 1;
            // pprof shortens a name that equals its system name, as if it had yet to be demangled.
            self.profile.function.push(Function { id, name, system_name: 0, filename });
            id
        })
    }

    fn location(&mut self, id: FrameId) -> u64 {
        if let Some(&location) = self.frames.get(&id) {
            return location;
        }
        let frame = &self.catalog[id];
        let line = (frame.symbols.iter().rev())
            .map(|symbol| Line { function_id: self.function(&symbol.function, &symbol.file), line: symbol.line.into() })
            .collect();
        let mut location = Location { line, ..Location::default() };
        if self.catalog[frame.module].kind != ModuleKind::Marker {
            (location.mapping_id, location.address) = (self.mapping(frame.module), frame.address);
            let mapping = &mut self.profile.mapping[location.mapping_id as usize - 1];
            mapping.memory_limit = mapping.memory_limit.max(frame.address.saturating_add(1));
            if frame.symbols.iter().any(|symbol| symbol.line != 0) {
                (mapping.has_filenames, mapping.has_line_numbers, mapping.has_inline_frames) = (true, true, true);
            }
        }
        let location = self.add_location(location);
        self.frames.insert(id, location);
        location
    }

    /// Addresses are those of the ELF file, so every mapping starts at zero.
    pub fn mapping(&mut self, module: ModuleId) -> u64 {
        if let Some(&id) = self.mappings.get(&module) {
            return id;
        }
        let (id, held) = (self.profile.mapping.len() as u64 + 1, &self.catalog[module]);
        let (filename, build_id) = (self.string(&held.path), self.string(&held.build_id));
        self.profile.mapping.push(Mapping { id, filename, build_id, has_functions: true, ..Mapping::default() });
        self.mappings.insert(module, id);
        id
    }
}
