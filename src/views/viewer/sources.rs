//! Gathers the text of the source files that a recording's stacks pass through.

use crate::profile::{Catalog, ModuleId};
use crate::symbols::Finder;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

const MOST_BYTES: usize = 32 << 20;
/// Only this many files are asked of debuginfod servers, since each request delays the page.
const MOST_ASKED_OF_SERVERS: usize = 10;

/// The text of one source file, as the page gets it.
#[derive(Serialize)]
pub struct SourceText {
    pub text: String,
    /// Whether the file changed after the recording, so that its lines may have moved.
    pub newer: bool,
}

/// The source files that can be found, by path. Those that most stacks pass through are taken first, in case not all
/// fit.
pub fn find<'c>(catalog: &'c Catalog, finder: &Finder, folders: &[PathBuf]) -> BTreeMap<&'c str, SourceText> {
    let mut stacks = vec![0_u64; catalog.frames.len()];
    catalog.stacks.iter().for_each(|node| stacks[node.frame.index()] += 1);
    let mut files: FxHashMap<&str, (u64, ModuleId)> = FxHashMap::default();
    for (frame, stacks) in catalog.frames.iter().zip(stacks) {
        for symbol in frame.symbols.iter().filter(|symbol| !symbol.file.is_empty() && symbol.line != 0) {
            files.entry(&symbol.file).or_insert((0, frame.module)).0 += stacks;
        }
    }
    let mut files = Vec::from_iter(files);
    files.sort_unstable_by_key(|&(path, (stacks, _))| (Reverse(stacks), path));

    let started = catalog.runs.iter().map(|run| run.started_at).max().filter(|&time| time > 0);
    let started = started.map(|time| SystemTime::UNIX_EPOCH + Duration::from_nanos(time));
    let mut room = MOST_BYTES;
    let found = files.into_iter().enumerate().filter_map(|(rank, (path, (_, module)))| {
        let build_id = if rank < MOST_ASKED_OF_SERVERS { &*catalog[module].build_id } else { "" };
        let source = finder.source(path, build_id, folders)?;
        room = room.checked_sub(source.text.len())?;
        Some((path, SourceText { newer: started.is_some() && source.modified > started, text: source.text }))
    });
    found.collect()
}
