//! Chooses what goes into the file of one executable, which is all the code that gprof knows.

use super::Gmon;
use crate::formats::executables;
use crate::profile::{Catalog, Frame, ModuleId, Process, Unit};
use crate::query::{Entry, Measure, Query, Weights, escape, percent};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A tick is made coarser until the largest bin is below this, since each 65,535 take a record.
const MOST_TICKS: u64 = 1 << 22;

/// The name of a process's file for `--per-process`. A process chooses its own name, so only harmless characters of it
/// go into a path.
pub fn file_name(process: &Process, suffix: &str) -> String {
    // The kernel gives this name to whatever is run as /proc/self/exe.
    let name = if process.name == "exe" { process.executable.rsplit('/').next().unwrap_or("") } else { &process.name };
    let harmless = |letter: char| if letter.is_ascii_alphanumeric() || "-+.".contains(letter) { letter } else { '_' };
    format!("gmon.{}.{}{suffix}.out", name.chars().take(64).map(harmless).collect::<String>(), process.pid)
}

/// The file for the executable that has most of `costs`, and sentences on what it lacks. `calls` may be empty.
pub fn of_program(query: &Query, costs: &Weights, calls: &[Entry]) -> (Gmon, Vec<String>) {
    let catalog = query.catalog;
    let programs = executables::module_paths(catalog);
    let executable = Executable::choose(catalog, &programs, &costs.entries, calls);
    let name = executable.module.map_or("the executable".into(), |module| escape(catalog[module].name()));
    let (metric, mut notes) = (escape(costs.measure.name()), Vec::new());

    // Waits, system calls and allocations nearly all end in a library, so leaving those out would leave nothing.
    let is_sampled = matches!(costs.measure, Measure::Cpu | Measure::Event(_));
    let (mut own, mut outside, mut charged) = (BTreeMap::<u64, u64>::new(), 0_u64, 0_u64);
    for entry in &costs.entries {
        let innermost = executable.user_frames(entry).enumerate().find(|(_, frame)| executable.holds(frame));
        let mut sums = match innermost {
            Some((0, frame)) => [Some(own.entry(bin_address(frame)).or_default()), None],
            Some((_, frame)) if !is_sampled => [Some(own.entry(bin_address(frame)).or_default()), Some(&mut charged)],
            _ => [Some(&mut outside), None],
        };
        sums.iter_mut().flatten().for_each(|sum| **sum = sum.saturating_add(entry.amount.weight));
    }
    let share = |part| match percent(part, costs.total.weight) {
        ..0.1 => "under 0.1%".into(),
        share => format!("{share:.1}%"),
    };
    if outside > 0 {
        notes.push(format!("{} of {metric} lies outside {name} or has no stack, and is left out", share(outside)));
    }
    if charged > 0 {
        notes.push(format!("{} of {metric} lies outside {name}, and is given to its callers there", share(charged)));
    }

    let (mut gmon, tick) = scale(catalog, &costs.measure, own.values().copied().max().unwrap_or(0));
    // Rounding the running sum keeps the total, however small each address's part is.
    let (mut sum, mut given) = (0.0, 0);
    for (address, weight) in own {
        sum += weight as f64 / tick;
        let due = sum.round() as u64;
        gmon.ticks.insert(address, due - given);
        given = due;
    }

    let uncounted = executable.add_counted_arcs(calls, &mut gmon);
    if calls.is_empty() {
        executable.add_sampled_arcs(&costs.entries, tick, &mut gmon);
        notes.push(format!(
            "arcs come from samples of {metric}, so gprof's \"calls\" are no counts; --calls records those"
        ));
    }
    if uncounted > 0 {
        notes.push(format!("calls with an end outside {name} are left out: {uncounted}"));
    }
    let is_other = |entry: &Entry| {
        let process = catalog[entry.thread].process;
        let is_other = |module: ModuleId| catalog[module].path != programs[process.index()];
        !catalog[process].placeholder && executable.module.is_some_and(is_other)
    };
    if costs.entries.iter().any(is_other) {
        notes.push(format!("this file is for {name} alone; --per-process writes the other programs' too"));
    }
    (gmon, notes)
}

/// A bin has two bytes, and the second may start the next function. Stepping back keeps a tick in its own.
pub(super) fn bin_address(frame: &Frame) -> u64 {
    frame.address.saturating_sub(1).max(frame.function_start)
}

