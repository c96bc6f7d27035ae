//! The source that reads the runtime library's rings.
//!
//! Records have no time, only an order within their program. They are handled after all other sources' events, from
//! heads that were read before those: so every mapping that a record refers to is known by then.

use super::client::{Client, Round, Weigher};
use super::heartbeat::Heartbeat;
use super::identify::{Claim, identify};
use super::layout::{self, ARC_WORDS, ARCS, SLOTS, header, slot, slot_field, state};
use super::memory::Memory;
use super::rules::Rules;
use super::{Runtime, RuntimeRequest};
use crate::capture::{Escort, Sink, Source, Stream, system};
use crate::events::{Event, EventKind, Greeting, Members};
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering;
use std::time::Duration;

/// The library cannot wake us, and spins while it waits for us. So we look often while threads wait or write much.
const BUSY_PAUSE: Duration = Duration::from_micros(100);
const IDLE_PAUSE: Duration = Duration::from_millis(2);
const BUSY_FOR: u64 = 20_000_000;
/// A sixteenth of the smallest ring.
const BUSY_WORDS: usize = 1024;
/// How long a greeting may wait for its thread to become known, in nanoseconds.
const PATIENCE: u64 = 200_000_000;

const DAMAGED: &str = "the target wrote over the profiler's shared memory, so heap and call counts are incomplete";
const CUT_SHORT: &str = "a thread was killed while it logged an allocation or a free";
const UNLOGGED: &str = "allocations or calls came from a signal handler that interrupted another, from an unknown \
    thread, or from more than 1,024 threads at once";

struct Program {
    /// Of its place in the shared memory.
    index: usize,
    layout: u64,
    generation: u64,
    /// The sequence number that its next record would have had when the heads were read.
    limit: u32,
    clients: Vec<Client>,
}

pub struct PreloadSource {
    /// Before `memory`, so that it is dropped first.
    heartbeat: Heartbeat,
    memory: Memory,
    request: RuntimeRequest,
    escort: Option<Escort>,
    programs: FxHashMap<u64, Program>,
    free_programs: Vec<usize>,
    is_occupied: Vec<bool>,
    /// Slots, each with when we first saw it greet.
    greetings: Vec<(usize, u64)>,
    greetings_seen: u64,
    waits_seen: u64,
    rules: Rules,
    weigher: Weigher,
    busy_at: u64,
    damage: u64,
    cut_short: u64,
    lost_reported: u64,
}

fn next_layout(random: &mut u64) -> u64 {
    *random = random.wrapping_add(0x9e37_79b9_7f4a_7c15);
    *random
}

fn claim(memory: &Memory, index: usize) -> Claim {
    let field = |field| memory.get(slot_field(index, field));
    Claim { tid: field(slot::TID) as u32, cookie_address: field(slot::COOKIE_ADDRESS), cookie: field(slot::COOKIE) }
}

impl PreloadSource {
    pub fn open(runtime: &Runtime, escort: Option<Escort>) -> Result<Self> {
        let memory = Memory::map(&runtime.memory).context("cannot map the shared memory; raise `ulimit -v`")?;
        let source = Self {
            heartbeat: Heartbeat::start(&memory.words()[header::RECORDER]).context("cannot set up a robust futex")?,
            memory,
            request: runtime.request,
            escort,
            programs: FxHashMap::default(),
            free_programs: (0..SLOTS).rev().collect(),
            is_occupied: vec![false; SLOTS],
            greetings: Vec::new(),
            greetings_seen: 0,
            waits_seen: 0,
            rules: Rules::default(),
            weigher: Weigher { mean_bytes: runtime.request.heap.unwrap_or(0), random: system::now() },
            busy_at: system::now(),
            damage: 0,
            cut_short: 0,
            lost_reported: 0,
        };
        source.header().into_iter().for_each(|(index, value)| source.memory.set(index, value));
        Ok(source)
    }

    fn header(&self) -> [(usize, u64); 5] {
        [
            (header::MAGIC, layout::MAGIC),
            (header::RECORDER, self.heartbeat.value),
            (header::HEAP, self.request.heap.map_or(0, |mean| mean + 1)),
            (header::CAN_ESCORT, self.escort.is_some().into()),
            (header::COUNTS_CALLS, self.request.calls.into()),
        ]
    }

