//! Writes one run to a file, a batch of rows at a time.

use super::chunk::{self, Packer, kind};
use super::columns::TableWriter;
use super::row_codec::Row;
use super::segment_ids::{Entry, LateName, SegmentIds, SegmentState, to_json};
use crate::profile::{Catalog, FrameId, ProcessId, Rows, Run, ThreadId};
use std::io::{self, Write};

const LATE_NAMES_PER_CHUNK: usize = 512;

pub struct Writer<W: Write> {
    out: W,
    packer: Packer,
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
            segment: None,
            segments_started: 0,
            changed_processes: Vec::new(),
            changed_threads: Vec::new(),
            renamed_frames: Vec::new(),
        })
    }

    /// Has the next `write` store this process, even if it was stored before or no row refers to it.
    pub fn process_changed(&mut self, id: ProcessId) {
        self.changed_processes.push(id);
    }

    pub fn thread_changed(&mut self, id: ThreadId) {
        self.changed_threads.push(id);
    }

    /// Has the next `write` store the new name of a frame that has a ticket.
    pub fn frame_renamed(&mut self, id: FrameId) {
        self.renamed_frames.push(id);
    }

    /// Has the next `write` start a segment, which depends on nothing before it.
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
        // A metric without rows still has a unit.
        let listed =
            catalog.metrics.iter().enumerate().filter(|(_, metric)| run.recorded.metrics.contains(&metric.name));
        listed.for_each(|(id, _)| _ = ids.metric(id.into()));

        let mut row_chunks = Vec::new();
        // Gaps come first, so that a file cut inside this batch still says what it lacks.
        encode(&rows.gaps, &mut ids, &mut row_chunks);
        encode(&rows.samples, &mut ids, &mut row_chunks);
        encode(&rows.slices, &mut ids, &mut row_chunks);
        encode(&rows.waits, &mut ids, &mut row_chunks);
        encode(&rows.syscalls, &mut ids, &mut row_chunks);
        encode(&rows.heap, &mut ids, &mut row_chunks);
        encode(&rows.calls, &mut ids, &mut row_chunks);
        encode(&rows.signals, &mut ids, &mut row_chunks);
        encode(&rows.marks, &mut ids, &mut row_chunks);
        chunks.extend(ids.take_definitions());
        for frames in std::mem::take(&mut self.renamed_frames).chunks(LATE_NAMES_PER_CHUNK) {
            let entry = |&id: &FrameId| {
                let (frame, symbol) = (&catalog[id], &catalog[id].symbols[0]);
                let value = LateName { function: symbol.function.clone(), function_start: frame.function_start };
                Entry { id: symbol.line, value }
            };
            chunks.push((kind::LATE_NAMES, to_json(&frames.iter().map(entry).collect::<Vec<_>>())));
        }
        chunks.extend(row_chunks);
        chunks.push((kind::RUN, to_json(run)));

        let tag = (run.key as u32).wrapping_add(self.segments_started);
        for (kind, payload) in chunks {
            self.packer.append(&mut bytes, kind, tag, &payload)?;
        }
        self.out.write_all(&bytes)?;
        self.out.flush()
    }

    pub fn into_inner(self) -> W {
        self.out
    }
}

fn encode<R: Row>(rows: &[R], ids: &mut SegmentIds, chunks: &mut Vec<(u32, Vec<u8>)>) {
    let mut table = TableWriter::new(R::CODINGS);
    let mut finish = |table: &mut TableWriter| {
        let mut payload = Vec::new();
        table.finish(&mut payload);
        chunks.push((R::KIND, payload));
    };
    for row in rows {
        row.encode(ids, &mut table);
        if table.is_full() {
            finish(&mut table);
        }
    }
    if !table.is_empty() {
        finish(&mut table);
    }
}
