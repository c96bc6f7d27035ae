//! What pointers lead to, as text. An offset that is written out here is the same in every known ABI.

use super::data;
use super::names::signal_name;
use super::signature::{Layouts, Shape};
use super::values::{self, list, put, quoted};
use crate::arch::linux::{self, Constants, sets};
use crate::arch::{Field, StatLayout};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4, SocketAddrV6};

/// `struct statx` is the same in every ABI.
const STATX: StatLayout = StatLayout { mode: Field { offset: 28, width: 2 }, size: Field { offset: 40, width: 8 } };

/// The little-endian number at `offset`. Bytes beyond the end count as zero.
pub fn field(bytes: &[u8], offset: usize, width: usize) -> u64 {
    bytes.iter().skip(offset).take(width).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn signed(bytes: &[u8], offset: usize, width: usize) -> i64 {
    let unused = 64 - 8 * width;
    (field(bytes, offset, width) as i64) << unused >> unused
}

fn named(label: &str, constants: &Constants, value: u64, out: &mut String) {
    out.push_str(label);
    constants.write(value, out);
}

/// Writes one struct. `bytes` holds at least `shape.size()` bytes.
pub fn write(shape: Shape, bytes: &[u8], layouts: Layouts, out: &mut String) {
    let (Layouts { abi, time }, word) = (layouts, layouts.abi.word);
    let (at, int) = (|offset, width| field(bytes, offset, width), |offset| signed(bytes, offset, 4));
    match shape {
        Shape::Data | Shape::Text => quoted(bytes, false, out),
        Shape::Int => put!(out, "[{}]", int(0)),
        Shape::DescriptorPair => put!(out, "[{}, {}]", int(0), int(4)),
        Shape::Vector | Shape::SentVector | Shape::FilledVector => {
            put!(out, "{{iov_base={:#x}, iov_len={}}}", at(0, word), at(word, word))
        }
        Shape::OpenHow => {
            named("{flags=", abi.open_flags, at(0, 8), out);
            put!(out, ", mode=0{:02o}, resolve={:#x}}}", at(8, 8), at(16, 8));
        }
        Shape::Stat => stat("st", bytes, abi.stat, out),
        Shape::Stat64 => stat("st", bytes, abi.stat64, out),
        Shape::Statx => stat("stx", bytes, STATX, out),
        Shape::Timespec => instant(bytes, time, "nsec", out),
        Shape::Timespec64 => instant(bytes, 8, "nsec", out),
        Shape::Timeval => instant(bytes, word, "usec", out),
        Shape::TimespecPair => list(bytes.chunks(2 * time), false, out, |half, out| instant(half, time, "nsec", out)),
        Shape::TimevalPair => list(bytes.chunks(2 * word), false, out, |half, out| instant(half, word, "usec", out)),
        Shape::Poll => {
            named(&format!("{{fd={}, events=", int(0)), &sets::POLL, at(4, 2), out);
            out.push('}');
        }
        Shape::DescriptorSet => descriptor_set(at(0, 8), 64, out),
        Shape::EpollEvent | Shape::EpollEvents => {
            named("{events=", &sets::EPOLL, at(0, 4), out);
            put!(out, ", data={:#x}}}", at(abi.epoll_data.offset, abi.epoll_data.width));
        }
        Shape::Address => address(bytes, false, out),
        Shape::Message => message(bytes, word, None, out),
        Shape::SignalSet => values::signal_set(at(0, 8), out),
        Shape::SignalAction => {
            match at(0, word) {
                0 => out.push_str("{sa_handler=SIG_DFL, sa_mask="),
                1 => out.push_str("{sa_handler=SIG_IGN, sa_mask="),
                handler => put!(out, "{{sa_handler={handler:#x}, sa_mask="),
            }
            values::signal_set(at(abi.signal_action_mask.offset, abi.signal_action_mask.width), out);
            named(", sa_flags=", abi.signal_action_flags, at(word, word), out);
            out.push('}');
        }
        Shape::WaitStatus => wait_status(at(0, 4) as u32, out),
        Shape::ChildInfo if int(0) == 0 => out.push_str("{}"),
        Shape::ChildInfo => {
            named("{si_code=", &sets::CLD, at(8, 4), out);
            put!(out, ", si_pid={}, si_status={}}}", int(8 + word), int(16 + word));
        }
        Shape::CloneArguments => {
            named("{flags=", &sets::CLONE, at(0, 4), out);
            if at(4, 4) != 0 {
                put!(out, "|{:#x}", at(4, 4) << 32);
            }
            put!(out, ", exit_signal={}}}", signal_name(at(32, 4) as u32));
        }
        Shape::Limit => limit(bytes, word, out),
        Shape::Limit64 => limit(bytes, 8, out),
    }
}

/// What `What::Buffers` copied.
#[derive(Clone, Copy)]
pub struct Buffers<'a> {
    pub item: &'a [u8],
    /// How many bytes of them all have a meaning.
    pub filled: u64,
}

