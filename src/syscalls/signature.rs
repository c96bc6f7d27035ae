//! The arguments and result of each system call, read from the tables in `tables/` and those of each ABI.
//!
//! A line of a table is `NAME…(ARGUMENT, …) -> RESULT`, and the result is a number unless it says otherwise.
//! A line of `%CLASS…` gives the classes of the system calls below it. An argument is `name:type`, or one word that
//! `Type::parse` knows. Types in upper case are sets of constants in `arch/`. The others are plain words, or:
//!
//! | type | points to |
//! |---|---|
//! | `&shape` | what the kernel reads |
//! | `>shape` | what the kernel fills in |
//! | `shape[N]` | as many as argument N counts, from 0 |

use super::names::{NUMBERS_PER_ABI, known_name};
use crate::arch::linux::{Constants, sets};
use crate::arch::{self, Abi, kernel_number};
use rustc_hash::FxHashMap;
use std::sync::{LazyLock, OnceLock};

/// The signatures that 64-bit ABIs have in common. Each ABI may add tables of its own.
const COMMON_TABLES: [&str; 4] = [
    include_str!("tables/files.txt"),
    include_str!("tables/communication.txt"),
    include_str!("tables/processes.txt"),
    include_str!("tables/system.txt"),
];

/// One system call of one ABI.
#[derive(Clone)]
pub struct Signature {
    pub name: &'static str,
    pub arguments: Vec<(&'static str, Type)>,
    pub result: Returns,
    /// The groups that `-e` can pick it by, such as `file`.
    pub classes: Vec<&'static str>,
    pub layouts: Layouts,
}

/// What decides the sizes and offsets in a system call's structs.
#[derive(Clone, Copy)]
pub struct Layouts {
    pub abi: &'static Abi,
    /// The bytes in each field of a `timespec`. A 32-bit ABI has system calls of both widths.
    pub time: usize,
}

/// What the result of a successful system call is.
#[derive(Clone, Copy, PartialEq)]
pub enum Returns {
    Number,
    Pointer,
    Descriptor,
    Mode,
    /// A count of descriptors, where zero means that the time ran out.
    Ready,
}

/// What an argument is, which decides what is copied for it and how it is shown.
#[derive(Clone, Copy)]
pub enum Type {
    Unused,
    Int,
    Uint,
    Long,
    Size,
    Hex,
    /// 32 bits that have no names here.
    Bits,
    Pointer,
    Mode,
    Descriptor,
    /// A descriptor, or `AT_FDCWD`.
    Folder,
    Path,
    Text,
    TextList,
    Signal,
    CloneFlags,
    /// Its name depends on the level, in the argument before it.
    SocketOption,
    Named(&'static Constants),
    /// A pointer to what the kernel reads.
    In(Shape),
    /// A pointer to what the kernel fills in.
    Out(Shape),
    /// A pointer to an array, and the index of the argument that counts its elements.
    Counted(Shape, u8),
}

macro_rules! shapes {
    ($($variant:ident $name:literal),* $(,)?) => {
        /// What a pointer leads to.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Shape {
            $($variant),*
        }

        impl Shape {
            fn parse(word: &str) -> Option<Self> {
                match word {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

shapes!(
    Data "data", Text "text", Int "int", DescriptorPair "fd_pair", Vector "iovec",
    SentVector "iovec_sent", FilledVector "iovec_filled", OpenHow "open_how",
    Stat "stat", Statx "statx", Stat64 "stat64",
    Timespec "timespec", Timespec64 "timespec64", TimespecPair "timespec_pair",
    Timeval "timeval", TimevalPair "timeval_pair",
    Poll "pollfd", DescriptorSet "fd_set", EpollEvent "epoll_event", EpollEvents "epoll_events",
    Address "sockaddr", Message "msghdr", SignalSet "sigset", SignalAction "sigaction",
    WaitStatus "wait_status", ChildInfo "child_info", CloneArguments "clone_args", Limit "rlimit", Limit64 "rlimit64",
);

impl Type {
    fn parse(word: &str, abi: &Abi) -> Option<Self> {
        Some(match word {
            "unused" => Self::Unused,
            "int" | "pid" | "uid" | "gid" => Self::Int,
            "uint" => Self::Uint,
            "long" | "offset" => Self::Long,
            "size" | "count" | "length" | "sigsetsize" => Self::Size,
            "hex" => Self::Hex,
            "flags" => Self::Bits,
            "ptr" | "addr" => Self::Pointer,
            "mode" => Self::Mode,
            "fd" => Self::Descriptor,
            "dirfd" => Self::Folder,
            "path" => Self::Path,
            "text" | "name" => Self::Text,
            "argv" => Self::TextList,
            "signal" => Self::Signal,
            "clone_flags" => Self::CloneFlags,
            "sockopt" => Self::SocketOption,
            "clock" => Self::Named(&sets::CLOCK),
            _ => match (word.split_at_checked(1)?, word.split_once('[')) {
                (("&", shape), _) => Self::In(Shape::parse(shape)?),
                ((">", shape), _) => Self::Out(Shape::parse(shape)?),
                (_, Some((shape, by))) => Self::Counted(Shape::parse(shape)?, by.strip_suffix(']')?.parse().ok()?),
                _ => Self::Named((abi.own_constants)(word).or_else(|| sets::find(word))?),
            },
        })
    }
}

/// One signature for each name on the line.
fn parse_line(line: &'static str, classes: &[&'static str], abi: &'static Abi) -> Option<Vec<Signature>> {
    let (names, rest) = line.split_once('(')?;
    let (list, result) = rest.split_once(')')?;
    let argument = |text: &'static str| {
        let (name, kind) = text.split_once(':').unwrap_or((text, text));
        Some((name, Type::parse(kind, abi)?))
    };
    let arguments: Vec<_> = list.split_terminator(", ").map(argument).collect::<Option<_>>()?;
    let result = match result {
        "" => Returns::Number,
        " -> ptr" => Returns::Pointer,
        " -> fd" => Returns::Descriptor,
        " -> mode" => Returns::Mode,
        " -> ready" => Returns::Ready,
        _ => return None,
    };
    let mut classes = classes.to_vec();
    classes.extend(arguments.iter().filter_map(|argument| match argument.1 {
        Type::Path => Some("file"),
        Type::Descriptor | Type::Folder => Some("desc"),
        _ => None,
    }));
    classes.extend((result == Returns::Descriptor).then_some("desc"));
    let signature = Signature { name: "", arguments, result, classes, layouts: Layouts { abi, time: abi.word } };
    Some(names.split(' ').map(|name| Signature { name, ..signature.clone() }).collect())
}

/// By name. A later line replaces an earlier one.
fn parse(tables: &[&'static str], abi: &'static Abi) -> FxHashMap<&'static str, Signature> {
    let (mut signatures, mut classes) = (FxHashMap::default(), Vec::new());
    for line in tables.iter().flat_map(|table| table.lines()).filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        if line.starts_with('%') {
            classes = line.split(['%', ' ']).filter(|class| !class.is_empty()).collect();
        } else {
            let parsed =
                parse_line(line, &classes, abi).unwrap_or_else(|| panic!("a built-in table is wrong at: {line}"));
            signatures.extend(parsed.into_iter().map(|signature| (signature.name, signature)));
        }
    }
    signatures
}

/// The signatures of one ABI, by the kernel's number.
fn signatures_of(abi: &'static Abi) -> Vec<Option<Signature>> {
    let (common, own) = (parse(&COMMON_TABLES, abi), parse(abi.signatures, abi));
    let find = |name: &'static str| {
        let listed = own.get(name).or(common.get(name));
        if abi.word == 8 {
            return listed.cloned();
        }
        // A 32-bit ABI has second versions of many system calls, with wider user ids, offsets or times. Their names add
        // a suffix to that of the 64-bit system call which they equal.
        let with_time = |found: &Signature, time| Signature { name, layouts: Layouts { abi, time }, ..found.clone() };
        let without = |suffix| common.get(name.strip_suffix(suffix)?);
        let narrow = listed.or_else(|| without("32"));
        let wide = || without("_time64").or_else(|| without("64"));
        narrow.map(|found| with_time(found, 4)).or_else(|| wide().map(|found| with_time(found, 8)))
    };
    (0..NUMBERS_PER_ABI).map(|number| find(known_name(abi.id(number.into()))?)).collect()
}

/// In the order of [`arch::abis`]. An ABI's tables are parsed when one of its system calls is first asked about.
static SIGNATURES: LazyLock<Vec<OnceLock<Vec<Option<Signature>>>>> =
    LazyLock::new(|| arch::abis().map(|_| OnceLock::new()).collect());

/// `None` for a system call that has no name here.
pub fn signature(id: u32) -> Option<&'static Signature> {
    let (abi, signatures) = arch::abis().zip(&*SIGNATURES).find(|(abi, _)| abi.has(id))?;
    signatures.get_or_init(|| signatures_of(abi)).get(kernel_number(id) as usize)?.as_ref()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syscalls::{MAX_READS, name, numbers, plan};

    #[test]
    fn every_call_has_a_signature_that_the_sources_can_serve() {
        for number in numbers() {
            let signature = signature(number).unwrap_or_else(|| panic!("{} has none", name(number)));
            assert!(signature.arguments.len() <= 6 && plan(number, 32).reads.len() <= MAX_READS, "{}", signature.name);
            for (_, kind) in &signature.arguments {
                if let Type::Counted(_, by) = kind {
                    let count = signature.arguments[usize::from(*by)].1;
                    assert!(matches!(count, Type::Int | Type::Uint | Type::Size), "{}", signature.name);
                }
            }
        }
    }

    #[test]
    fn the_tables_name_only_calls_that_exist() {
        let names: Vec<_> = numbers().map(name).collect();
        for listed in
            arch::abis().flat_map(|abi| parse(&[&COMMON_TABLES[..], abi.signatures].concat(), abi).into_keys())
        {
            assert!(names.contains(&listed.into()), "{listed}");
        }
    }
}
