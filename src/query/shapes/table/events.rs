//! The table of events: a column for each sampled event, and for each of their ratios.

use super::super::layout::Limits;
use super::{GroupBy, Order, Table, TableRow};
use crate::profile::{Marker, Unit};
use crate::query::{Amount, Measure, Query, QueryError, Quotient, Ratio, Result, coverage, escape, percent};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

const NO_EVENTS: &str = "this file holds no sampled events; record some, as with `-e cycles,instructions`";

/// What the table's columns are, and their sums over all that the filter keeps.
#[derive(Clone, Debug)]
pub struct EventColumns {
    /// The rows are sorted by the first.
    pub measures: Vec<Measure>,
    pub totals: Vec<Amount>,
    pub ratios: Vec<Ratio>,
    coverage: Vec<Option<f64>>,
}

impl EventColumns {
    /// The `first` measure, then every sampled event, CPU time and `more`. `asked` are further ratios, as `A/B`.
    pub fn new(query: &Query, first: Option<Measure>, more: &[Measure], asked: &[String]) -> Result<Self> {
        let held = query.measures();
        let events = Vec::from_iter(held.iter().filter(|measure| matches!(measure, Measure::Event(_))));
        if events.is_empty() && asked.is_empty() {
            return Err(QueryError::Unanswerable(NO_EVENTS.into()));
        }
        let pairs = asked.iter().map(|text| split_ratio(query, text)).collect::<Result<Vec<_>>>()?;
        let cpu = held.iter().filter(|measure| **measure == Measure::Cpu);
        let mut measures = Vec::from_iter(first);
        for measure in events.into_iter().chain(cpu).chain(more).chain(pairs.iter().flatten()) {
            if !measures.contains(measure) {
                measures.push(measure.clone());
            }
        }
        let metrics = Vec::from_iter(measures.iter().map(|measure| (measure.name(), measure.unit())));
        let index = |wanted: &Measure| measures.iter().position(|measure| measure == wanted);
        let scopes = Vec::from_iter(query.catalog.runs.iter().flat_map(|run| &run.event_scopes).cloned());
        let mut ratios = Ratio::well_known(&metrics, &scopes);
        for [above, below] in &pairs {
            let ratio = index(above).zip(index(below)).map(|(above, below)| Ratio::between(&metrics, above, below));
            ratios.extend(ratio.filter(|ratio| !ratios.contains(ratio)));
        }
        // In a file of totals, a count may be just the number of samples of CPU time.
        let has_totals = query.catalog.runs.iter().any(|run| run.totals.is_some());
        if let Some(cpu) = index(&Measure::Cpu).filter(|_| ratios.is_empty() && !has_totals) {
            let is_count = |at: &usize| matches!(&measures[*at], Measure::Event(metric) if metric.unit == Unit::Count);
            ratios.extend((0..measures.len()).filter(is_count).map(|event| Ratio::between(&metrics, event, cpu)));
        }
        let totals = measures.iter().map(|measure| Ok(query.weights(measure)?.total)).collect::<Result<_>>()?;
        let coverage = measures.iter().map(|measure| coverage(query.catalog, measure.name())).collect();
        Ok(Self { measures, totals, ratios, coverage })
    }

    /// The share of its time in which the measure had a hardware counter, if it needs one.
    pub fn coverage_of(&self, wanted: &Measure) -> Option<f64> {
        self.coverage[self.measures.iter().position(|measure| measure == wanted)?]
    }

    /// `amounts` has one for each measure. What `is_unsampled` has no ratios, since each event's rest lies elsewhere.
    pub fn quotient(&self, ratio: &Ratio, amounts: &[Amount], is_unsampled: bool) -> Option<Quotient> {
        let is_known = !is_unsampled && self.coverage[ratio.numerator] != Some(0.0);
        ratio.of(amounts, &self.totals).filter(|_| is_known)
    }

    /// As in `instructions per cycle`.
    pub fn meaning(&self, ratio: &Ratio) -> String {
        let joint = if ratio.is_percent { "as a share " } else { "" };
        format!("{} {joint}{}", self.measures[ratio.numerator].name(), ratio.phrase)
    }
}

