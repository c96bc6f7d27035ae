//! Finds the interpreters and JIT compilers that took a noticeable share of the samples, and whose code has no names.
//!
//! It goes by the names of modules and functions alone, so it serves old and imported files too. Generated code does
//! not say who made it, and often ends its stack. It is put down to the runtime that its process shows elsewhere.

mod known;

use crate::profile::{Metric, Module, ModuleKind, ProcessId, StackId};
use crate::query::amount::add;
use crate::query::{Query, Result, percent};
use known::{RUNTIMES, Runtime, UNKNOWN};
use rustc_hash::FxHashMap;

/// The percentage of all samples below which a runtime is not worth a line.
const NOTICEABLE: f64 = 5.0;
const LEAST_SAMPLES: u64 = 10;
/// A process has names if they cover this percentage of its runtime's time. No runtime names all that it runs.
const NAMED: f64 = 10.0;
const _: () = assert!(RUNTIMES.len() <= u16::BITS as usize, "each runtime needs a bit in `Signs`");

#[derive(Clone, Debug)]
pub struct UnnamedCode {
    pub runtime: &'static Runtime,
    /// Its weight, and that of all samples.
    pub part: u64,
    pub whole: u64,
}

/// What a frame, or a stack, tells.
#[derive(Clone, Copy, Default)]
struct Signs {
    /// A bit for each runtime that it has a frame of.
    runtimes: u16,
    /// The innermost runtime that is interpreting.
    interpreter: Option<u8>,
    /// Whether it is in generated code without a name, or in native code which that called.
    is_unnamed: bool,
    has_named_code: bool,
    has_script: bool,
}

#[derive(Clone, Copy, Default)]
struct Cost {
    weight: u64,
    samples: u64,
}

impl Cost {
    fn absorb(&mut self, other: Self) {
        add(&mut self.weight, other.weight);
        add(&mut self.samples, other.samples);
    }
}

#[derive(Default)]
struct Process {
    runtimes: u16,
    has_script: bool,
    named: Cost,
    generated: Cost,
    interpreted: [Cost; RUNTIMES.len()],
}

/// The largest first. `is_used` says which metrics may be looked at; CPU time goes before the others. `is_told`
/// is set if the recorder has said why it could not read Java or Node.
pub fn unnamed_code(query: &Query, is_used: &[bool], is_told: bool) -> Result<Vec<UnnamedCode>> {
    let catalog = query.catalog;
    let used = (0..catalog.metrics.len()).filter(|&index| is_used[index]);
    let metric = used.min_by_key(|&index| catalog.metrics[index].name != Metric::CPU);
    let Some((metric, signs)) = metric.and_then(|metric| Some((metric, signs_of_stacks(query)?))) else {
        return Ok(Vec::new());
    };
    let (mut processes, mut whole) = (FxHashMap::<ProcessId, Process>::default(), 0);
    for (key, sums) in query.tallies.any_samples()? {
        if key.metric.index() != metric || query.select(key.thread, key.stack, None).is_none() {
            continue;
        }
        add(&mut whole, sums.weight);
        // An imported sum may not say how many samples it has.
        let cost = Cost { weight: sums.weight, samples: if sums.samples == 0 { sums.weight } else { sums.samples } };
        let (signs, process) = (signs[key.stack.index()], processes.entry(catalog[key.thread].process).or_default());
        process.runtimes |= signs.runtimes;
        process.has_script |= signs.has_script;
        match signs.interpreter {
            _ if signs.is_unnamed => process.generated.absorb(cost),
            _ if signs.has_named_code => process.named.absorb(cost),
            Some(index) => process.interpreted[usize::from(index)].absorb(cost),
            None => {}
        }
    }

    let mut costs = [Cost::default(); RUNTIMES.len() + 1];
    for (id, mut process) in processes {
        let program = catalog[id].executable.rsplit('/').next().filter(|name| !name.is_empty());
        process.runtimes |= known::of_file(program.unwrap_or(&catalog[id].name)).map_or(0, |index| 1 << index);
        process.add_unnamed_to(&mut costs, is_told);
    }
    let mut found = Vec::from_iter(
        (RUNTIMES.iter().chain([&UNKNOWN]).zip(costs))
            .filter(|(_, cost)| cost.samples >= LEAST_SAMPLES && percent(cost.weight, whole) >= NOTICEABLE)
            .map(|(runtime, cost)| UnnamedCode { runtime, part: cost.weight, whole }),
    );
    found.sort_by_key(|code| std::cmp::Reverse(code.part));
    Ok(found)
}

