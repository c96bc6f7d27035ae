//! Finds the files that a recording mapped. A file is used only on evidence that it is the same one.

use super::features::{BuildId, Features};
use crate::binary::{Binary, DebugSearch, compat_vdso_of_kernel};
use crate::events::{FileIdentity, Mapping};
use crate::resolve::{CodeFile, Host, MapFile};
use crate::symbols::Finder;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// How a file here can be known to be the one that was recorded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Evidence {
    BuildId(BuildId),
    Inode { device: u64, inode: u64 },
    SameKernel { is_32_bit: bool },
    None,
}

/// A path, and what tells apart the files that had it.
type FileKey = (Box<[u8]>, Evidence);

/// The machine of a recording, as far as it can be found on this one.
pub struct RecordedHost {
    features: Features,
    /// Whether the recording was made on this machine. `None` if the file does not say, as an unfinished one does not.
    is_this_host: Option<bool>,
    is_this_kernel: bool,
    written_at: Option<SystemTime>,
    finder: Finder,
    files: FxHashMap<FileKey, Result<CodeFile, String>>,
}

impl RecordedHost {
    pub fn new(features: Features, is_this_kernel: bool, written_at: Option<SystemTime>, finder: Finder) -> Self {
        let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let is_this_host = (!features.host.is_empty()).then(|| features.host == name.trim_end());
        Self { features, is_this_host, is_this_kernel, written_at, finder, files: FxHashMap::default() }
    }

    fn is_vdso32(&self, mapping: &Mapping) -> bool {
        mapping.is_vdso()
            && self.features.processor().is_some_and(|processor| mapping.start < processor.compat_address_limit)
    }

    fn vdso_of_this_kernel(&self, is_32_bit: bool) -> Result<Binary, String> {
        let compat = || self.features.processor().and_then(compat_vdso_of_kernel).ok_or(NO_VDSO.into());
        if is_32_bit { compat() } else { own_vdso() }
    }

    fn evidence(&self, mapping: &Mapping) -> Evidence {
        let is_vdso32 = self.is_vdso32(mapping);
        let build_id = match mapping.identity {
            FileIdentity::BuildId(id) => BuildId::new(id),
            _ => self.features.build_id(if is_vdso32 { b"[vdso32]" } else { mapping.path }),
        };
        match (build_id, mapping.identity) {
            (Some(id), _) => Evidence::BuildId(id),
            _ if mapping.is_vdso() && self.is_this_kernel => Evidence::SameKernel { is_32_bit: is_vdso32 },
            (_, FileIdentity::Inode { major, minor, inode: inode @ 1.. }) if self.is_this_host != Some(false) => {
                Evidence::Inode { device: libc::makedev(major, minor), inode }
            }
            _ => Evidence::None,
        }
    }

    fn find(&self, mapping: &Mapping, evidence: Evidence) -> Result<CodeFile, String> {
        let path = Path::new(OsStr::from_bytes(mapping.path));
        let mut directories = Vec::new();
        let binary = match evidence {
            Evidence::BuildId(id) => {
                let has_id = |binary: &Binary| binary.build_id().and_then(BuildId::new) == Some(id);
                let local = match mapping.is_vdso() {
                    true if self.is_this_kernel => self.vdso_of_this_kernel(self.is_vdso32(mapping)),
                    true => Err("it is not from the running kernel".into()),
                    false => open(path).map(|(binary, _)| binary),
                };
                let local = local.and_then(|binary| has_id(&binary).then_some(binary).ok_or(OTHER_BUILD.into()));
                directories.extend(cache_entries(id));
                local.or_else(|cause| {
                    // Old versions of perf kept the file itself where newer ones keep a folder.
                    let cached =
                        directories.iter().flat_map(|entry| [entry.join("elf"), entry.join("vdso"), entry.clone()]);
                    let found = cached.filter_map(|path| open(&path).ok()).map(|(binary, _)| binary).find(has_id);
                    let found = found.or_else(|| id.spellings().find_map(|hex| self.finder.binary(&hex)));
                    found.ok_or(format!("{cause}, and ~/.debug has no copy; `perf archive` packs the recorded files"))
                })?
            }
            Evidence::Inode { device, inode } => {
                let (binary, metadata) = open(path)?;
                // Layered file systems show other devices than the kernel recorded, so the host's name can stand in.
                let is_same_disk = metadata.dev() == device || self.is_this_host == Some(true);
                let is_same = is_same_disk && metadata.ino() == inode && !self.changed_since_recording(&metadata);
                is_same.then_some(binary).ok_or(NOT_THE_SAME)?
            }
            Evidence::SameKernel { is_32_bit } => self.vdso_of_this_kernel(is_32_bit)?,
            Evidence::None => return Err(NO_EVIDENCE.into()),
        };
        let search = DebugSearch { path: path.into(), directories, roots: vec!["/".into()], files: Vec::new() };
        Ok(CodeFile { binary: Arc::new(binary), search })
    }

