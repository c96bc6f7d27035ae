//! Writes one run to a file, a batch of rows at a time.

use super::chunk::{self, Packer, Payload, kind};
use super::columns::{MAX_ROWS, TableWriter};
use super::row_codec::TableRow;
use super::segment_ids::{Entry, LateName, SegmentIds, SegmentState, to_json};
use super::syscall_codec;
use crate::profile::{Catalog, FrameId, ProcessId, Rows, Run, SyscallRows, ThreadId};
use std::io::{self, Write};

const LATE_NAMES_PER_CHUNK: usize = 512;

/// Writes one run. Each batch goes out with the definitions that it needs, so the file is always readable.
pub struct Writer<W: Write> {
    out: W,
    packer: Packer,
    /// Scratch space for one chunk of rows.
    payload: Payload,
    /// `None` if the next write starts a segment.
    segment: Option<SegmentState>,
    segments_started: u32,
    changed_processes: Vec<ProcessId>,
    changed_threads: Vec<ThreadId>,
    renamed_frames: Vec<FrameId>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> io::Result<Self> {
        Ok(Self {
            out,
            packer: Packer::new()?,
            payload: Payload::default(),
            segment: None,
            segments_started: 0,
            changed_processes: Vec::new(),
            changed_threads: Vec::new(),
            renamed_frames: Vec::new(),
        })
    }

    /// Makes the next `write` store this process, even if it was stored before or no row refers to it.
    pub fn process_changed(&mut self, id: ProcessId) {
        self.changed_processes.push(id);
    }

    /// As [`Self::process_changed`], for a thread.
    pub fn thread_changed(&mut self, id: ThreadId) {
        self.changed_threads.push(id);
    }

    /// Makes the next `write` store the new name of a frame that has a ticket.
    pub fn frame_renamed(&mut self, id: FrameId) {
        self.renamed_frames.push(id);
    }

    /// Makes the next `write` start a segment, which depends on nothing before it.
    pub fn end_segment(&mut self) {
        self.segment = None;
    }

    /// Appends the rows and all that they refer to. `catalog` may only have grown since the last call.
    /// The file opens after every call; the last one passes a `run` that is `closed`.
    pub fn write(&mut self, run: &Run, catalog: &Catalog, rows: &Rows) -> io::Result<()> {
        let mut bytes = Vec::new();
        let mut chunks = Vec::new();
        if self.segment.is_none() {
            self.segments_started += 1;
            chunk::append_segment_header(&mut bytes);
            chunks.push((kind::RUN, to_json(&Run { closed: false, ..run.clone() })));
        }
        let mut ids = SegmentIds { catalog, state: self.segment.get_or_insert_default() };
        self.changed_processes.drain(..).for_each(|id| ids.redefine_process(id));
        self.changed_threads.drain(..).for_each(|id| ids.redefine_thread(id));
        // A recorded metric is defined even if it has no rows, so that readers know its unit.
        let listed =
            catalog.metrics.iter().enumerate().filter(|(_, metric)| run.recorded.metrics.contains(&metric.name));
        listed.for_each(|(id, _)| _ = ids.metric(id.into()));

        let tag = (run.key as u32).wrapping_add(self.segments_started);
        let (packer, payload) = (&mut self.packer, &mut self.payload);
        let mut encoder = RowEncoder { ids: &mut ids, packer, payload, tag, chunks: Vec::new() };
        // Losses come first, so that a file that ends inside this batch still says what it lacks.
        encoder.add(&rows.losses)?;
        encoder.add(&rows.samples)?;
        encoder.add(&rows.slices)?;
        encoder.add(&rows.waits)?;
        encoder.add_syscalls(&rows.syscalls)?;
        encoder.add(&rows.heap)?;
        encoder.add(&rows.resident_shares)?;
        encoder.add(&rows.resident_sizes)?;
        encoder.add(&rows.calls)?;
        encoder.add(&rows.signals)?;
        encoder.add(&rows.marks)?;
        encoder.add(&rows.intervals)?;
        let row_chunks = encoder.chunks;
        chunks.extend(ids.take_definitions());
        for frames in std::mem::take(&mut self.renamed_frames).chunks(LATE_NAMES_PER_CHUNK) {
            let entry = |&id: &FrameId| {
                let (frame, symbol) = (&catalog[id], &catalog[id].symbols[0]);
                let value = LateName { function: symbol.function.clone(), function_start: frame.function_start };
                Entry { id: symbol.line, value }
            };
            chunks.push((kind::LATE_NAMES, to_json(&frames.iter().map(entry).collect::<Vec<_>>())));
        }

        for (kind, payload) in chunks {
            self.packer.append(&mut bytes, kind, tag, &payload)?;
        }
        bytes.extend(row_chunks);
        self.packer.append(&mut bytes, kind::RUN, tag, &to_json(run))?;
        self.out.write_all(&bytes)?;
        self.out.flush()
    }

    pub fn into_inner(self) -> W {
        self.out
    }
}

/// Makes the chunks of a batch's rows. They are held back, since the definitions that they turn out to need go first.
struct RowEncoder<'w, 'c> {
    ids: &'w mut SegmentIds<'c>,
    packer: &'w mut Packer,
    payload: &'w mut Payload,
    tag: u32,
    chunks: Vec<u8>,
}

impl RowEncoder<'_, '_> {
    fn add<R: TableRow>(&mut self, rows: &[R]) -> io::Result<()> {
        rows.chunks(MAX_ROWS).try_for_each(|rows| {
            self.add_chunk(R::KIND, |ids, payload| {
                let mut table = TableWriter::new(R::CODINGS);
                rows.iter().for_each(|row| row.encode(ids, &mut table));
                table.finish(payload);
            })
        })
    }

    fn add_syscalls(&mut self, rows: &SyscallRows) -> io::Result<()> {
        rows.blocks().try_for_each(|block| {
            self.add_chunk(kind::SYSCALLS, |ids, payload| syscall_codec::encode(&block, ids, payload))
        })
    }

    fn add_chunk(&mut self, kind: u32, fill: impl FnOnce(&mut SegmentIds, &mut Payload)) -> io::Result<()> {
        self.payload.clear();
        fill(self.ids, self.payload);
        self.packer.append_parts(&mut self.chunks, kind, self.tag, self.payload)
    }
}
