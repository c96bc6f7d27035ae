//! Adds modules and frames to a catalog, with names from the files' symbols and debug information.

use super::jit::JitNames;
use crate::binary::Symbolizer;
use crate::profile::{Catalog, Frame, FrameId, Module, ModuleId, Symbol};
use crate::resolve::{CodeFile, NewFrame};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct FrameNames {
    /// The files that have no frames yet. Debug information is loaded only when a file gets its first.
    files: FxHashMap<ModuleId, CodeFile>,
    symbolizers: FxHashMap<ModuleId, Symbolizer>,
    /// Symbolizers that were made before their files were known to be needed.
    pub offered: Vec<Symbolizer>,
    /// Frames of generated code get a stand-in name here, which this replaces when it learns the real one.
    pub jit: JitNames,
}

impl FrameNames {
    pub fn add_module(&mut self, module: Module, file: Option<CodeFile>, catalog: &mut Catalog) {
        self.files.extend(file.map(|file| (ModuleId::from(catalog.modules.len()), file)));
        catalog.modules.push(module);
    }

    pub fn add_frame(&mut self, mut new: NewFrame, catalog: &mut Catalog) {
        let (id, site) = (FrameId::from(catalog.frames.len()), new.generated.take());
        let mut frame = self.name(new, catalog);
        if let Some(site) = site {
            // The ticket lets a reader of the file match this frame with the name that it may get later.
            (frame.symbols[0].file, frame.symbols[0].line) = (Symbol::TICKET.into(), id.0);
            self.jit.add(id, site);
        }
        catalog.frames.push(frame);
    }

    /// A frame with no symbol is named by its module and offset.
    fn name(&mut self, NewFrame { module, address, function, source, .. }: NewFrame, catalog: &mut Catalog) -> Frame {
        if let Some((function_start, function)) = function {
            let (file, line) = source.unwrap_or_default();
            let symbols = vec![Symbol { function, file, line }];
            return Frame { module, address, function_start, symbols };
        }
        if let Some(file) = self.files.remove(&module) {
            let offered = self.offered.extract_if(.., |offered| offered.is_of(&file.binary)).next();
            let symbolizer = offered.unwrap_or_else(|| Symbolizer::new(file.binary, &file.search));
            catalog.modules[module.index()].stripped = symbolizer.is_stripped();
            self.symbolizers.insert(module, symbolizer);
        }
        let location = self.symbolizers.get_mut(&module).map(|symbolizer| symbolizer.lookup(address));
        let function_start = location.as_ref().and_then(|location| location.function_start).unwrap_or(address);
        let found = location.into_iter().flat_map(|location| location.symbols);
        let mut symbols: Vec<_> =
            found.map(|s| Symbol { function: s.function, file: s.file.unwrap_or_default(), line: s.line }).collect();
        if symbols.is_empty() {
            symbols.push(Symbol::named(&format!("{}+{function_start:#x}", catalog[module].name())));
        }
        Frame { module, address, function_start, symbols }
    }

    /// Adds a note for each new problem with a file's debug information, as long as there are fewer than `limit` notes.
    pub fn note_problems(&self, catalog: &Catalog, notes: &mut Vec<String>, limit: usize) {
        for (&module, symbolizer) in &self.symbolizers {
            for problem in symbolizer.problems() {
                let note = format!("{}: {problem}", catalog[module].name());
                if notes.len() < limit && !notes.contains(&note) {
                    notes.push(note);
                }
            }
        }
    }
}
