//! Perfetto's trace format. Each thread has tracks of samples, of its states, and of its system calls. Each process
//! has a counter of its resident size.
//!
//! A trace is a stream of packets, whose messages are in `proto`. The writer goes through a [`Timeline`] thread by
//! thread and writes each packet at once, so the trace is never in memory. `interning` gives names and stacks ids, so
//! that each is written only once.

mod interning;
mod proto;

use super::Timeline;
use crate::profile::{ProcessId, ResidentSize, StackId, ThreadId};
use crate::query::{Activity, Query, ResidentHistory, Track, escape};
use interning::Interner;
use prost::Message;
use proto::{Annotation, Packet, ProcessDescriptor, ThreadDescriptor, Trace, TrackDescriptor, TrackEvent};
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::{self, Write};

struct Writer<'a> {
    query: &'a Query<'a>,
    out: &'a mut dyn Write,
    interner: Interner,
    has_started: bool,
    tracks: u64,
    /// Each process's track, and whether Perfetto knows the process by its pid.
    processes: FxHashMap<ProcessId, (u64, bool)>,
    pids: FxHashSet<u32>,
    tids: FxHashSet<u32>,
}

pub fn write(query: &Query, timeline: &Timeline, out: &mut dyn Write) -> io::Result<()> {
    let (interner, processes, pids, tids) = Default::default();
    let mut writer = Writer { query, out, interner, has_started: false, tracks: 0, processes, pids, tids };
    let track = writer.named_track(0, timeline.title)?;
    let marks = timeline.tracks.marks.iter().map(|mark| (mark.time, "mark", &*query.catalog[mark.name]));
    for (time, category, name) in timeline.notes.iter().map(|note| (0, "note", note.as_str())).chain(marks) {
        let event = writer.event(proto::INSTANT, track, (category, name), StackId::EMPTY);
        writer.emit(time, event)?;
    }
    for (thread, track) in timeline.threads(query.catalog) {
        let parent = writer.thread(thread, timeline.labels)?;
        writer.points(parent, timeline.tracks.measure.name(), track)?;
        writer.spans(parent, track)?;
    }
    for sizes in ResidentHistory::new(query, 0).map_err(io::Error::other)?.processes {
        if let Some(&(parent, _)) = writer.processes.get(&sizes.process) {
            writer.resident_size(parent, &sizes.sizes)?;
        }
    }
    Ok(())
}

