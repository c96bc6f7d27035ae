//! One process, until it ends or calls `exec`. Its threads share one order of records, and one set of rules.

use super::client::{Client, Round, Weigher};
use super::identify::{Claim, Search};
use super::layout::{self, RecordHeader, program};
use super::memory::Memory;
use super::python;
use super::rings::Run;
use super::rules::{Keys, Rules};
use crate::capture::Escort;
use crate::events::{ReportSink, Reporter};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// What the records of all programs are handled with.
pub struct Common {
    pub rules: Rules,
    pub escort: Option<Escort>,
    weigher: Weigher,
    last_layout: u64,
}

impl Common {
    pub fn new(rules: Rules, weigher: Weigher, escort: Option<Escort>) -> Self {
        Self { rules, escort, weigher, last_layout: 0 }
    }

    /// Layouts lie far apart, since keys are made by adding addresses to them.
    fn next_layout(&mut self) -> u64 {
        self.last_layout = self.last_layout.wrapping_add(0x9e37_79b9_7f4a_7c15);
        self.last_layout
    }
}

pub struct Program {
    /// The slot of its first thread, which is also its place among the programs in the shared memory.
    founder: usize,
    /// The first of its threads to join, which may have left since.
    pub first: Reporter,
    /// The cookie of that thread, by which programs can be put in the order of their greetings.
    pub age: u64,
    /// By slot.
    pub clients: FxHashMap<usize, Client>,
    /// The records that are not handled yet.
    pub runs: Vec<Run>,
    /// It had ended before this round began, so no more of its threads will greet.
    pub is_finished: bool,
    keys: Keys,
    /// The recorder's count of changes to the process's code, when we last looked.
    generation: u64,
    /// The seed of the check, while the layout of its CPython is published.
    python_seed: Option<u64>,
}

impl Program {
    pub fn new(founder: usize, first: Reporter, age: u64, common: &mut Common, reporters: &dyn ReportSink) -> Self {
        let (clients, runs, mut keys): (_, _, Keys) = Default::default();
        keys.renew(common.next_layout(), |_| None);
        let generation = reporters.generation(first);
        Self { founder, first, age, clients, runs, is_finished: false, keys, generation, python_seed: None }
    }

    pub fn handle_records(&mut self, memory: &Memory, time: u64, common: &mut Common, reporters: &mut dyn ReportSink) {
        let Some(reporter) = self.clients.values().next().map(|client| client.reporter) else {
            return self.runs.clear();
        };
        let layout_of_python = reporters.python_layout(reporter);
        let doubts_python = layout_of_python.is_some() && self.python_seed.is_none();
        let (rules, weigher, keys) = (&mut common.rules, &mut common.weigher, &mut self.keys);
        let (ignored_files, escaping) = (keys.ignores_files, Vec::new());
        let mut round =
            Round { memory, reporters, rules, weigher, time, keys, saw_unload: false, doubts_python, escaping };
        let tickets = handle_in_order(&mut self.runs, &mut self.clients, &mut round);
        let Round { saw_unload, doubts_python, escaping, .. } = round;
        for (reporter, tid) in escaping {
            let client = self.clients.values().find(|client| client.reporter == reporter);
            let claim = client.map(|client| Claim { tid, ..Claim::in_slot(memory, client.slot) });
            let found = claim.and_then(|claim| Search::default().identify(&claim, reporters, |_| false));
            found.zip(common.escort.as_ref()).into_iter().for_each(|((tid, pid), escort)| escort(pid, tid));
        }
        let generation = reporters.generation(reporter);
        let has_changed = std::mem::replace(&mut self.generation, generation) != generation;
        if has_changed || saw_unload || self.keys.ignores_files != ignored_files {
            self.report_calls(memory, time, reporters);
            self.keys.renew(common.next_layout(), |code| reporters.file_at(reporter, code));
        }
        self.python_seed = (!saw_unload && !doubts_python).then(|| self.python_seed.unwrap_or(self.keys.layout));
        match self.python_seed.zip(layout_of_python) {
            Some((seed, layout)) => python::publish(memory, self.founder, seed, layout),
            None => {
                self.python_seed = None;
                python::withdraw(memory, self.founder);
            }
        }
        // The library looks at the first when the second changes.
        memory.set(layout::program_field(self.founder, program::IGNORES_FILES), self.keys.ignores_files.into());
        memory.set(layout::program_field(self.founder, program::LAYOUT), self.keys.layout);
        for (slot, ticket) in tickets {
            self.clients[&slot].acknowledge(memory, ticket);
        }
    }

    pub fn report_calls(&mut self, memory: &Memory, time: u64, reporters: &mut dyn ReportSink) {
        self.clients.values_mut().for_each(|client| client.report_calls(memory, time, reporters));
    }
}

/// Handles the records of a program's threads in the order of their sequence numbers. A record that is not written yet
/// cannot have caused one that is, so a hole in the order needs no waiting.
///
/// Records after the last sure one wait for the next round, since what caused them may not have been read. Returns the
/// last ticket of each slot.
fn handle_in_order(
    runs: &mut Vec<Run>,
    clients: &mut FxHashMap<usize, Client>,
    round: &mut Round,
) -> FxHashMap<usize, u64> {
    let mut tickets = FxHashMap::default();
    let later = |one: u32, other: u32| if other.wrapping_sub(one) as i32 > 0 { other } else { one };
    if let Some(limit) = runs.iter().filter_map(|run| run.last_sure).reduce(later) {
        let order = |header: RecordHeader| header.sequence().wrapping_sub(limit) as i32;
        // One that was held back once is always due, so that a damaged number cannot hold it for ever.
        let last_due = |run: &Run| if run.is_held { i32::MAX } else { 0 };
        let due = |index: usize, run: &Run| {
            run.first().map(order).filter(|&order| order <= last_due(run)).map(|order| Reverse((order, index)))
        };
        let mut queue: BinaryHeap<_> = runs.iter().enumerate().filter_map(|(index, run)| due(index, run)).collect();
        while let Some(Reverse((_, index))) = queue.pop() {
            let run = &mut runs[index];
            let Some(client) = clients.get_mut(&run.slot) else { continue };
            let rival = queue.peek().map_or(i32::MAX, |rival| rival.0.0).min(last_due(run));
            tickets.insert(run.slot, client.handle_while(run, |header| order(header) <= rival, round));
            queue.extend(due(index, run));
        }
    }
    runs.retain(|run| run.first().is_some() && clients.contains_key(&run.slot));
    runs.iter_mut().for_each(Run::hold);
    tickets
}