    /// A file that is built again often gets the same inode number. The inode's change time is only a last resort,
    /// since it also moves whenever any `perf record` links the file into its cache.
    fn changed_since_recording(&self, metadata: &Metadata) -> bool {
        let changed = match (metadata.created(), metadata.modified()) {
            (Ok(created), Ok(modified)) => created.max(modified),
            _ => SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32),
        };
        self.written_at.is_some_and(|time| changed > time)
    }
}

const NO_VDSO: &str = "the running kernel's copy cannot be read";
const OTHER_BUILD: &str = "the file here is another build";
const NOT_THE_SAME: &str = "the recording has no build id for it, and the file here is another one or has changed";
const NO_EVIDENCE: &str = "the recording has no build id to know it by; add --buildid-mmap to `perf record`";

impl Host for RecordedHost {
    fn open(&mut self, _tid: u32, mapping: &Mapping) -> Result<CodeFile, String> {
        let key = (mapping.path.into(), self.evidence(mapping));
        self.files.get(&key).cloned().unwrap_or_else(|| {
            let found = self.find(mapping, key.1);
            self.files.insert(key, found.clone());
            found
        })
    }

    fn perf_map(&mut self, pid: u32, _time: u64) -> Option<MapFile> {
        (self.is_this_host == Some(true)).then_some(MapFile {
            path: format!("/tmp/perf-{pid}.map").into(),
            owner: fs::metadata("/proc/self").ok()?.uid(),
            modified_after: None,
            created_before: self.written_at,
            clock: None,
        })
    }

    /// A jitdump file may have grown since the recording ended, so only its inode and its time of creation are checked.
    fn open_jitdump(&mut self, _tid: u32, mapping: &Mapping) -> Option<File> {
        let Evidence::Inode { device, inode } = self.evidence(mapping) else { return None };
        let (file, metadata) = open_regular(Path::new(OsStr::from_bytes(mapping.path))).ok()?;
        let is_same_disk = metadata.dev() == device || self.is_this_host == Some(true);
        let is_later = self.written_at.is_some_and(|limit| metadata.created().is_ok_and(|time| time > limit));
        (is_same_disk && metadata.ino() == inode && !is_later).then_some(file)
    }
}

/// Where perf may keep its copy of the file with this id.
pub fn cache_entries(id: BuildId) -> Vec<PathBuf> {
    let Some(home) = std::env::home_dir() else { return Vec::new() };
    id.spellings().map(|hex| home.join(".debug/.build-id").join(&hex[..2]).join(&hex[2..])).collect()
}

fn open(path: &Path) -> Result<(Binary, Metadata), String> {
    let (file, metadata) = open_regular(path)?;
    Ok((Binary::open(file).map_err(|error| error.to_string())?, metadata))
}

/// The recording chooses the path. Opening a device can have effects, and a FIFO would block.
fn open_regular(path: &Path) -> Result<(File, Metadata), String> {
    let cause = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => "it is not on this machine".to_owned(),
        _ if error.raw_os_error() == Some(libc::EMFILE) => "too many files are open (raise `ulimit -n`)".to_owned(),
        _ => format!("it cannot be opened: {error}"),
    };
    if !path.metadata().map_err(cause)?.is_file() {
        return Err("it is not a regular file".into());
    }
    let file =
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).map_err(cause)?;
    let metadata = file.metadata().map_err(cause)?;
    Ok((file, metadata))
}

fn own_vdso() -> Result<Binary, String> {
    let read = || {
        let maps = fs::read_to_string("/proc/self/maps").ok()?;
        let mut bounds = maps.lines().find(|line| line.ends_with(" [vdso]"))?.split([' ', '-']);
        let mut bound = || u64::from_str_radix(bounds.next()?, 16).ok();
        let (start, end) = (bound()?, bound()?);
        let mut bytes = vec![0; end.checked_sub(start)? as usize];
        File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
        Binary::from_bytes(bytes).ok()
    };
    read().ok_or(NO_VDSO.into())
}
