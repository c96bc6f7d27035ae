//! From registers and stack memory to a list of frames.
//!
//! [`unwind()`] (`walk.rs`) starts at the innermost frame. For each frame it asks a [`CodeMap`] which file holds the
//! address, asks that file's [`UnwindTable`] for the rule there, and applies the rule to its registers, reading stack
//! words through [`Memory`]. It ends with a [`Stop`] that says whether it reached the root. The table takes a rule from
//! the file's unwind entries, or failing those from its machine code, and keeps it, so that a warm walk costs one hash
//! lookup for each frame. [`SimpleRule`] is a reduced form, which the preloaded library follows inside the target.
//! `compat.rs` lets the same walk serve 32-bit programs, and `vm_frames.rs` lets a virtual machine step over its own frames.

mod compat;
mod expression;
mod frame_address;
mod lost_link;
mod record;
mod registers;
mod simple_rule;
mod stop;
mod table;
mod vm_frames;
mod walk;

pub use compat::unwind;
pub use frame_address::FrameAddress;
pub use registers::{Memory, Word};
pub use simple_rule::SimpleRule;
pub use stop::Stop;
pub use table::UnwindTable;
pub use vm_frames::{Caller, FramePointer, VmFrame};
pub use walk::{Code, CodeMap, Walk};
