//! Follows each thread from its greeting to its end, and hands each run of records to its program.

use super::client::Client;
use super::greeters::Greeter;
use super::identify::Search;
use super::layout::{RINGS, SLOTS, header, slot, slot_field, state};
use super::memory::Memory;
use super::program::{Common, Program};
use super::rings::{self, Rings, Run};
use super::slots;
use crate::events::ReportSink;
use rustc_hash::FxHashMap;

/// What could not be read.
#[derive(Default)]
pub struct Losses {
    /// Signs that the target has written over the shared memory.
    pub damage: u64,
    /// Records that a killed thread had begun.
    pub unfinished: u64,
    /// Reports of threads that we could not find.
    pub refused: u64,
}

impl Losses {
    fn note_end(&mut self, client: &Client, memory: &Memory, reporters: &dyn ReportSink) {
        self.unfinished += u64::from(reporters.is_gone(client.reporter) && client.is_in_mid_record(memory));
        self.damage += u64::from(client.is_damaged);
    }
}

#[derive(Default)]
pub struct Roster {
    /// By the slot of their founder.
    programs: FxHashMap<usize, Program>,
    /// The founders of those that have records to handle.
    busy: Vec<usize>,
    /// For the slot of each client, that of its founder.
    founders: FxHashMap<usize, usize>,
    /// For the id of each client's thread, how many clients have it.
    tids: FxHashMap<u32, u32>,
    /// By slot.
    greeters: FxHashMap<usize, Greeter>,
    /// How many threads had greeted us when we last looked.
    greetings: u64,
    /// The next round is to look at every program and thread, however many there are.
    sweeps: bool,
    pub rings: Rings,
    pub losses: Losses,
}

impl Roster {
    /// Finds the threads that have greeted us. One can die before its first record, and its slot and ring must be freed.
    pub fn note_greeters(&mut self, memory: &Memory) {
        let greetings = memory.get(header::GREETINGS);
        if std::mem::replace(&mut self.greetings, greetings) == greetings {
            return;
        }
        for slot in 0..(memory.get(header::SLOTS_USED) as usize).min(SLOTS) {
            if !self.founders.contains_key(&slot) && memory.get(slot_field(slot, slot::STATE)) == state::GREETING {
                self.greeters.entry(slot).or_insert_with(|| Greeter::read(memory, slot));
            }
        }
    }

    /// Returns the largest part of a ring that was written since last time.
    pub fn read_rings(&mut self, memory: &Memory) -> f32 {
        let harvest = self.rings.read(memory);
        harvest.runs.into_iter().for_each(|run| self.deliver(memory, run));
        for slot in harvest.damaged {
            let client = slot.and_then(|slot| self.programs.get_mut(self.founders.get(&slot)?)?.clients.get_mut(&slot));
            client.into_iter().for_each(|client| client.ignore(memory));
            self.losses.damage += 1;
        }
        harvest.fullest
    }

    fn deliver(&mut self, memory: &Memory, run: Run) {
        let (slot, founder) = (run.slot, self.founders.get(&run.slot).copied());
        if let Some((founder, program)) = founder.and_then(|founder| Some((founder, self.programs.get_mut(&founder)?)))
        {
            self.busy.extend(program.runs.is_empty().then_some(founder));
            return program.runs.push(run);
        }
        match memory.get(slot_field(slot, slot::STATE)) {
            state::GREETING => self.greeters.entry(slot).or_insert_with(|| Greeter::read(memory, slot)).runs.push(run),
            state::REFUSED => self.losses.refused += run.count_reports(),
            _ => self.losses.damage += 1,
        }
    }

