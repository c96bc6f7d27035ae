//! Reads perf.data, by replaying its records through the same `resolve` path as a live capture.
//!
//! `header` reads the description of the events (`attributes`) and of the machine (`features`). `records` splits up the
//! data, `order` sorts the records by time, and `replay` feeds them to a resolver. `host` and `kernel` find the
//! binaries and kernel names that were recorded, since the ones here may be other builds.
//!
//! A file describes its events and machine in sections around its records; a pipe does so in its first records. Either
//! way the description is whole by the time that the first event is in order, so the replay starts then.

mod attributes;
mod features;
mod fields;
mod header;
mod host;
mod kernel;
mod order;
mod records;
mod replay;
#[cfg(test)]
mod tests;

use crate::events::perf::{Decoder, Header};
use crate::events::{Event, EventKind, FileIdentity, Mapping};
use crate::profile::Profile;
use crate::symbols::Finder;
use anyhow::Result;
use fields::Fields;
use header::Description;
use kernel::KERNEL_PATH;
use order::{Queue, Record};
use perf_event_open_sys::bindings as sys;
use records::kind;
use replay::{Preamble, Replay};
use std::hash::Hasher;
use std::io::{Read, Seek};
use std::time::SystemTime;

const NAME_UPDATE: u64 = 2;
/// A flag on a count of lost samples, which says that a filter dropped them on purpose.
const FILTERED: u16 = 1 << 15;

/// Whether a file is perf.data. That includes the kinds that `import` refuses, so that it can say why.
pub fn recognises(start: &[u8]) -> bool {
    [b"PERFILE2", b"2ELIFREP", b"PERFFILE", b"ELIFFREP"].iter().any(|magic| start.starts_with(*magic))
}

/// Reads a whole file. A binary without a build id is not trusted if it changed after `written_at`.
pub fn import(mut input: impl Read + Seek, written_at: Option<SystemTime>, finder: &Finder) -> Result<Profile> {
    let (description, extent) = header::read(&mut input)?;
    let preamble = Preamble { written_at, finder: finder.clone(), ..Preamble::default() };
    let mut importer = Importer { description, preamble, ..Importer::default() };
    let unread = records::read(input, extent.len, |header, body| importer.add(header, body))?;
    let rest =
        (unread > 0).then(|| format!("The last {unread} bytes of events are cut short or damaged, and were not read."));
    let faults: Vec<String> = extent.fault.map(String::from).into_iter().chain(rest).collect();
    Ok(Profile::from_bytes(importer.finish(&faults)?)?)
}

#[derive(Default)]
struct Importer {
    description: Description,
    preamble: Preamble,
    decoder: Decoder,
    queue: Queue,
    replay: Option<Replay>,
    has_timed_event: bool,
    has_hardware_trace: bool,
    unreadable_records: u64,
    /// Losses are reported as they happen, and again by perf in a total that includes the last ones.
    reported_losses: u64,
    total_losses: u64,
}

impl Importer {
    fn add(&mut self, header: Header, body: &[u8]) -> Result<()> {
        let understood =
            if header.kind < kind::ATTRIBUTE { self.enqueue(header, body) } else { self.describe(header, body) };
        self.unreadable_records += u64::from(understood.is_none());
        self.replay_what_is_in_order()
    }

    /// Takes in one of the records that perf adds to the kernel's. `None` means that it is damaged.
    fn describe(&mut self, header: Header, body: &[u8]) -> Option<()> {
        let Description { attributes, features } = &mut self.description;
        let mut fields = Fields(body);
        match header.kind {
            kind::ATTRIBUTE => {
                let (attribute, ids) = body.split_at_checked(Fields::at(body, 4).u32()? as usize)?;
                attributes.add(attribute, ids)?;
            }
            kind::FEATURE => features.add(fields.u64()?, fields.0, attributes)?,
            kind::BUILD_ID => features.add_build_id(header, body)?,
            kind::EVENT_UPDATE if fields.u64()? == NAME_UPDATE => attributes.name_by_id(fields.u64()?, fields.text()),
            kind::FINISHED_ROUND if self.has_timed_event => self.queue.end_round(),
            kind::HARDWARE_TRACE => self.has_hardware_trace = true,
            _ => {}
        }
        Some(())
    }

