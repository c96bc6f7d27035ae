//! Groups weights into the rows of a table.

use super::row::TableRow;
use crate::profile::{FrameId, Marker, StackId, UNKNOWN_CPU};
use crate::query::measure::{edge_weights, layer_of, skipped_functions};
use crate::query::{Amount, Detail, Entry, Layer, Measure, Query, Result, Weights, process_label};
use rustc_hash::FxHashMap;
use std::hash::Hash;

fn named(name: impl Into<String>) -> TableRow {
    TableRow { name: name.into(), ..TableRow::default() }
}

/// Rows under construction, one for each key.
struct Grouping<Key> {
    indexes: FxHashMap<Key, u32>,
    rows: Vec<TableRow>,
}

impl<Key: Hash + Eq> Grouping<Key> {
    fn new() -> Self {
        Self { indexes: FxHashMap::default(), rows: Vec::new() }
    }

    /// The index of the key's row, which `row` makes if it is new.
    fn index(&mut self, key: Key, row: impl FnOnce() -> TableRow) -> u32 {
        *self.indexes.entry(key).or_insert_with(|| {
            self.rows.push(row());
            self.rows.len() as u32 - 1
        })
    }

    fn add(&mut self, key: Key, amount: Amount, row: impl FnOnce() -> TableRow) {
        let index = self.index(key, row) as usize;
        self.rows[index].own += amount;
        self.rows[index].total += amount;
    }
}

pub fn function_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    Ok(stack_rows(query, &weights.measure, weights.by_stack(), |frame, symbol, rows| {
        let id = query.functions.of(frame)[symbol];
        let function = &query.functions[id];
        rows.index(id, || TableRow {
            module: query.module_name(frame),
            source: function.first_line.map(|line| (query.catalog[function.module].path.to_string(), line)),
            ..named(&*function.name)
        })
    }))
}

/// A row for each source line. Code without line information gets a row for its function.
pub fn line_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    Ok(stack_rows(query, &weights.measure, weights.by_stack(), |frame, index, rows| {
        let symbol = &query.catalog[frame].symbols[index];
        let has_line = !symbol.file.is_empty() && symbol.line != 0;
        let source = has_line.then_some((&*symbol.file, symbol.line));
        rows.index((query.functions.of(frame)[index], source), || TableRow {
            module: query.module_name(frame),
            function: Some(symbol.function.to_string()),
            source: source.map(|(file, line)| (file.into(), line)),
            ..named(source.map_or_else(|| symbol.function.to_string(), |(file, line)| format!("{file}:{line}")))
        })
    }))
}

pub fn module_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    let (idle, busy) = set_apart(query, weights, &[Layer::Idle]);
    let mut rows = stack_rows(query, &weights.measure, busy.into_iter(), |frame, _, rows| {
        let name = query.catalog[query.catalog[frame].module].name();
        rows.index(name, || named(name))
    });
    rows.push(TableRow { own: idle[0], total: idle[0], ..named("[idle]") });
    Ok(rows)
}

pub fn layer_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    let apart = [Layer::Idle, Layer::Interrupts];
    let (sums, busy) = set_apart(query, weights, &apart);
    let mut rows = stack_rows(query, &weights.measure, busy.into_iter(), |frame, _, rows| {
        let layer = Layer::of(query.catalog, query.catalog[frame].module);
        rows.index(layer, || named(layer.name(query.catalog)))
    });
    // The root of a truncated stack is no layer: the stack's other frames say where the time went.
    rows.retain(|row| row.own.weight > 0 || row.name != Marker::Truncated.name());
    let row = |(layer, sum): (Layer, Amount)| TableRow { own: sum, total: sum, ..named(layer.name(query.catalog)) };
    rows.extend(apart.into_iter().zip(sums).map(row));
    Ok(rows)
}

