//! The cache that all debuginfod clients share. An empty file in it says that no server had the file.

use std::env;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

const DEFAULT_MISS_SECONDS: u64 = 600;

pub struct Cache {
    pub folder: PathBuf,
}

impl Cache {
    pub fn from_environment() -> Option<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let old_place = || Some(env::home_dir()?.join(".debuginfod_client_cache")).filter(|path| path.is_dir());
        let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let folder = variable("DEBUGINFOD_CACHE_PATH").or_else(old_place);
        Some(Self { folder: folder.or_else(|| Some(caches()?.join("debuginfod_client")))? })
    }

    /// Whether the servers were asked for `entry` in vain so recently that it is no use to ask again.
    pub fn is_recent_miss(&self, entry: &Path) -> bool {
        let setting = fs::read_to_string(self.folder.join("cache_miss_s")).ok();
        let seconds = setting.and_then(|text| text.trim().parse().ok()).unwrap_or(DEFAULT_MISS_SECONDS);
        let age = entry.metadata().ok().filter(|file| file.len() == 0).and_then(|file| file.modified().ok());
        age.and_then(|time| time.elapsed().ok()).is_some_and(|age| age.as_secs() < seconds)
    }

    /// A temporary file beside `entry`. Persisting it as `entry` is atomic, so no client sees part of a file.
    pub fn draft(&self, entry: &Path) -> io::Result<NamedTempFile> {
        let folder = entry.parent().unwrap_or(&self.folder);
        fs::create_dir_all(folder)?;
        NamedTempFile::new_in(folder)
    }
}
