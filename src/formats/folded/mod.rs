//! Folded stacks, which flame graph tools read: `process;root;…;leaf VALUE`, one line for each distinct stack.

mod export;
mod import;

pub use export::write;
pub use import::{import, recognises};