pub fn process_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    let (catalog, mut grouping) = (query.catalog, Grouping::new());
    for entry in &weights.entries {
        let id = catalog[entry.thread].process;
        let process = &catalog[id];
        let row = || TableRow { pid: (!process.placeholder).then_some(process.pid), ..named(process_label(process)) };
        grouping.add(id, task_amount(query, &weights.measure, entry), row);
    }
    Ok(grouping.rows)
}

pub fn thread_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    let (catalog, mut grouping) = (query.catalog, Grouping::new());
    for entry in &weights.entries {
        grouping.add(entry.thread, task_amount(query, &weights.measure, entry), || {
            let thread = &catalog[entry.thread];
            let process = &catalog[thread.process];
            let name = if thread.name.is_empty() { process_label(process) } else { thread.name.clone() };
            let id = |id| (!process.placeholder).then_some(id);
            TableRow { pid: id(process.pid), tid: id(thread.tid), ..named(name) }
        });
    }
    Ok(grouping.rows)
}

pub fn cpu_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    let mut grouping = Grouping::new();
    for entry in &weights.entries {
        if let Detail::Cpu(cpu) = entry.detail {
            let row = || if cpu == UNKNOWN_CPU { named("[unknown]") } else { named(cpu.to_string()) };
            grouping.add(cpu, task_amount(query, &weights.measure, entry), row);
        }
    }
    Ok(grouping.rows)
}

/// An entry's amount as a part of its thread's whole time. That comes from slices, so it is no estimate, however few
/// samples the thread has.
fn task_amount(query: &Query, measure: &Measure, entry: &Entry) -> Amount {
    let is_timed = matches!(measure, Measure::Cpu | Measure::Wall)
        && query.catalog.run_of(entry.thread).recorded.switches
        && !query.filter.picks_stacks();
    if is_timed { Amount { estimated: 0, ..entry.amount } } else { entry.amount }
}

pub fn syscall_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    let mut grouping = Grouping::new();
    for entry in &weights.entries {
        let name = crate::syscalls::name(entry.detail.syscall().unwrap_or_default());
        grouping.add(name.clone(), entry.amount, || named(name));
    }
    for (&((thread, stack), number), sums) in query.tallies.syscalls()? {
        let row = grouping.indexes.get(&crate::syscalls::name(number));
        if let Some(&row) = row.filter(|_| query.select(thread, stack, Some(number)).is_some()) {
            let figures = grouping.rows[row as usize].syscall.get_or_insert_default();
            figures.calls = figures.calls.saturating_add(sums.calls);
            figures.errors = figures.errors.saturating_add(sums.errors);
            figures.time = figures.time.saturating_add(sums.time);
        }
    }
    Ok(grouping.rows)
}

pub fn reason_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    let mut grouping = Grouping::new();
    for entry in &weights.entries {
        let name: &str = match entry.detail {
            Detail::State(state) => state.name(),
            Detail::Parked(reason) => &query.catalog[reason],
            _ => continue,
        };
        // The time in a state is measured, however few samples it has.
        grouping.add(name, Amount { estimated: 0, ..entry.amount }, || named(name));
    }
    Ok(grouping.rows)
}

/// A row for each function name, whatever its module. The kernel's functions stay apart, and come with `true`.
pub fn rows_by_name(query: &Query, weights: &Weights) -> Vec<(bool, TableRow)> {
    let mut in_kernel = Vec::new();
    let mut rows = stack_rows(query, &weights.measure, weights.by_stack(), |frame, symbol, rows| {
        let function = &query.functions[query.functions.of(frame)[symbol]];
        rows.index((&*function.name, function.kind.is_kernel()), || {
            in_kernel.push(function.kind.is_kernel());
            TableRow { module: query.module_name(frame), ..named(&*function.name) }
        })
    });
    if weights.measure == Measure::Calls {
        rows.iter_mut().for_each(|row| row.total = row.own);
    }
    in_kernel.into_iter().zip(rows).filter(|(_, row)| row.total.weight > 0).collect()
}

