//! The writer's side of definitions: gives each thing a segment's own id when a row first refers to it.

use super::chunk::{Payload, kind};
use super::columns::Coding::{Delta, Plain};
use super::columns::{Coding, TableWriter, put_varint};
use crate::profile::{Catalog, MetricId, ProcessId, StackId, TextId, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// An entry of a JSON chunk. A later entry with the same id replaces an earlier one.
#[derive(Serialize, Deserialize)]
pub struct Entry<T> {
    pub id: u32,
    pub value: T,
}

/// A name that became known after its frame was written. The entry's id is the frame's ticket.
#[derive(Serialize, Deserialize)]
pub struct LateName {
    pub function: Arc<str>,
    pub function_start: u64,
}

/// A JSON chunk ends with the entry that takes it past this size.
const JSON_CHUNK_LEN: usize = 256 << 10;

/// Numbers things from 1, in the order that they are first seen.
#[derive(Default)]
struct Numbering {
    /// For each catalog index, its number in this segment, or zero if it has none yet.
    local: Vec<u32>,
    count: u32,
    /// Catalog indexes that have a number, but no definition in the file yet.
    undefined: Vec<usize>,
}

impl Numbering {
    #[inline]
    fn get(&self, index: usize) -> Option<u64> {
        self.local.get(index).filter(|&&local| local != 0).map(|&local| local.into())
    }

    fn number(&mut self, index: usize) -> u64 {
        self.get(index).unwrap_or_else(|| {
            if self.local.len() <= index {
                self.local.resize(index + 1, 0);
            }
            self.count += 1;
            self.local[index] = self.count;
            self.undefined.push(index);
            self.count.into()
        })
    }

    /// The first undefined number, and the catalog indexes from there on.
    fn take_undefined(&mut self) -> (u64, Vec<usize>) {
        (u64::from(self.count) + 1 - self.undefined.len() as u64, std::mem::take(&mut self.undefined))
    }
}

/// Things that keep their catalog id in the file, because they are the same in all segments of a run.
#[derive(Default)]
struct Seen {
    defined: Vec<bool>,
    undefined: Vec<usize>,
}

impl Seen {
    /// Notes that the segment refers to `index`, and returns whether that is new.
    #[inline]
    fn need(&mut self, index: usize) -> bool {
        if self.defined.len() <= index {
            self.defined.resize(index + 1, false);
        }
        let is_new = !std::mem::replace(&mut self.defined[index], true);
        if is_new {
            self.undefined.push(index);
        }
        is_new
    }

    fn take_undefined(&mut self) -> Vec<usize> {
        let mut indexes = std::mem::take(&mut self.undefined);
        indexes.sort_unstable();
        indexes.dedup();
        indexes
    }
}

/// What the current segment has referred to, and which of those things it has yet to define.
#[derive(Default)]
pub struct SegmentState {
    processes: Seen,
    threads: Seen,
    metrics: Seen,
    modules: Seen,
    frames: Numbering,
    stacks: Numbering,
    /// Scratch space for the frames of a new stack.
    unnumbered: Vec<StackId>,
    strings: FxHashMap<Arc<str>, u64>,
    undefined_strings: Vec<Arc<str>>,
    /// For each text of the catalog, its string, or zero if no row has referred to it. It spares hashing the text.
    texts: Vec<u32>,
}

/// Turns catalog ids into the numbers that are stored, and notes what must be defined for them.
pub struct SegmentIds<'a> {
    pub catalog: &'a Catalog,
    pub state: &'a mut SegmentState,
}

