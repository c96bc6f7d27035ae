//! Decides which probes each process gets, and keeps them for as long as its program runs.

use super::super::layout::{AT_STACK_CHECK, COUNTED, HOLDS};
use super::go::ReasonTables;
use super::links::{self, Linker, Moment, Point};
use super::seccomp;
use super::span_sites::SiteTable;
use crate::capture::uprobe_request::{GoProbe, Role, Sites, UprobeRequest};
use crate::capture::{SpanSite, procfs, system};
use crate::events::{Mapping, SpanStep};
use aya::maps::{HashMap, MapData};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

const UNSAFE_RETURN_PROBES: &str = "its allocator gets no uprobes, since on this kernel they kill a program that uses \
                                    seccomp; use Linux 6.14 or later, or an updated 6.12";

/// Something that the recorder must know to say how complete the recording is.
pub enum Finding {
    /// Probes see the heap of this process's program.
    Covered(u32),
    /// They see what its Go code allocates.
    CoveredGo(u32),
    Missed(String),
}

/// The findings that the recorder has yet to take, each with its time.
pub type Findings = Arc<Mutex<VecDeque<(u64, Finding)>>>;

/// Identifies a file by its device, its inode, and when it last changed.
type FileKey = (u64, u64, i64, i64);

fn key_of(metadata: &Metadata) -> FileKey {
    (metadata.dev(), metadata.ino(), metadata.mtime(), metadata.mtime_nsec())
}

/// The probes of one process, until it ends or calls `exec`.
struct Program {
    /// It is in each probe's cookie, so that the probes of the process's last program can be told apart and ignored.
    serial: u32,
    probes_heap: bool,
    files: FxHashSet<FileKey>,
    links: Vec<OwnedFd>,
}

/// All processes that have probes.
pub struct Programs {
    request: UprobeRequest,
    linker: Linker,
    /// The probes' table of each process's current serial.
    serials: HashMap<MapData, u32, u32>,
    held_threads: HashMap<MapData, u32, u32>,
    programs: FxHashMap<u32, Program>,
    sites: FxHashMap<FileKey, Arc<Sites>>,
    /// The places that `probe_return` has found in each file. Later processes get them from the start.
    return_sites: FxHashMap<FileKey, Vec<Arc<[SpanSite]>>>,
    last_serial: u32,
    may_probe_returns: bool,
    /// Processes that must not be traced, since their leak checker will trace them itself.
    pub self_tracing: FxHashSet<u32>,
    pub findings: Findings,
    pub reason_tables: ReasonTables,
    /// Some function has matched the pattern of `--calls`.
    pub has_matched: bool,
    pub span_sites: SiteTable,
    /// The indexes of the patterns of `--spans` that have matched.
    pub matched_spans: FxHashSet<usize>,
}

/// When a program starts, the only file beside its executable is its loader, whatever that is called.
fn has_loader(maps: &[u8]) -> bool {
    let files = procfs::mappings(maps).filter(|(mapping, is_code)| *is_code && mapping.has_file());
    let paths = FxHashSet::from_iter(files.map(|(mapping, _)| mapping.path));
    let is_loader = |path: &[u8]| path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"ld-"));
    paths.len() > 1 || paths.into_iter().any(is_loader)
}

