//! Reads the text of `perf script`: a line for each sample, then its frames, innermost first.
//!
//! `line` parses each of the two kinds of line, with whichever fields perf was asked to print. The importer keeps a
//! sample open while its frames come, and adds it at the next heading. Samples keep their times and threads, so
//! timelines work on them.

mod line;

use super::import::{Builder, Lines, MAX_DEPTH, SAMPLES, Source, head_lines};
use crate::profile::{Frame, FrameId, Metric, ProcessId, Profile, Sample, Symbol, ThreadId, UNKNOWN_CPU, Unit};
use anyhow::{Result, bail};
use line::{FrameLine, Heading};
use rustc_hash::FxHashMap;

pub fn recognises(head: &[u8]) -> bool {
    let lines = head_lines(head);
    let is_frame =
        |line: &str| FrameLine::parse(line).is_some_and(|frame| !frame.object.is_empty() || line.starts_with('\t'));
    lines.iter().enumerate().take(50).any(|(index, line)| {
        Heading::parse(line).is_some_and(|heading| {
            let is_whole = heading.time.is_some() && heading.tid != 0 && !heading.event.is_empty();
            let has_frames = is_frame(heading.rest) || lines.get(index + 1).is_some_and(|next| is_frame(next));
            (is_whole || has_frames) && !heading.comm.contains(';')
        })
    })
}

pub fn import(source: Source) -> Result<Profile> {
    let (open, frames, inlined, current, first_time, lost) = Default::default();
    let builder = Builder::new("perf script", None)?;
    let mut importer = Importer { builder, open, frames, inlined, current, first_time, lost };
    let mut lines = Lines::new(source.into_stream());
    lines.for_each(|line, _| importer.line(line))?;
    importer.close()?;
    let Importer { mut builder, lost, .. } = importer;
    builder.run.notes.extend(lines.notes("a sample or a frame"));
    if lost > 0 {
        builder.lost(lost, "perf's buffer was full");
    }
    builder.finish()
}

struct Importer {
    builder: Builder,
    open: Option<Sample>,
    frames: Vec<FrameId>,
    /// Inlined functions, innermost first. They wait here until the function that holds them comes.
    inlined: Vec<Symbol>,
    /// The program that each pid runs.
    current: FxHashMap<u32, ProcessId>,
    first_time: Option<u64>,
    lost: u64,
}

impl Importer {
    fn line(&mut self, line: &str) -> Result<bool> {
        let frame = FrameLine::parse(line).filter(|_| self.open.is_some());
        if let Some(heading) = Heading::parse(line).filter(|_| !line.starts_with("# ")) {
            self.close()?;
            return self.start(&heading).map(|()| true);
        }
        match frame {
            // Prose can start with a word such as `a` or `2024`.
            Some(frame) if line.starts_with(char::is_whitespace) || line.ends_with(')') => self.add_frame(&frame)?,
            _ => return Ok(line.trim_start().starts_with('#')),
        }
        Ok(true)
    }

    fn start(&mut self, heading: &Heading) -> Result<()> {
        if heading.event.starts_with("PERF_RECORD_") {
            let count = heading.rest.rsplit_once("lost ").and_then(|(_, count)| count.parse().ok());
            self.lost = self.lost.saturating_add(count.filter(|_| heading.event.contains("LOST")).unwrap_or(0));
            return Ok(());
        }
        let (name, unit) = metric_of(heading);
        let (metric, thread) = (self.builder.metric(&name, unit)?, self.thread(heading)?);
        let time = heading.time.map_or(0, |time| time.saturating_sub(*self.first_time.get_or_insert(time)));
        let (run, weight) = (&mut self.builder.run, heading.period.unwrap_or(1));
        run.duration = run.duration.max(time);
        if unit == Unit::Nanoseconds {
            run.cpu_period = weight;
        }
        let cpu = heading.cpu.unwrap_or(UNKNOWN_CPU);
        self.open = Some(Sample { time, thread, cpu, metric, weight, ..Sample::default() });
        match FrameLine::parse(heading.rest) {
            Some(frame) if !frame.object.is_empty() || !heading.event.contains(':') => self.add_frame(&frame),
            _ => Ok(()),
        }
    }

    fn thread(&mut self, heading: &Heading) -> Result<ThreadId> {
        let pid = heading.pid.unwrap_or(heading.tid);
        let process = match self.current.get(&pid) {
            Some(&process) if pid != heading.tid => process,
            _ => self.builder.process(pid, heading.comm)?,
        };
        self.current.insert(pid, process);
        self.builder.thread(process, heading.tid, heading.comm)
    }

    fn add_frame(&mut self, frame: &FrameLine) -> Result<()> {
        if self.frames.len() + self.inlined.len() >= MAX_DEPTH {
            bail!("a stack has over {MAX_DEPTH} frames, the limit");
        }
        self.inlined.push(self.builder.symbol(&frame.function(), "", 0)?);
        if frame.object == "inlined" {
            return Ok(());
        }
        self.end_frame(frame.object, frame.address, frame.offset)
    }

    fn end_frame(&mut self, object: &str, address: u64, offset: u64) -> Result<()> {
        let (module, symbols) = (self.builder.module(object)?, self.inlined.drain(..).rev().collect());
        let function_start = address.checked_sub(offset).unwrap_or(address);
        self.frames.push(self.builder.frame(Frame { module, address, function_start, symbols })?);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        if !self.inlined.is_empty() {
            self.end_frame("", 0, 0)?;
        }
        let Some(sample) = self.open.take() else { return Ok(()) };
        let stack = self.builder.stack(self.frames.drain(..).rev())?;
        self.builder.sample(Sample { stack, ..sample })
    }
}

/// Of an event's modifiers, only those that choose user or kernel mode change what it counts.
fn metric_of(heading: &Heading) -> (String, Unit) {
    let are_modifiers = |letters: &str| letters.bytes().all(|letter| b"ukhpPGHSDIW".contains(&letter));
    let split = heading.event.rsplit_once(':').filter(|(_, letters)| are_modifiers(letters));
    let (event, modifiers) = split.unwrap_or((heading.event, ""));
    match (event, modifiers.contains('u'), modifiers.contains('k')) {
        ("cpu-clock" | "task-clock", ..) if heading.period.is_some() => (Metric::CPU.into(), Unit::Nanoseconds),
        ("", ..) => (if heading.period.is_some() { "events" } else { SAMPLES }.into(), Unit::Count),
        (_, true, false) => (format!("{event}:u"), Unit::Count),
        (_, false, true) => (format!("{event}:k"), Unit::Count),
        _ => (event.into(), Unit::Count),
    }
}
