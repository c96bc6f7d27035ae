//! /proc/profile: 32-bit words, of which the first is a step in bytes. Counter `i` after it holds the ticks at
//! `_stext + i * step`.
//!
//! A [`ProcProfile`] is parsed from such a file, or made from a recording and written as one. The file has no
//! addresses, names or rate, so reading it takes the kernel's symbols: a [`SystemMap`] for the listing of
//! `readprofile`, or `--symbols` for `import`, which gives a profile that every command can show.

pub mod import;
mod system_map;

pub use system_map::SystemMap;

use crate::query::{self, FunctionTicks, Query, Weights};
use anyhow::{Context, Result, bail, ensure};
use std::io::{self, Write};

/// The step of the files that we write. It keeps functions apart, since they start at multiples of it as a rule.
pub const STEP: u32 = 4;
/// A step up to this is small in one byte order only.
const LARGEST_STEP: u32 = 1 << 15;
const LARGEST_TEXT: u64 = 1 << 30;

/// The content of one file.
#[derive(Debug, PartialEq)]
pub struct ProcProfile {
    pub step: u32,
    /// The ticks in each step of the code; there is always at least one counter. Older kernels count ticks outside
    /// their own code in the last.
    pub counters: Vec<u32>,
}

/// Whether the file has the other byte order. `None` unless it starts with a step, which is a small power of two.
fn is_swapped(head: &[u8]) -> Option<bool> {
    let first = u32::from_ne_bytes(*head.first_chunk()?);
    let is_step = |word: u32| word.is_power_of_two() && word <= LARGEST_STEP;
    (is_step(first) || is_step(first.swap_bytes())).then(|| !is_step(first))
}

impl ProcProfile {
    pub fn recognises(head: &[u8]) -> bool {
        is_swapped(head).is_some() && super::unread::describe(head).is_none()
    }

    pub fn parse(bytes: &[u8], guesses_byte_order: bool) -> Result<Self> {
        let (words, rest) = bytes.as_chunks();
        let is_swapped = is_swapped(bytes).context("it does not start with a step, as /proc/profile does")?;
        ensure!(words.len() > 1 && rest.is_empty(), "it looks like /proc/profile, but is cut short; copy it again");
        let mut counters = Vec::from_iter(words.iter().copied().map(u32::from_ne_bytes));
        if guesses_byte_order && is_swapped {
            counters.iter_mut().for_each(|counter| *counter = counter.swap_bytes());
        }
        Ok(Self { step: counters.remove(0), counters })
    }

    pub fn outside(&self) -> u64 {
        self.counters.last().copied().unwrap_or(0).into()
    }

    /// Every function of the map, in address order, with the counters that start inside it.
    pub fn functions(&self, map: &SystemMap) -> Result<Vec<FunctionTicks>> {
        let (text, step) = (map.text(), u64::from(self.step));
        if (text.end - text.start) / step > self.counters.len() as u64 {
            bail!("the map has more code than the profile covers; give -m the System.map of the profiled kernel");
        }
        let inside = &self.counters[..self.counters.len() - 1];
        let index = |address: u64| ((address - text.start).div_ceil(step) as usize).min(inside.len());
        let functions = map.functions().map(|(name, range)| {
            let counted = (index(range.start)..index(range.end)).filter(|&index| inside[index] > 0);
            let ticks = counted.map(|index| (text.start + index as u64 * step, inside[index].into())).collect();
            FunctionTicks {
                name: name.into(),
                module: None,
                start: range.start,
                size: Some(range.end - range.start),
                ticks,
            }
        });
        Ok(functions.collect())
    }

    /// The counters for a recording's kernel samples. Ticks in modules and BPF programs go to the last counter.
    pub fn of_recording(query: &Query, weights: &Weights) -> Result<Self> {
        let functions = query::kernel_ticks(query, weights)?;
        let mut ranges = query.catalog.runs.iter().map(|run| run.kernel_text);
        let first = ranges.next().flatten().filter(|(start, end)| start < end && end - start <= LARGEST_TEXT);
        let (start, end) = first.context(
            "the recording does not say where the kernel's code was; record as root, with kernel.kptr_restrict below 2",
        )?;
        ensure!(ranges.all(|range| range == first), "its runs are from different boots; export each before merging");
        let step = u64::from(STEP);
        let mut counters = vec![0_u32; ((end - start) / step).max(1) as usize];
        let last = counters.len() - 1;
        for function in functions {
            for (address, ticks) in function.ticks {
                // util-linux gives a function's last counter to the next function, so each tick goes one earlier.
                let place = |offset: u64| {
                    (offset / step).saturating_sub(1).max(function.start.saturating_sub(start).div_ceil(step))
                };
                let offset = address.checked_sub(start).filter(|_| address < end && function.module.is_none());
                let counter = &mut counters[offset.map_or(last, |offset| last.min(place(offset) as usize))];
                *counter = counter.saturating_add(ticks.try_into().unwrap_or(u32::MAX));
            }
        }
        Ok(Self { step: STEP, counters })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.step.to_ne_bytes())?;
        let mut pieces = self.counters.chunks(1 << 14);
        pieces.try_for_each(|piece| out.write_all(Vec::from_iter(piece.iter().map(|c| c.to_ne_bytes())).as_flattened()))
    }
}
