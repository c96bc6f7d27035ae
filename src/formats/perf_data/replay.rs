//! Hands ordered events to the resolver that live capture uses, and stores what it finds.

use super::header::Description;
use super::host::RecordedHost;
use super::kernel::{KERNEL_PATH, RecordedKernel};
use crate::events::{Event, EventKind};
use crate::profile::{Recorded, Run};
use crate::resolve::{Resolver, Settings};
use crate::store::Store;
use crate::symbols::Finder;
use anyhow::{Result, bail, ensure};
use std::hash::{DefaultHasher, Hasher};
use std::time::SystemTime;

const BATCH_ROWS: usize = 1 << 16;
const NOTE_LIMIT: usize = 20;
const UNNAMED_KERNEL: &str = "Kernel functions go by address. Names need a recording from this boot that has the \
    kernel's build id (in a pipe, `perf record --buildid-mmap`), and permission to read /proc/kallsyms.";

/// What the records before the first event say, beyond the description.
#[derive(Default)]
pub struct Preamble {
    pub kernel: RecordedKernel,
    /// Whether context switches were recorded for whole CPUs. Those are not used, since they include each CPU's idle
    /// task, and all idle tasks have the same id.
    pub has_cpu_wide_switches: bool,
    pub written_at: Option<SystemTime>,
    pub finder: Finder,
    /// Takes in the first records, so that one file always has the same key and two files have different ones.
    pub key: DefaultHasher,
}

/// A resolver and a store that are fed from a file.
pub struct Replay {
    resolver: Resolver<RecordedHost>,
    store: Store<Vec<u8>>,
    perf_command: Vec<String>,
    clock_offset: Option<u64>,
    has_monotonic_clock: bool,
    warns_of_kernel: bool,
    why_no_samples: Option<&'static str>,
    /// The time of the first event that has one.
    origin: Option<u64>,
    now: u64,
    /// The child that perf holds until the events are open.
    launched: Option<u32>,
    /// That child, until it has an event. With `perf record -p` it only times the recording, and never has one.
    unannounced: Option<u32>,
    pub late_events: u64,
}

impl Replay {
    pub fn start(description: &mut Description, preamble: Preamble) -> Result<Self> {
        let features = std::mem::take(&mut description.features);
        ensure!(
            !description.attributes.list.is_empty(),
            "this perf.data ends before it names its events; record again"
        );
        let summary = description.attributes.settle(features.processor());
        let switches = summary.switches && !preamble.has_cpu_wide_switches;
        let kernel = preamble.kernel.names(features.build_id(KERNEL_PATH));
        let run = Run {
            key: preamble.key.finish(),
            source: "perf.data".into(),
            host: features.host.clone(),
            kernel: features.kernel_release.clone(),
            processor_name: features.architecture.clone(),
            recorded: Recorded { kernel: summary.kernel, switches, ..Recorded::default() },
            cpu_period: summary.cpu_period,
            ..Run::default()
        };
        let settings = Settings {
            origin: 0,
            metrics: summary.metrics.len(),
            switches,
            processor: run.processor(),
            page_size: run.page_size(),
            kernel_symbols: kernel.symbols,
        };
        let mut replay = Self {
            perf_command: features.command_line.clone(),
            clock_offset: features.clock_offset,
            has_monotonic_clock: features.has_monotonic_clock,
            warns_of_kernel: !kernel.has_table,
            why_no_samples: features.why_no_samples,
            resolver: Resolver::new(
                RecordedHost::new(features, kernel.is_running, preamble.written_at, preamble.finder),
                settings,
            ),
            store: Store::new(Vec::new(), run, summary.metrics)?,
            origin: None,
            now: 0,
            launched: None,
            unannounced: None,
            late_events: 0,
        };
        summary.notes.iter().for_each(|note| replay.note(note));
        if summary.switches && !switches {
            replay.note("Context switches from a system-wide perf recording are not read.");
        }
        Ok(replay)
    }

    pub fn note(&mut self, note: &str) {
        let notes = &mut self.store.run.notes;
        if notes.len() < NOTE_LIMIT && !notes.iter().any(|known| known == note) {
            notes.push(note.into());
        }
    }

    pub fn handle(&mut self, mut event: Event) -> Result<()> {
        // perf describes what was there before it began with records of its own, which have no time.
        let is_made_up = event.time == 0;
        if !is_made_up {
            let origin = self.origin.unwrap_or_else(|| self.set_origin(event.time));
            self.late_events += u64::from(event.time < origin + self.now);
            self.now = self.now.max(event.time.saturating_sub(origin));
        }
        event.time = self.now;
        if self.unannounced.take_if(|pid| *pid == event.pid).is_some() {
            self.resolver.handle(&Event { tid: event.pid, kind: EventKind::Rename { name: b"perf-exec" }, ..event });
        }
        match event.kind {
            EventKind::Fork { parent_pid, .. } if is_made_up => event.kind = EventKind::Found { parent_pid, name: b"" },
            EventKind::Rename { name: b"perf-exec" } if is_made_up && self.launched != Some(event.pid) => {
                (self.launched, self.unannounced) = (Some(event.pid), Some(event.pid));
                return Ok(());
            }
            EventKind::Rename { name: b"perf" } if is_made_up && self.launched.is_none() => {
                self.launched = Some(event.pid)
            }
            EventKind::Exec { name } if self.launched.take_if(|pid| *pid == event.pid).is_some() => {
                self.store.run.command = launched_command(&self.perf_command, name);
                self.resolver.expect_command(event.pid, self.store.run.command.clone());
            }
            EventKind::Sample { stack, .. } => {
                self.why_no_samples = None;
                if !stack.kernel.is_empty() && std::mem::take(&mut self.warns_of_kernel) {
                    self.note(UNNAMED_KERNEL);
                }
            }
            _ => {}
        }
        self.resolver.handle(&event);
        if self.resolver.pending_rows() >= BATCH_ROWS {
            self.store.add(self.resolver.take_batch(self.now))?;
        }
        Ok(())
    }

    fn set_origin(&mut self, time: u64) -> u64 {
        self.store.run.started_at = self.clock_offset.map_or(0, |offset| offset.wrapping_add(time));
        self.resolver.monotonic_origin = self.has_monotonic_clock.then_some(time);
        *self.origin.insert(time)
    }

    pub fn lose(&mut self, count: u64, reason: &str) {
        if count > 0 {
            self.resolver.handle(&Event::global(self.now, EventKind::Lost { count, reason }));
        }
    }

    pub fn finish(mut self, is_whole: bool) -> Result<Vec<u8>> {
        if let Some(reason) = self.why_no_samples {
            bail!(reason);
        }
        self.resolver.finish(self.now, None);
        self.store.run.closed = is_whole;
        self.store.add(self.resolver.take_batch(self.now))?;
        Ok(self.store.into_inner())
    }
}

/// The end of perf's own command line, from the program that the kernel calls `name`.
fn launched_command(words: &[String], name: &[u8]) -> Vec<String> {
    let is_program = |word: &String| {
        let file = word.rsplit('/').next().unwrap_or_default().as_bytes();
        file[..file.len().min(15)] == *name
    };
    let start = (2..words.len()).find(|&at| is_program(&words[at]) && !matches!(&*words[at - 1], "-o" | "--output"));
    start.map_or(Vec::new(), |start| words[start..].to_vec())
}
