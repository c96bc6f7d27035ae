//! Copies a thread's chain from outside its process, while the thread stands still.

use super::{Code, Layout, Link, flag, limit};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;
use std::ops::RangeInclusive;

/// The most thread states and interpreters to look at, since their lists may go round in a circle.
const MOST_THREADS: usize = 4096;
/// The reader starts again after this many keys, which keeps its memory flat.
const MOST_KEYS: usize = 100_000;
/// In a thread's status from 3.12 on.
const ATTACHED: u32 = 0x10;
/// A frame with this owner or a higher one marks an entry to the evaluator, from 3.12 on.
const OWNED_BY_EVALUATOR: u8 = 3;

/// What is known of the thread whose chain is wanted.
pub struct Thread {
    /// Differs between processes, whose code objects may have the same addresses.
    pub process: u64,
    pub stack_pointer: u64,
    /// Its `pthread_t` is among these. Without them, a thread that runs no Python may get another's chain.
    pub id: Option<RangeInclusive<u64>>,
    /// The address of the futex that it waits for.
    pub futex: Option<u64>,
}

/// A chain, and the descriptions that must be handed on before it.
#[derive(Default)]
pub struct CopiedChain {
    pub codes: Vec<Vec<u8>>,
    pub chain: Vec<u8>,
}

/// Remembers which code objects it has described.
#[derive(Default)]
pub struct ChainReader {
    described: FxHashSet<u64>,
}

/// The start of an object. Members past its end read as zero.
struct Object(Vec<u8>);

impl Object {
    fn member<const BYTES: usize>(&self, offset: u64) -> [u8; BYTES] {
        self.0.get(offset as usize..).and_then(|rest| rest.first_chunk()).copied().unwrap_or([0; BYTES])
    }

    fn word(&self, offset: u64) -> u64 {
        u64::from_le_bytes(self.member(offset))
    }

    fn half(&self, offset: u64) -> u32 {
        u32::from_le_bytes(self.member(offset))
    }
}

/// One interpreter's memory. `read` fills its buffer from an address, and says whether it could.
struct Process<'a, R> {
    layout: &'a Layout,
    read: R,
}

impl<R: FnMut(u64, &mut [u8]) -> bool> Process<'_, R> {
    fn object(&mut self, address: u64, size: u64) -> Option<Object> {
        let mut bytes = vec![0; size as usize];
        (self.read)(address, &mut bytes).then_some(Object(bytes))
    }

    fn word(&mut self, base: u64, offset: u64) -> u64 {
        self.object(base.wrapping_add(offset), 8).map_or(0, |object| object.word(0))
    }

    /// The innermost frame of a thread state, or zero.
    fn current_frame(&mut self, state: &Object) -> u64 {
        let frame = match (state.word(self.layout.thread_frame), self.layout.cframe_size) {
            (frame, 0) => frame,
            (cframe, size) => self.word(cframe, size - 8),
        };
        if frame == self.base_frame(state) { 0 } else { frame }
    }

    fn base_frame(&self, state: &Object) -> u64 {
        if self.layout.thread_base_frame == 0 { 0 } else { state.word(self.layout.thread_base_frame) }
    }

    /// The address and content of the state in which the thread runs Python.
    fn thread_state(&mut self, thread: &Thread) -> Option<(u64, Object)> {
        let layout = self.layout;
        let (mut interpreter, mut next) = (self.word(layout.runtime, layout.first_interpreter), 0);
        let mut states = Vec::new();
        for _ in 0..MOST_THREADS {
            match (next, interpreter) {
                (0, 0) => break,
                (0, _) => {
                    next = self.word(interpreter, layout.first_thread);
                    interpreter = self.word(interpreter, layout.next_interpreter);
                }
                (address, _) => {
                    let state = self.object(address, layout.thread_size)?;
                    next = state.word(layout.next_thread);
                    let is_its = thread.id.as_ref().is_some_and(|ids| ids.contains(&state.word(layout.thread_id)));
                    if is_its && self.current_frame(&state) != 0 {
                        return Some((address, state));
                    }
                    states.extend(thread.id.is_none().then_some((address, state)));
                }
            }
        }
        // A thread's id is an address just above its stack. The main thread has its stack above all those, and its
        // state is the oldest, which comes last.
        let distance = |state: &Object| state.word(layout.thread_id).saturating_sub(thread.stack_pointer);
        states.into_iter().rev().min_by_key(|(_, state)| distance(state).wrapping_sub(1))
    }

    /// The last `most` bytes of a text, and its bytes for each character. It is empty if it cannot be read.
    fn text(&mut self, address: u64, most: usize) -> (Vec<u8>, u8) {
        let layout = self.layout;
        let mut read = || {
            let head = self.object(address, layout.ascii_data)?;
            let state = head.half(layout.text_state) >> layout.text_state_shift;
            let (width, is_compact, is_ascii) = (state as u8 & 7, state & 8 != 0, state & 16 != 0);
            let length = head.word(layout.object_length).checked_mul(width.into()).filter(|_| is_compact)?;
            let (data, kept) = (if is_ascii { layout.ascii_data } else { layout.wide_data }, length.min(most as u64));
            Some((self.object(address.wrapping_add(data).wrapping_add(length - kept), kept)?.0, width))
        };
        read().unwrap_or_default()
    }

    fn key(&mut self, thread: &Thread, address: u64, code: &Object) -> u64 {
        let layout = self.layout;
        let words = [layout.code_name, layout.code_file, layout.code_lines, layout.object_length];
        let (words, first_line) = (words.map(|offset| code.word(offset)), code.half(layout.code_first_line));
        let serial = if layout.code_serial == 0 { 0 } else { code.half(layout.code_serial) };
        // Without a serial number, only their names tell some code objects apart, and only their files some modules.
        let name = (serial == 0).then(|| self.text(words[0], limit::NAME));
        let file = (serial == 0 && first_line <= 1).then(|| self.text(words[1], limit::FILE));
        FxBuildHasher.hash_one((thread.process, address, words, first_line, serial, name, file)) | 1
    }

    fn describe(&mut self, key: u64, code: &Object) -> Vec<u8> {
        let layout = self.layout;
        let (name, name_width) = self.text(code.word(layout.code_name), limit::NAME);
        let (file, file_width) = self.text(code.word(layout.code_file), limit::FILE);
        let table = code.word(layout.code_lines);
        let length = self.word(table, layout.object_length).min(limit::LINES as u64);
        let lines = self.object(table.wrapping_add(layout.bytes_data), length).map_or(Vec::new(), |lines| lines.0);
        let mut bytes = Vec::with_capacity(Code::HEAD_BYTES + name.len() + file.len() + lines.len());
        bytes.extend(key.to_le_bytes());
        bytes.extend(code.member::<4>(layout.code_first_line));
        bytes.extend([layout.version as u8, name_width, file_width, 0]);
        bytes.extend([name.len(), file.len(), lines.len(), 0].into_iter().flat_map(|len| (len as u16).to_le_bytes()));
        bytes.extend([name, file, lines].concat());
        bytes
    }

    fn position(&mut self, frame: &Object, address: u64, code: &Object) -> i32 {
        let layout = self.layout;
        // A free-threaded build may give a thread its own copy of the bytecode.
        let start = match if layout.frame_copy == 0 { 0 } else { frame.half(layout.frame_copy) } {
            _ if layout.code_instructions == 0 => 0,
            0 => address.wrapping_add(layout.code_instructions),
            copy => self.word(code.word(layout.code_copies), 8 + 8 * u64::from(copy)),
        };
        frame.word(layout.frame_position).wrapping_sub(start) as i32
    }
}

