//! The steps of a trace: system calls, signals, exits and losses, in the order in which they ended.

use super::events::Event;
use crate::profile::{Catalog, Exit, Loss, Process, ProcessId, Rows, Signal, StackId, Syscall, ThreadId, Wait};
use crate::query::{Query, QueryError, SyscallFilter};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// One line of a trace.
pub enum Step<'a> {
    Syscall {
        row: &'a Syscall,
        /// Whether an earlier step showed this system call as pending.
        is_continued: bool,
        /// The stack of the longest wait inside the system call.
        waited_in: Option<StackId>,
    },
    Signal(&'a Signal),
    Exit {
        process: &'a Process,
        time: u64,
        exit: Exit,
    },
    Loss(&'a Loss),
}

/// A row or a process that has ended, and waits for its turn.
enum Ended {
    Event(Event),
    Process(ProcessId),
}

/// Turns rows into steps, either while they are recorded or from a finished file.
#[derive(Default)]
pub struct Tracer {
    filter: SyscallFilter,
    /// Whether steps say where a system call waited.
    follows_waits: bool,
    /// For each thread that was shown in a pending system call, when that began.
    pending: FxHashMap<ThreadId, u64>,
    /// For each thread, its waits since its last system call. Each is shorter than the one before, since a wait that a
    /// later one outlasts cannot be the longest.
    waits: FxHashMap<ThreadId, Vec<Wait>>,
    known_processes: usize,
    live_processes: Vec<ProcessId>,
}

/// When a row ended, or `None` if a trace has no use for its kind.
fn end_of(event: &Event) -> Option<u64> {
    match event {
        Event::Syscall(row) => Some(row.end()),
        Event::Wait(row) => Some(row.start.saturating_add(row.blocked)),
        Event::Signal(_) | Event::Loss(_) => Some(event.time()),
        _ => None,
    }
}

impl Tracer {
    pub fn new(filter: SyscallFilter, follows_waits: bool) -> Self {
        Self { filter, follows_waits, ..Self::default() }
    }

    /// Visits the steps of the next rows of a recording that is being made.
    pub fn advance<E>(
        &mut self,
        catalog: &Catalog,
        rows: Rows,
        mut visit: impl FnMut(Step) -> Result<(), E>,
    ) -> Result<(), E> {
        let waits = rows.waits.into_iter().map(Event::Wait).chain(rows.syscalls.iter().map(Event::Syscall));
        let events =
            waits.chain(rows.signals.into_iter().map(Event::Signal)).chain(rows.losses.into_iter().map(Event::Loss));
        let mut ended: Vec<_> = events.filter_map(|event| Some((end_of(&event)?, Ended::Event(event)))).collect();
        ended.extend(self.take_exits(catalog).map(|(time, process)| (time, Ended::Process(process))));
        ended.sort_by_key(|(time, _)| *time);
        ended.iter().try_for_each(|(_, ended)| self.step(catalog, ended).map_or(Ok(()), &mut visit))
    }

    /// Visits all the steps of a finished recording that `query` keeps.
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
        // Rows arrive by start and are shown by end, so each waits in `open` until no later row can end before it. Ties
        // go by arrival, and exits come last.
        let exits = self.take_exits(catalog).filter(|(time, id)| is_kept[id.index()] && query.window.contains(*time));
        let exits = exits.filter(|_| !query.filter.picks_spans());
        let mut open: BTreeMap<_, _> =
            exits.map(|(time, id)| ((time, usize::MAX - id.index()), Ended::Process(id))).collect();
        for (arrival, event) in Event::timeline(query)?.enumerate() {
            let event = event?;
            let Some(end) = end_of(&event) else { continue };
            while let Some(first) = open.first_entry().filter(|first| first.key().0 < event.time()) {
                self.step(catalog, &first.remove()).map_or(Ok(()), &mut visit)?;
            }
            open.insert((end, arrival), Ended::Event(event));
        }
        open.values().try_for_each(|ended| self.step(catalog, ended).map_or(Ok(()), &mut visit))
    }

    /// The processes that have ended since this was last asked, with their end times.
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
            Ended::Event(Event::Syscall(row)) => self.syscall_step(row),
            // The kernel ends a dying process's threads with SIGKILL whatever the cause. The exit names the real one.
            Ended::Event(Event::Signal(row)) if row.number != crate::arch::linux::SIGKILL as u32 => {
                Some(Step::Signal(row))
            }
            Ended::Event(Event::Loss(row)) => Some(Step::Loss(row)),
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

    fn syscall_step<'a>(&mut self, row: &'a Syscall) -> Option<Step<'a>> {
        if row.is_pending() {
            let is_shown = self.filter.keeps(row);
            self.pending.extend(is_shown.then_some((row.thread, row.start)));
            return is_shown.then_some(Step::Syscall { row, is_continued: false, waited_in: None });
        }
        let is_continued = !self.pending.is_empty() && self.pending.remove(&row.thread) == Some(row.start);
        let waits = if self.follows_waits { self.waits.remove(&row.thread) } else { None };
        let waited_in = waits.into_iter().flatten().find(|wait| wait.start >= row.start).map(|wait| wait.stack);
        self.filter.keeps(row).then_some(Step::Syscall { row, is_continued, waited_in })
    }
}
