//! Gives `resolve` the files, memory and command lines of running processes.

use super::attention::Attention;
use super::process_memory::ProcessMemory;
use crate::binary::{Binary, DebugSearch, compat_vdso_in, compat_vdso_of_kernel};
use crate::capture::{HOST, Target, procfs, system};
use crate::events::{FileIdentity, Mapping};
use crate::resolve::{CodeFile, CodeMappings, CommandLine, DataMapping, Host, MapFile};
use crate::runtimes::vm::LiveMemory;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const LONGEST_COMMAND: usize = 32 << 10;
/// A mapping this large has its unwind tables read at once. They take so long to read that deep stacks could fill the
/// buffer meanwhile, whereas stacks are few and shallow while the loader is still at work.
const LARGE_CODE: u64 = 8 << 20;
const LARGEST_VDSO: u64 = 1 << 20;
const SANDBOXES_REMEMBERED: usize = 8;

struct OpenFile {
    code: CodeFile,
    /// While this is open, no other file can get its inode. The file can still be written over, which `version` shows.
    handle: File,
    version: (u64, i64, i64),
}

fn version(metadata: &Metadata) -> (u64, i64, i64) {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

/// The running machine, as the resolver sees it. Each mapped file is opened once and kept open.
pub struct LiveHost {
    target: Target,
    files: FxHashMap<(u32, u32, u64), OpenFile>,
    vdso: Option<CodeFile>,
    compat_vdso: Option<CodeFile>,
    has_asked_for_compat_vdso: bool,
    /// Handles that keep a sandbox's folders within reach, by device and inode.
    folders: FxHashMap<(u64, u64), File>,
    /// Threads that see other mounts than we do. A process that is gone may have shared them.
    sandboxed: Vec<u32>,
    pub attention: Attention,
}

/// Opens a path only if it is a regular file. The target chooses these paths, and opening a device or a FIFO has
/// effects, so this looks first through `O_PATH`, and then opens the very file that it saw.
fn open_regular(path: &Path) -> io::Result<File> {
    let handle = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)?;
    if handle.metadata()?.is_file() { File::open(path_of(&handle)) } else { Err(io::ErrorKind::NotFound.into()) }
}

