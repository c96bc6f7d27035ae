//! The output of `trace`: each step as a line of text with its stack, or as a line of JSON.
//!
//! A step is a system call, a signal, an exit or a loss, as the query's `Tracer` gives them. The [`Printer`] passes
//! each to `lines` or `json`, adds its stack from a cache, and writes in large pieces, since a live trace must keep up
//! with a busy target. `summary` has the tables that `trace --summary` prints instead.

mod clock;
mod json;
mod layout;
mod lines;
mod stacks;
pub mod summary;

pub use clock::Clock;
pub use layout::Layout;

use crate::profile::Catalog;
use crate::query::{Step, escape_json};
use stacks::Stacks;
pub(super) use stacks::line as frame_line;
use std::io::{self, Write};

/// Text is written once this much has gathered. Only whole steps are written, so that the target's own output never
/// lands inside a line.
const WRITE_AT: usize = 256 << 10;

/// Turns steps into buffered text. Call `flush` at the end.
pub struct Printer<W> {
    out: W,
    layout: Layout,
    stacks: Stacks,
    text: String,
    scratch: String,
    /// What the clock last wrote.
    timestamp: String,
}

impl<W: Write> Printer<W> {
    pub fn new(out: W, layout: Layout) -> Self {
        Self {
            out,
            layout,
            stacks: Stacks::new(layout),
            text: String::new(),
            scratch: String::new(),
            timestamp: String::new(),
        }
    }

    pub fn print(&mut self, catalog: &Catalog, step: &Step) -> io::Result<()> {
        let stack = match *step {
            Step::Syscall { row, waited_in, .. } if self.layout.depth > 0 && !row.is_total() => {
                Some(self.stacks.text(catalog, row.stack, waited_in))
            }
            _ => None,
        };
        let timestamp = self.layout.clock.as_mut().map(|clock| {
            clock.write(catalog, step, &mut self.timestamp);
            &*self.timestamp
        });
        if self.layout.json {
            json::write(catalog, step, timestamp, stack, &mut self.scratch, &mut self.text)?;
        } else {
            lines::write(catalog, step, timestamp, &mut self.scratch, &mut self.text);
            self.text.extend(stack);
        }
        if self.text.len() >= WRITE_AT { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.layout.json {
            self.text = escape_json(std::mem::take(&mut self.text));
        }
        self.out.write_all(self.text.as_bytes())?;
        self.text.clear();
        self.out.flush()
    }
}
