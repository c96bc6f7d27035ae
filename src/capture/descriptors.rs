//! Names what is behind another process's descriptor. Every source words sockets the same way.

use super::system::check;
use crate::events::{FileKind, Mapping, OpenFile};
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

/// What is known of a socket, from a probe or from a copy of its descriptor.
#[derive(Default)]
pub struct Socket<'a> {
    pub family: i32,
    /// Such as `SOCK_STREAM`.
    pub kind: i32,
    pub inode: u64,
    /// The local and the remote address of an IP socket. A port of zero means that there is no such address.
    pub endpoints: Option<(SocketAddr, SocketAddr)>,
    pub peer_inode: u64,
    /// A Unix socket's `sockaddr_un`. A connected client has its server's address here.
    pub address: &'a [u8],
}

impl Socket<'_> {
    pub fn name(&self) -> String {
        let inode = self.inode;
        let (suffix, (local, remote)) = match (self.family, self.endpoints) {
            (libc::AF_INET, Some(endpoints)) => ("", endpoints),
            (libc::AF_INET6, Some(endpoints)) => ("v6", endpoints),
            (libc::AF_UNIX, _) => return self.unix_name(),
            (libc::AF_NETLINK, _) => return format!("NETLINK:[{inode}]"),
            _ => return format!("socket:[{inode}]"),
        };
        let protocol = match self.kind {
            libc::SOCK_STREAM => "TCP",
            libc::SOCK_DGRAM => "UDP",
            _ => "IP",
        };
        match (local.port(), remote.port()) {
            (0, _) => format!("{protocol}{suffix}:[{inode}]"),
            (_, 0) => format!("{protocol}{suffix}:[{local}]"),
            _ => format!("{protocol}{suffix}:[{local}->{remote}]"),
        }
    }

    fn unix_name(&self) -> String {
        let peer = if self.peer_inode == 0 { String::new() } else { format!("->{}", self.peer_inode) };
        let path = match self.address.get(2..).unwrap_or_default() {
            [] => String::new(),
            [0, name @ ..] => format!(",@{}", String::from_utf8_lossy(name)),
            path => format!(",{}", String::from_utf8_lossy(path).trim_end_matches('\0')),
        };
        format!("{}:[{}{peer}{path}]", if self.kind == libc::SOCK_STREAM { "UNIX-STREAM" } else { "UNIX" }, self.inode)
    }
}

/// Names the file behind a thread's descriptor. `None` if the descriptor is not open, or we may not look.
pub fn describe(pid: u32, tid: u32, descriptor: i32) -> Option<OpenFile> {
    let link = (descriptor >= 0).then(|| format!("/proc/{tid}/fd/{descriptor}"))?;
    let target = fs::read_link(&link).ok()?;
    let name = match target.as_os_str().as_bytes() {
        // The kernel calls a memfd deleted, though it never was in a folder.
        memfd if memfd.starts_with(b"/memfd:") => Mapping::without_deleted_suffix(memfd),
        name => name,
    };
    let kind = match name {
        [b'/', ..] => kind_of(link),
        _ if name.starts_with(b"pipe:") => FileKind::Pipe,
        _ if name.starts_with(b"socket:") => FileKind::Socket,
        _ => FileKind::Other,
    };
    let inode =
        name.strip_prefix(b"socket:[").and_then(|rest| str::from_utf8(rest).ok()?.strip_suffix(']')?.parse().ok());
    let socket = inode.and_then(|inode| socket_name(borrow(pid, descriptor)?, inode));
    Some(OpenFile { kind, name: socket.as_ref().map_or(name, |socket| socket.as_bytes()).into() })
}

