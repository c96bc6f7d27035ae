//! CPython, whose frames are not on the native stack.
//!
//! An [`Interpreter`] is a file that holds CPython. Its [`Layout`] says where each thread's frames are, in numbers that
//! a source can follow without knowing Python. Frames last microseconds, so whoever copies a native stack copies their
//! [`Chain`] with it: the probes, the runtime library, or a [`ChainReader`] while the thread stands still. A link of a
//! chain refers to a code object by a key. The first time that a source meets a key it also sends a description, which
//! becomes a [`Code`]. `capture/python.h` defines both as bytes.
//!
//! A code object's address is soon used again, so a key is a hash of what tells code objects apart.

mod chain;
mod code;
mod interpreter;
mod layout;
mod reader;
#[cfg(test)]
mod tests;

pub use chain::{Chain, Link, flag};
pub use code::{Code, limit};
pub use interpreter::Interpreter;
pub use layout::Layout;
pub use reader::{ChainReader, CopiedChain, Thread};
