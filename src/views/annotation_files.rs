//! The assembly and source text for `annotate`, which a recording does not hold.

use super::text::escape;
use crate::binary::{Binary, Symbolizer};
use crate::profile::{Catalog, ModuleId, Symbol};
use crate::query::{Annotation, Cost, Instruction};
use crate::symbols::Finder;
use rustc_hash::FxHashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// Finds the code and the text, and keeps a sentence for each thing that it could not find.
pub struct Files<'a> {
    catalog: &'a Catalog,
    finder: Finder,
    binaries: FxHashMap<ModuleId, Option<(Arc<Binary>, Symbolizer)>>,
    missing: Vec<String>,
}

impl<'a> Files<'a> {
    pub fn new(catalog: &'a Catalog, finder: Finder) -> Self {
        Self { catalog, finder, binaries: FxHashMap::default(), missing: Vec::new() }
    }

    /// What could not be found or used, as escaped sentences.
    pub fn into_warnings(self) -> Vec<String> {
        self.missing.iter().chain(&self.finder.take_problems()).map(|line| escape(line).into_owned()).collect()
    }

    /// The instructions of the function at `start`, each with its source lines and no cost yet.
    pub fn instructions(&mut self, id: ModuleId, start: u64) -> Vec<Instruction> {
        let module = &self.catalog[id];
        let mut lack = |cause: &str| self.missing.push(format!("no assembly for {}: {cause}", module.path));
        let opened = self.binaries.entry(id).or_insert_with(|| {
            let binary = Arc::new(self.finder.code_of(module).map_err(&mut lack).ok()?);
            Some((binary.clone(), self.finder.symbolizer(module, binary)))
        });
        let Some((binary, symbolizer)) = opened else { return Vec::new() };
        let range = symbolizer.function_range(start).unwrap_or_default();
        let Some(code) = Some(range.clone()).filter(|r| !r.is_empty()).and_then(|r| binary.disassemble(r)) else {
            lack(&format!("it describes no {} function at {start:#x}", crate::arch::known_titles()));
            return Vec::new();
        };
        let instructions = code.into_iter().map(|mut instruction| {
            let outside = instruction.target.filter(|target| !range.contains(target));
            let callee = outside.and_then(|target| symbolizer.lookup(target).symbols.into_iter().next());
            instruction.text.extend(callee.map(|callee| format!(" <{}>", callee.function)));
            let found = symbolizer.lookup(instruction.range.start).symbols.into_iter();
            let symbols =
                found.map(|s| Symbol { function: s.function, file: s.file.unwrap_or_default(), line: s.line });
            let (range, text) = (instruction.range, Some(instruction.text));
            Instruction { range, text, symbols: symbols.collect(), cost: Cost::default() }
        });
        instructions.collect()
    }

    /// Fills in the text of the annotation's source files, looking in `folders` first.
    pub fn add_sources(&mut self, annotation: &mut Annotation, folders: &[PathBuf]) {
        if annotation.files.is_empty() {
            self.missing
                .push("no source lines are known; build with -g, or name debug files with --symbols DIR".into());
        }
        let started = self.catalog.runs.iter().map(|run| run.started_at).max().filter(|&time| time > 0);
        let started = started.map(|time| SystemTime::UNIX_EPOCH + Duration::from_nanos(time));
        for (path, file) in &mut annotation.files {
            let Some(source) = self.finder.source(path, &self.catalog[file.module].build_id, folders) else {
                self.missing.push(format!("no source for {path}; name a folder that has it with --source-dir DIR"));
                continue;
            };
            if started.is_some() && source.modified > started {
                self.missing.push(format!("{path} is newer than the recording, so its lines may have moved"));
            }
            file.text = source.text.lines().map(String::from).collect();
        }
    }
}