fn path_of(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

fn is_same_file(file: &File, identity: FileIdentity) -> bool {
    let by_stat = |stat: Metadata| {
        identity
            == FileIdentity::Inode { major: libc::major(stat.dev()), minor: libc::minor(stat.dev()), inode: stat.ino() }
    };
    file.metadata().is_ok_and(by_stat) || system::identity_when_mapped(file) == Some(identity)
}

/// Splits a mapping from its path, so that it borrows nothing from the text that it was parsed from.
fn with_path_apart(Mapping { start, len, offset, path, identity }: Mapping) -> Option<(Mapping<'static>, Vec<u8>)> {
    let FileIdentity::Inode { major, minor, inode } = identity else { return None };
    let identity = FileIdentity::Inode { major, minor, inode };
    Some((Mapping { start, len, offset, path: b"", identity }, path.to_vec()))
}

fn under_root_of(tid: u32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{tid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}

impl LiveHost {
    pub fn new(target: Target) -> Self {
        let (files, vdso, compat_vdso, folders, sandboxed, attention) = Default::default();
        Self { target, files, vdso, compat_vdso, has_asked_for_compat_vdso: false, folders, sandboxed, attention }
    }

    /// Opens the C library and the loader that we run with ourselves. Most commands use the same two.
    pub fn open_own_c_library(&mut self) -> Vec<CodeFile> {
        let maps = fs::read("/proc/self/maps").unwrap_or_default();
        let is_wanted = |name: &[u8]| name.starts_with(b"libc.so") || name.starts_with(b"ld-");
        let wanted = procfs::mappings(&maps).filter(|(mapping, is_code)| *is_code && is_wanted(mapping.file_name()));
        wanted.filter_map(|(mapping, _)| self.open(std::process::id(), &mapping).ok()).collect()
    }

    /// A file of /proc/TID, unless it is empty or the thread has left the target.
    fn read_about(&self, tid: u32, name: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(system::page_size());
        // Through `take`, so that the file is not asked for its size, which /proc does not know.
        File::open(format!("/proc/{tid}/{name}")).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
        (!bytes.is_empty() && self.target.still_holds(tid)).then_some(bytes)
    }

    /// Tries every way to reach a mapped file, and takes only the file with the mapping's inode. The error says why
    /// none worked.
    fn find(&self, tid: u32, mapping: &Mapping, path: &Path) -> Result<File, String> {
        let mapped = format!("/proc/{tid}/map_files/{:x}-{:x}", mapping.start, mapping.start + mapping.len);
        let direct = [under_root_of(tid, path), path.into(), mapped.into(), format!("/proc/{tid}/exe").into()];
        let through_others = self.sandboxed.iter().map(|&other| under_root_of(other, path));
        // A library loaded from a memfd has no path, but its descriptor is usually still open. The descriptor of our
        // own preloaded library is open in this process.
        let descriptors = ["/proc/self/fd".into(), format!("/proc/{tid}/fd")].into_iter().map(fs::read_dir);
        let descriptors = descriptors.flatten().flatten().flatten().map(|entry| entry.path());
        let by_descriptor = descriptors.filter(|link| {
            fs::read_link(link)
                .is_ok_and(|to| Mapping::without_deleted_suffix(to.as_os_str().as_bytes()) == mapping.path)
        });
        let mut cause = "it was deleted, replaced or unmounted before it could be opened";
        for (index, candidate) in direct.into_iter().chain(through_others).chain(by_descriptor).enumerate() {
            match open_regular(&candidate) {
                Ok(file) if is_same_file(&file, mapping.identity) => return Ok(file),
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => cause = TOO_MANY_FILES,
                Err(error) if index == 1 && error.kind() == io::ErrorKind::PermissionDenied => {
                    cause = "we may not read it; run wallprof as root";
                }
                _ => {}
            }
        }
        Err(cause.into())
    }

    /// A lasting path to the thread's `folder`, unless that is the same as ours.
    fn keep_if_foreign(&mut self, tid: u32, folder: &Path) -> Option<PathBuf> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|stat| (stat.dev(), stat.ino()));
        let theirs = under_root_of(tid, folder);
        let key = identity(&theirs).filter(|&key| identity(folder) != Some(key))?;
        let handle = OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(theirs).ok()?;
        Some(path_of(self.folders.entry(key).or_insert(handle)))
    }

    fn debug_search(&mut self, tid: u32, path: &Path) -> DebugSearch {
        let mut search = DebugSearch { path: path.into(), roots: vec!["/".into()], ..DebugSearch::default() };
        search.roots.extend(self.keep_if_foreign(tid, Path::new("/")));
        search.directories.extend(path.parent().and_then(|folder| self.keep_if_foreign(tid, folder)));
        if (search.roots.len() > 1 || !search.directories.is_empty()) && !self.sandboxed.contains(&tid) {
            self.sandboxed.insert(0, tid);
            self.sandboxed.truncate(SANDBOXES_REMEMBERED);
        }
        search
    }

    /// Reads our own vDSO, since all 64-bit processes have the same one.
    fn vdso(&mut self) -> Option<CodeFile> {
        if self.vdso.is_none() {
            self.vdso = Binary::from_bytes(system::own_vdso()?).ok().map(without_path);
        }
        self.vdso.clone()
    }

    /// All 32-bit processes share another. The thread that mapped it may be gone already.
    fn compat_vdso(&mut self, tid: u32, mapping: &Mapping) -> Option<CodeFile> {
        if self.compat_vdso.is_none() {
            let mut bytes = vec![0; mapping.len.min(LARGEST_VDSO) as usize];
            let is_read = system::read_memory(tid, mapping.start, &mut bytes) == bytes.len();
            let mut binary = compat_vdso_in(bytes).filter(|_| is_read);
            if binary.is_none() && !std::mem::replace(&mut self.has_asked_for_compat_vdso, true) {
                binary = compat_vdso_of_kernel(HOST);
            }
            self.compat_vdso = binary.map(without_path);
        }
        self.compat_vdso.clone()
    }
}

fn without_path(binary: Binary) -> CodeFile {
    CodeFile { binary: Arc::new(binary), search: DebugSearch { roots: vec!["/".into()], ..DebugSearch::default() } }
}

const TOO_MANY_FILES: &str = "too many files are open; raise `ulimit -n`";

impl Host for LiveHost {
    fn open(&mut self, tid: u32, mapping: &Mapping) -> Result<CodeFile, String> {
        if mapping.is_vdso() {
            let is_compat = mapping.start < HOST.compat_address_limit;
            let vdso = if is_compat { self.compat_vdso(tid, mapping) } else { self.vdso() };
            return vdso.ok_or_else(|| "neither the process nor the kernel gave a copy of it".into());
        }
        let FileIdentity::Inode { major, minor, inode } = mapping.identity else {
            return Err("the kernel did not say which file it is".into());
        };
        if let Some(known) = self.files.get(&(major, minor, inode))
            && known.handle.metadata().is_ok_and(|metadata| version(&metadata) == known.version)
        {
            return Ok(known.code.clone());
        }
        let path = Path::new(OsStr::from_bytes(mapping.path));
        self.attention.note_news(system::now());
        let file = self.find(tid, mapping, path).inspect_err(|_| self.attention.note_miss())?;
        let handle = file.try_clone().map_err(|_| TOO_MANY_FILES)?;
        let version = version(&handle.metadata().map_err(|error| error.to_string())?);
        let binary = Arc::new(Binary::open(file).map_err(|error| error.to_string())?);
        if mapping.len >= LARGE_CODE {
            binary.load_unwind_tables();
        }
        let code = CodeFile { binary, search: self.debug_search(tid, path) };
        self.files.insert((major, minor, inode), OpenFile { code: code.clone(), handle, version });
        Ok(code)
    }

