//! The arguments and result of each call, read from the tables in `tables/`.
//!
//! A line of a table is `NAME…(ARGUMENT, …) -> RESULT`, and the result is a number unless it says otherwise.
//! A line of `%CLASS…` gives the classes of the calls below it. An argument is `name:type`, or one word that
//! `Type::parse` knows. Types in upper case are sets of `constants`. The others are plain words, or:
//!
//! | type | points to |
//! |---|---|
//! | `&shape` | what the kernel reads |
//! | `>shape` | what the kernel fills in |
//! | `shape[N]` | as many as argument N counts, from 0 |

use super::constants::{self, Constants};
use super::{COMPAT, name, numbers};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

const NATIVE_TABLES: [&str; 4] = [
    include_str!("tables/files.txt"),
    include_str!("tables/communication.txt"),
    include_str!("tables/processes.txt"),
    include_str!("tables/system.txt"),
];
const COMPAT_TABLE: &str = include_str!("tables/i386.txt");

#[derive(Clone)]
pub struct Signature {
    pub name: &'static str,
    pub arguments: Vec<(&'static str, Type)>,
    pub result: Returns,
    pub classes: Vec<&'static str>,
    pub widths: Widths,
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Widths {
    /// Of a `long` or a pointer.
    pub word: usize,
    /// Of each field of a `timespec`.
    pub time: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Returns {
    Number,
    Pointer,
    Descriptor,
    Mode,
    /// A count of descriptors, where zero means that the time ran out.
    Ready,
}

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
    In(Shape),
    Out(Shape),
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
    Stat "stat", Statx "statx", Stat32 "stat_i386", LargeStat32 "stat64_i386",
    Timespec "timespec", Timespec64 "timespec64", TimespecPair "timespec_pair",
    Timeval "timeval", TimevalPair "timeval_pair",
    Poll "pollfd", DescriptorSet "fd_set", EpollEvent "epoll_event", EpollEvents "epoll_events",
    Address "sockaddr", Message "msghdr", SignalSet "sigset", SignalAction "sigaction",
    WaitStatus "wait_status", ChildInfo "child_info", CloneArguments "clone_args", Limit "rlimit", Limit64 "rlimit64",
);

impl Type {
    fn parse(word: &str) -> Option<Self> {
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
            "clock" => Self::Named(&constants::CLOCK),
            _ => match (word.split_at_checked(1)?, word.split_once('[')) {
                (("&", shape), _) => Self::In(Shape::parse(shape)?),
                ((">", shape), _) => Self::Out(Shape::parse(shape)?),
                (_, Some((shape, by))) => Self::Counted(Shape::parse(shape)?, by.strip_suffix(']')?.parse().ok()?),
                _ => Self::Named(constants::find(word)?),
            },
        })
    }
}

/// One signature for each name on the line.
fn parse_line(line: &'static str, classes: &[&'static str]) -> Option<Vec<Signature>> {
    let (names, rest) = line.split_once('(')?;
    let (list, result) = rest.split_once(')')?;
    let argument = |text: &'static str| {
        let (name, kind) = text.split_once(':').unwrap_or((text, text));
        Some((name, Type::parse(kind)?))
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
    let signature = Signature { name: "", arguments, result, classes, widths: Widths { word: 8, time: 8 } };
    Some(names.split(' ').map(|name| Signature { name, ..signature.clone() }).collect())
}

fn parse(tables: &[&'static str]) -> FxHashMap<&'static str, Signature> {
    let (mut signatures, mut classes) = (FxHashMap::default(), Vec::new());
    for line in tables.iter().flat_map(|table| table.lines()).filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        if line.starts_with('%') {
            classes = line.split(['%', ' ']).filter(|class| !class.is_empty()).collect();
        } else {
            let parsed = parse_line(line, &classes).unwrap_or_else(|| panic!("a built-in table is wrong at: {line}"));
            signatures.extend(parsed.into_iter().map(|signature| (signature.name, signature)));
        }
    }
    signatures
}

/// The 64-bit calls, then the 32-bit ones, each by number.
static SIGNATURES: LazyLock<[Vec<Option<Signature>>; 2]> = LazyLock::new(|| {
    let (native, compat) = (parse(&NATIVE_TABLES), parse(&[COMPAT_TABLE]));
    let find_compat = |name: &'static str| {
        let with_widths =
            |found: &Signature, time| Signature { name, widths: Widths { word: 4, time }, ..found.clone() };
        let without = |suffix| native.get(name.strip_suffix(suffix)?);
        let narrow = compat.get(name).or(native.get(name)).or_else(|| without("32"));
        let wide = || without("_time64").or_else(|| without("64"));
        narrow.map(|found| with_widths(found, 4)).or_else(|| wide().map(|found| with_widths(found, 8)))
    };
    let mut tables = [Vec::new(), Vec::new()];
    for number in numbers() {
        let std::borrow::Cow::Borrowed(name) = name(number) else { continue };
        let is_compat = number & COMPAT != 0;
        let table = &mut tables[usize::from(is_compat)];
        table.resize((number & !COMPAT) as usize, None);
        table.push(if is_compat { find_compat(name) } else { native.get(name).cloned() });
    }
    tables
});

pub fn signature(number: u32) -> Option<&'static Signature> {
    SIGNATURES[usize::from(number & COMPAT != 0)].get((number & !COMPAT) as usize)?.as_ref()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syscalls::{MAX_READS, plan};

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
        for listed in parse(&NATIVE_TABLES).into_keys().chain(parse(&[COMPAT_TABLE]).into_keys()) {
            assert!(names.contains(&listed.into()), "{listed}");
        }
    }
}
