//! Which files a system call uses, and how many bytes it moves.

use super::data;
use super::invocation::Invocation;
use super::names::errno_of;
use super::plan::{Moment, RESULT};
use super::signature::{Returns, Type, signature};

/// With this flag, a receive leaves the bytes for the next.
const MSG_PEEK: u64 = 2;

/// Which way bytes go, as the program sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    None,
    Read,
    Written,
}

/// What the system calls of one number do to files.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// The index of each descriptor that the call is about, which may be [`RESULT`].
    ends: Vec<(u8, Flow)>,
    /// The index of a path that must be empty, or the descriptor is only the folder that the path starts in.
    empty_path: Option<u8>,
    peek_flags: Option<usize>,
    counts_messages: bool,
}

impl Transfer {
    /// `None` for a call on no descriptor, and for one that waits for several.
    pub fn of(number: u32) -> Option<Self> {
        use Flow::{Read, Written};
        let signature = signature(number)?;
        let name = signature.name.trim_end_matches("_time64");
        let kind_at = |index: usize| signature.arguments.get(index).map(|argument| argument.1);
        let descriptor = signature.arguments.iter().position(|argument| matches!(argument.1, Type::Descriptor));
        let is_at = matches!((kind_at(0), kind_at(1)), (Some(Type::Folder), Some(Type::Path)));
        let ends = match name {
            "read" | "pread64" | "readv" | "preadv" | "preadv2" | "recvfrom" | "recvmsg" | "recvmmsg" => {
                vec![(0, Read)]
            }
            "write" | "pwrite64" | "writev" | "pwritev" | "pwritev2" | "sendto" | "sendmsg" | "sendmmsg"
            | "vmsplice" => vec![(0, Written)],
            "sendfile" | "sendfile64" => vec![(1, Read), (0, Written)],
            "splice" | "copy_file_range" => vec![(0, Read), (2, Written)],
            "tee" => vec![(0, Flow::None), (1, Written)],
            "epoll_ctl" => vec![(2, Flow::None)],
            // An anonymous mapping may have any number for its descriptor.
            "mmap" | "mmap2" | "io_uring_enter" => return None,
            _ if signature.classes.contains(&"poll") => return None,
            _ => match descriptor {
                Some(index) => vec![(index as u8, Flow::None)],
                None if signature.result == Returns::Descriptor => vec![(RESULT, Flow::None)],
                None if is_at => vec![(0, Flow::None)],
                None => return None,
            },
        };
        let peek_flags = match name {
            "recvmsg" => Some(2),
            "recvfrom" | "recvmmsg" => Some(3),
            _ => None,
        };
        let empty_path = (is_at && ends[0].0 == 0).then_some(1);
        Some(Self { ends, empty_path, peek_flags, counts_messages: name.ends_with("mmsg") })
    }

    /// Whether the calls move bytes.
    pub fn has_flow(&self) -> bool {
        self.ends.iter().any(|&(_, flow)| flow != Flow::None)
    }

    /// The name of each file of one call, with its flow. The name is `None` if it was not recorded.
    pub fn files<'a>(&self, call: &Invocation<'a>) -> impl Iterator<Item = (Option<&'a [u8]>, Flow)> {
        let data = call.data;
        let item = move |index| data::items(data).find(|item| item.argument == index).map(|item| item.bytes);
        let is_about_path = self.empty_path.and_then(item).is_some_and(|path| !path.is_empty());
        self.ends.iter().filter(move |_| !is_about_path).map(move |&(index, flow)| (item(index), flow))
    }

    /// How many bytes one call moved. `None` if that was not recorded.
    pub fn bytes(&self, call: &Invocation) -> Option<u64> {
        let peeks = self.peek_flags.is_some_and(|index| call.arguments[index] & MSG_PEEK != 0);
        match call.result.filter(|&result| !peeks && errno_of(result).is_none()) {
            None | Some(0) => Some(0),
            Some(_) if self.counts_messages => {
                let lengths = data::items(call.data).find(|item| item.argument == 1 && item.at == Moment::Return)?;
                Some(u64::from_le_bytes(*lengths.bytes.first_chunk()?))
            }
            Some(bytes) => Some(bytes as u64),
        }
    }
}
