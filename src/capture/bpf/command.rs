//! Commands of the `bpf` system call, for what aya does not offer.

use crate::capture::system::check;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

pub const MAP_CREATE: i32 = 0;
pub const PROGRAM_LOAD: i32 = 5;
pub const BTF_LOAD: i32 = 18;
pub const LINK_CREATE: i32 = 28;

pub const RAW_TRACEPOINT_PROGRAM: u32 = 17;
pub const TO_ITERATOR: u32 = 28;
pub const LICENCE: &CStr = c"Dual MIT/GPL";

/// Two 32-bit fields of `bpf_attr`.
pub fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

/// # Safety
/// The command makes a descriptor, and each address among the attributes is live for the length given with it.
pub unsafe fn create(command: i32, attributes: &mut [u64]) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the addresses, and the descriptor is new.
    unsafe {
        let created = libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of_val(attributes));
        check(created).map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// Has the kernel run `program` whenever the event's tracepoint or uprobe is hit, for as long as the link is open.
pub fn link_to_event(program: RawFd, event: &impl AsRawFd, cookie: u64) -> io::Result<OwnedFd> {
    const TO_PERF_EVENT: u64 = 41;
    // SAFETY: the attributes hold no address.
    unsafe { create(LINK_CREATE, &mut [pair(program as u32, event.as_raw_fd() as u32), TO_PERF_EVENT, cookie]) }
}

/// Has the kernel run `program` at a tracepoint, for as long as the link is open. A program that was loaded for one
/// tracepoint's types takes no name.
pub fn link_to_tracepoint(program: BorrowedFd, name: Option<&str>) -> io::Result<OwnedFd> {
    const RAW_TRACEPOINT_OPEN: i32 = 17;
    let name = name.map(CString::new).transpose()?;
    let name_at = name.as_ref().map_or(0, |name| name.as_ptr() as u64);
    // SAFETY: the name is live, and ends in NUL.
    unsafe { create(RAW_TRACEPOINT_OPEN, &mut [name_at, program.as_raw_fd() as u64]) }
}

/// Reading the file runs `program` for each thing that it iterates over.
pub fn open_iterator(program: BorrowedFd) -> io::Result<File> {
    const ITERATOR_CREATE: i32 = 33;
    // SAFETY: the attributes hold no address.
    unsafe {
        let link = create(LINK_CREATE, &mut [program.as_raw_fd() as u64, TO_ITERATOR.into()])?;
        create(ITERATOR_CREATE, &mut [link.as_raw_fd() as u64]).map(File::from)
    }
}

/// Writes the value of a map that has only one. A frozen map is a constant to the verifier.
pub fn set_only_value(map: &aya::maps::MapData, value: &[u8], freezes: bool) -> io::Result<()> {
    const MAP_UPDATE: i32 = 2;
    const MAP_FREEZE: i32 = 22;
    let info = map.info().map_err(io::Error::other)?;
    assert!(info.key_size() == 4 && info.value_size() as usize == value.len());
    let (key, map) = (0u32, map.fd().as_fd().as_raw_fd() as u64);
    let run = |command: i32, attributes: &[u64]| {
        // SAFETY: the key and the value are live, are of the map's sizes, and are only read.
        check(unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) }).map(drop)
    };
    run(MAP_UPDATE, &[map, &raw const key as u64, value.as_ptr() as u64])?;
    if freezes { run(MAP_FREEZE, &[map]) } else { Ok(()) }
}

/// One instruction without an offset.
pub fn instruction(code: u8, to: u8, from: u8, value: u32) -> u64 {
    pair(u32::from_le_bytes([code, to | from << 4, 0, 0]), value)
}

/// Loads a program that is short enough to write out, and needs no types.
pub fn load_instructions(program_type: u32, flags: u32, code: &[u64]) -> io::Result<OwnedFd> {
    let (code_at, licence_at) = (code.as_ptr() as u64, LICENCE.as_ptr() as u64);
    let name = u64::from_ne_bytes(*b"wallprof");
    let mut attributes = [pair(program_type, code.len() as u32), code_at, licence_at, 0, 0, pair(0, flags), name];
    // SAFETY: the code is live and of the stated length, and the licence ends in NUL.
    unsafe { create(PROGRAM_LOAD, &mut attributes) }
}

/// Whether the kernel would load this program. That tells what it allows more surely than its version does.
pub fn accepts(program_type: u32, code: &[u64]) -> bool {
    load_instructions(program_type, 0, code).is_ok()
}

/// Runs a program that takes no arguments, on this thread.
pub fn run_once(program: BorrowedFd) -> io::Result<()> {
    const TEST_RUN: i32 = 10;
    // The kernel writes results into the attributes, so they have their whole length.
    let mut attributes = [0u64; 10];
    attributes[0] = program.as_raw_fd() as u64;
    // SAFETY: the attributes hold no address, and are as long as stated.
    check(unsafe { libc::syscall(libc::SYS_bpf, TEST_RUN, &raw mut attributes, size_of_val(&attributes)) }).map(drop)
}
