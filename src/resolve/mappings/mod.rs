//! Follows the code that appears in a process.
//!
//! Usually a mapping says it all: the [`Mapper`] opens its file and adds a region to the process's address space. The
//! other files here are for the cases where it does not. Anonymous memory may hold a copy of a file's code
//! ([`moved_code`]), or code from a JIT compiler, which changes over time ([`Epochs`]). Some processes announce no
//! mappings at all ([`unwatched`]). And a Go program is mapped like any other, but has its own heap ([`GoPrograms`]).

mod epochs;
mod go;
mod mapper;
mod moved_code;
pub mod unwatched;

pub use epochs::Epochs;
pub use go::GoPrograms;
pub use mapper::Mapper;
