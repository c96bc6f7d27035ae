//! Folded stacks, which flame graph tools read: `process;root;…;leaf VALUE`, one line for each distinct stack.
//!
//! `export` walks a `CallTree`. `import` is the harder half, since the format has no header and people save it with
//! titles, comments and fractions. `lone_names` decides whether a line without a semicolon is a stack of one frame or a
//! title.

mod export;
mod import;
mod lone_names;

pub use export::write;
pub use import::{import, recognises};