/// The kind of file behind a link in /proc. It uses only cached attributes, since a network or FUSE server may be the
/// very thing that the target waits for.
fn kind_of(link: String) -> FileKind {
    let path = CString::new(link).unwrap_or_default();
    // SAFETY: zeroes are a valid `statx`, and both pointers are to live values.
    let mode = unsafe {
        let mut status: libc::statx = std::mem::zeroed();
        let flags = libc::AT_STATX_DONT_SYNC;
        libc::syscall(libc::SYS_statx, libc::AT_FDCWD, path.as_ptr(), flags, libc::STATX_TYPE, &raw mut status);
        status.stx_mode
    };
    FileKind::from_mode(mode.into())
}

/// Copies a descriptor of another process into ours.
fn borrow(pid: u32, descriptor: i32) -> Option<File> {
    // SAFETY: no memory is involved, and both descriptors are new.
    unsafe {
        let process = OwnedFd::from_raw_fd(check(libc::syscall(libc::SYS_pidfd_open, pid, 0)).ok()? as i32);
        let copy = check(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0)).ok()?;
        Some(File::from_raw_fd(copy as i32))
    }
}

fn socket_name(file: File, inode: u64) -> Option<String> {
    // The copy came from the process's table of descriptors, but a thread may have a table of its own.
    (std::os::unix::fs::MetadataExt::ino(&file.metadata().ok()?) == inode).then_some(())?;
    let option = |name| {
        let (mut value, mut len) = (0i32, size_of::<i32>() as libc::socklen_t);
        // SAFETY: the pointers are to live values, and `len` is the size of `value`.
        unsafe { libc::getsockopt(file.as_raw_fd(), libc::SOL_SOCKET, name, (&raw mut value).cast(), &mut len) };
        value
    };
    let mut socket =
        Socket { family: option(libc::SO_DOMAIN), kind: option(libc::SO_TYPE), inode, ..Socket::default() };
    let mut address = [0u8; size_of::<libc::sockaddr_un>()];
    if socket.family == libc::AF_UNIX {
        let len = [libc::getsockname, libc::getpeername].into_iter().find_map(|ask| {
            let mut len = address.len() as libc::socklen_t;
            // SAFETY: the kernel writes at most `len` bytes, which `address` has.
            let result = unsafe { ask(file.as_raw_fd(), address.as_mut_ptr().cast(), &mut len) };
            (result == 0 && len > 2).then_some(address.len().min(len as usize))
        });
        (socket.address, socket.peer_inode) = (&address[..len.unwrap_or(0)], unix_peer(inode).unwrap_or(0));
    } else {
        // Only its addresses are asked for, which works for every kind of IP socket.
        let ip = UdpSocket::from(OwnedFd::from(file));
        let remote = |local: SocketAddr| ip.peer_addr().unwrap_or(SocketAddr::new(local.ip(), 0));
        socket.endpoints = ip.local_addr().ok().map(|local| (local, remote(local)));
    }
    Some(socket.name())
}

/// The inode of a Unix socket's other end. It asks `sock_diag`, which knows only the sockets of our own network
/// namespace.
fn unix_peer(inode: u64) -> Option<u64> {
    const BY_FAMILY: u32 = 20;
    const SHOW_PEER: u32 = 4;
    const PEER_ATTRIBUTE: u32 = 2;
    let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: no memory is involved, and the descriptor is new.
    let mut kernel =
        unsafe { File::from_raw_fd(check(libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_SOCK_DIAG)).ok()?) };
    // A `nlmsghdr`, and then a `unix_diag_req`: family, states, inode, what to show, and no cookie.
    let header = [40, BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0];
    let question = [libc::AF_UNIX as u32, u32::MAX, inode as u32, SHOW_PEER, u32::MAX, u32::MAX];
    kernel.write_all(&Vec::from_iter(header.into_iter().chain(question).flat_map(u32::to_ne_bytes))).ok()?;
    let mut answer = [0; 256];
    let len = kernel.read(&mut answer).ok()?;
    let word = |index: usize| answer[..len].as_chunks().0.get(index).copied().map(u32::from_ne_bytes);
    (word(1)? & 0xffff == BY_FAMILY && word(8)? >> 16 == PEER_ATTRIBUTE).then_some(word(9)?.into())
}
