//! Reads the call chains of FreeBSD's `pmcstat -G`: a tree for each sampled function, whose branches are its callers.

use super::import::{Builder, Lines, MAX_DEPTH, Source, head_lines};
use crate::binary::demangle;
use crate::profile::{FrameId, Marker, MetricId, ModuleId, Profile, Shape, ThreadId, Unit};
use anyhow::{Context, Result, bail};

/// `@ EVENT [N samples]`
fn heading(line: &str) -> Option<(&str, u64)> {
    let (event, count) = line.trim().strip_prefix('@')?.strip_suffix("samples]")?.rsplit_once('[')?;
    Some((event.trim(), count.trim().parse().ok()?))
}

/// `PERCENT% [COUNT] FUNCTION @ OBJECT`. The object is given only where it differs from the line before.
fn branch(line: &str) -> Option<(&str, &str, Option<&str>)> {
    let (percent, rest) = line.split_once('%')?;
    percent.trim().replace(',', ".").parse::<f64>().ok()?;
    let (count, rest) = rest.trim_start().strip_prefix('[')?.split_once(']')?;
    let (function, object) = rest.rsplit_once(" @ ").map_or((rest, None), |(name, path)| (name, Some(path.trim())));
    Some((count.trim(), function.trim(), object))
}

pub fn recognises(head: &[u8]) -> bool {
    head_lines(head).iter().take(50).any(|line| heading(line).is_some())
}

struct Level {
    indent: usize,
    frame: FrameId,
    /// The samples that no caller below has claimed.
    left: u64,
}

struct Importer {
    builder: Builder,
    thread: ThreadId,
    module: ModuleId,
    /// The event, and its samples that are in no tree yet.
    event: Option<(MetricId, u64)>,
    /// Innermost first.
    path: Vec<Level>,
}

pub fn import(source: Source) -> Result<Profile> {
    let mut builder = Builder::new("pmcstat", Some(Shape::Stacks))?;
    let (thread, module) = (builder.main_thread(0, "")?, builder.module("")?);
    let mut importer = Importer { builder, thread, module, event: None, path: Vec::new() };
    let mut lines = Lines::new(source.into_stream());
    lines.for_each(|line, _| importer.line(line))?;
    importer.end_event()?;
    let mut builder = importer.builder;
    builder.run.notes.extend(lines.notes("part of a call chain"));
    if let Some(totals) = &mut builder.run.totals {
        totals.sample_counts = builder.run.recorded.metrics.clone();
    }
    builder.finish()
}

impl Importer {
    fn line(&mut self, line: &str) -> Result<bool> {
        if let Some((event, samples)) = heading(line) {
            self.end_event()?;
            self.event = Some((self.builder.metric(event, Unit::Count)?, samples));
            return Ok(true);
        }
        let Some((count, function, object)) = branch(line) else { return Ok(line.trim_start().starts_with('#')) };
        let count: u64 = count.parse().context("the count in brackets is not a whole number")?;
        let indent = line.chars().take_while(|letter| letter.is_whitespace()).count();
        self.close(indent)?;
        let Some((_, unclaimed)) = &mut self.event else { bail!("a call chain comes before `@ EVENT [N samples]`") };
        let left = self.path.last_mut().map_or(unclaimed, |callee| &mut callee.left);
        *left =
            left.checked_sub(count).context("it has more samples than remain above it; was the indentation lost?")?;
        if let Some(object) = object {
            self.module = self.builder.module(object)?;
        }
        if self.path.len() == MAX_DEPTH {
            bail!("a stack has over {MAX_DEPTH} frames, the limit");
        }
        let frame = self.builder.named_frame(self.module, &demangle(function))?;
        self.path.push(Level { indent, frame, left: count });
        Ok(true)
    }

    fn close(&mut self, indent: usize) -> Result<()> {
        while let Some(level) = self.path.last().filter(|level| level.indent >= indent) {
            if let Some((metric, _)) = self.event.filter(|_| level.left > 0) {
                let stack = self.builder.stack(self.path.iter().rev().map(|level| level.frame))?;
                self.builder.total(self.thread, stack, metric, level.left)?;
            }
            self.path.pop();
        }
        Ok(())
    }

    fn end_event(&mut self) -> Result<()> {
        self.close(0)?;
        let Some((metric, left)) = self.event.take() else { return Ok(()) };
        self.builder.total(self.thread, Marker::NoStack.stack(), metric, left)
    }
}
