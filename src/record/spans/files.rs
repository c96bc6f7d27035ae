//! The files whose code a target runs, as far as that can be known before it starts.

use crate::binary::Binary;
use crate::capture::{HOST, find_program, procfs};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MOST_FILES: usize = 1000;
const USUAL_FOLDERS: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

/// An ELF file, and the path by which the target knows it.
pub type CodeFile = (PathBuf, Binary);

fn open(path: &Path) -> Option<File> {
    // Opening a device has effects.
    path.is_file().then(|| File::open(path).ok())?
}

pub fn is_script(path: &Path) -> bool {
    let mut start = [0; 4];
    open(path).is_some_and(|mut file| file.read_exact(&mut start).is_ok() && start != *b"\x7fELF")
}

/// What the processes and their descendants have mapped.
pub fn of_processes(pids: &[u32]) -> impl Iterator<Item = CodeFile> {
    let (mut seen, mut links) = (FxHashSet::default(), Vec::new());
    for pid in procfs::with_descendants(pids) {
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        for (mapping, _) in procfs::mappings(&maps).filter(|(mapping, is_code)| *is_code && mapping.has_file()) {
            let path = PathBuf::from(OsStr::from_bytes(mapping.path));
            let link = format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.start, mapping.start + mapping.len);
            links.extend(seen.insert(format!("{:?} {path:?}", mapping.identity)).then_some((path, link)));
        }
    }
    links.into_iter().filter_map(|(path, link)| Some((path, Binary::open(open(link.as_ref())?).ok()?)))
}

/// The command's program, any program or library that its words name, and the libraries of those. So the program behind
/// `env`, `setpriv` or `sh -c` is found too. Nothing is run.
pub fn of_command(command: &[OsString]) -> impl Iterator<Item = CodeFile> {
    let preloaded = std::env::var_os("LD_PRELOAD");
    let words = command.iter().chain(&preloaded).flat_map(|word| {
        let parts = word.as_bytes().split(|byte| b" \t\n;&|()<>'\"`=:".contains(byte)).map(OsStr::from_bytes);
        parts.chain([word.as_os_str()]).filter(|part| !part.is_empty())
    });
    let mut pending = VecDeque::from_iter(words.flat_map(|word| find_program(word).into_iter().chain([word.into()])));
    let (mut seen, cache) = (FxHashSet::default(), fs::read("/etc/ld.so.cache").unwrap_or_default());
    let files = std::iter::from_fn(move || {
        loop {
            let Some(path) = fs::canonicalize(pending.pop_front()?).ok().filter(|it| seen.insert(it.clone())) else {
                continue;
            };
            if let Some(binary) = open(&path).and_then(|file| Binary::open(file).ok()) {
                pending.extend(libraries(&path, &binary, &cache));
                return Some((path, binary));
            }
        }
    });
    files.take(MOST_FILES)
}

/// Each place in which a loader may find a library that the file needs. `cache` is glibc's list of them.
fn libraries(path: &Path, binary: &Binary, cache: &[u8]) -> Vec<PathBuf> {
    let (needed, origin) = (binary.needed(), path.parent().unwrap_or(path).to_string_lossy());
    let lists = needed.search_paths.iter().map(|list| list.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin));
    // A small image may have no cache.
    let debian_folder = format!("/usr/lib/{}-linux-gnu", HOST.name);
    let lists = Vec::from_iter(lists.chain(std::env::var("LD_LIBRARY_PATH")).chain([debian_folder]));
    let folders = || lists.iter().flat_map(|list| list.split(':')).chain(USUAL_FOLDERS).map(Path::new);
    let cached = cache.split(|&byte| byte == 0).filter(|text| text.starts_with(b"/"));
    let cached = cached.map(|text| Path::new(OsStr::from_bytes(text)));
    let is_needed = |path: &&Path| needed.libraries.iter().any(|name| path.file_name() == Some(name.as_ref()));
    let in_folders = needed.libraries.iter().flat_map(|name| folders().map(move |folder| folder.join(name)));
    let by_path = needed.libraries.iter().filter(|name| name.contains('/')).map(PathBuf::from);
    in_folders.chain(by_path).chain(cached.filter(is_needed).map(PathBuf::from)).collect()
}
