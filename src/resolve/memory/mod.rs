//! Follows resident memory: each process's size, and with `--memory` the stacks that touched its pages.
//!
//! Sizes come from readings of /proc, and from the peak that the kernel keeps of a program that has ended. With
//! `--memory` the probes report every change, with the kernel's exact count. Each [`program`] then has a [`ledger`],
//! which finds the owners of released pages by their addresses, in [`extents`], and makes their sum that count.

mod extents;
mod ledger;
mod program;

use super::tasks::Tasks;
use crate::events::{PageChange, SizeReading};
use crate::profile::{Marker, Rows, StackId, ThreadId};
use program::Program;
use rustc_hash::FxHashMap;

/// The live programs, by pid.
#[derive(Default)]
pub struct Memory {
    pub follows_pages: bool,
    programs: FxHashMap<u32, Program>,
}

impl Memory {
    fn begin(&mut self, pid: u32, time: u64, origin: Marker, tasks: &Tasks) -> Option<()> {
        let process = tasks.process(pid)?;
        let thread = tasks.live_thread(process.any_tid()?)?.id;
        self.programs.insert(pid, Program::new(process.id(), thread, time, origin, self.follows_pages));
        Some(())
    }

    pub fn found(&mut self, pid: u32, tasks: &Tasks) {
        if !self.programs.contains_key(&pid) {
            self.begin(pid, 0, Marker::ResidentBefore, tasks);
        }
    }

    pub fn fork(&mut self, pid: u32, time: u64, tasks: &Tasks, rows: &mut Rows) {
        // A process that starts while we attach is announced twice.
        if self.programs.get(&pid).map(|program| program.process) != tasks.process(pid).map(|process| process.id()) {
            self.exit(pid, time, rows);
            self.begin(pid, time, Marker::Inherited, tasks);
        }
    }

    /// Call it once `tasks` knows of the `exec`.
    pub fn exec(&mut self, pid: u32, time: u64, tasks: &Tasks, rows: &mut Rows) {
        match self.programs.remove(&pid) {
            Some(old) if tasks.process(pid).is_some_and(|new| new.id() == old.process) => old.give_way(time, rows),
            Some(old) => old.end(time, rows),
            None => {}
        }
        self.begin(pid, time, Marker::OtherResident, tasks);
    }

    pub fn exit(&mut self, pid: u32, time: u64, rows: &mut Rows) {
        self.programs.remove(&pid).into_iter().for_each(|program| program.end(time, rows));
    }

    pub fn change(&mut self, pid: u32, time: u64, change: &PageChange, site: (ThreadId, StackId), tasks: &Tasks) {
        self.found(pid, tasks);
        self.programs.get_mut(&pid).into_iter().for_each(|program| program.change(time, change, site));
    }

    pub fn read(&mut self, time: u64, reading: &SizeReading) {
        let program = self.programs.get_mut(&reading.pid);
        program.into_iter().for_each(|program| program.read(time, reading.resident, reading.peak));
    }

    pub fn note_finished_peak(&mut self, pid: u32, bytes: u64) {
        self.programs.get_mut(&pid).into_iter().for_each(|program| program.note_finished_peak(bytes));
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.programs.keys().copied()
    }

    /// Adds the rows that are ready for a batch.
    pub fn checkpoint(&mut self, time: u64, rows: &mut Rows) {
        let ready = self.programs.values_mut().filter(|program| !program.may_still_exec(time));
        ready.for_each(|program| program.hand_over(rows));
    }

    /// Adds all rows, for the end of a segment or of the recording.
    pub fn flush_all(&mut self, rows: &mut Rows) {
        self.programs.values_mut().for_each(|program| program.hand_over(rows));
    }

    /// Says again what each program holds, so that the segment which begins at `time` needs no earlier one.
    pub fn restate(&mut self, time: u64, after_pause: bool) {
        self.programs.values_mut().for_each(|program| program.restate(time, after_pause));
    }
}
