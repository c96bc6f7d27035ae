//! The ELF container: headers, sections and segments, and the other files that belong with one.
//!
//! A [`Binary`] (`file.rs`) reads its bytes on demand from a `Source`, which notices when the file is overwritten. Only
//! the tables of `headers.rs` stay in memory. `compression.rs` expands sections, and `dynamic.rs` makes up for missing
//! section headers. `code.rs` is what the file says about its machine code: its unwind entries, and the bytes that a
//! processor reads. [`DebugSearch`] finds separate debug files, each of which is a `Binary` too.
//! `calls.rs` and `usdt.rs` find places for probes, and `needed.rs` the libraries that a file asks for.

mod calls;
mod code;
pub(super) mod compression;
mod debug_files;
mod dynamic;
mod file;
mod headers;
mod needed;
mod runtime_table;
mod source;
mod supplement;
mod usdt;

pub use calls::{Callers, Functions};
pub use compression::expand_xz;
pub use debug_files::{DebugFile, DebugSearch, open as open_binary};
pub use file::{Binary, BinaryError};
pub use headers::{Section, string_at};
pub use runtime_table::{RuntimeSymbol, RuntimeTable};
pub use usdt::UsdtProbe;