    /// Makes clients of the greeters whose threads are known. Returns whether any are left to wait.
    pub fn answer_greetings(
        &mut self,
        memory: &Memory,
        time: u64,
        common: &mut Common,
        reporters: &mut dyn ReportSink,
    ) -> bool {
        let (mut greeters, mut search) =
            (Vec::from_iter(std::mem::take(&mut self.greeters).into_values()), Search::default());
        // The programs of one process must join in their order, and each founder before its other threads.
        greeters.sort_by_key(|greeter| (greeter.founder != greeter.slot, greeter.claim.cookie));
        for mut greeter in greeters {
            let (slot, founder, age) = (greeter.slot, greeter.founder, greeter.claim.cookie);
            let sibling = self.programs.get(&founder).map(|program| program.first);
            let taken = |tid| self.tids.contains_key(&tid);
            let joined = greeter
                .join_by_id(sibling, reporters)
                .or_else(|| greeter.join_by_search(&mut search, taken, time, reporters));
            if let Some((tid, reporter)) = joined {
                let program = self
                    .programs
                    .entry(founder)
                    .or_insert_with(|| Program::new(founder, reporter, age, common, reporters));
                program.clients.insert(slot, Client::new(slot, tid, reporter));
                self.founders.insert(slot, founder);
                *self.tids.entry(tid).or_default() += 1;
                memory.set(slot_field(slot, slot::OUTER_TID), tid.into());
                memory.set(slot_field(slot, slot::STATE), state::ACTIVE);
            } else if !greeter.refuse_if_overdue(memory, time) {
                greeter.runs.iter_mut().for_each(Run::hold);
                self.greeters.insert(slot, greeter);
                continue;
            }
            greeter.runs.into_iter().for_each(|run| self.deliver(memory, run));
        }
        !self.greeters.is_empty()
    }

    /// With more threads than rings, the ones that have ended are looked for only after each checkpoint.
    pub fn handle_records(&mut self, memory: &Memory, time: u64, common: &mut Common, reporters: &mut dyn ReportSink) {
        let sweeps = std::mem::take(&mut self.sweeps) || self.founders.len() <= RINGS;
        let busy = std::mem::take(&mut self.busy);
        let mut founders = if sweeps { Vec::from_iter(self.programs.keys().copied()) } else { busy };
        // If the kernel drops the page with its epoch, a process founds a second program for the same heap.
        founders.sort_by_cached_key(|founder| self.programs.get(founder).map(|program| program.age));
        for founder in founders {
            let Some(program) = self.programs.get_mut(&founder) else { continue };
            program.handle_records(memory, time, common, reporters);
            self.busy.extend((!program.runs.is_empty()).then_some(founder));
            if sweeps {
                self.sweep(memory, founder, time, reporters);
            }
        }
    }

    /// Frees the slots of threads that have ended. A thread can write, or greet, after the heads were read and then
    /// end, so that takes two sweeps.
    fn sweep(&mut self, memory: &Memory, founder: usize, time: u64, reporters: &mut dyn ReportSink) {
        let Some(program) = self.programs.get_mut(&founder) else { return };
        for (slot, mut client) in program.clients.extract_if(|_, client| client.is_finished) {
            client.report_calls(memory, time, reporters);
            self.losses.note_end(&client, memory, reporters);
            reporters.leave(client.reporter);
            self.founders.remove(&slot);
            if let Some(others @ 1..) = self.tids.remove(&client.tid).map(|count| count - 1) {
                self.tids.insert(client.tid, others);
            }
            rings::vacate(memory, slot);
            if slot != founder {
                slots::free(memory, slot);
            }
        }
        program.clients.values_mut().for_each(|client| client.is_finished = reporters.is_gone(client.reporter));
        let had_ended = std::mem::replace(&mut program.is_finished, reporters.has_program_ended(program.first));
        if had_ended && program.clients.is_empty() && self.greeters.values().all(|greeter| greeter.founder != founder) {
            self.programs.remove(&founder);
            slots::free(memory, founder);
        }
    }

    pub fn checkpoint(&mut self, memory: &Memory, time: u64, reporters: &mut dyn ReportSink) {
        self.sweeps = true;
        self.programs.values_mut().for_each(|program| program.report_calls(memory, time, reporters));
    }

    /// Ends the recording. Slots stay as they are, since threads that outlive it may still write there.
    pub fn dismiss_all(&mut self, memory: &Memory, time: u64, reporters: &mut dyn ReportSink) {
        for (_, mut program) in self.programs.drain() {
            program.report_calls(memory, time, reporters);
            for client in program.clients.into_values() {
                self.losses.note_end(&client, memory, reporters);
                reporters.leave(client.reporter);
            }
        }
        // One that came after the other sources had stopped is no part of the recording.
        let unknown = self.greeters.drain().map(|(_, greeter)| greeter).filter(|greeter| greeter.since != Some(time));
        self.losses.refused += unknown.flat_map(|greeter| greeter.runs).map(Run::count_reports).sum::<u64>();
    }
}