impl Writer<'_> {
    fn packet(&mut self, packet: Packet) -> io::Result<()> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let sequence_flags = if is_first { proto::INCREMENTAL_STATE_CLEARED } else { proto::NEEDS_INCREMENTAL_STATE };
        let interned_data = self.interner.take_new();
        let packet = Packet { trusted_packet_sequence_id: 1, sequence_flags, interned_data, ..packet };
        self.out.write_all(&Trace { packet: Some(packet) }.encode_to_vec())
    }

    fn track(&mut self, descriptor: TrackDescriptor) -> io::Result<u64> {
        self.tracks += 1;
        let track_descriptor = Some(TrackDescriptor { uuid: self.tracks, ..descriptor });
        self.packet(Packet { track_descriptor, ..Packet::default() })?;
        Ok(self.tracks)
    }

    fn named_track(&mut self, parent_uuid: u64, name: &str) -> io::Result<u64> {
        self.track(TrackDescriptor { parent_uuid, name: escape(name).into(), ..TrackDescriptor::default() })
    }

    /// Adds a thread's track, and its process's if that is new. Perfetto knows tasks by number, so where an exec or a
    /// merge repeats one, a plain track keeps the two apart.
    fn thread(&mut self, id: ThreadId, labels: &[String]) -> io::Result<u64> {
        let thread = &self.query.catalog[id];
        let (pid, label) = (self.query.catalog[thread.process].pid, &labels[thread.process.index()]);
        if !self.processes.contains_key(&thread.process) {
            let is_known = pid != 0 && self.pids.insert(pid);
            let process = Some(ProcessDescriptor { pid: pid as i32, process_name: escape(label).into() });
            let track = match is_known {
                true => self.track(TrackDescriptor { process, ..TrackDescriptor::default() })?,
                false => self.named_track(0, &format!("{label} {pid}"))?,
            };
            self.processes.insert(thread.process, (track, is_known));
        }
        let (parent, is_known) = self.processes[&thread.process];
        if !(is_known && thread.tid != 0 && self.tids.insert(thread.tid)) {
            return self.named_track(parent, &format!("{} {}", thread.name, thread.tid));
        }
        let thread_name = escape(&thread.name).into();
        let thread = Some(ThreadDescriptor { pid: pid as i32, tid: thread.tid.into(), thread_name });
        self.track(TrackDescriptor { thread, ..TrackDescriptor::default() })
    }

    fn event(&mut self, kind: u32, track_uuid: u64, (category, name): (&str, &str), stack: StackId) -> TrackEvent {
        let (name_iid, callstack_iid) =
            (self.interner.event_name(name), self.interner.stack(self.query.catalog, stack));
        TrackEvent {
            kind,
            track_uuid,
            name_iid,
            callstack_iid,
            categories: vec![category.into()],
            ..Default::default()
        }
    }

    fn emit(&mut self, time: u64, event: TrackEvent) -> io::Result<()> {
        self.packet(Packet { timestamp: Some(time), track_event: Some(event), ..Packet::default() })
    }

    fn points(&mut self, parent: u64, metric: &str, track: &Track) -> io::Result<()> {
        if track.points.is_empty() {
            return Ok(());
        }
        let (uuid, query) = (self.named_track(parent, &format!("{metric} samples"))?, self.query);
        for point in &track.points {
            let name = query.functions_of(point.stack).next().map_or("", |id| &query.functions[id].name);
            let event = self.event(proto::INSTANT, uuid, ("sample", name), point.stack);
            self.emit(point.time, TrackEvent { callstack_weight: point.weight as f64, ..event })?;
        }
        Ok(())
    }

    fn resident_size(&mut self, parent_uuid: u64, sizes: &[ResidentSize]) -> io::Result<()> {
        let (name, counter) = ("resident size".into(), Some(proto::CounterDescriptor { unit: proto::UNIT_BYTES }));
        let track_uuid = self.track(TrackDescriptor { parent_uuid, name, counter, ..TrackDescriptor::default() })?;
        for size in sizes {
            for bytes in (size.highest_bytes > size.bytes).then_some(size.highest_bytes).into_iter().chain([size.bytes])
            {
                let (kind, counter_value) = (proto::COUNTER, Some(bytes as i64));
                self.emit(size.time, TrackEvent { kind, track_uuid, counter_value, ..TrackEvent::default() })?;
            }
        }
        Ok(())
    }

    fn spans(&mut self, parent: u64, track: &Track) -> io::Result<()> {
        // Slices of one track must not overlap, but the overflow totals that a full buffer left can. So each span takes
        // the first lane that is free; a lane is a title, a track, and the end of its last span.
        let mut lanes: Vec<(&str, u64, u64)> = Vec::new();
        for span in &track.spans {
            let title = match span.activity {
                Activity::Syscall { .. } => "system calls",
                Activity::Signal { .. } => "signals",
                Activity::Span { .. } => "spans",
                _ => "state",
            };
            let free = lanes.iter().position(|&(name, _, end)| name == title && end <= span.start);
            let lane = free.unwrap_or(lanes.len());
            if free.is_none() {
                lanes.push((title, self.named_track(parent, title)?, 0));
            }
            lanes[lane].2 = span.end;
            let track_uuid = lanes[lane].1;
            let kind = if span.end > span.start { proto::SLICE_BEGIN } else { proto::INSTANT };
            let name = span.activity.name(self.query.catalog);
            let event = self.event(kind, track_uuid, (span.activity.category(), &name), span.stack);
            let details = span.activity.details(self.query.catalog).into_iter();
            let details =
                details.map(|(name, text)| Annotation { name: name.into(), string_value: escape(&text).into() });
            self.emit(span.start, TrackEvent { debug_annotations: details.collect(), ..event })?;
            if kind == proto::SLICE_BEGIN {
                self.emit(span.end, TrackEvent { kind: proto::SLICE_END, track_uuid, ..TrackEvent::default() })?;
            }
        }
        Ok(())
    }
}
