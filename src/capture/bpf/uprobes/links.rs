//! Puts probes into one file for one process, and takes them away.

use super::super::command::{LINK_CREATE, create, link_to_event, pair};
use super::super::loader::Probes;
use super::super::program_info;
use crate::capture::system::check;
use crate::capture::uprobe_request::UprobeRequest;
use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

const TO_MANY_UPROBES: u32 = 48;
const SEMAPHORE_SHIFT: u32 = 32;
const EVENT_TYPE_PATH: &str = "/sys/bus/event_source/devices/uprobe/type";

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Entry,
    Return,
    /// The entry of a function of Go's runtime. It needs a stack, as a return does, and so has the same program.
    GoEntry,
    /// Any instruction at which a span begins or ends.
    Span,
}

/// One probe in a file.
#[derive(Clone, Copy)]
pub struct Point {
    pub offset: u64,
    pub cookie: u64,
    /// The offset of a USDT probe's counter, or zero.
    pub semaphore: u64,
}

impl Point {
    pub fn new((offset, cookie): (u64, u64)) -> Self {
        Self { offset, cookie, semaphore: 0 }
    }
}

/// The uprobe programs, and the way in which this kernel lets them be attached.
pub struct Linker {
    on_entry: OwnedFd,
    /// These two are loaded only if the request needs them.
    on_return: Option<OwnedFd>,
    on_span: Option<OwnedFd>,
    /// Set on a kernel without links for many uprobes. There each probe needs a perf event of this type, and closing
    /// one takes a grace period.
    event_type: Option<u32>,
}

fn link_many(program: &OwnedFd, path: &CStr, pid: u32, moment: Moment, points: &[Point]) -> io::Result<OwnedFd> {
    let (offsets, semaphores, cookies): (Vec<u64>, Vec<u64>, Vec<u64>) =
        points.iter().map(|point| (point.offset, point.semaphore, point.cookie)).collect();
    let mut attributes = [
        program.as_raw_fd() as u64,
        TO_MANY_UPROBES.into(),
        path.as_ptr() as u64,
        offsets.as_ptr() as u64,
        semaphores.as_ptr() as u64,
        cookies.as_ptr() as u64,
        pair(points.len() as u32, (moment == Moment::Return).into()),
        pid.into(),
    ];
    // SAFETY: the path ends in NUL, and all lists have the stated length.
    unsafe { create(LINK_CREATE, &mut attributes) }
}

fn link_one(program: &OwnedFd, kind: u32, path: &CStr, pid: u32, moment: Moment, point: Point) -> io::Result<OwnedFd> {
    let mut event = perf_event_attr::default();
    let config = point.semaphore << SEMAPHORE_SHIFT | u64::from(moment == Moment::Return);
    (event.type_, event.size, event.config) = (kind, size_of_val(&event) as u32, config);
    (event.__bindgen_anon_3.config1, event.__bindgen_anon_4.config2) = (path.as_ptr() as u64, point.offset);
    // SAFETY: the attributes and the path are live, and the descriptor is new.
    let event = unsafe {
        let opened = perf_event_open_sys::perf_event_open(&mut event, pid as i32, -1, -1, PERF_FLAG_FD_CLOEXEC.into());
        OwnedFd::from_raw_fd(check(opened)?)
    };
    link_to_event(program.as_raw_fd(), &event, point.cookie)
}

impl Linker {
    pub fn load(probes: &Probes, request: &UprobeRequest) -> Result<Self> {
        let event_type = std::fs::read_to_string(EVENT_TYPE_PATH).ok().and_then(|text| text.trim().parse().ok());
        let event_type = event_type.context("this kernel lacks CONFIG_UPROBE_EVENTS")?;
        let load = |attach_type, event_type| -> Result<Self> {
            let load = |name| probes.load_uprobe(name, attach_type);
            let needs_stacks = request.heap.is_some() || request.goroutines;
            Ok(Self {
                on_entry: load("wallprof_called")?,
                on_return: needs_stacks.then(|| load("wallprof_allocated")).transpose()?,
                on_span: (!request.spans.is_empty()).then(|| load("wallprof_span")).transpose()?,
                event_type,
            })
        };
        load(TO_MANY_UPROBES, None).ok().filter(Self::has_sound_links).map_or_else(|| load(0, Some(event_type)), Ok)
    }

    /// Links for many uprobes came with Linux 6.6, but at first their probes ran only for a process's main thread.
    fn has_sound_links(&self) -> bool {
        let refusal =
            |pid| link_many(&self.on_entry, c"/", pid, Moment::Entry, &[Point::new((0, 0))]).err()?.raw_os_error();
        // A kernel that has them gets as far as finding that the path is no regular file. One that has the fix for
        // threads refuses a negative pid before that.
        refusal(std::process::id()) == Some(libc::EBADF) && refusal(u32::MAX) == Some(libc::EINVAL)
    }

    /// Where the kernel put the programs' machine code.
    pub fn code(&self) -> Vec<Range<u64>> {
        let programs = self.on_return.iter().chain(&self.on_span).chain([&self.on_entry]);
        programs.flat_map(|program| program_info::code(program.as_fd())).collect()
    }

    /// Attaches probes, and returns a link or an error for each point or run of points. A probe lasts as long as its
    /// link.
    pub fn link(&self, file: &File, pid: u32, moment: Moment, points: &[Point]) -> Vec<io::Result<OwnedFd>> {
        let program = match moment {
            Moment::Entry => Some(&self.on_entry),
            Moment::Return | Moment::GoEntry => self.on_return.as_ref(),
            Moment::Span => self.on_span.as_ref(),
        };
        let Some(program) = program else { return Vec::new() };
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
        if let Some(kind) = self.event_type.or(points.is_empty().then_some(0)) {
            return points.iter().map(|&point| link_one(program, kind, &path, pid, moment, point)).collect();
        }
        match link_many(program, &path, pid, moment, points) {
            // One instruction that the kernel cannot displace fails all points, so we halve the list until it is found.
            Err(error) if points.len() > 1 && error.raw_os_error() != Some(libc::ESRCH) => {
                points.chunks(points.len().div_ceil(2)).flat_map(|half| self.link(file, pid, moment, half)).collect()
            }
            result => vec![result],
        }
    }
}

/// Closing a link waits for a grace period, which those that are closed at once share.
pub fn close_in_background(mut links: Vec<OwnedFd>) {
    const MOST_THREADS: usize = 8;
    let share = links.len().div_ceil(MOST_THREADS);
    while !links.is_empty() {
        let part = links.split_off(links.len().saturating_sub(share));
        // Without a thread they are closed here.
        let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || drop(part));
    }
}
