//! Puts into words the files and sockets that the probes describe.

use super::layout::DescribedFile;
use crate::capture::descriptors::Socket;
use crate::events::{FileKind, OpenFile};
use rustc_hash::FxHashMap;
use std::net::{IpAddr, SocketAddr};

const GENERATION_LEN: usize = 32_768;

/// By key. A server meets sockets without end, so old ones are forgotten a generation at a time.
#[derive(Default)]
pub struct Files {
    recent: FxHashMap<u64, OpenFile>,
    older: FxHashMap<u64, OpenFile>,
}

impl Files {
    /// Returns whether a generation has ended. The probes must then describe every file again.
    pub fn add(&mut self, file: &DescribedFile, names: &[u8]) -> bool {
        self.recent.insert(file.key, describe(file, names));
        let is_full = self.recent.len() >= GENERATION_LEN;
        if is_full {
            self.older = std::mem::take(&mut self.recent);
        }
        is_full
    }

    pub fn get(&self, key: u64) -> Option<&OpenFile> {
        self.recent.get(&key).or_else(|| self.older.get(&key))
    }
}

fn describe(file: &DescribedFile, names: &[u8]) -> OpenFile {
    let kind = FileKind::from_mode(file.mode.into());
    let mut parts = names.split(|&byte| byte == 0).rev().filter(|part| !part.is_empty());
    let name = match kind {
        FileKind::Socket => socket_name(file, names).into_bytes(),
        _ if file.is_whole != 0 && names.is_empty() => b"/".into(),
        _ if file.is_whole != 0 => parts.flat_map(|part| [b"/", part].concat()).collect(),
        FileKind::Pipe => format!("pipe:[{}]", file.inode).into_bytes(),
        FileKind::Other => [b"anon_inode:", parts.next().unwrap_or_default()].concat(),
        // Its outer folders are out of reach, or it never had any.
        _ => Vec::from_iter(parts).join(&b'/'),
    };
    OpenFile { kind, name: name.into() }
}

fn socket_name(file: &DescribedFile, address: &[u8]) -> String {
    let (family, kind) = (file.family.into(), file.socket_type.into());
    let (local, remote): (IpAddr, IpAddr) = match family {
        libc::AF_INET6 => (file.local6.into(), file.remote6.into()),
        _ => (file.local.into(), file.remote.into()),
    };
    let endpoints =
        Some((SocketAddr::new(local, file.local_port), SocketAddr::new(remote, u16::from_be_bytes(file.remote_port))));
    Socket { family, kind, inode: file.inode, endpoints, peer_inode: file.peer_inode, address }.name()
}
