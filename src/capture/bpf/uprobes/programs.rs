//! Decides which probes each process gets, and keeps them for as long as its program runs.

use super::links::{self, Linker, Moment, Point};
use super::{Role, Sites, UprobeRequest};
use crate::capture::{procfs, system};
use crate::events::Mapping;
use aya::maps::{HashMap, MapData};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

/// Flags of a cookie, as in probes/layout.h.
const COUNTED: u64 = 8;
const HOLDS: u64 = 16;

pub enum Finding {
    /// Probes see the heap of this process's program.
    Covered(u32),
    Missed(String),
}

/// Each with its time.
pub type Findings = Arc<Mutex<VecDeque<(u64, Finding)>>>;

/// Device, inode, and when it last changed.
type FileKey = (u64, u64, i64, i64);

fn key_of(metadata: &Metadata) -> FileKey {
    (metadata.dev(), metadata.ino(), metadata.mtime(), metadata.mtime_nsec())
}

struct Program {
    serial: u32,
    probes_heap: bool,
    files: FxHashSet<FileKey>,
    links: Vec<OwnedFd>,
}

pub struct Programs {
    request: UprobeRequest,
    linker: Linker,
    /// The serial of each program, for the probes.
    serials: HashMap<MapData, u32, u32>,
    held_threads: HashMap<MapData, u32, u32>,
    programs: FxHashMap<u32, Program>,
    sites: FxHashMap<FileKey, Arc<Sites>>,
    last_serial: u32,
    pub findings: Findings,
    pub has_matched: bool,
}

fn is_loader(mapping: &Mapping) -> bool {
    mapping.path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"ld-"))
}

fn name_of(pid: u32) -> String {
    procfs::status_field(pid, "Name").unwrap_or_else(|| format!("process {pid}"))
}

impl Programs {
    pub fn new(
        request: UprobeRequest,
        linker: Linker,
        serials: HashMap<MapData, u32, u32>,
        held_threads: HashMap<MapData, u32, u32>,
    ) -> Self {
        let (programs, sites, findings) = Default::default();
        Self { request, linker, serials, held_threads, programs, sites, findings, last_serial: 0, has_matched: false }
    }

    fn tell(&self, finding: Finding) {
        if let Ok(mut findings) = self.findings.lock() {
            findings.push_back((system::now(), finding));
        }
    }

    pub fn missed(&self, pid: u32, what: &str) {
        self.tell(Finding::Missed(format!("{}: {what}", name_of(pid))));
    }

    fn sites_of(&mut self, link: &str, path: &Path) -> std::io::Result<(File, FileKey, Arc<Sites>)> {
        // Opening a device has effects.
        if !fs::metadata(link)?.is_file() {
            return Err(std::io::ErrorKind::NotFound.into());
        }
        let file = File::open(link)?;
        let (key, copy) = (key_of(&file.metadata()?), file.try_clone()?);
        let sites = self.sites.entry(key).or_insert_with(|| Arc::new((self.request.find_sites)(copy, path)));
        Ok((file, key, sites.clone()))
    }

