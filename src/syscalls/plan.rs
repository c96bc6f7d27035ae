//! What a source must copy from the target so that a system call can be shown later.

use super::signature::{Layouts, Returns, Shape, Type, signature};

/// The probes have room for this many reads in a plan.
pub const MAX_READS: usize = 6;
/// As an argument's index, this means the system call's result.
pub const RESULT: u8 = 6;

/// All that is copied for one kind of system call. It is data, so that the probes in the kernel can follow it too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// How many of the argument registers have a meaning. The others are stored as zero.
    pub arguments: u8,
    pub reads: Vec<Read>,
}

/// One thing to copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Read {
    /// The index of the argument that leads to it, or [`RESULT`].
    pub argument: u8,
    pub at: Moment,
    pub what: What,
}

/// When in a system call a read is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// A read that fails here is tried again at the return, since the system call may have faulted the page in.
    Entry,
    /// The read is made only if the system call succeeded.
    Return,
}

/// What a read copies.
///
/// A null pointer, unreadable memory and a closed descriptor give no item. No item is longer than about 4 KiB.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum What {
    /// A C string, without its NUL.
    Text,
    /// The texts of an `argv`, each with its NUL, as many as fit.
    TextList,
    /// The file or endpoints behind a descriptor, in words: `/etc/passwd`, `pipe:[7]`, `TCP:[127.0.0.1:80->…]`.
    Descriptor,
    Bytes(u16),
    /// `unit` bytes for each that argument `by` counts, up to `most` bytes.
    Counted {
        by: u8,
        unit: u16,
        most: u16,
    },
    /// Up to `most` bytes of each buffer in a list of `iovec`s, which argument `by` counts or else a `msghdr` holds. At
    /// the return, only what the result says was filled.
    Buffers {
        by: Option<u8>,
        most: u16,
    },
    /// The sum of the lengths in as many `mmsghdr`s as the result counts, in 64 bits.
    MessageLengths,
}

/// The most that any source copies, so that all give the same text. A text's limit includes its NUL.
pub mod limits {
    pub const LONGEST_ITEM: usize = 4096;
    pub const LONGEST_LISTED_TEXT: usize = 512;
    pub const MOST_LISTED_TEXTS: usize = 256;
    pub const MOST_ELEMENTS: usize = 16;
    /// The kernel's own limit for one `sendmmsg` or `recvmmsg`.
    pub const MOST_MESSAGES: usize = 1024;
}

const LONGEST_ADDRESS: u16 = 128;

impl Shape {
    /// The bytes of one element, or of as much of a struct as is shown.
    pub(super) fn size(self, Layouts { abi, time }: Layouts) -> usize {
        let word = abi.word;
        match self {
            Self::Data | Self::Text => 1,
            Self::Int | Self::WaitStatus => 4,
            Self::DescriptorPair | Self::Poll | Self::SignalSet => 8,
            // The first 64 descriptors. A set may be as short as one word.
            Self::DescriptorSet => 8,
            Self::EpollEvent | Self::EpollEvents => abi.epoll_data.end(),
            Self::Timespec64 | Self::Limit64 => 16,
            Self::OpenHow => 24,
            // An IPv6 address. Reading more could copy what lies beyond a shorter one.
            Self::Address => 28,
            Self::ChildInfo => 20 + word,
            Self::CloneArguments => 40,
            Self::Statx => 48,
            Self::Stat64 => abi.stat64.size.end(),
            Self::Stat => abi.stat.size.end(),
            Self::Vector | Self::SentVector | Self::FilledVector | Self::Timeval | Self::Limit => 2 * word,
            Self::TimevalPair => 4 * word,
            Self::Timespec => 2 * time,
            Self::TimespecPair => 4 * time,
            Self::SignalAction => abi.signal_action_mask.end(),
            Self::Message => 7 * word,
        }
    }
}

impl Type {
    /// When the buffers that it leads to hold data, and the argument that counts them.
    pub(super) fn buffers(self) -> Option<(Moment, Option<u8>)> {
        match self {
            Self::Counted(Shape::SentVector, by) => Some((Moment::Entry, Some(by))),
            Self::Counted(Shape::FilledVector, by) => Some((Moment::Return, Some(by))),
            Self::In(Shape::Message) => Some((Moment::Entry, None)),
            Self::Out(Shape::Message) => Some((Moment::Return, None)),
            _ => None,
        }
    }
}

/// `buffer_bytes` is how much of a data buffer to keep; zero keeps none.
pub fn plan(number: u32, buffer_bytes: u16) -> Plan {
    let Some(signature) = signature(number) else { return Plan { arguments: 6, reads: Vec::new() } };
    let size = |shape: Shape| shape.size(signature.layouts) as u16;
    let counted = |shape, by| match shape {
        Shape::Data => What::Counted { by, unit: 1, most: buffer_bytes },
        Shape::Text => What::Counted { by, unit: 1, most: limits::LONGEST_ITEM as u16 },
        Shape::Address => What::Counted { by, unit: 1, most: LONGEST_ADDRESS },
        _ => What::Counted { by, unit: size(shape), most: size(shape) * limits::MOST_ELEMENTS as u16 },
    };
    let mut reads = Vec::new();
    for (argument, &(_, kind)) in (0..).zip(&signature.arguments) {
        let (at, what) = match kind {
            Type::Descriptor | Type::Folder => (Moment::Entry, What::Descriptor),
            Type::Path | Type::Text => (Moment::Entry, What::Text),
            Type::TextList => (Moment::Entry, What::TextList),
            Type::Counted(Shape::Data, _) | Type::Out(Shape::Data) if buffer_bytes == 0 => continue,
            Type::Counted(shape, by) => (Moment::Entry, counted(shape, by)),
            Type::Out(shape @ (Shape::Data | Shape::Text | Shape::EpollEvents)) => {
                (Moment::Return, counted(shape, RESULT))
            }
            Type::In(shape) => (Moment::Entry, What::Bytes(size(shape))),
            Type::Out(shape) => (Moment::Return, What::Bytes(size(shape))),
            _ => continue,
        };
        reads.push(Read { argument, at, what });
        // The kernel writes its answer into the same array.
        if matches!(kind, Type::Counted(Shape::Poll, _)) {
            reads.push(Read { argument, at: Moment::Return, what });
        }
        if let Some((at, by)) = kind.buffers().filter(|_| buffer_bytes > 0) {
            reads.push(Read { argument, at, what: What::Buffers { by, most: buffer_bytes } });
        }
    }
    if signature.name.contains("mmsg") {
        reads.push(Read { argument: 1, at: Moment::Return, what: What::MessageLengths });
    }
    if signature.result == Returns::Descriptor {
        reads.push(Read { argument: RESULT, at: Moment::Return, what: What::Descriptor });
    }
    Plan { arguments: signature.arguments.len() as u8, reads }
}
