//! The steps of a trace: calls, signals, exits and gaps, in the order in which they ended.

use super::{Event, Query, QueryError};
use crate::profile::{Catalog, Exit, Gap, Marker, Process, ProcessId, Rows, Signal, StackId, Syscall, ThreadId, Wait};
use crate::syscalls::Invocation;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The default keeps every call.
#[derive(Clone, Default)]
pub struct CallFilter {
    /// Call numbers, in rising order.
    pub only: Option<Vec<u32>>,
    pub longer_than: Option<u64>,
    pub failures_only: bool,
}

impl CallFilter {
    /// A total passes if one of its calls may.
    pub fn keeps(&self, row: &Syscall) -> bool {
        self.only.as_ref().is_none_or(|only| only.binary_search(&row.number).is_ok())
            && self.longer_than.is_none_or(|least| row.duration > least)
            && (!self.failures_only || row.errors > 0)
    }
}

impl Syscall {
    /// It stands for calls that found the buffer full, and says nothing of any one of them.
    pub fn is_total(&self) -> bool {
        self.calls > 1 || (self.result.is_none() && self.stack == Marker::Dropped.stack())
    }

    /// A full buffer cost it its arguments, so their zeroes mean nothing.
    pub fn lacks_arguments(&self) -> bool {
        self.stack == Marker::Dropped.stack() && self.arguments == [0; 6]
    }

    pub fn invocation(&self) -> Invocation<'_> {
        Invocation { number: self.number, arguments: &self.arguments, data: &self.data, result: self.result }
    }
}

pub enum Step<'a> {
    Call {
        row: &'a Syscall,
        /// An earlier step showed it as pending.
        is_continued: bool,
        /// The stack of the longest wait inside it.
        waited_in: Option<StackId>,
    },
    Signal(&'a Signal),
    Exit {
        process: &'a Process,
        time: u64,
        exit: Exit,
    },
    Gap(&'a Gap),
}

enum Ended {
    Event(Event),
    Process(ProcessId),
}

#[derive(Default)]
pub struct Tracer {
    filter: CallFilter,
    follows_waits: bool,
    /// The start of the call that each thread was shown pending in.
    pending: FxHashMap<ThreadId, u64>,
    /// Since each thread's last call: the waits that no later one outlasted.
    waits: FxHashMap<ThreadId, Vec<Wait>>,
    known_processes: usize,
    live_processes: Vec<ProcessId>,
}

fn end_of(event: &Event) -> Option<u64> {
    match event {
        Event::Syscall(row) => Some(row.end()),
        Event::Wait(row) => Some(row.start.saturating_add(row.blocked)),
        Event::Signal(_) | Event::Gap(_) => Some(event.time()),
        _ => None,
    }
}

impl Tracer {
    pub fn new(filter: CallFilter, follows_waits: bool) -> Self {
        Self { filter, follows_waits, ..Self::default() }
    }

    /// For a recording that is being made: the steps of its next rows.
    pub fn advance<E>(
        &mut self,
        catalog: &Catalog,
        rows: Rows,
        mut visit: impl FnMut(Step) -> Result<(), E>,
    ) -> Result<(), E> {
        let waits = rows.waits.into_iter().map(Event::Wait).chain(rows.syscalls.into_iter().map(Event::Syscall));
        let events =
            waits.chain(rows.signals.into_iter().map(Event::Signal)).chain(rows.gaps.into_iter().map(Event::Gap));
        let mut ended: Vec<_> = events.filter_map(|event| Some((end_of(&event)?, Ended::Event(event)))).collect();
        ended.extend(self.take_exits(catalog).map(|(time, process)| (time, Ended::Process(process))));
        ended.sort_by_key(|(time, _)| *time);
        ended.iter().try_for_each(|(_, ended)| self.step(catalog, ended).map_or(Ok(()), &mut visit))
    }

    /// For a finished recording: all the steps that `query` keeps.
    pub fn replay<E: From<QueryError>>(
        &mut self,
        query: &Query,
        mut visit: impl FnMut(Step) -> Result<(), E>,
    ) -> Result<(), E> {
        let catalog = query.catalog;
        let mut is_kept = vec![false; catalog.processes.len()];
        for (id, thread) in catalog.threads.iter().enumerate() {
            is_kept[thread.process.index()] |= query.keeps_thread(id.into());
        }
        // By end and then by arrival, except that exits come last. It holds little more than the open intervals.
        let exits = self.take_exits(catalog).filter(|(time, id)| is_kept[id.index()] && query.window.contains(*time));
        let mut open: BTreeMap<_, _> =
            exits.map(|(time, id)| ((time, usize::MAX - id.index()), Ended::Process(id))).collect();
        for (arrival, event) in query.timeline()?.enumerate() {
            let event = event?;
            let Some(end) = end_of(&event) else { continue };
            while let Some(first) = open.first_entry().filter(|first| first.key().0 < event.time()) {
                self.step(catalog, &first.remove()).map_or(Ok(()), &mut visit)?;
            }
            open.insert((end, arrival), Ended::Event(event));
        }
        open.values().try_for_each(|ended| self.step(catalog, ended).map_or(Ok(()), &mut visit))
    }

    fn take_exits(&mut self, catalog: &Catalog) -> impl Iterator<Item = (u64, ProcessId)> + use<> {
        self.live_processes.extend((self.known_processes..catalog.processes.len()).map(ProcessId::from));
        self.known_processes = catalog.processes.len();
        let is_over = |id: &mut ProcessId| {
            let process = &catalog[*id];
            process.replaced || (process.end.is_some() && process.exit.is_some())
        };
        let over = self.live_processes.extract_if(.., is_over).filter_map(|id| Some((catalog[id].end?, id)));
        Vec::from_iter(over).into_iter()
    }

    fn step<'a>(&mut self, catalog: &'a Catalog, ended: &'a Ended) -> Option<Step<'a>> {
        match ended {
            Ended::Event(Event::Syscall(row)) => self.call(row),
            // The kernel ends threads with SIGKILL whatever the cause, which the exit names.
            Ended::Event(Event::Signal(row)) if row.number != libc::SIGKILL as u32 => Some(Step::Signal(row)),
            Ended::Event(Event::Gap(row)) => Some(Step::Gap(row)),
            Ended::Event(Event::Wait(row)) if self.follows_waits && row.blocked > 0 => {
                let waits = self.waits.entry(row.thread).or_default();
                while waits.pop_if(|earlier| earlier.blocked <= row.blocked).is_some() {}
                waits.push(*row);
                None
            }
            Ended::Event(_) => None,
            Ended::Process(id) => {
                let process = &catalog[*id];
                Some(Step::Exit { process, time: process.end?, exit: process.exit.filter(|_| !process.replaced)? })
            }
        }
    }

    fn call<'a>(&mut self, row: &'a Syscall) -> Option<Step<'a>> {
        if row.is_pending() {
            let is_shown = self.filter.keeps(row);
            self.pending.extend(is_shown.then_some((row.thread, row.start)));
            return is_shown.then_some(Step::Call { row, is_continued: false, waited_in: None });
        }
        let is_continued = !self.pending.is_empty() && self.pending.remove(&row.thread) == Some(row.start);
        let waits = if self.follows_waits { self.waits.remove(&row.thread) } else { None };
        let waited_in = waits.into_iter().flatten().find(|wait| wait.start >= row.start).map(|wait| wait.stack);
        self.filter.keeps(row).then_some(Step::Call { row, is_continued, waited_in })
    }
}
