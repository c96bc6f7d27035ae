//! Finds source files.

use super::debuginfod::Artifact;
use super::finder::Finder;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

const SIZE_LIMIT: u64 = 64 << 20;

/// The text of a source file.
pub struct Source {
    pub text: String,
    /// When it was last changed. That is known only for a file at its recorded path, since a copy's time says nothing.
    pub modified: Option<SystemTime>,
}

/// Reads only a regular file of a sane size. The recording chooses the path, which may be a device, a FIFO or an
/// endless file of /proc.
fn read(path: &Path) -> Option<Source> {
    let metadata = path.metadata().ok().filter(|file| file.is_file() && (1..=SIZE_LIMIT).contains(&file.len()))?;
    Some(Source { text: encoding_rs::UTF_8.decode(&fs::read(path).ok()?).0.into(), modified: metadata.modified().ok() })
}

impl Finder {
    /// Tries ever shorter ends of `file` under each of `folders`, then `file` itself, then the servers.
    pub fn source(&self, file: &str, build_id: &str, folders: &[PathBuf]) -> Option<Source> {
        let copy = |path: PathBuf| Some(Source { modified: None, ..read(&path)? });
        let parts: Vec<_> = Path::new(file).components().filter(|part| *part != Component::RootDir).collect();
        let ends = (0..parts.len()).map(|first| parts[first..].iter().collect::<PathBuf>());
        let mut moved = ends.flat_map(|end| folders.iter().map(move |folder| folder.join(&end)));
        let served = || copy(self.fetch(build_id, Artifact::Source(Some(file).filter(|file| file.starts_with('/'))?))?);
        moved.find_map(copy).or_else(|| read(file.as_ref())).or_else(served)
    }
}
