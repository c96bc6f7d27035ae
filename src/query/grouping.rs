//! Groups weights into the rows of a table.

use super::labels::process_label;
use super::{
    Amount, Detail, GroupBy, Layer, Limits, Measure, Order, Query, QueryError, Result, Split, Table, TableRow, Weights,
};
use crate::profile::{FrameId, Marker, ModuleKind, Shape, StackId, UNKNOWN_CPU};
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

fn reason_rows(weights: &Weights) -> Vec<TableRow> {
    let mut grouping = Grouping::new();
    for entry in &weights.entries {
        if let Detail::State(state) = entry.detail {
            // The time in a state is measured, however few samples it has.
            grouping.add(state, Amount { estimated: 0, ..entry.amount }, || named(state.name()));
        }
    }
    grouping.rows
}

impl Query<'_> {
    /// All rows, the largest own amount first.
    pub fn table(&self, measure: &Measure, by: GroupBy) -> Result<Table> {
        if by == GroupBy::Syscall && !measure.is_of_syscalls() {
            return Err(QueryError::Unanswerable(format!(
                "`{}` is not kept by system call; use --metric syscalls, syscall-time or syscall-errors",
                measure.name()
            )));
        }
        let weights = self.weights_split(
            measure,
            match by {
                GroupBy::Cpu => Split::Cpu,
                GroupBy::Reason => Split::Reason,
                _ => Split::None,
            },
        )?;
        let mut rows = match by {
            GroupBy::Function => self.function_rows(&weights),
            GroupBy::Line => self.line_rows(&weights),
            GroupBy::Module => self.module_rows(&weights),
            GroupBy::Layer => self.layer_rows(&weights),
            GroupBy::Process | GroupBy::Thread | GroupBy::Cpu => self.task_rows(&weights, by),
            GroupBy::Reason => reason_rows(&weights),
            GroupBy::Syscall => self.syscall_rows(&weights)?,
        };
        if *measure == Measure::Calls {
            // A call's stack is one edge, so a sum over stacks would mix the calls that a function gets and makes.
            rows.iter_mut().for_each(|row| row.total = row.own);
        }
        let has_edges = self.has_costs_of_calls(measure) && by == GroupBy::Function;
        if has_edges {
            self.add_callees(&mut rows, measure)?;
        }
        let has_callees = matches!(by, GroupBy::Function | GroupBy::Line | GroupBy::Module | GroupBy::Layer);
        let has_totals = has_edges || !has_callees || self.shape() == Shape::Stacks || *measure == Measure::Calls;
        rows.retain(|row| row.total.weight > 0);
        let (measure, total) = (weights.measure, weights.total);
        let mut table = Table {
            by,
            measure,
            total,
            has_totals,
            columns: Vec::new(),
            rows,
            hidden_rows: 0,
            hidden: Amount::default(),
        };
        table.arrange(Order::Own, Limits::NONE);
        Ok(table)
    }

    fn function_rows(&self, weights: &Weights) -> Vec<TableRow> {
        self.stack_rows(&weights.measure, weights.by_stack(), |frame, symbol, rows| {
            let id = self.functions.of(frame)[symbol];
            let function = &self.functions[id];
            rows.index(id, || TableRow { module: self.module_name(frame), ..named(&*function.name) })
        })
    }

    /// Functions of one name are one row, but for those of the kernel, whose rows come with `true`.
    pub(super) fn rows_by_name(&self, weights: &Weights) -> Vec<(bool, TableRow)> {
        let mut in_kernel = Vec::new();
        let mut rows = self.stack_rows(&weights.measure, weights.by_stack(), |frame, symbol, rows| {
            let function = &self.functions[self.functions.of(frame)[symbol]];
            rows.index((&*function.name, function.kind.is_kernel()), || {
                in_kernel.push(function.kind.is_kernel());
                TableRow { module: self.module_name(frame), ..named(&*function.name) }
            })
        });
        if weights.measure == Measure::Calls {
            rows.iter_mut().for_each(|row| row.total = row.own);
        }
        in_kernel.into_iter().zip(rows).filter(|(_, row)| row.total.weight > 0).collect()
    }

    /// Code without line information is grouped by function.
    fn line_rows(&self, weights: &Weights) -> Vec<TableRow> {
        self.stack_rows(&weights.measure, weights.by_stack(), |frame, index, rows| {
            let symbol = &self.catalog[frame].symbols[index];
            let has_line = !symbol.file.is_empty() && symbol.line != 0;
            let source = has_line.then_some((&*symbol.file, symbol.line));
            rows.index((self.functions.of(frame)[index], source), || TableRow {
                module: self.module_name(frame),
                function: Some(symbol.function.to_string()),
                source: source.map(|(file, line)| (file.into(), line)),
                ..named(source.map_or_else(|| symbol.function.to_string(), |(file, line)| format!("{file}:{line}")))
            })
        })
    }

    fn module_rows(&self, weights: &Weights) -> Vec<TableRow> {
        let (idle, busy) = self.set_apart(weights, &[Layer::Idle]);
        let mut rows = self.stack_rows(&weights.measure, busy.into_iter(), |frame, _, rows| {
            let name = self.catalog[self.catalog[frame].module].name();
            rows.index(name, || named(name))
        });
        rows.push(TableRow { own: idle[0], total: idle[0], ..named("[idle]") });
        rows
    }

    /// The sum of each of `layers`, and the stacks of all the rest.
    fn set_apart(&self, weights: &Weights, layers: &[Layer]) -> (Vec<Amount>, Vec<(StackId, Amount)>) {
        let (mut sums, mut rest) = (vec![Amount::default(); layers.len()], Vec::<(StackId, Amount)>::new());
        for entry in &weights.entries {
            let own = self.layer_of(entry);
            match (layers.iter().position(|&layer| layer == own), rest.last_mut()) {
                (Some(index), _) => sums[index] += entry.amount,
                (None, Some((stack, sum))) if *stack == entry.stack => *sum += entry.amount,
                (None, _) => rest.push((entry.stack, entry.amount)),
            }
        }
        (sums, rest)
    }

    fn layer_rows(&self, weights: &Weights) -> Vec<TableRow> {
        let apart = [Layer::Idle, Layer::Interrupts];
        let (sums, busy) = self.set_apart(weights, &apart);
        let mut rows = self.stack_rows(&weights.measure, busy.into_iter(), |frame, _, rows| {
            let layer = Layer::of(self.catalog, self.catalog[frame].module);
            rows.index(layer, || named(layer.name(self.catalog)))
        });
        // The root of a cut stack is no layer; its frames say where the time went.
        rows.retain(|row| row.own.weight > 0 || row.name != Marker::Truncated.name());
        let row = |(layer, sum): (Layer, Amount)| TableRow { own: sum, total: sum, ..named(layer.name(self.catalog)) };
        rows.extend(apart.into_iter().zip(sums).map(row));
        rows
    }

    /// `row_of` gives the row of one symbol of one frame. It runs once for each that is used.
    fn stack_rows<Key: Hash + Eq>(
        &self,
        measure: &Measure,
        stacks: impl Iterator<Item = (StackId, Amount)>,
        mut row_of: impl FnMut(FrameId, usize, &mut Grouping<Key>) -> u32,
    ) -> Vec<TableRow> {
        let mut grouping = Grouping::new();
        let mut rows_of_frames: Vec<u32> = Vec::new();
        let mut spans = vec![0..0; self.catalog.frames.len()];
        // For each row, its total and the last stack that added to it, so that recursion counts once.
        let mut totals: Vec<(Amount, usize)> = Vec::new();
        for (visit, (stack, amount)) in stacks.enumerate() {
            let (mut to_skip, mut own) = (self.skipped_functions(measure, stack), Some(amount));
            for frame in self.catalog.frames_of(stack) {
                let span = &mut spans[frame.index()];
                if span.end == 0 {
                    let start = rows_of_frames.len();
                    let symbols = (0..self.catalog[frame].symbols.len()).rev();
                    rows_of_frames.extend(symbols.map(|symbol| row_of(frame, symbol, &mut grouping)));
                    *span = start..rows_of_frames.len();
                    totals.resize(grouping.rows.len(), (Amount::default(), usize::MAX));
                }
                let skipped = to_skip.min(span.len());
                to_skip -= skipped;
                for &row in &rows_of_frames[span.start + skipped..span.end] {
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

    pub(super) fn module_name(&self, frame: FrameId) -> Option<String> {
        let module = &self.catalog[self.catalog[frame].module];
        (module.kind != ModuleKind::Marker).then(|| module.name().into())
    }

    fn task_rows(&self, weights: &Weights, by: GroupBy) -> Vec<TableRow> {
        let mut grouping = Grouping::new();
        for entry in &weights.entries {
            let thread = &self.catalog[entry.thread];
            let process = &self.catalog[thread.process];
            let mut amount = entry.amount;
            if matches!(weights.measure, Measure::Cpu | Measure::Wall)
                && self.catalog[process.run].recorded.switches
                && !self.filter.picks_stacks()
            {
                // A thread's whole time comes from its slices, however few samples it has.
                amount.estimated = 0;
            }
            let id = |id| (!process.placeholder).then_some(id);
            match (by, entry.detail) {
                (_, Detail::Cpu(UNKNOWN_CPU)) => grouping.add(UNKNOWN_CPU, amount, || named("[unknown]")),
                (_, Detail::Cpu(cpu)) => grouping.add(cpu, amount, || named(cpu.to_string())),
                (GroupBy::Thread, _) => grouping.add(entry.thread.0, amount, || {
                    let name = if thread.name.is_empty() { process_label(process) } else { thread.name.clone() };
                    TableRow { pid: id(process.pid), tid: id(thread.tid), ..named(name) }
                }),
                _ => grouping.add(thread.process.0, amount, || TableRow {
                    pid: id(process.pid),
                    ..named(process_label(process))
                }),
            }
        }
        grouping.rows
    }

    fn syscall_rows(&self, weights: &Weights) -> Result<Vec<TableRow>> {
        let mut grouping = Grouping::new();
        for entry in &weights.entries {
            let name = crate::syscalls::name(entry.detail.syscall().unwrap_or_default());
            grouping.add(name.clone(), entry.amount, || named(name));
        }
        for (&((thread, stack), number), sums) in self.syscalls()? {
            let row = grouping.indexes.get(&crate::syscalls::name(number));
            if let Some(&row) = row.filter(|_| self.select(thread, stack, Some(number)).is_some()) {
                let figures = grouping.rows[row as usize].syscall.get_or_insert_default();
                figures.calls = figures.calls.saturating_add(sums.calls);
                figures.errors = figures.errors.saturating_add(sums.errors);
                figures.time = figures.time.saturating_add(sums.time);
            }
        }
        Ok(grouping.rows)
    }
}
