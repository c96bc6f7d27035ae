//! The ELF files under the paths of `--symbols`, by build id.

use super::build_id::hex;
use crate::binary::open_binary;
use rustc_hash::FxHashMap;
use std::cell::{Cell, OnceCell};
use std::collections::VecDeque;
use std::path::PathBuf;

const ENTRY_LIMIT: usize = 1_000_000;

/// The folders are scanned once, when a file is first looked for.
#[derive(Default)]
pub struct Folders {
    roots: Vec<PathBuf>,
    index: OnceCell<FxHashMap<String, Vec<PathBuf>>>,
    pub problem: Cell<Option<String>>,
}

impl Folders {
    pub fn new(roots: &[PathBuf]) -> Self {
        Self { roots: roots.into(), ..Self::default() }
    }

    /// Whether any of the paths is a folder, and not a single file.
    pub fn has_folder(&self) -> bool {
        self.roots.iter().any(|root| root.is_dir())
    }

    pub fn find(&self, build_id: &str) -> &[PathBuf] {
        self.index.get_or_init(|| self.scan()).get(build_id).map_or(&[], Vec::as_slice)
    }

    /// Reads the build id of every file. Links to files are followed. Links to folders are not, since they can form a
    /// loop.
    fn scan(&self) -> FxHashMap<String, Vec<PathBuf>> {
        let mut index: FxHashMap<String, Vec<PathBuf>> = FxHashMap::default();
        let mut queue: VecDeque<_> = self.roots.iter().map(|root| (root.clone(), root.is_dir())).collect();
        let mut room = ENTRY_LIMIT;
        while let Some((path, is_folder)) = queue.pop_front() {
            if is_folder {
                let entries = path.read_dir().into_iter().flatten().flatten().take(room);
                let mut entries: Vec<_> =
                    entries.map(|entry| (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()))).collect();
                entries.sort();
                room -= entries.len();
                queue.extend(entries);
            } else if let Some(id) = open_binary(&path).and_then(|binary| binary.build_id().map(hex)) {
                index.entry(id).or_default().push(path);
            }
        }
        if room == 0 {
            self.problem.set(Some(format!("--symbols stopped after {ENTRY_LIMIT} files; name a smaller folder.")));
        }
        index
    }
}
