//! GNU gprof's `gmon.out`. [`Gmon`] is what such a file holds, whoever fills it.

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

/// Addresses are the ELF file's own, without a load bias.
#[derive(Debug, Default, PartialEq)]
pub struct Gmon {
    /// Ticks in one `unit`.
    pub rate: u32,
    /// gprof shows 15 bytes of it.
    pub unit: String,
    pub ticks: BTreeMap<u64, u64>,
    /// By an address in the caller and one in the callee.
    pub arcs: BTreeMap<(u64, u64), u64>,
}
