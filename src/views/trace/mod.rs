//! `trace`: one step as a line of text with its stack, or as a line of JSON.

mod json;
mod lines;
mod stacks;
pub mod summary;

use crate::profile::Catalog;
use crate::query::Step;
use stacks::Stacks;
use std::io::{self, Write};

/// Only whole steps are written, so that the target's own output never lands inside a line.
const WRITE_AT: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct Layout {
    pub json: bool,
    /// The most frames to show of a stack. Zero shows none.
    pub depth: usize,
}

pub struct Printer<W> {
    out: W,
    layout: Layout,
    stacks: Stacks,
    text: String,
    scratch: String,
}

impl<W: Write> Printer<W> {
    pub fn new(out: W, layout: Layout) -> Self {
        Self { out, layout, stacks: Stacks::new(layout), text: String::new(), scratch: String::new() }
    }

    pub fn print(&mut self, catalog: &Catalog, step: &Step) -> io::Result<()> {
        let stack = match *step {
            Step::Call { row, waited_in, .. } if self.layout.depth > 0 && !row.is_total() => {
                Some(self.stacks.text(catalog, row.stack, waited_in))
            }
            _ => None,
        };
        if self.layout.json {
            json::write(catalog, step, stack, &mut self.scratch, &mut self.text)?;
        } else {
            lines::write(catalog, step, &mut self.scratch, &mut self.text);
            self.text.extend(stack);
        }
        if self.text.len() >= WRITE_AT { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(self.text.as_bytes())?;
        self.text.clear();
        self.out.flush()
    }
}
