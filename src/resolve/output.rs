//! What a resolver has found and not yet handed on.

use super::host::CodeFile;
use super::jit_files::Site;
use crate::profile::{
    Loss, LossKind, Marker, Module, ModuleId, Process, ProcessId, Rows, Slice, StackId, StackNode, TextId, Thread,
    ThreadId,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Additions to a catalog, each list in the order of its ids, and the rows that refer to them.
pub struct Batch {
    /// The batch holds all that happened up to this time.
    pub time: u64,
    /// Time zero on `CLOCK_MONOTONIC`, if that is known.
    pub monotonic_origin: Option<u64>,
    /// Each new module, with its open file if it has one.
    pub modules: Vec<(Module, Option<CodeFile>)>,
    pub frames: Vec<NewFrame>,
    pub stacks: Vec<StackNode>,
    pub texts: Vec<Arc<str>>,
    pub variables: Vec<NewVariable>,
    /// The new and the changed processes. The last entry for an id is its state.
    pub processes: Vec<(ProcessId, Process)>,
    pub threads: Vec<(ThreadId, Thread)>,
    /// Each metric that needs a hardware counter, with the time so far for which it wanted one and had one.
    pub coverage: Vec<(usize, u64, u64)>,
    pub rows: Rows,
}

/// A frame that the store has yet to name.
pub struct NewFrame {
    pub module: ModuleId,
    /// The address inside the module.
    pub address: u64,
    /// The function's start and name, where they do not come from a file, as in the kernel.
    pub function: Option<(u64, Arc<str>)>,
    /// The file and line of a script frame.
    pub source: Option<(Arc<str>, u32)>,
    /// Set for code that a JIT compiler made.
    pub generated: Option<Site>,
}

/// A text that the store has yet to fill in, with the name of the variable at an address of a module.
pub struct NewVariable {
    /// Its index among the batch's texts.
    pub text: usize,
    pub module: ModuleId,
    pub file: CodeFile,
    pub address: u64,
}

/// The rows and texts of the batch in the making.
#[derive(Default)]
pub struct Output {
    pub rows: Rows,
    /// The sum of all slices so far.
    pub cpu_time: u64,
    text_ids: FxHashMap<Arc<str>, TextId>,
    new_texts: Vec<Arc<str>>,
    /// How many texts there are, without the empty one.
    text_count: usize,
    pub new_variables: Vec<NewVariable>,
}

impl Output {
    /// Interns a text. The empty one has the default id.
    pub fn text(&mut self, text: &str) -> TextId {
        if text.is_empty() {
            return TextId::default();
        }
        if let Some(&id) = self.text_ids.get(text) {
            return id;
        }
        let text = Arc::<str>::from(text);
        let id = self.add_text(text.clone());
        self.text_ids.insert(text, id);
        id
    }

    /// A new text for the name of the variable at an address of a module. Reading symbols is left to the store.
    pub fn variable(&mut self, module: ModuleId, file: CodeFile, address: u64) -> TextId {
        self.new_variables.push(NewVariable { text: self.new_texts.len(), module, file, address });
        self.add_text(Arc::default())
    }

    fn add_text(&mut self, text: Arc<str>) -> TextId {
        self.new_texts.push(text);
        self.text_count += 1;
        TextId::from(self.text_count)
    }

    /// Adds a slice, unless it is empty.
    pub fn slice(&mut self, slice: Slice) {
        if slice.duration > 0 {
            self.cpu_time = self.cpu_time.saturating_add(slice.duration);
            self.rows.slices.push(slice);
        }
    }

    /// Counts a loss. It is added to a recent row with the same reason, so that a flood of losses makes few rows.
    pub fn loss(&mut self, time: u64, kind: LossKind, count: u64, reason: &str) {
        let reason = self.text(reason);
        match self.rows.losses.iter_mut().rev().take(8).find(|loss| (loss.kind, loss.reason) == (kind, reason)) {
            Some(loss) => loss.count = loss.count.saturating_add(count),
            None => self.rows.losses.push(Loss { time, kind, count, reason }),
        }
    }

    /// Counts a loss for `events` events if their stack found no room in the buffer.
    pub fn count_if_dropped(&mut self, time: u64, stack: StackId, events: u64) {
        if stack == Marker::Dropped.stack() && events > 0 {
            self.loss(time, LossKind::DroppedStacks, events, "the buffer was full; raise --buffer-size");
        }
    }

    pub fn take(&mut self) -> (Vec<Arc<str>>, Rows) {
        (std::mem::take(&mut self.new_texts), self.rows.take())
    }
}
