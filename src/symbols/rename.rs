//! Gives names and lines to the frames that a recording has none for.

use super::build_id::open_build;
use super::finder::Finder;
use crate::binary::{Location, Symbolizer};
use crate::profile::{Catalog, Frame, Module, ModuleKind, Symbol};
use std::sync::Arc;

fn has_line(frame: &Frame) -> bool {
    frame.symbols.iter().any(|symbol| symbol.line > 0)
}

/// Names again the frames of each module that has no lines. What goes wrong becomes a note of the recording, which
/// every view shows.
pub fn improve_names(catalog: &mut Catalog, finder: &Finder) {
    let mut frames_of: Vec<Vec<&mut Frame>> = catalog.modules.iter().map(|_| Vec::new()).collect();
    catalog.frames.iter_mut().for_each(|frame| frames_of[frame.module.index()].push(frame));
    let mut notes = Vec::new();
    let mut has_match = false;
    for (module, frames) in catalog.modules.iter_mut().zip(frames_of) {
        if module.kind != ModuleKind::User || module.build_id.is_empty() {
            continue;
        }
        has_match |= !finder.folders.find(&module.build_id).is_empty();
        // If any frame has a line, the recorder had the debug file, and there is nothing to gain.
        if frames.is_empty() || frames.iter().any(|frame| has_line(frame)) {
            continue;
        }
        let Some(mut symbolizer) = symbolizer_of(module, finder) else { continue };
        module.stripped &= symbolizer.is_stripped();
        for frame in frames {
            let Location { function_start, symbols } = symbolizer.lookup(frame.address);
            if !symbols.is_empty() {
                frame.function_start = function_start.unwrap_or(frame.function_start);
                let symbols = symbols.into_iter();
                let symbols =
                    symbols.map(|s| Symbol { function: s.function, file: s.file.unwrap_or_default(), line: s.line });
                frame.symbols = symbols.collect();
            }
        }
        notes.extend(symbolizer.problems().iter().map(|problem| format!("{}: {problem}", module.name())));
    }
    if finder.folders.has_folder() && !has_match {
        notes.push("No file under --symbols has the build id of a recorded program or library.".into());
    }
    notes.extend(finder.take_problems());
    if let Some(run) = catalog.runs.first_mut() {
        run.notes.extend(notes);
    }
}

/// A symbolizer for the module's debug file, if one is found. The binary itself adds the names of PLT stubs, so it is
/// used if it is at hand, but that is not worth a download.
fn symbolizer_of(module: &Module, finder: &Finder) -> Option<Symbolizer> {
    let files = finder.debug_files(&module.build_id);
    let open = |path: &std::path::Path| open_build(path, &module.build_id);
    let best = open(files.first()?)?;
    let binary = files.iter().filter_map(|path| open(path)).find(|file| file.has_code());
    let binary = binary.or_else(|| open(module.path.as_ref())).unwrap_or(best);
    Some(finder.symbolizer(module, Arc::new(binary)))
}
