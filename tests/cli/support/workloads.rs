//! Builds tests/workloads once, and again when a source changes.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::Running;

pub fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workloads")
}

pub fn lock_file(name: &str) -> File {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(cache).and_then(|()| File::create(cache.join(name))).unwrap()
}

/// The folder that holds the programs.
pub fn built() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let lock = lock_file("workloads.lock");
        lock.lock().unwrap();
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("workloads");
        let (stamp, version) = (folder.join("version"), version());
        if !fs::read_to_string(&stamp).is_ok_and(|built| built == version) {
            Running::start(Command::new("sh").arg(sources().join("build")).arg(&folder)).finish().succeeds();
            fs::write(stamp, version).unwrap();
        }
        folder
    })
}

fn version() -> String {
    let mut files: Vec<PathBuf> = fs::read_dir(sources()).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let mut hasher = DefaultHasher::new();
    files.iter().for_each(|file| (file, fs::read(file).ok()).hash(&mut hasher));
    hasher.finish().to_string()
}
