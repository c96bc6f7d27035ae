//! Which module is the program of a process.

use crate::profile::Catalog;
use regex::Regex;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// For bytes that are not UTF-8, a process's `executable` may have `\xff` where its module's path has U+FFFD.
static INVALID_BYTES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\\x[89a-f][0-9a-f]|\x{fffd})+").expect("the pattern is fixed"));

/// For each process, the path of its executable as the catalog's modules spell it.
pub fn module_paths(catalog: &Catalog) -> Vec<&str> {
    let key = |path| INVALID_BYTES.replace_all(path, "\u{fffd}");
    let lossy = catalog.modules.iter().map(|module| module.path.as_str()).filter(|path| path.contains('\u{fffd}'));
    let lossy: FxHashMap<_, _> = lossy.map(|path| (key(path), path)).collect();
    let executables = catalog.processes.iter().map(|process| process.executable.as_str());
    executables
        .map(|path| if lossy.is_empty() { path } else { lossy.get(&key(path)).copied().unwrap_or(path) })
        .collect()
}
