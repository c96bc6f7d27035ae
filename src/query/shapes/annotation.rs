//! One function's cost, by source line and by instruction.

use crate::profile::{FrameId, ModuleId, Shape, Symbol};
use crate::query::measure::{edge_weights, has_costs_of_edges};
use crate::query::{Amount, Entry, Measure, Query, QueryError, Result, Weights};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

/// The cost of a function, a line or an instruction.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// The cost of the stacks that end here, or in code that was inlined here.
    pub own: Amount,
    /// The cost of the stacks that pass through here, each counted once.
    pub total: Amount,
}

/// One machine instruction, at a range of ELF virtual addresses.
pub struct Instruction {
    pub range: Range<u64>,
    /// The disassembly. `None` if the address is known only from the recording.
    pub text: Option<String>,
    /// The function that owns the code, then those inlined into it.
    pub symbols: Vec<Symbol>,
    pub cost: Cost,
}

/// One stretch of machine code: the function itself, or its part of a function that it was inlined into.
pub struct Body {
    pub module: ModuleId,
    /// The function whose machine code this is.
    pub owner: Arc<str>,
    pub cost: Cost,
    pub instructions: Vec<Instruction>,
}

/// A source file that holds lines of the annotated function.
pub struct SourceFile {
    pub module: ModuleId,
    /// The cost of each line that has code, by its number.
    pub costs: BTreeMap<u32, Cost>,
    /// The file's lines, if the caller has found it.
    pub text: Vec<String>,
}

impl SourceFile {
    pub fn line(&self, number: u32) -> Option<&str> {
        self.text.get((number as usize).checked_sub(1)?).map(String::as_str)
    }
}

/// One function's cost, in its source files and in each stretch of its machine code.
pub struct Annotation {
    pub function: String,
    pub measure: Measure,
    /// The cost of all that the filter keeps, in any function.
    pub whole: Amount,
    pub cost: Cost,
    pub files: BTreeMap<Arc<str>, SourceFile>,
    /// The stretches of machine code, the costliest first.
    pub bodies: Vec<Body>,
}

impl Annotation {
    /// Annotates the function that `function` names. `disassemble` gives the instructions of the function at an
    /// address, in order, or none if it cannot.
    pub fn new(
        query: &Query,
        weights: &Weights,
        function: &str,
        mut disassemble: impl FnMut(ModuleId, u64) -> Vec<Instruction>,
    ) -> Result<Self> {
        let (catalog, function) = (query.catalog, query.function_named(function)?);
        let weights = &with_edges(query, weights)?;
        let holds = |symbols: &[Symbol]| symbols.iter().any(|symbol| *symbol.function == *function);
        let is_ours: Vec<bool> = catalog.frames.iter().map(|frame| holds(&frame.symbols)).collect();
        let ours = |id: FrameId| is_ours[id.index()].then(|| &catalog[id]);
        let Some(&cost) = costs(query, weights, |id| ours(id).map(drop)).get(&()) else {
            let metric = weights.measure.name();
            let problem = format!("`{function}` has no {metric} here; try another --metric, or fewer filters");
            return Err(QueryError::Unanswerable(problem));
        };
        let (measure, whole, (files, bodies)) = (weights.measure.clone(), weights.total, Default::default());
        let mut annotation = Annotation { function: function.into(), measure, whole, cost, files, bodies };

        let body_costs = costs(query, weights, |id| ours(id).map(|frame| (frame.module, frame.function_start)));

        // A script has no machine code.
        let mut order = Vec::from_iter(body_costs.into_iter().filter(|((id, _), _)| catalog[*id].language.is_none()));
        order.sort_by_key(|&((module, start), cost)| (std::cmp::Reverse(cost.total.weight), module.index(), start));
        let mut code: FxHashMap<_, _> =
            order.iter().map(|&((module, start), _)| ((module, start), disassemble(module, start))).collect();
        let mut instruction_of = FxHashMap::default();
        let frames = Vec::from_iter(costs(query, weights, |id| ours(id).map(|_| id)).into_keys());
        // Imported frames may have a line and no address.
        for &id in frames.iter().filter(|&&id| catalog[id].address != 0) {
            let frame = &catalog[id];
            let body = (frame.module, frame.function_start);
            let Some(instructions) = code.get_mut(&body) else { continue };
            let index = instructions.partition_point(|instruction| instruction.range.end <= frame.address);
            if instructions.get(index).is_none_or(|instruction| instruction.range.start > frame.address) {
                let range = frame.address..frame.address.saturating_add(1);
                instructions
                    .insert(index, Instruction { range, text: None, symbols: Vec::new(), cost: Cost::default() });
            }
            // The recording may know lines that the binary here does not.
            instructions[index].symbols = frame.symbols.clone();
            instruction_of.insert(id, (body, instructions[index].range.start));
        }
        let instruction_costs = costs(query, weights, |id| instruction_of.get(&id).copied());
        let line_of = |symbols| annotation.place(symbols).map(|symbol| (symbol.file.clone(), symbol.line));
        let line_costs = costs(query, weights, |id| line_of(&ours(id)?.symbols));

        for (body @ (module, _), cost) in order {
            let mut instructions = code.remove(&body).unwrap_or_default();
            instructions.retain(|instruction| instruction.symbols.is_empty() || holds(&instruction.symbols));
            let owner = instructions.iter().find_map(|instruction| instruction.symbols.first());
            let owner = owner.map_or_else(|| function.into(), |symbol| symbol.function.clone());
            for instruction in &mut instructions {
                instruction.cost = instruction_costs.get(&(body, instruction.range.start)).copied().unwrap_or_default();
                annotation.add_line(module, &instruction.symbols, &line_costs);
            }
            annotation.bodies.push(Body { module, owner, cost, instructions });
        }
        frames.iter().for_each(|&id| annotation.add_line(catalog[id].module, &catalog[id].symbols, &line_costs));
        Ok(annotation)
    }

