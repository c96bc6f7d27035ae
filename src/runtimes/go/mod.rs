//! Go: names, lines, inlined calls and frame sizes, from the table that its runtime uses for tracebacks.
//!
//! Every Go program has that table, stripped or not. `module.rs` finds it in the file, and `table.rs` reads it.
//! [`attach_table`] hands it to the file's unwinder and symbolizer, so Go's frames are native frames like any other.
//!
//! A thread runs Go code on a goroutine's stack, and the scheduler, C and the vDSO on its own. `frames.rs` knows the
//! functions that move between the two. Their rules read the runtime's structs like any word of a stack, so a walk
//! crosses over only if its source has copied those too, and otherwise ends as truncated.

mod file;
mod frames;
mod module;
mod table;
mod wait_reasons;

pub use file::{attach_table, without_type_arguments};
pub use module::is_go;
pub use table::{Function, Table};
pub use wait_reasons::wait_reasons;
