//! Names the frames of a recording, and writes its file.
//!
//! In come the batches of `resolve`, whose frames are bare addresses. A [`Store`] looks each new frame up once, in the
//! symbols and debug information of its file or in what a JIT compiler wrote about it, adds the batch to its catalog,
//! and appends it to the file. Reading debug information can take seconds, and a source's buffers would overflow
//! meanwhile. That is why this is apart from resolving, and why a live recording runs it on another thread.

mod frame_names;
pub mod jit;
mod segments;
mod variable_names;

pub use segments::Store;