fn link_to(pid: u32, mapping: &Mapping) -> String {
    format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.start, mapping.start + mapping.len)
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
        let may_probe_returns = request.heap.is_some() && seccomp::return_probes_are_safe();
        let (programs, sites, findings, self_tracing) = Default::default();
        Self {
            request,
            linker,
            serials,
            held_threads,
            programs,
            sites,
            findings,
            may_probe_returns,
            self_tracing,
            reason_tables: ReasonTables::default(),
            return_sites: FxHashMap::default(),
            last_serial: 0,
            has_matched: false,
            span_sites: SiteTable::default(),
            matched_spans: FxHashSet::default(),
        }
    }

    fn tell(&self, finding: Finding) {
        if let Ok(mut findings) = self.findings.lock() {
            findings.push_back((system::now(), finding));
        }
    }

    pub fn missed(&self, pid: u32, what: &str) {
        self.tell(Finding::Missed(format!("{}: {what}", name_of(pid))));
    }

    fn sites_of(&mut self, link: &str, path: &Path) -> io::Result<(File, FileKey, Arc<Sites>)> {
        // Opening a device has effects.
        if !fs::metadata(link)?.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let file = File::open(link)?;
        let (key, copy) = (key_of(&file.metadata()?), file.try_clone()?);
        let sites = self.sites.entry(key).or_insert_with(|| Arc::new((self.request.find_sites)(copy, path)));
        Ok((file, key, sites.clone()))
    }

    fn sites_of_executable(&mut self, pid: u32) -> Option<Arc<Sites>> {
        let link = format!("/proc/{pid}/exe");
        Some(self.sites_of(&link, &fs::read_link(&link).unwrap_or_default()).ok()?.2)
    }

    /// Whether the runtime library has, or is about to have, the allocations of this process.
    fn runtime_sees_heap(&mut self, pid: u32) -> bool {
        let read = |name| fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
        let (environment, maps) = (read("environ"), read("maps"));
        let has = |start: &[u8]| environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(start));
        let maps_any = |test: fn(&Mapping) -> bool| procfs::mappings(&maps).any(|(mapping, _)| test(&mapping));
        // A program that sets its title writes over its environment, so its children are known by their mappings.
        let is_connected = has(b"WALLPROF_RUNTIME=") || maps_any(|mapping| mapping.path == b"/memfd:wallprof");
        let is_preloaded =
            maps_any(|mapping| mapping.is_runtime_library()) || (has(b"LD_PRELOAD=/proc/") && has_loader(&maps));
        is_connected
            && self.sites_of_executable(pid).is_none_or(|executable| {
                let has_malloc = executable.allocator.iter().any(|site| site.1 == Role::Malloc);
                executable.has_runtime || executable.has_sanitizer || (is_preloaded && !has_malloc)
            })
    }

    /// Gives probes to a process that is new, or runs a new program. `may_have_runtime` is false for one that we did
    /// not launch.
    pub fn begin(&mut self, pid: u32, may_have_runtime: bool) {
        self.end(pid);
        let needs_heap_probes = self.request.heap.is_some() && !(may_have_runtime && self.runtime_sees_heap(pid));
        let executable = self.request.heap.and_then(|_| self.sites_of_executable(pid));
        let go = executable.as_ref().and_then(|executable| executable.go.as_ref());
        if needs_heap_probes && !self.may_probe_returns && go.is_none_or(|go| go.uses_cgo) {
            self.missed(pid, UNSAFE_RETURN_PROBES);
        }
        let probes_heap = needs_heap_probes && self.may_probe_returns;
        if !probes_heap && go.is_none() && !self.request.probes_every_program() {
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

    /// Puts probes into the files that the process has mapped since last time.
    pub fn probe_new_files(&mut self, pid: u32) {
        let Some(mut program) = self.programs.remove(&pid) else { return };
        let (maps, mut new_files) = (fs::read(format!("/proc/{pid}/maps")).unwrap_or_default(), Vec::new());
        for (mapping, is_code) in procfs::mappings(&maps) {
            if !is_code || !mapping.has_file() || mapping.is_runtime_library() {
                continue;
            }
            let path = Path::new(OsStr::from_bytes(mapping.path));
            match self.sites_of(&link_to(pid, &mapping), path) {
                Ok((file, key, sites)) if program.files.insert(key) => new_files.push((path, file, sites)),
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    self.missed(pid, &format!("no uprobes in {}: {error}", path.display()));
                }
                _ => {}
            }
        }
        if new_files.iter().any(|(_, _, sites)| sites.has_sanitizer) && self.self_tracing.insert(pid) {
            // A return probe would also change the callers that the sanitizer notes for each block.
            program.probes_heap = false;
            self.missed(pid, "its heap, later libraries and children get no uprobes, as its leak checker needs ptrace");
        }
        for (path, file, sites) in new_files {
            let refusal = self.probe_file(pid, &mut program, &file, &sites);
            for problem in refusal.iter().chain(&sites.problems) {
                self.missed(pid, &format!("in {}, {problem}", path.display()));
            }
        }
        self.programs.insert(pid, program);
    }

    /// Puts probes into one file. Returns a sentence about those that the kernel refused, if it refused any.
    fn probe_file(&mut self, pid: u32, program: &mut Program, file: &File, sites: &Sites) -> Option<String> {
        let allocator = if program.probes_heap { &sites.allocator[..] } else { &[] };
        let serial = u64::from(program.serial) << 32;
        let mut entries = BTreeMap::new();
        let roles = allocator.iter().map(|&(offset, role)| (offset, role as u64));
        let is_check = |offset| sites.go.as_ref().is_some_and(|go| go.stack_checks.binary_search(offset).is_ok());
        let counted = sites.counted.iter().map(|at| (*at, COUNTED | if is_check(at) { AT_STACK_CHECK } else { 0 }));
        for (offset, flags) in roles.chain(counted).chain(sites.library_hook.map(|offset| (offset, HOLDS))) {
            *entries.entry(offset).or_insert(serial) |= flags;
        }
        let returns: Vec<Point> =
            allocator.iter().filter(|site| site.1 != Role::Free).map(|site| Point::new((site.0, serial))).collect();
        // Return probes go in first. Otherwise a running thread could be seen to enter the allocator and never to leave
        // it.
        let mut results = self.linker.link(file, pid, Moment::Return, &returns);
        results.extend(self.linker.link(
            file,
            pid,
            Moment::Entry,
            &Vec::from_iter(entries.into_iter().map(Point::new)),
        ));
        for points in sites.go.iter().flat_map(|go| self.reason_tables.points(go, serial)) {
            results.extend(self.linker.link(file, pid, Moment::GoEntry, &points));
        }
        let returns = file.metadata().ok().and_then(|metadata| self.return_sites.get(&key_of(&metadata)));
        for sites in returns.into_iter().flatten().chain([&sites.spans.sites]) {
            results.extend(self.link_spans(file, pid, program.serial, sites));
        }
        self.matched_spans.extend(&sites.spans.matched);
        let mut errors = Vec::new();
        program.links.extend(results.into_iter().filter_map(|result| result.map_err(|error| errors.push(error)).ok()));
        errors.retain(|error| error.raw_os_error() != Some(libc::ESRCH));
        self.has_matched |= !sites.counted.is_empty() || sites.has_uncounted;
        if errors.is_empty() && allocator.iter().any(|site| site.1 == Role::Malloc) {
            self.tell(Finding::Covered(pid));
        }
        if let Some(go) = &sites.go
            && errors.is_empty()
            && go.runtime.iter().any(|site| matches!(site.1, GoProbe::Allocates | GoProbe::AllocatesUnlessSmall))
        {
            self.tell(Finding::CoveredGo(pid));
            if !go.uses_cgo {
                self.tell(Finding::Covered(pid));
            }
        }
        errors.first().map(|first| format!("the kernel refused {} of the uprobes: {first}", errors.len()))
    }

    fn link_spans(&self, file: &File, pid: u32, serial: u32, sites: &Arc<[SpanSite]>) -> Vec<io::Result<OwnedFd>> {
        let Some(parts) = self.span_sites.points(sites, serial) else {
            self.missed(pid, "some spans are not timed, since there are too many probes; narrow --spans");
            return Vec::new();
        };
        parts.iter().flat_map(|points| self.linker.link(file, pid, Moment::Span, points)).collect()
    }

    /// Adds a probe at an address to which a timed call returns, if the file shows that to be safe.
    pub fn probe_return(&mut self, pid: u32, address: u64) -> Option<()> {
        let (serial, maps) = (self.programs.get(&pid)?.serial, fs::read(format!("/proc/{pid}/maps")).ok()?);
        let holds = |mapping: &Mapping| address.wrapping_sub(mapping.start) < mapping.len && mapping.has_file();
        let (mapping, _) = procfs::mappings(&maps).find(|(mapping, is_code)| *is_code && holds(mapping))?;
        let (path, offset) = (Path::new(OsStr::from_bytes(mapping.path)), address - mapping.start + mapping.offset);
        let (file, key, sites) = self.sites_of(&link_to(pid, &mapping), path).ok()?;
        let known = self.return_sites.entry(key).or_default();
        if !known.iter().any(|sites| sites[0].offset == offset) {
            let is_free = sites.go.is_none() && sites.spans.sites.iter().all(|site| site.offset != offset);
            (is_free && (self.request.is_return_site)(file.try_clone().ok()?, offset)).then_some(())?;
            known.push([SpanSite { offset, steps: vec![SpanStep::Lands { above: 0 }], ..SpanSite::default() }].into());
        }
        let site = known.iter().find(|sites| sites[0].offset == offset)?.clone();
        let links = self.link_spans(&file, pid, serial, &site);
        self.programs.get_mut(&pid)?.links.extend(links.into_iter().flatten());
        Some(())
    }

    pub fn end(&mut self, pid: u32) {
        self.self_tracing.remove(&pid);
        if let Some(program) = self.programs.remove(&pid) {
            let _ = self.serials.remove(&pid);
            links::close_in_background(program.links);
        }
    }

    pub fn end_all(&mut self) {
        links::close_in_background(self.programs.drain().flat_map(|(_, program)| program.links).collect());
    }
}
