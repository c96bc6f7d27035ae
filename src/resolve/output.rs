//! What a resolver has found and not yet handed on.

use super::CodeFile;
use super::jit::Site;
use crate::profile::{
    Gap, GapKind, Marker, Module, ModuleId, Process, ProcessId, Rows, Slice, StackId, StackNode, TextId, Thread,
    ThreadId,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Additions to a catalog, each list in the order of its ids, and the rows that refer to them.
pub struct Batch {
    /// The batch holds all that happened up to this time.
    pub time: u64,
    pub(super) monotonic_origin: Option<u64>,
    pub(super) modules: Vec<(Module, Option<CodeFile>)>,
    pub(super) frames: Vec<NewFrame>,
    pub(super) stacks: Vec<StackNode>,
    pub(super) texts: Vec<Arc<str>>,
    /// New and changed ones.
    pub(super) processes: Vec<(ProcessId, Process)>,
    pub(super) threads: Vec<(ThreadId, Thread)>,
    pub(super) rows: Rows,
}

pub struct NewFrame {
    pub module: ModuleId,
    pub address: u64,
    /// The function's start and name, where they need no file: in the kernel.
    pub function: Option<(u64, Arc<str>)>,
    pub generated: Option<Site>,
}

#[derive(Default)]
pub struct Output {
    pub rows: Rows,
    /// The sum of all slices so far.
    pub cpu_time: u64,
    text_ids: FxHashMap<Arc<str>, TextId>,
    new_texts: Vec<Arc<str>>,
}

impl Output {
    pub fn text(&mut self, text: &str) -> TextId {
        if text.is_empty() {
            return TextId::default();
        }
        if let Some(&id) = self.text_ids.get(text) {
            return id;
        }
        let (id, text) = (TextId::from(self.text_ids.len() + 1), Arc::<str>::from(text));
        self.text_ids.insert(text.clone(), id);
        self.new_texts.push(text);
        id
    }

    pub fn slice(&mut self, slice: Slice) {
        if slice.duration > 0 {
            self.cpu_time = self.cpu_time.saturating_add(slice.duration);
            self.rows.slices.push(slice);
        }
    }

    pub fn gap(&mut self, time: u64, kind: GapKind, count: u64, reason: &str) {
        let reason = self.text(reason);
        match self.rows.gaps.iter_mut().rev().take(8).find(|gap| (gap.kind, gap.reason) == (kind, reason)) {
            Some(gap) => gap.count = gap.count.saturating_add(count),
            None => self.rows.gaps.push(Gap { time, kind, count, reason }),
        }
    }

    pub fn count_if_dropped(&mut self, time: u64, stack: StackId, events: u64) {
        if stack == Marker::Dropped.stack() && events > 0 {
            self.gap(time, GapKind::DroppedStacks, events, "the buffer was full; raise --buffer-size");
        }
    }

    pub fn take(&mut self) -> (Vec<Arc<str>>, Rows) {
        (std::mem::take(&mut self.new_texts), std::mem::take(&mut self.rows))
    }
}
