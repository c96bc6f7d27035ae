//! The recording file, which docs/file-format.md describes.
//!
//! A file is a series of segments, and a segment is a series of checksummed chunks. A segment defines all that its rows
//! refer to, under ids of its own, so segments can be taken apart and joined. Within one, a chunk depends only on
//! earlier chunks, so any prefix of a file opens.
//!
//! [`Writer`] turns a catalog and batches of rows into chunks, and `segment_ids` gives out the segment's ids.
//! [`Profile`] opens a file: `definitions` joins the definitions of all segments into one catalog, and rows are decoded
//! only when they are asked for. [`Follower`] does the same for a recording that is still being made. Both directions
//! share `chunk` for the framing, `columns` for tables of numbers, and `row_codec` for each kind of row.
//! System calls are the bulk of most files, and have a layout of their own in `syscall_codec`.

mod chunk;
mod columns;
mod definitions;
mod error;
mod follower;
mod reader;
mod rebase;
pub mod resealing;
mod row_codec;
mod segment_ids;
mod syscall_codec;
#[cfg(test)]
mod tests;
mod writer;

pub use chunk::{FORMAT_VERSION, MAGIC, Malformed};
pub use error::FileError;
pub use follower::Follower;
pub use reader::Profile;
pub use row_codec::Row;
pub use writer::Writer;
