//! Infers the layout of frames from the instructions, for code that has no unwind entries: hand-written assembly,
//! nearly all of musl, and the start-up functions in every program.
//!
//! A stretch of code is decoded into a [`listing`]. From each return, [`returns`] works backwards to how far the return
//! address is from the stack pointer. With that, [`functions`] finds where functions start, and runs each forwards on
//! the abstract [`machine`], which gives a [`layout`] for each instruction. No symbols are needed.

mod callees;
mod functions;
mod layout;
mod listing;
mod machine;
mod returns;

use crate::arch::code::Inference;
use crate::arch::inferred::{Analysis, InferredBlocks};
use crate::arch::x86_64::code::mode::Mode;
use layout::Layout;
use listing::Listing;

/// An empty cache of inferred frames, for one file.
pub fn new(mode: Mode) -> Box<dyn Inference> {
    let analyse: Analysis<(Mode, Layout)> = match mode {
        Mode::Bits64 => |code, at, file, wanted| {
            functions::analyse(&Listing::new(Mode::Bits64, code, at, file), file.entry_point(), wanted)
        },
        Mode::Bits32 => |code, at, file, wanted| {
            functions::analyse(&Listing::new(Mode::Bits32, code, at, file), file.entry_point(), wanted)
        },
    };
    Box::new(InferredBlocks::new(analyse))
}
