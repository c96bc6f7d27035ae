//! Turns gmon.out files into own costs and call counts. They hold no stacks, and no cost of a call.

use super::decode::{self, Histogram, Record};
use crate::formats::import::{Builder, Names, Options, SAMPLES};
use crate::profile::{Metric, MetricId, ModuleId, Profile, Shape, ThreadId, Unit};
use anyhow::{Result, bail};

/// gprof counts addresses in units of two bytes, and a unit belongs to the function that has its second.
const UNIT: u64 = 2;
/// A wider bin is probed at this many places.
const MOST_PROBES: u64 = 64;

/// Sums one or more gmon.out files into a profile.
pub struct Importer {
    builder: Builder,
    names: Vec<Names>,
    nameless_ticks: u64,
    has_basic_blocks: bool,
}

/// The process whose file is being read, and the index of its names.
struct Owner {
    thread: ThreadId,
    module: ModuleId,
    names: Option<usize>,
}

impl Importer {
    pub fn new(source: &str, options: &Options) -> Result<Self> {
        let builder = Builder::new(source, Some(Shape::Flat))?;
        Ok(Self { builder, names: options.names()?, nameless_ticks: 0, has_basic_blocks: false })
    }

    /// Adds a file that came by itself, and so says nothing of its process.
    pub fn add(&mut self, bytes: &[u8]) -> Result<()> {
        if self.names.len() > 1 {
            bail!("gmon.out covers one executable, so give one --exe or one --symbols file");
        }
        let executable = self.names.first().filter(|names| names.is_executable());
        let name =
            executable.and_then(|names| names.path.file_name()).unwrap_or_default().to_string_lossy().into_owned();
        self.add_process(bytes, 0, &name, true)
    }

    /// Adds the file of a known process. Its names come from the `--exe` or `--symbols` file that is called as the
    /// process is. Failing that, a single such file serves if there is only one program.
    pub fn add_process(&mut self, bytes: &[u8], pid: u32, name: &str, is_only_program: bool) -> Result<()> {
        let is_its = |names: &Names| {
            [names.path.file_name(), names.path.file_stem()].into_iter().flatten().any(|file| file == name)
        };
        let names = self.names.iter().position(is_its).or((is_only_program && self.names.len() == 1).then_some(0));
        let executable = names.map(|index| &self.names[index]).filter(|names| names.is_executable());
        let path = executable.map_or(name.into(), |names| names.path.to_string_lossy());
        let (module, thread) = (self.builder.module(&path)?, self.builder.main_thread(pid, name)?);
        let process = self.builder.catalog[thread].process;
        self.builder.catalog.processes[process.index()].executable = self.builder.catalog[module].path.clone();
        let owner = Owner { thread, module, names };
        decode::for_each(bytes, &mut |record| match record {
            Record::Histogram(histogram) => self.histogram(&histogram, &owner),
            Record::Arc { from, to, count } => self.arc(from, to, count, &owner),
            Record::BasicBlocks => {
                self.has_basic_blocks = true;
                Ok(())
            }
        })
    }

    fn arc(&mut self, from: u64, to: u64, count: u64, owner: &Owner) -> Result<()> {
        let mut frames = Vec::new();
        // An unknown caller is zero.
        for address in [from, to].into_iter().skip(usize::from(from == 0)) {
            let names = owner.names.map(|index| &mut self.names[index]);
            frames.push(Names::frame(names, &mut self.builder, owner.module, address)?);
        }
        let edge = self.builder.stack(frames.into_iter())?;
        self.builder.calls(owner.thread, edge, count)
    }

    /// The metric, and what one tick weighs.
    fn metric(&mut self, histogram: &Histogram) -> Result<(MetricId, u64)> {
        let (name, unit, tick) = match (&*histogram.unit, histogram.rate) {
            ("seconds", rate @ 1..=1_000_000_000) => {
                (Metric::CPU, Unit::Nanoseconds, (1_000_000_000 + rate / 2) / rate)
            }
            ("bytes", 1) => ("bytes", Unit::Bytes, 1),
            (name, 1) if !name.is_empty() => (name, Unit::Count, 1),
            _ => (SAMPLES, Unit::Count, 1),
        };
        if unit == Unit::Nanoseconds && self.builder.run.cpu_period == 0 {
            self.builder.run.cpu_period = tick;
        }
        Ok((self.builder.metric(name, unit)?, tick))
    }

    /// As in gprof, a bin that spans several functions is shared by their parts of it.
    fn histogram(&mut self, histogram: &Histogram, owner: &Owner) -> Result<()> {
        let (metric, tick) = self.metric(histogram)?;
        let (bins, units) = (histogram.bins().len() as u128, u128::from((histogram.high - histogram.low) / UNIT));
        let bound = |bin: usize| histogram.low / UNIT + (units * bin as u128 / bins) as u64;
        for (bin, ticks) in histogram.bins().enumerate().filter(|bin| bin.1 > 0) {
            let (first, width) = (bound(bin), (bound(bin + 1) - bound(bin)).max(1));
            let mut names = owner.names.map(|index| &mut self.names[index]);
            // For each function: where it starts, its first address in the bin, and its share.
            let mut parts: Vec<(u64, u64, u64)> = Vec::new();
            for unit in (first..first + width).step_by(width.div_ceil(MOST_PROBES) as usize) {
                match (names.as_mut().and_then(|names| names.function_start(unit * UNIT + 1)), parts.last_mut()) {
                    (Some(start), Some(part)) if part.0 == start => part.2 += 1,
                    (Some(start), _) => parts.push((start, start.max(unit * UNIT), 1)),
                    (None, _) => {}
                }
            }
            if parts.is_empty() {
                self.nameless_ticks = self.nameless_ticks.saturating_add(ticks);
                parts.push((0, first * UNIT, 1));
            }
            let (mut weight, mut shares) = (ticks.saturating_mul(tick), parts.iter().map(|part| part.2).sum::<u64>());
            for (_, address, share) in parts {
                let part = (u128::from(weight) * u128::from(share) / u128::from(shares)) as u64;
                (weight, shares) = (weight - part, shares - share);
                let frame = Names::frame(names.as_deref_mut(), &mut self.builder, owner.module, address)?;
                let stack = self.builder.stack([frame].into_iter())?;
                self.builder.total(owner.thread, stack, metric, part)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Profile> {
        self.builder.run.notes.extend(self.names.iter().filter_map(|names| names.note.clone()));
        self.builder.note(match (self.names.len(), self.nameless_ticks) {
            (0, _) => Some("gmon.out holds no names; give --exe PROGRAM, or --symbols FILE from `nm`".into()),
            (_, 0) => None,
            (_, ticks) => Some(format!("{ticks} ticks lie in no known function; are the names from the same build?")),
        });
        self.builder.note(self.has_basic_blocks.then(|| "its counts of basic blocks are not read".into()));
        self.builder.finish()
    }
}