impl Buffers<'_> {
    /// The system call had `count` buffers, which may be more than were copied.
    pub fn write(mut self, count: u64, out: &mut String) {
        let is_partial = count > data::buffers(self.item).count() as u64;
        let buffers = data::buffers(self.item).map(|(len, bytes)| {
            let filled = len.min(self.filled);
            self.filled -= filled;
            (len, bytes, filled > bytes.len() as u64)
        });
        list(buffers, is_partial, out, |(len, bytes, is_partial), out| {
            out.push_str("{iov_base=");
            quoted(bytes, is_partial, out);
            put!(out, ", iov_len={len}}}");
        });
    }
}

/// A `struct msghdr`, whose fields are each one word long.
pub fn message(bytes: &[u8], word: usize, buffers: Option<Buffers>, out: &mut String) {
    let count = field(bytes, 3 * word, word);
    put!(out, "{{msg_namelen={}, ", signed(bytes, word, 4));
    if let Some(buffers) = buffers {
        out.push_str("msg_iov=");
        buffers.write(count, out);
        out.push_str(", ");
    }
    put!(out, "msg_iovlen={count}, msg_controllen={}}}", field(bytes, 5 * word, word));
}

fn stat(prefix: &str, bytes: &[u8], layout: StatLayout, out: &mut String) {
    let [mode, size] = [layout.mode, layout.size].map(|Field { offset, width }| field(bytes, offset, width));
    put!(out, "{{{prefix}_mode=");
    values::mode(mode, out);
    put!(out, ", {prefix}_size={size}, ...}}");
}

/// A `timespec` or `timeval`, whose two fields have this `width`.
fn instant(bytes: &[u8], width: usize, fraction: &str, out: &mut String) {
    // A 32-bit program leaves the upper half of a wide fraction undefined.
    put!(out, "{{tv_sec={}, tv_{fraction}={}}}", signed(bytes, 0, width), signed(bytes, width, 4));
}

fn limit(bytes: &[u8], width: usize, out: &mut String) {
    let [soft, hard] = [0, width].map(|offset| match signed(bytes, offset, width) {
        -1 => "RLIM_INFINITY".into(),
        _ => field(bytes, offset, width).to_string(),
    });
    put!(out, "{{rlim_cur={soft}, rlim_max={hard}}}");
}

fn wait_status(status: u32, out: &mut String) {
    match (status & 0x7f, status >> 8 & 0xff) {
        _ if status == 0xffff => out.push_str("[continued by SIGCONT]"),
        (0, code) => put!(out, "[exited with {code}]"),
        (0x7f, signal) => put!(out, "[stopped by {}]", signal_name(signal & 0x7f)),
        (signal, _) if status & 0x80 != 0 => put!(out, "[killed by {}, core dumped]", signal_name(signal)),
        (signal, _) => put!(out, "[killed by {}]", signal_name(signal)),
    }
}

/// `bits` holds the first 64 of the `count` descriptors that the system call looks at.
pub fn descriptor_set(bits: u64, count: u64, out: &mut String) {
    let members = (0..count.min(64)).filter(|bit| bits >> bit & 1 != 0).map(|bit| bit.to_string());
    put!(out, "[{}]", Vec::from_iter(members.chain((count > 64).then(|| "...".into()))).join(" "));
}

/// The entries of a `pollfd` array in which the kernel reported something.
pub fn poll_answers(bytes: &[u8], is_partial: bool, out: &mut String) {
    list(bytes.chunks_exact(8).filter(|entry| field(entry, 6, 2) != 0), is_partial, out, |entry, out| {
        named(&format!("{{fd={}, revents=", signed(entry, 0, 4)), &sets::POLL, field(entry, 6, 2), out);
        out.push('}');
    });
}

/// A `struct sockaddr`, as in `{AF_INET, 127.0.0.1:80}`.
pub fn address(bytes: &[u8], is_partial: bool, out: &mut String) {
    let family = field(bytes, 0, 2);
    named("{", &sets::AF, family, out);
    out.push_str(", ");
    if write_endpoint(bytes, is_partial, true, out).is_none() {
        out.truncate(out.len() - 2);
    }
    out.push('}');
}

/// An address without its family. Writes nothing if it gives `None`.
pub fn write_endpoint(bytes: &[u8], is_partial: bool, quotes: bool, out: &mut String) -> Option<()> {
    let port = (field(bytes, 2, 2) as u16).swap_bytes();
    let mut name = |prefix, name: &[u8], is_partial| {
        out.push_str(prefix);
        if quotes { quoted(name, is_partial, out) } else { values::escaped(name, out) }
    };
    match (field(bytes, 0, 2) as i32, bytes.get(2..)?) {
        (linux::AF_INET, _) => {
            put!(out, "{}", SocketAddrV4::new(Ipv4Addr::from(*bytes.get(4..)?.first_chunk()?), port))
        }
        (linux::AF_INET6, _) => {
            let host = Ipv6Addr::from(*bytes.get(8..)?.first_chunk::<16>()?);
            put!(out, "{}", SocketAddrV6::new(host, port, 0, field(bytes, 24, 4) as u32));
        }
        (linux::AF_UNIX, [0, rest @ ..]) => name("@", rest, is_partial),
        (linux::AF_UNIX, path @ [_, ..]) => {
            name("", path.split(|&byte| byte == 0).next()?, is_partial && !path.contains(&0))
        }
        (linux::AF_NETLINK, _) => put!(out, "pid={}, groups={:#x}", field(bytes, 4, 4), field(bytes, 8, 4)),
        _ => return None,
    }
    Some(())
}
