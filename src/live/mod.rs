//! The modes that use a recording while it is still being made.
//!
//! Each one runs a `Recorder` from `record/` and consumes what that writes, in the ordinary file format, so no mode has
//! a capture path or a query of its own. [`daemon`] keeps the latest segments in memory until a client asks for them.
//! [`continuous`] is such a client, which hands each period to a folder or a server. [`top`] passes short segments to
//! a screen, and [`trace`] prints system calls as they are written. In all of them the consumer has its own thread or
//! process, so that a slow terminal or network does not hold up the thread that drains the kernel's buffers.
//! [`stacks`] reads a recording of a single moment, and says who waits for whom.

pub mod continuous;
pub mod daemon;
pub mod stacks;
pub mod top;
pub mod trace;