impl Process {
    /// `costs` has an entry for each runtime, and a last one for code of unknown make.
    fn add_unnamed_to(&self, costs: &mut [Cost], is_told: bool) {
        let compiler = (0..RUNTIMES.len()).find(|&index| self.runtimes >> index & 1 == 1 && RUNTIMES[index].compiles);
        for (index, all) in costs.iter_mut().enumerate() {
            let mut cost = self.interpreted.get(index).copied().unwrap_or_default();
            let mut has_names = RUNTIMES.get(index).is_some_and(|one| one.is_read) && (self.has_script || is_told);
            if index == compiler.unwrap_or(RUNTIMES.len()) {
                cost.absorb(self.generated);
                has_names |= percent(self.named.weight, self.named.weight.saturating_add(cost.weight)) >= NAMED;
            }
            if !has_names {
                all.absorb(cost);
            }
        }
    }
}

/// Other profilers' text names the perf map as the module.
fn is_generated(module: &Module) -> bool {
    let name = module.name();
    module.kind == ModuleKind::Anonymous && name != "[unknown]"
        || name.starts_with("perf-") && name.ends_with(".map")
        || name.starts_with("jitted-")
        || module.path == "//anon"
}

/// The signs of each stack. `None` if no frame has any, as in most recordings.
fn signs_of_stacks(query: &Query) -> Option<Vec<Signs>> {
    let catalog = query.catalog;
    let modules = Vec::from_iter(catalog.modules.iter().map(|one| (known::of_file(one.name()), is_generated(one))));
    let functions = Vec::from_iter(query.functions.iter().map(|(_, function)| {
        let (name, (runtime, is_generated)) = (&*function.name, modules[function.module.index()]);
        if function.kind.is_kernel() || catalog[function.module].language.is_some() {
            return Signs { has_script: !function.kind.is_kernel(), ..Signs::default() };
        }
        let runtime = runtime.or_else(|| known::of_function(name));
        let is_unnamed = is_generated && (name.contains("+0x") || name == "[unknown]") || name.starts_with("[anon]+0x");
        Signs {
            runtimes: runtime.map_or(0, |index| 1 << index),
            interpreter: runtime.filter(|&index| RUNTIMES[index].interprets_in(name)).map(|index| index as u8),
            is_unnamed,
            has_named_code: is_generated && !is_unnamed,
            has_script: false,
        }
    }));
    if !functions.iter().any(|signs| signs.is_unnamed || signs.interpreter.is_some()) {
        return None;
    }
    let mut stacks = vec![Signs::default(); catalog.stacks.len()];
    for (index, node) in catalog.stacks.iter().enumerate().skip(StackId::EMPTY.index() + 1) {
        let mut all = stacks[node.caller.index()];
        for own in query.functions.of(node.frame).iter().map(|id| functions[id.index()]) {
            all.runtimes |= own.runtimes;
            all.interpreter = own.interpreter.or(all.interpreter);
            // What generated code calls is its cost too, until a name is known again.
            all.is_unnamed = own.is_unnamed || all.is_unnamed && !own.has_named_code && !own.has_script;
            all.has_named_code |= own.has_named_code;
            all.has_script |= own.has_script;
        }
        stacks[index] = all;
    }
    Some(stacks)
}