/// The name of an event can hold slashes too, so each is tried.
fn split_ratio(query: &Query, text: &str) -> Result<[Measure; 2]> {
    let find = |name| Measure::find(query.catalog, Some(name));
    let splits = text.match_indices('/').map(|(slash, _)| Ok([find(&text[..slash])?, find(&text[slash + 1..])?]));
    splits.reduce(|first, next| if first.is_ok() { first } else { next }).unwrap_or_else(|| {
        let problem = format!("`{}` is no ratio; write two metrics, as in --ratio page-faults/cpu", escape(text));
        Err(QueryError::Unanswerable(problem))
    })
}

/// One value of the key, with an amount for each measure.
#[derive(Clone, Debug)]
pub struct EventRow {
    /// Says what the row stands for. Its own figures are not used.
    pub label: TableRow,
    pub own: Vec<Amount>,
    pub total: Vec<Amount>,
}

impl EventRow {
    fn new(label: TableRow, measures: usize) -> Self {
        Self { label, own: vec![Amount::default(); measures], total: vec![Amount::default(); measures] }
    }

    /// Whether it holds what no sample stands for.
    pub fn is_unsampled(&self) -> bool {
        self.label.module.is_none() && self.label.name == Marker::Unsampled.name()
    }
}

#[derive(Clone, Debug)]
pub struct EventTable {
    pub by: GroupBy,
    pub columns: EventColumns,
    /// Whether the rows are sorted by their totals.
    pub is_by_total: bool,
    /// False where the file cannot say what callees add.
    pub has_totals: bool,
    pub rows: Vec<EventRow>,
    pub hidden_rows: usize,
    /// The sum of the hidden rows' own amounts.
    pub hidden: EventRow,
    /// For each measure, the part that no sample stands for. Only a key of frames has a row for it.
    pub unsampled: Vec<u64>,
}

impl EventTable {
    pub fn new(query: &Query, columns: EventColumns, by: GroupBy, order: Order, limits: Limits) -> Result<Self> {
        if matches!(by, GroupBy::Syscall | GroupBy::Reason | GroupBy::Lock | GroupBy::File) {
            return Err(QueryError::Unanswerable(format!(
                "a sampled event has no {}; use --by function, line, module, layer, process, thread, cpu or span",
                by.name()
            )));
        }
        let count = columns.measures.len();
        let (mut rows, mut indexes, mut has_totals) = (Vec::new(), FxHashMap::default(), true);
        for (column, measure) in columns.measures.iter().enumerate() {
            let table = Table::new(query, measure, by)?;
            has_totals &= table.has_totals;
            for row in table.rows {
                let (own, total) = (row.own, row.total);
                let index = *indexes.entry(row.key()).or_insert_with(|| {
                    rows.push(EventRow::new(row, count));
                    rows.len() - 1
                });
                rows[index].own[column] += own;
                rows[index].total[column] += total;
            }
        }
        let unsampled = rows.iter().filter(|row| row.is_unsampled()).flat_map(|row| &row.own);
        let unsampled = unsampled.map(|amount| amount.weight).collect();
        let is_by_total = order == Order::Total && has_totals;
        rows.sort_by_cached_key(|row| {
            let (first, second) = if is_by_total { (&row.total, &row.own) } else { (&row.own, &row.total) };
            let weights = Vec::from_iter(first.iter().chain(second).map(|amount| amount.weight));
            (Reverse(weights), row.label.name.clone(), row.label.pid, row.label.tid)
        });
        let (mut hidden, all, mut shown) = (EventRow::new(TableRow::default(), count), rows.len(), 0);
        rows.retain(|row| {
            // A row that is large in any column is worth seeing.
            let mut shares = row.total.iter().zip(&columns.totals).map(|(part, all)| percent(part.weight, all.weight));
            let shows = shown < limits.rows && shares.any(|share| share >= limits.min_percent);
            shown += usize::from(shows);
            hidden.own.iter_mut().zip(&row.own).filter(|_| !shows).for_each(|(sum, own)| *sum += *own);
            shows
        });
        Ok(Self { by, columns, is_by_total, has_totals, hidden_rows: all - rows.len(), rows, hidden, unsampled })
    }
}
