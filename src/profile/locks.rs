//! What a wait says of its lock: the kind, and the form of the name.
//!
//! | a futex in | is named |
//! |---|---|
//! | a variable | `store_lock`, `cache+0x40` |
//! | a file's data that has no symbol | `server+0x4040` |
//! | shared memory | `/dev/shm/sem.jobs`, `shared:[1057]+0x40` |
//! | any other memory | `0x55d0c0a012a0 (pid 71)` |

/// What the system call alone says of a lock. Readers know better where the stack's functions have names. The order is
/// part of the file format: add at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum LockHint {
    /// The wait is not for a futex or a semaphore, or the file is too old to say.
    #[default]
    None,
    Futex,
    Mutex,
    /// A futex that is waited on as glibc does for semaphores and condition variables.
    Counter,
    /// A futex that holds the id of a thread, until that ends.
    Join,
    SystemV,
}

impl LockHint {
    pub const ALL: &[Self] = &[Self::None, Self::Futex, Self::Mutex, Self::Counter, Self::Join, Self::SystemV];
}

/// The name of a futex, in parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FutexName<'a> {
    /// An offset in a variable, a file or a piece of shared memory.
    Within(&'a str, u64),
    /// An address, and whose it is.
    At(u64, &'a str),
}

impl<'a> FutexName<'a> {
    pub fn parse(name: &'a str) -> Self {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let at = || {
            let (digits, owner) = name.strip_prefix("0x")?.strip_suffix(')')?.split_once(" (")?;
            Some(Self::At(hex(digits)?, owner))
        };
        let within = || name.rsplit_once("+0x").and_then(|(base, digits)| Some(Self::Within(base, hex(digits)?)));
        at().or_else(within).unwrap_or(Self::Within(name, 0))
    }

    /// Its address or offset.
    pub fn position(self) -> u64 {
        let (Self::Within(_, position) | Self::At(position, _)) = self;
        position
    }

    /// The name of what begins so many bytes before, if that is inside the same thing.
    pub fn back(self, bytes: u64) -> Option<Self> {
        Some(match self {
            Self::Within(base, offset) => Self::Within(base, offset.checked_sub(bytes)?),
            Self::At(address, owner) => Self::At(address.checked_sub(bytes)?, owner),
        })
    }
}

impl std::fmt::Display for FutexName<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self::Within(base, 0) => write!(out, "{base}"),
            Self::Within(base, offset) => write!(out, "{base}+{offset:#x}"),
            Self::At(address, owner) => write!(out, "{address:#x} ({owner})"),
        }
    }
}