    fn look_for_greetings(&mut self) {
        for index in 0..SLOTS {
            let is_new = !self.is_occupied[index] && self.greetings.iter().all(|greeting| greeting.0 != index);
            if is_new && self.memory.get(slot_field(index, slot::STATE)) == state::GREETING {
                self.greetings.push((index, system::now()));
            }
        }
    }

    /// Returns whether the thread is known yet.
    fn welcome(&mut self, index: usize, time: u64, members: &mut dyn Members) -> bool {
        let field = |field| self.memory.get(slot_field(index, field));
        let claim = claim(&self.memory, index);
        let clients = || self.programs.values().flat_map(|program| &program.clients);
        let taken = |tid| clients().any(|client| client.tid == tid && !members.is_gone(client.member));
        let Some((tid, pid)) = identify(&claim, members, taken) else { return false };
        let own_code = field(slot::CODE_START)..field(slot::CODE_END);
        let greeting = Greeting { own_code, sees_heap: field(slot::FLAGS) & layout::SEES_HEAP != 0 };
        let member = members.join(time, pid, tid, &greeting);
        let program = self.programs.entry(member.program).or_insert_with(|| Program {
            // There are as many places for programs as for threads.
            index: self.free_programs.pop().unwrap_or(0),
            layout: next_layout(&mut self.weigher.random),
            generation: members.generation(member),
            limit: 0,
            clients: Vec::new(),
        });
        program.clients.push(Client::new(index, tid, member));
        self.is_occupied[index] = true;
        self.memory.set(layout::program_layout(program.index), program.layout);
        self.memory.set(slot_field(index, slot::PROGRAM), program.index as u64);
        [slot::HEAD, slot::BEGUN, slot::TAIL, slot::HANDLED]
            .into_iter()
            .for_each(|field| self.memory.set(slot_field(index, field), 0));
        self.memory.set(slot_field(index, slot::STATE), state::ACTIVE);
        true
    }

    fn handle_records(&mut self, time: u64, members: &mut dyn Members) {
        let memory = &self.memory;
        for program in self.programs.values_mut() {
            if program.clients.iter_mut().map(|client| client.copy_out(memory)).sum::<usize>() >= BUSY_WORDS {
                self.busy_at = time;
            }
            let (rules, weigher, layout) = (&mut self.rules, &mut self.weigher, program.layout);
            let mut round =
                Round { memory, members, rules, weigher, time, layout, saw_unload: false, escaping: Vec::new() };
            handle_in_order(&mut program.clients, program.limit, &mut round);
            let Round { saw_unload, escaping, .. } = round;
            for (member, tid) in escaping {
                let client = program.clients.iter().find(|client| client.member == member);
                let found = client
                    .and_then(|client| identify(&Claim { tid, ..claim(memory, client.slot) }, members, |_| false));
                found.zip(self.escort.as_ref()).into_iter().for_each(|((tid, pid), escort)| escort(pid, tid));
            }
            let generation = program.clients.first().map_or(0, |client| members.generation(client.member));
            if std::mem::replace(&mut program.generation, generation) != generation || saw_unload {
                program.clients.iter_mut().for_each(|client| client.report_calls(memory, time, members));
                program.layout = next_layout(&mut self.weigher.random);
            }
            memory.set(layout::program_layout(program.index), program.layout);
            program.clients.iter().for_each(|client| client.acknowledge(memory));
        }
    }

    /// A thread can write after its head was read and then end, so its slot is kept for one more round.
    fn release_slots(&mut self, time: u64, members: &mut dyn Members) {
        for program in self.programs.values_mut() {
            for mut client in program.clients.extract_if(.., |client| client.is_finished) {
                client.report_calls(&self.memory, time, members);
                self.cut_short += u64::from(members.is_gone(client.member) && client.is_in_mid_record(&self.memory));
                members.leave(client.member);
                self.damage += u64::from(client.is_damaged);
                self.is_occupied[client.slot] = false;
                clear_slot(&self.memory, client.slot);
            }
            program.clients.iter_mut().for_each(|client| client.is_finished = members.is_gone(client.member));
        }
        let ended = self.programs.extract_if(|_, program| program.clients.is_empty());
        self.free_programs.extend(ended.map(|(_, program)| program.index));
    }

    fn clients(&mut self) -> impl Iterator<Item = &mut Client> {
        self.programs.values_mut().flat_map(|program| &mut program.clients)
    }