impl ChainReader {
    /// `None` if the thread runs no Python, and does not wait to.
    pub fn read(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        read: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> Option<CopiedChain> {
        let mut process = Process { layout, read };
        let awaits_gil = thread.futex.is_some_and(|futex| futex.wrapping_sub(layout.runtime) < layout.runtime_size);
        let mut flags = if awaits_gil { flag::AWAITS_GIL } else { 0 };
        let mut copied = CopiedChain { codes: Vec::new(), chain: vec![0; 8] };
        if let Some((address, state)) = process.thread_state(thread) {
            let holds_gil = match layout.gil_holder {
                0 => state.half(layout.thread_status) & ATTACHED != 0,
                offset => process.word(layout.runtime, offset) == address,
            };
            flags |= if holds_gil { flag::HOLDS_GIL } else { 0 };
            flags |= self.add_links(&mut process, thread, &state, &mut copied).map_or(flag::CUT, |()| 0);
        }
        copied.chain[..8].copy_from_slice(&flags.to_le_bytes());
        (flags != 0 || copied.chain.len() > 8).then_some(copied)
    }

    /// `None` if it did not reach the outermost frame.
    fn add_links(
        &mut self,
        process: &mut Process<impl FnMut(u64, &mut [u8]) -> bool>,
        thread: &Thread,
        state: &Object,
        copied: &mut CopiedChain,
    ) -> Option<()> {
        let (layout, base, mut next) = (process.layout, process.base_frame(state), process.current_frame(state));
        if self.described.len() >= MOST_KEYS {
            self.described.clear();
        }
        // Recursion repeats a code object, which need be read only once.
        let mut last: Option<(u64, Object, u64)> = None;
        for _ in 0..Link::MOST {
            if next == 0 || next == base {
                return Some(());
            }
            let frame = process.object(next, layout.frame_size)?;
            next = frame.word(layout.frame_caller);
            let [entry] = frame.member(layout.frame_entry);
            let mut link = Link { code: Link::NO_CODE, position: 0, is_entry: true };
            if layout.version < 12 || entry < OWNED_BY_EVALUATOR {
                // From 3.14 on, the lowest bits of a reference are tags.
                let address = frame.word(layout.frame_code) & !3;
                if last.as_ref().is_none_or(|last| last.0 != address) {
                    let code = process.object(address, layout.code_size)?;
                    (code.word(layout.object_type) == layout.code_type).then_some(())?;
                    let key = process.key(thread, address, &code);
                    copied.codes.extend(self.described.insert(key).then(|| process.describe(key, &code)));
                    last = Some((address, code, key));
                }
                let (_, code, key) = last.as_ref()?;
                let is_entry = layout.version < 11 || layout.version == 11 && entry != 0;
                link = Link { code: *key, position: process.position(&frame, address, code), is_entry };
            }
            copied.chain.extend(link.to_bytes());
        }
        None
    }
}