    fn read_memory(&mut self, tid: u32, address: u64, buffer: &mut [u8]) -> usize {
        system::read_memory(tid, address, buffer)
    }

    fn live_memory(&self) -> Option<&'static dyn LiveMemory> {
        Some(&ProcessMemory)
    }

    fn code_mappings(&mut self, tid: u32) -> Option<CodeMappings> {
        let read_at = system::now();
        let maps = self.read_about(tid, "maps")?;
        let code = procfs::mappings(&maps).filter(|(_, is_code)| *is_code);
        Some(CodeMappings { mappings: code.filter_map(|(mapping, _)| with_path_apart(mapping)).collect(), read_at })
    }

    fn data_mapping(&mut self, tid: u32, address: u64) -> Option<DataMapping> {
        let maps = self.read_about(tid, "maps")?;
        let (line, Mapping { start, len, offset, path, identity }) =
            maps.split(|&byte| byte == b'\n').find_map(|line| {
                let (mapping, _) = procfs::mappings(line).next()?;
                (address.wrapping_sub(mapping.start) < mapping.len).then_some((line, mapping))
            })?;
        let FileIdentity::Inode { major, minor, inode } = identity else { return None };
        let is_shared = line.split(|&byte| byte == b' ').nth(1)?.ends_with(b"s");
        // Memory without a file counts as a deleted one, and all such have the same path.
        let path = (path.starts_with(b"/") && line.ends_with(path)).then(|| String::from_utf8_lossy(path).into());
        let shared = is_shared.then_some((libc::makedev(major, minor), inode));
        Some(DataMapping { start, end: start + len, offset, shared, path })
    }

    fn program_headers(&mut self, tid: u32) -> Option<(Mapping<'static>, Vec<u8>)> {
        let (maps, program) = (self.read_about(tid, "maps")?, fs::read_link(format!("/proc/{tid}/exe")).ok()?);
        let program = Mapping::without_deleted_suffix(program.as_os_str().as_bytes());
        let mut mappings = procfs::mappings(&maps).map(|(mapping, _)| mapping);
        with_path_apart(mappings.find(|mapping| mapping.path == program && mapping.offset == 0)?)
    }

    fn perf_map(&mut self, pid: u32, time: u64) -> Option<MapFile> {
        self.attention.note_news(system::now());
        let folder = Path::new("/tmp");
        super::perf_map::locate(pid, self.keep_if_foreign(pid, folder).as_deref().unwrap_or(folder), time)
    }

    fn open_jitdump(&mut self, tid: u32, mapping: &Mapping) -> Option<File> {
        self.find(tid, mapping, Path::new(OsStr::from_bytes(mapping.path))).ok()
    }

    fn note_exec(&mut self, pid: u32) {
        // A namespace's link reads `mnt:[INODE]`, which is cheaper than following it.
        let link = fs::read_link(format!("/proc/{pid}/ns/mnt")).unwrap_or_default();
        let inode = link.to_str().and_then(|link| link.strip_prefix("mnt:[")?.strip_suffix(']')?.parse().ok());
        self.attention.note_exec(inode, system::now());
    }

    fn cgroup(&mut self, pid: u32) -> Option<String> {
        let listing = self.read_about(pid, "cgroup")?;
        let listing = String::from_utf8_lossy(&listing);
        let path_in = |wanted: &str| {
            let mut hierarchies = listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            hierarchies.find(|(names, _)| names.split(',').any(|name| name == wanted)).map(|(_, path)| path)
        };
        // Where version 1 is in use, the unified hierarchy has every process at its root.
        let paths = ["", "name=systemd", "cpu"].into_iter().filter_map(path_in);
        paths.min_by_key(|&path| path == "/").map(|path| path.trim_end_matches(" (deleted)").into())
    }

    fn command_line(&mut self, pid: u32) -> Option<CommandLine> {
        let bytes = self.read_about(pid, "cmdline")?;
        let bytes = procfs::without_environment(pid, &bytes);
        Some(CommandLine::parse(&bytes[..bytes.len().min(LONGEST_COMMAND)], system::now()))
    }
}