    /// The line of the annotated function that code with these symbols comes from.
    pub fn place<'a>(&self, symbols: &'a [Symbol]) -> Option<&'a Symbol> {
        symbols.iter().rfind(|symbol| *symbol.function == *self.function).filter(|symbol| symbol.line > 0)
    }

    fn add_line(&mut self, module: ModuleId, symbols: &[Symbol], costs: &FxHashMap<(Arc<str>, u32), Cost>) {
        if let Some(Symbol { file, line, .. }) = self.place(symbols) {
            let new_file = || SourceFile { module, costs: BTreeMap::new(), text: Vec::new() };
            let cost = costs.get(&(file.clone(), *line)).copied().unwrap_or_default();
            self.files.entry(file.clone()).or_insert_with(new_file).costs.insert(*line, cost);
        }
    }
}

/// The weights, and in a file of edges those too. Such a file gives each edge as a stack of two frames, apart from the
/// own costs.
fn with_edges(query: &Query, weights: &Weights) -> Result<Weights> {
    let mut all = weights.clone();
    if has_costs_of_edges(query, &weights.measure) {
        all.entries.extend(edge_weights(query, &weights.measure)?.entries.into_iter().filter(|entry| {
            let mut ends = query.functions_of(entry.stack);
            ends.next() != ends.next()
        }));
    }
    Ok(all)
}

/// Sums the stacks by the key of each of their frames. Frames for which `key` gives `None` are passed over.
fn costs<K: Clone + Eq + Hash>(
    query: &Query,
    weights: &Weights,
    key: impl Fn(FrameId) -> Option<K>,
) -> FxHashMap<K, Cost> {
    let mut costs: FxHashMap<K, Cost> = FxHashMap::default();
    let mut seen = FxHashSet::default();
    let is_count = weights.measure == Measure::Calls;
    for &Entry { thread, stack, amount, .. } in &weights.entries {
        seen.clear();
        let has_edges = !is_count && query.catalog.run_of(thread).shape() == Shape::Edges;
        let is_edge = has_edges && query.catalog.frames_of(stack).nth(1).is_some();
        for (depth, frame) in query.catalog.frames_of(stack).enumerate().skip(is_edge.into()) {
            if let Some(key) = key(frame).filter(|key| seen.insert(key.clone())) {
                let cost = costs.entry(key).or_default();
                cost.total += amount;
                // Where functions call each other in a cycle, the sum of edges can exceed the whole.
                cost.total.weight = cost.total.weight.min(weights.total.weight);
                if depth == 0 {
                    cost.own += amount;
                }
            }
        }
    }
    costs
}
