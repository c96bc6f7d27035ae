//! What goes into one exported file.

use crate::profile::ProcessId;
use crate::query::{CallTree, EventColumns, Query, Tracks, Weights, command_line};
use anyhow::Result;
use std::cell::OnceCell;
use std::path::Path;

/// The data and the options for one output file.
#[derive(Clone, Copy)]
pub struct Export<'a> {
    pub query: &'a Query<'a>,
    /// The weights of the chosen metric. If `process` is set, they are of that process alone.
    pub weights: &'a Weights,
    /// With `--per-process`, the process that this file is for.
    pub process: Option<ProcessId>,
    /// A name for each process of the catalog.
    pub labels: &'a [String],
    pub caveats: &'a [String],
    pub cache: &'a Cache,
    /// The path that the user gave. Its ending can ask for a picture or for gzip.
    pub output: &'a Path,
    pub wakers: bool,
    pub min_percent: f64,
}

/// Figures that only some formats need. They are computed once, and shared by all the files of `--per-process`.
#[derive(Default)]
pub struct Cache {
    pub(super) other_weights: OnceCell<Vec<Weights>>,
    event_columns: OnceCell<Option<EventColumns>>,
    pub(super) tracks: OnceCell<Tracks>,
}

impl Export<'_> {
    pub(super) fn tree(&self) -> CallTree {
        CallTree::new(self.query, self.weights, self.labels)
    }

    /// The recording's other metrics, of all processes.
    pub(super) fn other_weights(&self) -> Result<&[Weights]> {
        if self.cache.other_weights.get().is_none() {
            let mut measures = self.query.measures();
            measures.retain(|measure| *measure != self.weights.measure);
            let others = measures.iter().map(|measure| self.query.weights(measure)).collect::<Result<_, _>>()?;
            self.cache.other_weights.get_or_init(|| others);
        }
        Ok(self.cache.other_weights.get().map_or(&[], Vec::as_slice))
    }

    /// The totals of the sampled events, of all processes. `None` if there are no such events.
    pub(super) fn event_columns(&self) -> Option<&EventColumns> {
        self.cache.event_columns.get_or_init(|| EventColumns::new(self.query, None, &[], &[]).ok()).as_ref()
    }

    pub(super) fn title(&self) -> String {
        match (self.process, &self.query.catalog.runs[..]) {
            (Some(process), _) => self.labels[process.index()].clone(),
            (None, [run]) if !run.command.is_empty() => command_line(&run.command),
            (None, _) => "wallprof".into(),
        }
    }
}
