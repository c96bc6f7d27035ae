//! Stacks as text or JSON. A few stacks make most system calls, so each is rendered once.

use super::Layout;
use crate::profile::{Catalog, StackId};
use crate::views::script::{Frame, frames};
use crate::views::text::escape;
use rustc_hash::FxHashMap;

const MOST_BYTES_KEPT: usize = 32 << 20;

/// The text of the stacks seen so far. It starts over when it has grown too large.
pub struct Stacks {
    layout: Layout,
    rendered: FxHashMap<(StackId, Option<StackId>), String>,
    bytes: usize,
}

impl Stacks {
    pub fn new(layout: Layout) -> Self {
        Self { layout, rendered: FxHashMap::default(), bytes: 0 }
    }

    /// The kernel frames of `waited_in`, then `stack`. The limit on depth holds for each of the two.
    pub fn text(&mut self, catalog: &Catalog, stack: StackId, waited_in: Option<StackId>) -> &str {
        if self.bytes > MOST_BYTES_KEPT {
            *self = Self::new(self.layout);
        }
        self.rendered.entry((stack, waited_in)).or_insert_with(|| {
            let Layout { json, depth, .. } = self.layout;
            let kernel = frames(catalog, waited_in.unwrap_or_default()).take_while(|frame| frame.kernel).take(depth);
            let shown = kernel.chain(frames(catalog, stack).take(depth));
            let text: String = match json {
                true => serde_json::to_string(&Vec::from_iter(shown)).unwrap_or_default(),
                false => shown.map(|frame| line(&frame)).collect(),
            };
            self.bytes += text.len();
            text
        })
    }
}

pub fn line(frame: &Frame) -> String {
    let mut line = frame.function.to_owned();
    // Markers and functions without a name carry their module already.
    if !frame.function.strip_prefix(frame.module).is_some_and(|rest| rest.is_empty() || rest.starts_with("+0x")) {
        line += &format!(" ({})", if frame.inlined { "inlined" } else { frame.module });
    }
    if let (Some(file), Some(number)) = (frame.file, frame.line) {
        line += &format!(" {}:{number}", file.rsplit('/').next().unwrap_or(file));
    }
    format!("\t{}\n", escape(&line))
}