    /// Queues one of the kernel's records for sorting. `None` means that it is damaged or of no known event.
    fn enqueue(&mut self, header: Header, body: &[u8]) -> Option<()> {
        let attributes = &self.description.attributes;
        let attribute = attributes.owner(header, body)?;
        let Some(event) = decode(&mut self.decoder, &self.description, attribute, header, body)? else {
            return Some(());
        };
        let time = if attributes.has_times() { event.time } else { 0 };
        self.has_timed_event |= time > 0;
        match (header.kind, event.kind) {
            (sys::PERF_RECORD_LOST, EventKind::Lost { count, .. }) => {
                self.reported_losses = self.reported_losses.saturating_add(count);
            }
            (sys::PERF_RECORD_LOST_SAMPLES, _) if header.misc & FILTERED != 0 => return Some(()),
            (sys::PERF_RECORD_LOST_SAMPLES, EventKind::Lost { count, .. }) if event.time == 0 => {
                self.total_losses = self.total_losses.saturating_add(count);
                return Some(());
            }
            _ => {}
        }
        if self.replay.is_none() {
            self.preamble.key.write(&body[..body.len().min(64)]);
            self.preamble.has_cpu_wide_switches |= header.kind == sys::PERF_RECORD_SWITCH_CPU_WIDE;
            match event.kind {
                EventKind::KernelMap(Mapping { start, len, .. }) if header.kind == sys::PERF_RECORD_KSYMBOL => {
                    self.preamble.kernel.add_function(start, len, &Fields::at(body, 16).text());
                }
                EventKind::KernelMap(mapping) => {
                    self.preamble.kernel.add_mapping(&mapping);
                    if let (FileIdentity::BuildId(id), true) = (mapping.identity, mapping.path.starts_with(KERNEL_PATH))
                    {
                        self.description.features.set_build_id(KERNEL_PATH, id);
                    }
                }
                _ => {}
            }
        }
        self.queue.push(time, Record { header, attribute, body: body.into() });
        Some(())
    }

    fn replay_what_is_in_order(&mut self) -> Result<()> {
        while let Some(Record { header, attribute, body }) = self.queue.pop() {
            let replay = match &mut self.replay {
                Some(replay) => replay,
                none => none.insert(Replay::start(&mut self.description, std::mem::take(&mut self.preamble))?),
            };
            let has_metric = self.description.attributes.list[attribute].is_sampled;
            match decode(&mut self.decoder, &self.description, attribute, header, &body).flatten() {
                Some(event) if has_metric || !header.is_sample() => replay.handle(event)?,
                _ => self.unreadable_records += 1,
            }
        }
        Ok(())
    }

    fn finish(mut self, faults: &[String]) -> Result<Vec<u8>> {
        self.queue.end_file();
        self.replay_what_is_in_order()?;
        let mut replay = self.replay.map_or_else(|| Replay::start(&mut self.description, self.preamble), Ok)?;
        faults.iter().for_each(|fault| replay.note(fault));
        replay.lose(self.total_losses.saturating_sub(self.reported_losses), "a perf buffer was full");
        replay
            .lose(self.unreadable_records, "their records are damaged, or belong to no event that the file describes");
        if self.has_hardware_trace {
            replay.note("Hardware traces are not decoded; turn them into samples with `perf inject --itrace`.");
        }
        if self.queue.has_overflowed && replay.late_events > 0 {
            let count = replay.late_events;
            replay.note(&format!(
                "{count} events were too far out of order to sort, so their times and names may be wrong."
            ));
        }
        replay.finish(faults.is_empty())
    }
}

/// `None` for a damaged record, and `Some(None)` for one that says nothing of use.
fn decode<'a>(
    decoder: &'a mut Decoder,
    description: &Description,
    attribute: usize,
    header: Header,
    body: &'a [u8],
) -> Option<Option<Event<'a>>> {
    if header.kind == sys::PERF_RECORD_KSYMBOL {
        const BPF_PROGRAM_LOADED: u32 = 1;
        let mut fields = Fields(body);
        let (start, len, kind_and_flags) = (fields.u64()?, fields.u32()?.into(), fields.u32()?);
        let mapping = Mapping { start, len, path: b"[bpf]", ..Mapping::default() };
        return Some((kind_and_flags == BPF_PROGRAM_LOADED).then_some(Event::global(0, EventKind::KernelMap(mapping))));
    }
    decoder.decode(&description.attributes.list[attribute].layout, header, body).ok()
}