/// An empty file with a rate and a unit, and how much of the measure makes one tick.
fn scale(catalog: &Catalog, measure: &Measure, largest: u64) -> (Gmon, f64) {
    let file = |rate, unit| Gmon { rate, unit, ..Gmon::default() };
    if measure.unit() == Unit::Nanoseconds {
        let period = catalog.runs.iter().map(|run| run.cpu_period).filter(|&period| period > 0).min();
        let period = period.filter(|_| *measure == Measure::Cpu).unwrap_or(1000).max(largest / MOST_TICKS);
        let rate = (1e9 / period as f64).round().max(1.0);
        return (file(rate as u32, "seconds".into()), 1e9 / rate);
    }
    let noun = if measure.unit() == Unit::Bytes { "bytes" } else { "events" };
    let power = (0..5).find(|&power| largest / 1000_u64.pow(power) <= MOST_TICKS).unwrap_or(5);
    (file(1, format!("{}{noun}", ["", "k", "M", "G", "T", "P"][power as usize])), 1000_f64.powi(power as i32))
}

struct Executable<'a> {
    catalog: &'a Catalog,
    /// `None` if no stack passes through any.
    module: Option<ModuleId>,
}

impl<'a> Executable<'a> {
    /// Picks the executable with the most weight. One with counted calls comes first, since a wrapper such as `make` is
    /// seldom what was built with `-pg`.
    fn choose(catalog: &'a Catalog, programs: &[&str], costs: &[Entry], calls: &[Entry]) -> Self {
        let heaviest = |entries: &[Entry]| {
            let mut sums: FxHashMap<ModuleId, u64> = FxHashMap::default();
            for entry in entries {
                let path = programs[catalog[entry.thread].process.index()];
                let mut modules = catalog.frames_of(entry.stack).map(|frame| catalog[frame].module);
                if let Some(module) = modules.find(|&module| catalog[module].path == path) {
                    let sum = sums.entry(module).or_default();
                    *sum = sum.saturating_add(entry.amount.weight);
                }
            }
            sums.into_iter().max_by_key(|&(module, sum)| (sum, module.index())).map(|(module, _)| module)
        };
        Self { catalog, module: heaviest(calls).or_else(|| heaviest(costs)) }
    }

    fn holds(&self, frame: &Frame) -> bool {
        let other = &self.catalog[frame.module];
        self.module.is_some_and(|id| {
            let own = &self.catalog[id];
            id == frame.module || (&own.path, &own.build_id) == (&other.path, &other.build_id)
        })
    }

    /// An entry's frames outside the kernel, innermost first. As with `profil`, time in the kernel belongs to the
    /// instruction that entered it.
    fn user_frames(&self, entry: &Entry) -> impl Iterator<Item = &'a Frame> + use<'a> {
        let catalog = self.catalog;
        let frames = catalog.frames_of(entry.stack).map(move |frame| &catalog[frame]);
        frames.skip_while(move |frame| catalog[frame.module].kind.is_kernel())
    }

    /// Adds the counted calls as arcs, and returns how many calls have no place in the file.
    fn add_counted_arcs(&self, calls: &[Entry], gmon: &mut Gmon) -> u64 {
        let mut left_out = 0_u64;
        for entry in calls {
            let mut ends = self.user_frames(entry).map(|frame| self.holds(frame).then_some(frame.address));
            let sum = match (ends.next().flatten(), ends.next().flatten()) {
                (Some(callee), Some(caller)) => gmon.arcs.entry((caller, callee)).or_default(),
                _ => &mut left_out,
            };
            *sum = sum.saturating_add(entry.amount.weight);
        }
        left_out
    }

    /// Adds arcs from stacks, for a recording without counted calls. Frames of other files are stepped over, so a
    /// callback hangs from the function that passed it.
    fn add_sampled_arcs(&self, costs: &[Entry], tick: f64, gmon: &mut Gmon) {
        let mut sums: FxHashMap<(u64, u64), f64> = FxHashMap::default();
        for entry in costs {
            let frames: Vec<_> = self.user_frames(entry).filter(|frame| self.holds(frame)).collect();
            let arcs: FxHashSet<_> = frames.windows(2).map(|pair| (pair[1].address, pair[0].function_start)).collect();
            arcs.into_iter().for_each(|arc| *sums.entry(arc).or_default() += entry.amount.weight as f64 / tick);
        }
        gmon.arcs.extend(sums.into_iter().map(|(arc, ticks)| (arc, (ticks.round() as u64).max(1))));
    }
}
