//! Infers the layout of frames from the instructions, for code that has no unwind entries: hand-written assembly,
//! nearly all of musl, and the vDSO.
//!
//! [`functions`] finds where functions start, and runs each forwards on the abstract [`machine`], which gives a
//! [`layout`] for each instruction. No symbols are needed, and no frame pointer.

mod functions;
mod layout;
mod machine;

pub use functions::analyse;