impl SegmentIds<'_> {
    #[inline]
    pub fn thread(&mut self, id: ThreadId) -> u64 {
        if self.state.threads.need(id.index()) {
            self.process(self.catalog[id].process);
        }
        id.0.into()
    }

    fn process(&mut self, id: ProcessId) {
        let mut next = Some(id);
        while let Some(id) = next.filter(|id| self.state.processes.need(id.index())) {
            next = self.catalog[id].parent;
        }
    }

    /// Makes the next definitions hold this process, even if it was defined before.
    pub fn redefine_process(&mut self, id: ProcessId) {
        self.process(id);
        self.catalog[id].parent.into_iter().for_each(|parent| self.process(parent));
        self.state.processes.undefined.push(id.index());
    }

    pub fn redefine_thread(&mut self, id: ThreadId) {
        self.thread(id);
        self.process(self.catalog[id].process);
        self.state.threads.undefined.push(id.index());
    }

    #[inline]
    pub fn metric(&mut self, id: MetricId) -> u64 {
        self.state.metrics.need(id.index());
        id.0.into()
    }

    #[inline]
    pub fn text(&mut self, id: TextId) -> u64 {
        if self.state.texts.len() <= id.index() {
            self.state.texts.resize(id.index() + 1, 0);
        }
        if self.state.texts[id.index()] == 0 {
            self.state.texts[id.index()] = self.string(&self.catalog[id]) as u32;
        }
        self.state.texts[id.index()].into()
    }

    fn string(&mut self, text: &Arc<str>) -> u64 {
        if text.is_empty() {
            return 0;
        }
        if let Some(&id) = self.state.strings.get(text) {
            return id;
        }
        let id = self.state.strings.len() as u64 + 1;
        self.state.strings.insert(text.clone(), id);
        self.state.undefined_strings.push(text.clone());
        id
    }

    #[inline]
    pub fn stack(&mut self, id: StackId) -> u64 {
        self.state.stacks.get(id.index()).unwrap_or_else(|| self.number_stack(id))
    }

    /// Numbers a stack and those of its callers that are new, the outermost first, since a caller's id must be lower.
    fn number_stack(&mut self, mut id: StackId) -> u64 {
        let SegmentState { stacks, unnumbered, .. } = self.state;
        while id != StackId::EMPTY && stacks.get(id.index()).is_none() {
            unnumbered.push(id);
            id = self.catalog[id].caller;
        }
        unnumbered.drain(..).rev().fold(0, |_, id| stacks.number(id.index()))
    }

    /// The chunks that define all that was referred to since the last call, in the order that readers need.
    pub fn take_definitions(&mut self) -> Vec<(u32, Vec<u8>)> {
        let catalog = self.catalog;
        let (stacks, frames) = (self.stack_chunks(), self.frame_chunks());
        let strings = self.string_chunks();
        let state = &mut *self.state;
        let mut chunks = json_chunks(kind::PROCESSES, &catalog.processes, &mut state.processes);
        chunks.extend(json_chunks(kind::THREADS, &catalog.threads, &mut state.threads));
        chunks.extend(json_chunks(kind::METRICS, &catalog.metrics, &mut state.metrics));
        chunks.extend(json_chunks(kind::MODULES, &catalog.modules, &mut state.modules));
        chunks.extend(strings.into_iter().chain(frames).chain(stacks));
        chunks
    }

    fn stack_chunks(&mut self) -> Vec<(u32, Vec<u8>)> {
        let (first, indexes) = self.state.stacks.take_undefined();
        table_chunks(kind::STACKS, first, &[Plain, Delta], indexes, |id, index, table| {
            let node = self.catalog.stacks[index];
            table.push(&[id - self.stack(node.caller), self.state.frames.number(node.frame.index())]);
        })
    }

    fn frame_chunks(&mut self) -> Vec<(u32, Vec<u8>)> {
        let (first, indexes) = self.state.frames.take_undefined();
        let catalog = self.catalog;
        table_chunks(kind::FRAMES, first, &[Plain, Delta, Plain, Plain], indexes, |_, index, table| {
            let frame = &catalog.frames[index];
            self.state.modules.need(frame.module.index());
            for symbol in &frame.symbols {
                for cell in [self.string(&symbol.function), self.string(&symbol.file), symbol.line.into()] {
                    put_varint(&mut table.tail, cell);
                }
            }
            let offset = frame.address.wrapping_sub(frame.function_start);
            table.push(&[frame.module.0.into(), frame.address, offset, frame.symbols.len() as u64]);
        })
    }

    fn string_chunks(&mut self) -> Vec<(u32, Vec<u8>)> {
        let strings = std::mem::take(&mut self.state.undefined_strings);
        let first = (self.state.strings.len() + 1 - strings.len()) as u64;
        table_chunks(kind::STRINGS, first, &[Plain], strings, |_, text, table| {
            table.tail.extend(text.as_bytes());
            table.push(&[text.len() as u64]);
        })
    }
}

/// Encodes `items` as tables. Each chunk starts with the id of its first row, so that a damaged chunk does not shift
/// the ids after it.
fn table_chunks<T>(
    kind: u32,
    first_id: u64,
    codings: &[Coding],
    items: Vec<T>,
    mut encode: impl FnMut(u64, T, &mut TableWriter),
) -> Vec<(u32, Vec<u8>)> {
    let mut chunks = Vec::new();
    let mut table = TableWriter::new(codings);
    let mut items = (first_id..).zip(items).peekable();
    while let Some(&(id, _)) = items.peek() {
        let mut payload = Payload::default();
        put_varint(&mut payload.bytes, id);
        while let Some((id, item)) = items.next_if(|_| !table.is_full()) {
            encode(id, item, &mut table);
        }
        table.finish(&mut payload);
        chunks.push((kind, payload.bytes));
    }
    chunks
}

fn json_chunks<T: Serialize>(kind: u32, table: &[T], seen: &mut Seen) -> Vec<(u32, Vec<u8>)> {
    let mut chunks = Vec::new();
    let mut indexes = seen.take_undefined().into_iter().peekable();
    while indexes.peek().is_some() {
        let mut payload = Vec::new();
        while let Some(index) = indexes.next_if(|_| payload.len() < JSON_CHUNK_LEN) {
            payload.push(if payload.is_empty() { b'[' } else { b',' });
            payload.extend(to_json(&Entry { id: index as u32, value: &table[index] }));
        }
        payload.push(b']');
        chunks.push((kind, payload));
    }
    chunks
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the model has no maps, so it always serialises")
}