    /// Whether the runtime library has, or is about to have, the allocations of this process.
    fn runtime_sees_heap(&mut self, pid: u32) -> bool {
        let read = |name| fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
        let (environment, maps, link) = (read("environ"), read("maps"), format!("/proc/{pid}/exe"));
        let has = |start: &[u8]| environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(start));
        let maps_any = |test: fn(&Mapping) -> bool| procfs::mappings(&maps).any(|(mapping, _)| test(&mapping));
        // A program that sets its title writes over its environment, so its children are known by their mappings.
        let is_connected = has(b"WALLPROF_RUNTIME=") || maps_any(|mapping| mapping.path == b"/memfd:wallprof");
        let is_preloaded =
            maps_any(|mapping| mapping.is_runtime_library()) || (has(b"LD_PRELOAD=/proc/") && maps_any(is_loader));
        is_connected
            && self.sites_of(&link, &fs::read_link(&link).unwrap_or_default()).map_or(true, |(_, _, executable)| {
                let has_malloc = executable.allocator.iter().any(|site| site.1 == Role::Malloc);
                executable.has_runtime || (is_preloaded && !has_malloc)
            })
    }

    /// The process is new, or runs a new program. `may_have_runtime` is false for one that we did not launch.
    pub fn begin(&mut self, pid: u32, may_have_runtime: bool) {
        self.end(pid);
        let probes_heap = self.request.heap.is_some() && !(may_have_runtime && self.runtime_sees_heap(pid));
        if !probes_heap && self.request.calls.is_none() {
            return;
        }
        self.last_serial += 1;
        if self.serials.insert(pid, self.last_serial, 0).is_err() {
            return self.missed(pid, "no uprobes, since too many processes have them");
        }
        let (files, links) = Default::default();
        self.programs.insert(pid, Program { serial: self.last_serial, probes_heap, files, links });
        self.probe_new_files(pid);
    }

    /// Whether the process must stay traced. ptrace breaks debuggers and sanitizers, so it is used only where needed.
    pub fn needs_tracing(&self, pid: u32) -> bool {
        self.request.traces_all || self.programs.contains_key(&pid)
    }

    pub fn has_probed(&self) -> bool {
        self.last_serial > 0
    }

    /// Whether a probe sent the signal that stopped this thread.
    pub fn take_hold(&mut self, tid: u32) -> bool {
        self.held_threads.remove(&tid).is_ok()
    }

    pub fn probe_new_files(&mut self, pid: u32) {
        let Some(mut program) = self.programs.remove(&pid) else { return };
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        for (mapping, is_code) in procfs::mappings(&maps) {
            if !is_code || !mapping.has_file() || mapping.is_runtime_library() {
                continue;
            }
            let link = format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.start, mapping.start + mapping.len);
            let path = Path::new(OsStr::from_bytes(mapping.path));
            match self.sites_of(&link, path) {
                Ok((file, key, sites)) if program.files.insert(key) => {
                    let refusal = self.probe_file(pid, &mut program, &file, &sites);
                    for problem in refusal.iter().chain(&sites.problem) {
                        self.missed(pid, &format!("in {}, {problem}", path.display()));
                    }
                }
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    self.missed(pid, &format!("no uprobes in {}: {error}", path.display()));
                }
                _ => {}
            }
        }
        self.programs.insert(pid, program);
    }

    /// Says what the kernel refused.
    fn probe_file(&mut self, pid: u32, program: &mut Program, file: &File, sites: &Sites) -> Option<String> {
        let allocator = if program.probes_heap { &sites.allocator[..] } else { &[] };
        let serial = u64::from(program.serial) << 32;
        let mut entries = BTreeMap::new();
        let roles = allocator.iter().map(|&(offset, role)| (offset, role as u64));
        let counted = sites.counted.iter().map(|&offset| (offset, COUNTED));
        for (offset, flags) in roles.chain(counted).chain(sites.library_hook.map(|offset| (offset, HOLDS))) {
            *entries.entry(offset).or_insert(serial) |= flags;
        }
        let returns: Vec<Point> =
            allocator.iter().filter(|site| site.1 != Role::Free).map(|site| (site.0, serial)).collect();
        // Returns first, so that a running thread never enters the allocator and is not seen to leave.
        let mut results = self.linker.link(file, pid, Moment::Return, &returns);
        results.extend(self.linker.link(file, pid, Moment::Entry, &Vec::from_iter(entries)));
        let mut errors = Vec::new();
        program.links.extend(results.into_iter().filter_map(|result| result.map_err(|error| errors.push(error)).ok()));
        errors.retain(|error| error.raw_os_error() != Some(libc::ESRCH));
        self.has_matched |= !sites.counted.is_empty() || sites.problem.is_some();
        if errors.is_empty() && allocator.iter().any(|site| site.1 == Role::Malloc) {
            self.tell(Finding::Covered(pid));
        }
        errors.first().map(|first| format!("the kernel refused {} of the uprobes: {first}", errors.len()))
    }

    pub fn end(&mut self, pid: u32) {
        if let Some(program) = self.programs.remove(&pid) {
            let _ = self.serials.remove(&pid);
            links::close_in_background(program.links);
        }
    }

    pub fn end_all(&mut self) {
        links::close_in_background(self.programs.drain().flat_map(|(_, program)| program.links).collect());
    }
}
