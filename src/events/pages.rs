//! Changes to the pages that a process has resident.

use super::UserStack;

/// The kernel counts these apart, and reclaims them at different rates. Shared memory counts as pages of files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PageKind {
    Anonymous,
    File,
}

impl PageKind {
    pub const ALL: [Self; 2] = [Self::Anonymous, Self::File];
}

/// One change, and the process's resident bytes of each kind after it.
#[derive(Clone, Copy, Debug)]
pub struct PageChange<'a> {
    pub paging: Paging<'a>,
    pub resident: [u64; 2],
}

#[derive(Clone, Copy, Debug)]
pub enum Paging<'a> {
    /// `bytes` became resident somewhere among the `len` bytes at `start`.
    Gained {
        how: Gain,
        kind: PageKind,
        start: u64,
        len: u64,
        bytes: u64,
        charge: Charge<'a>,
    },
    /// The range has no resident pages any more. If it is empty, only the counts have changed.
    Released {
        start: u64,
        len: u64,
    },
    /// A page of a file is about to be replaced by a private copy.
    Displaced {
        address: u64,
        bytes: u64,
    },
    Moved {
        from: u64,
        to: u64,
        len: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gain {
    /// Nothing in the range was resident before.
    Fresh,
    /// The pages join those that the range has.
    Further,
    /// A forked child wrote to a page that was resident already.
    Copied,
}

/// Whom new pages are charged to.
#[derive(Clone, Copy, Debug)]
pub enum Charge<'a> {
    Own(UserStack<'a>),
    /// The last stack that the thread gave.
    Last,
    /// No stack was taken.
    Pool,
    /// They are in the pool too, and were drawn at random from its pages of their kind.
    Sample(UserStack<'a>),
}

/// What /proc says of a process at one time.
#[derive(Clone, Copy, Debug)]
pub struct SizeReading {
    pub time: u64,
    pub pid: u32,
    /// The bytes of each kind of page.
    pub resident: [u64; 2],
    /// The most that its program has had.
    pub peak: u64,
}
