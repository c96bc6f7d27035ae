//! Ticks by kernel function, in the columns of util-linux's readprofile.

use super::text::escape;
use crate::query::FunctionTicks;
use std::io::{self, Write};

/// What to show beyond the usual rows: the flags `-v`, `-a`, `-b` and `-s`, in this order.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub addresses: bool,
    pub idle_functions: bool,
    pub bins: bool,
    pub counters: bool,
}

/// The ticks of each kernel function.
pub struct Listing {
    pub functions: Vec<FunctionTicks>,
    /// Ticks in no known function. They are not in the total.
    pub unknown: u64,
    /// The bytes that a counter covers, if there are counters without ticks too.
    pub step: Option<u32>,
    pub text_size: Option<u64>,
}

fn row(out: &mut dyn Write, layout: Layout, start: u64, name: &str, ticks: u64, size: Option<u64>) -> io::Result<()> {
    let load = size.filter(|&size| size > 0).map_or("-".into(), |size| format!("{:.4}", ticks as f64 / size as f64));
    match layout.addresses {
        true => writeln!(out, "{start:016x} {name:<40} {ticks:6} {load:>8}"),
        false => writeln!(out, "{ticks:6} {name:<40} {load:>8}"),
    }
}

fn write_counters(function: &FunctionTicks, name: &str, step: Option<u32>, out: &mut dyn Write) -> io::Result<()> {
    let mut counters = function.ticks.clone();
    if let (Some(step), Some(size)) = (step, function.size) {
        let first = function.start.checked_next_multiple_of(step.into()).unwrap_or(u64::MAX);
        for address in (first..function.start + size).step_by(step as usize) {
            counters.entry(address).or_default();
        }
    }
    counters.into_iter().try_for_each(|(address, ticks)| match address.saturating_sub(function.start) {
        0 => writeln!(out, "\t{address:#x}\t{name}+0\t{ticks}"),
        offset => writeln!(out, "\t{address:#x}\t{name}+{offset:#x}\t{ticks}"),
    })
}

pub fn write(listing: &Listing, layout: Layout, out: &mut dyn Write) -> io::Result<()> {
    for function in listing.functions.iter().filter(|function| layout.idle_functions || !function.ticks.is_empty()) {
        // The name is made one word, so that scripts find their columns.
        let name = format!("{}{}", function.name, function.module.as_deref().unwrap_or_default()).replace(' ', "_");
        let name = escape(&name);
        if layout.bins {
            writeln!(out, "{name}:")?;
            function.ticks.iter().try_for_each(|(address, ticks)| writeln!(out, "\t{address:x}\t{ticks}"))?;
            writeln!(out, "  total\t\t\t\t{}", function.total())?;
            continue;
        }
        row(out, layout, function.start, &name, function.total(), function.size)?;
        if layout.counters {
            write_counters(function, &name, listing.step, out)?;
        }
    }
    writeln!(out, "{:6} *unknown*", listing.unknown)?;
    let total = listing.functions.iter().map(FunctionTicks::total).fold(0, u64::saturating_add);
    row(out, layout, 0, "total", total, listing.text_size)
}
