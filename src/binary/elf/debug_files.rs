//! Finds the files that hold a binary's debug information.

use std::ffi::OsStr;
use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::file::Binary;
use super::headers::string_at;

const DEBUG_DIRECTORY: &str = "usr/lib/debug";

/// Where to look for a binary's debug files.
#[derive(Clone, Default, Debug)]
pub struct DebugSearch {
    /// The binary's path as the target saw it.
    pub path: PathBuf,
    /// Ways to reach the binary's own folder.
    pub directories: Vec<PathBuf>,
    /// Prefixes under which absolute paths are tried.
    pub roots: Vec<PathBuf>,
    /// Files to try before any other.
    pub files: Vec<PathBuf>,
}

/// A separate file with a binary's symbols or DWARF, and where it was found.
pub struct DebugFile {
    pub binary: Binary,
    pub path: PathBuf,
}

impl DebugSearch {
    /// The separate debug file, found by build id or `.gnu_debuglink`.
    pub(in crate::binary) fn debug_file(&self, binary: &Binary, problems: &mut Vec<String>) -> Option<DebugFile> {
        let mut candidates = self.by_build_id(binary.build_id().unwrap_or_default());
        let link = binary.read_named(".gnu_debuglink").unwrap_or_default();
        let name = string_at(&link, 0);
        // The link holds a name, padding to four bytes, and the debug file's CRC-32.
        let checksum = link.get((name.len() + 1).next_multiple_of(4)..).and_then(<[u8]>::first_chunk);
        if let Some(name) = Path::new(OsStr::from_bytes(name)).file_name() {
            candidates.extend(self.beside(name.as_ref()));
            candidates.extend(self.beside(&Path::new(".debug").join(name)));
            candidates
                .extend(self.under_roots(&Path::new(DEBUG_DIRECTORY).join(relative(&self.path.with_file_name(name)))));
        }
        let mut mismatch = None;
        for path in candidates {
            let Some(candidate) = open(&path) else { continue };
            // A link may have the binary's own name, and then finds the binary first.
            let adds = |name| candidate.section(name).is_some() && binary.section(name).is_none();
            if ![".debug_info", ".symtab", ".debug_frame"].into_iter().any(adds) {
                continue;
            }
            let matches = match (binary.build_id(), candidate.build_id()) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => checksum.is_some_and(|expected| crc(&candidate) == Some(u32::from_le_bytes(*expected))),
            };
            if matches {
                return Some(DebugFile { binary: candidate, path });
            }
            mismatch = path.file_name().map(OsStr::to_owned);
        }
        problems.extend(
            mismatch
                .map(|name| format!("The debug file {} is from another build, so it was not used.", name.display())),
        );
        None
    }

    /// The file named by `.debug_sup` or `.gnu_debugaltlink`, which holds what several debug files share.
    pub(in crate::binary) fn supplement(
        &self,
        owner: &Binary,
        owner_path: Option<&Path>,
        problems: &mut Vec<String>,
    ) -> Option<Binary> {
        let link = owner.supplement_link()?;
        let (name, build_id) = (Path::new(OsStr::from_bytes(&link.name)), &link.id[..]);
        let mut candidates = self.by_build_id(build_id);
        if name.is_absolute() {
            candidates.extend(self.under_roots(name));
        } else if let Some(owner) = owner_path {
            candidates.push(owner.with_file_name(name));
            candidates.extend(owner.canonicalize().map(|owner| owner.with_file_name(name)));
        } else {
            candidates.extend(self.beside(name));
        }
        let found = candidates.iter().filter_map(|path| open(path)).find(|file| file.build_id() == Some(build_id));
        if found.is_none() {
            problems.push(format!(
                "The shared debug file {} is missing, so some inlined functions are not shown.",
                name.display()
            ));
        }
        found
    }

    /// Files that may be the `.dwo` called `name`, compiled in `directory`.
    pub(in crate::binary) fn split_files(&self, directory: &Path, name: &Path) -> impl Iterator<Item = Binary> {
        let compiled = directory.join(name);
        let mut candidates = if compiled.is_absolute() { self.under_roots(&compiled) } else { self.beside(&compiled) };
        candidates.extend(name.file_name().into_iter().flat_map(|name| self.beside(name.as_ref())));
        candidates.into_iter().filter_map(|path| open(&path))
    }

    /// The `.dwp` that packs all of the binary's `.dwo` files.
    pub(in crate::binary) fn package(&self) -> Option<Binary> {
        let mut name = self.path.file_name()?.to_owned();
        name.push(".dwp");
        self.beside(name.as_ref()).iter().find_map(|path| open(path))
    }

    fn by_build_id(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let Some((first, rest)) = build_id.split_first() else { return Vec::new() };
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        let installed = self.under_roots(format!("{DEBUG_DIRECTORY}/.build-id/{first:02x}/{rest}.debug").as_ref());
        [self.files.clone(), installed].concat()
    }

    /// The places at which a file of this name would be in the binary's own folder.
    fn beside(&self, name: &Path) -> Vec<PathBuf> {
        let by_path = self.path.parent().map(|folder| self.under_roots(folder)).unwrap_or_default();
        self.directories.iter().chain(&by_path).map(|folder| folder.join(name)).collect()
    }

    fn under_roots(&self, path: &Path) -> Vec<PathBuf> {
        self.roots.iter().map(|root| root.join(relative(path))).collect()
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// Opens only a regular file, because the target chooses these paths: opening a device can have effects, and a FIFO
/// would block.
pub fn open(path: &Path) -> Option<Binary> {
    if !path.metadata().ok()?.is_file() {
        return None;
    }
    Binary::open(OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?).ok()
}

fn crc(file: &Binary) -> Option<u32> {
    let mut hasher = crc32fast::Hasher::new();
    let mut input = file.source.cursor(0).take(file.source.len().min(4 * super::source::SIZE_LIMIT));
    let mut buffer = vec![0; 64 << 10];
    loop {
        match input.read(&mut buffer).ok()? {
            0 => return Some(hasher.finalize()),
            count => hasher.update(&buffer[..count]),
        }
    }
}
