//! Puts into words the files and sockets that the probes describe.

use super::layout::DescribedFile;
use crate::capture::descriptors::Socket;
use crate::events::{FileKind, OpenFile};
use rustc_hash::FxHashMap;
use std::net::{IpAddr, SocketAddr};

const GENERATION_LEN: usize = 32_768;

/// The described files, by the probes' key. A server meets sockets without end, so old ones are forgotten a generation
/// at a time.
#[derive(Default)]
pub struct Files {
    recent: FxHashMap<u64, OpenFile>,
    older: FxHashMap<u64, OpenFile>,
}

impl Files {
    /// Returns whether it is time to end the generation.
    pub fn add(&mut self, file: &DescribedFile, names: &[u8]) -> bool {
        self.recent.insert(file.key, describe(file, names));
        self.recent.len() >= GENERATION_LEN
    }

    /// Forgets the older generation, except for the files with these keys.
    pub fn end_generation(&mut self, kept: &[u64]) {
        let kept = kept.iter().filter_map(|&key| Some((key, self.get(key)?.clone()))).collect();
        self.older = std::mem::replace(&mut self.recent, kept);
    }

    pub fn get(&self, key: u64) -> Option<&OpenFile> {
        self.recent.get(&key).or_else(|| self.older.get(&key))
    }
}

fn describe(file: &DescribedFile, names: &[u8]) -> OpenFile {
    let kind = FileKind::from_mode(file.mode.into());
    let mut parts = names.split(|&byte| byte == 0).rev().filter(|part| !part.is_empty());
    let mut name = match kind {
        FileKind::Socket => socket_name(file, names).into_bytes(),
        _ if file.is_whole != 0 && names.is_empty() => b"/".into(),
        _ if file.is_whole != 0 => parts.flat_map(|part| [b"/", part].concat()).collect(),
        FileKind::Pipe => format!("pipe:[{}]", file.inode).into_bytes(),
        FileKind::Other => [b"anon_inode:", parts.next().unwrap_or_default()].concat(),
        // Its outer folders are out of reach, or it never had any.
        _ => Vec::from_iter(parts).join(&b'/'),
    };
    if file.is_deleted != 0 {
        name.extend(b" (deleted)");
    }
    OpenFile { kind, name: name.into() }
}

fn socket_name(file: &DescribedFile, address: &[u8]) -> String {
    let (family, kind) = (file.family.into(), file.socket_type.into());
    let ([remote4, local4], [remote_port, local_port]) = (file.addresses, file.ports);
    // The kernel keeps the remote port in network order, and the local one in its own.
    let (remote_port, local_port) = (u16::from_be_bytes(remote_port), u16::from_ne_bytes(local_port));
    let (local, remote): (IpAddr, IpAddr) = match family {
        libc::AF_INET6 => (file.local6.into(), file.remote6.into()),
        _ => (local4.into(), remote4.into()),
    };
    let endpoints = Some((SocketAddr::new(local, local_port), SocketAddr::new(remote, remote_port)));
    Socket { family, kind, inode: file.inode, endpoints, peer_inode: file.peer_inode, address }.name()
}