    fn report_losses(&mut self, now: u64, sink: &mut dyn Sink) {
        let lost = self.memory.get(header::LOST);
        let is_overwritten = self.header().iter().any(|&(index, value)| self.memory.get(index) != value);
        if is_overwritten || lost < self.lost_reported || lost > 1 << 48 {
            self.damage += 1;
            self.header().into_iter().for_each(|(index, value)| self.memory.set(index, value));
            self.memory.set(header::LOST, self.lost_reported);
        } else if let count @ 1.. = lost - std::mem::replace(&mut self.lost_reported, lost) {
            sink.event(&Event::global(now, EventKind::Lost { count, reason: UNLOGGED }));
        }
        for (count, reason) in [(&mut self.damage, DAMAGED), (&mut self.cut_short, CUT_SHORT)] {
            if let count @ 1.. = std::mem::take(count) {
                sink.event(&Event::global(now, EventKind::Lost { count, reason }));
            }
        }
    }
}

/// A record that is not written yet cannot have caused one that is, so a hole in the order needs no waiting.
fn handle_in_order(clients: &mut [Client], limit: u32, round: &mut Round) {
    let due = |index: usize, client: &Client| client.next_due(limit).map(|order| Reverse((order, index)));
    let mut queue: BinaryHeap<_> =
        clients.iter().enumerate().filter_map(|(index, client)| due(index, client)).collect();
    while let Some(Reverse((_, index))) = queue.pop() {
        let (client, rival) = (&mut clients[index], queue.peek().map_or(i32::MAX, |rival| rival.0.0));
        while client.next_due(limit).is_some_and(|order| order <= rival) {
            client.handle_next(round);
        }
        queue.extend(due(index, client));
    }
}

fn clear_slot(memory: &Memory, index: usize) {
    if memory.get(slot_field(index, slot::HAS_ARCS)) != 0 {
        let arcs = &memory.words()[layout::arcs(index)..][..ARCS * ARC_WORDS];
        arcs.iter().for_each(|word| word.store(0, Ordering::Relaxed));
        memory.set(slot_field(index, slot::HAS_ARCS), 0);
    }
    memory.set(slot_field(index, slot::STATE), state::FREE);
}

impl Source for PreloadSource {
    fn start(&mut self, _origin: u64, _sink: &mut dyn Sink) -> Result<()> {
        Ok(())
    }

    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn streams(&mut self) -> Vec<&mut dyn Stream> {
        Vec::new()
    }

    fn longest_pause(&self) -> Option<Duration> {
        Some(if system::now() - self.busy_at < BUSY_FOR { BUSY_PAUSE } else { IDLE_PAUSE })
    }

    fn before_drain(&mut self) {
        let greetings = self.memory.get(header::GREETINGS);
        if std::mem::replace(&mut self.greetings_seen, greetings) != greetings {
            self.look_for_greetings();
        }
        for program in self.programs.values_mut() {
            program.limit = self.memory.get(layout::sequence(program.index)) as u32;
            program.clients.iter_mut().for_each(|client| client.note_head(&self.memory));
        }
    }

    fn after_drain(&mut self, now: u64, sink: &mut dyn Sink) {
        let members = sink.members();
        for (index, since) in std::mem::take(&mut self.greetings) {
            self.busy_at = now;
            if !self.welcome(index, now, members) {
                match now.saturating_sub(since) {
                    ..PATIENCE => self.greetings.push((index, since)),
                    _ => self.memory.set(slot_field(index, slot::STATE), state::REFUSED),
                }
            }
        }
        let waits = self.memory.get(header::WAITS);
        if std::mem::replace(&mut self.waits_seen, waits) != waits {
            self.busy_at = now;
        }
        self.handle_records(now, members);
        self.release_slots(now, members);
    }

    fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        // In case the count of greetings was overwritten.
        self.greetings_seen = u64::MAX;
        for client in self.programs.values_mut().flat_map(|program| &mut program.clients) {
            client.report_calls(&self.memory, now, sink.members());
        }
        self.report_losses(now, sink);
    }

    fn stop(&mut self) {}

    fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        self.clients().for_each(|client| client.is_finished = true);
        self.before_drain();
        self.handle_records(now, sink.members());
        self.release_slots(now, sink.members());
        self.report_losses(now, sink);
        // Processes that outlive the recording must not wait for us.
        self.memory.set(header::RECORDER, 0);
    }
}
