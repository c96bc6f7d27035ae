//! A call tree as folded stacks.

use crate::query::{CallTree, Limits, escape};
use std::io::{self, Write};

pub fn write(tree: &CallTree, out: &mut dyn Write) -> io::Result<()> {
    let mut path = String::new();
    // Where each frame of the path starts.
    let mut starts: Vec<usize> = Vec::new();
    for row in tree.rows_by_name(Limits::NONE) {
        if let Some(&start) = starts.get(row.depth) {
            path.truncate(start);
            starts.truncate(row.depth);
        }
        starts.push(path.len());
        if row.depth > 0 {
            path.push(';');
        }
        path.push_str(&escape(row.name).replace(';', ":"));
        path.push_str(row.place.suffix());
        if row.own.weight > 0 {
            writeln!(out, "{path} {}", row.own.weight)?;
        }
    }
    Ok(())
}
