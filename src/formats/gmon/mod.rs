//! GNU gprof's `gmon.out`: a histogram of ticks by address, and counts of calls, which gprof calls arcs.
//!
//! For export, `program` or `kernel` fills a [`Gmon`] from a query, and `encode` writes it. For import, `decode` reads
//! the records of the GNU and BSD forms, and [`Importer`] names and sums them; `ktrace` first digs such files out of
//! OpenBSD's traces. A file covers one executable and holds neither names nor stacks, so both directions report what
//! does not fit.

mod decode;
mod encode;
mod import;
mod kernel;
pub mod ktrace;
mod program;

pub use decode::recognises;
pub use import::Importer;
pub use kernel::of_kernel;
pub use program::{file_name, of_program};

use std::collections::BTreeMap;

/// What a gmon.out file holds. Addresses are the ELF file's own, without a load bias.
#[derive(Debug, Default, PartialEq)]
pub struct Gmon {
    /// Ticks in one `unit`.
    pub rate: u32,
    /// The name of what is measured, such as `seconds`. gprof shows 15 bytes of it.
    pub unit: String,
    pub ticks: BTreeMap<u64, u64>,
    /// Counts of calls, by an address in the caller and one in the callee.
    pub arcs: BTreeMap<(u64, u64), u64>,
}