/// Adds the cost of each function's edges to its total. Where functions call each other in a cycle, the result is an
/// upper bound.
pub fn add_callees(query: &Query, rows: &mut Vec<TableRow>, measure: &Measure) -> Result<()> {
    let edges = edge_weights(query, measure)?;
    let keys = rows.iter().enumerate().map(|(index, row)| ((row.name.clone(), row.module.clone()), index));
    let mut indexes: FxHashMap<_, _> = keys.collect();
    for (stack, amount) in edges.by_stack() {
        let mut ends = query.functions_of(stack);
        let (Some(callee), Some(caller)) = (ends.next(), ends.next()) else { continue };
        if callee == caller {
            continue;
        }
        let name = query.functions[caller].name.to_string();
        let module = query.catalog.frames_of(stack).last().and_then(|frame| query.module_name(frame));
        let index = *indexes.entry((name.clone(), module.clone())).or_insert_with(|| {
            rows.push(TableRow { name, module, ..TableRow::default() });
            rows.len() - 1
        });
        let total = &mut rows[index].total;
        *total = Amount::exact(total.weight.saturating_add(amount.weight).min(edges.total.weight));
    }
    Ok(())
}

/// Takes the entries of `layers` out. Returns the sum of each of those layers, and the stacks of all other entries.
fn set_apart(query: &Query, weights: &Weights, layers: &[Layer]) -> (Vec<Amount>, Vec<(StackId, Amount)>) {
    let (mut sums, mut rest) = (vec![Amount::default(); layers.len()], Vec::<(StackId, Amount)>::new());
    for entry in &weights.entries {
        let own = layer_of(query, entry);
        match (layers.iter().position(|&layer| layer == own), rest.last_mut()) {
            (Some(index), _) => sums[index] += entry.amount,
            (None, Some((stack, sum))) if *stack == entry.stack => *sum += entry.amount,
            (None, _) => rest.push((entry.stack, entry.amount)),
        }
    }
    (sums, rest)
}

/// Adds each stack to the own amount of its innermost row, and to the total of every row that it passes through.
/// `row_of` gives the row of one symbol of one frame, and runs only once for each.
fn stack_rows<Key: Hash + Eq>(
    query: &Query,
    measure: &Measure,
    stacks: impl Iterator<Item = (StackId, Amount)>,
    mut row_of: impl FnMut(FrameId, usize, &mut Grouping<Key>) -> u32,
) -> Vec<TableRow> {
    let mut grouping = Grouping::new();
    let mut rows_of_frames: Vec<u32> = Vec::new();
    let mut row_ranges = vec![0..0; query.catalog.frames.len()];
    // For each row, its total and the last stack that added to it, so that recursion counts once.
    let mut totals: Vec<(Amount, usize)> = Vec::new();
    for (visit, (stack, amount)) in stacks.enumerate() {
        let (mut to_skip, mut own) = (skipped_functions(query, measure, stack), Some(amount));
        for frame in query.catalog.frames_of(stack) {
            let range = &mut row_ranges[frame.index()];
            if range.end == 0 {
                let start = rows_of_frames.len();
                let symbols = (0..query.catalog[frame].symbols.len()).rev();
                rows_of_frames.extend(symbols.map(|symbol| row_of(frame, symbol, &mut grouping)));
                *range = start..rows_of_frames.len();
                totals.resize(grouping.rows.len(), (Amount::default(), usize::MAX));
            }
            let skipped = to_skip.min(range.len());
            to_skip -= skipped;
            for &row in &rows_of_frames[range.start + skipped..range.end] {
                if let Some(amount) = own.take() {
                    grouping.rows[row as usize].own += amount;
                }
                let (total, last_visit) = &mut totals[row as usize];
                if std::mem::replace(last_visit, visit) != visit {
                    *total += amount;
                }
            }
        }
    }
    grouping.rows.into_iter().zip(totals).map(|(row, (total, _))| TableRow { total, ..row }).collect()
}
