//! Finds the functions in a listing, and follows every path through each.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::layout::Layout;
use super::listing::Listing;
use super::machine::Machine;
use super::returns::{WayOut, ways_out};
use crate::arch::inferred;
use crate::arch::x86_64::code::instruction::{Effect, Flow};
use crate::arch::x86_64::code::mode::Mode;

/// How many instructions are read to tell a prologue from the middle of a function.
const PROLOGUE_LIMIT: usize = 128;
/// With nothing on the stack, a jump further than this is taken for a tail call.
const LOCAL_JUMP_LIMIT: u64 = 256;

type Run = inferred::Run<(Mode, Layout)>;

/// What was found when a path first reached an instruction.
#[derive(Clone, Copy)]
struct Visit {
    /// The index of the function's first instruction.
    function: usize,
    /// How many bytes the return address is above the stack pointer, if that is a constant.
    height: Option<i32>,
    layout: Option<Layout>,
}

/// Where in its function an instruction seems to be.
#[derive(PartialEq)]
enum Position {
    Start,
    Inside,
    Unclear,
}

/// The state of one analysis. Each `Vec` has an element for each instruction of the listing.
struct Search<'a> {
    listing: &'a Listing,
    ways_out: Vec<Option<WayOut>>,
    is_called: Vec<bool>,
    visits: Vec<Option<Visit>>,
    /// For each function, the machine at its indirect jumps, one for each height. The cases of a `switch` go on from
    /// there.
    switches: FxHashMap<usize, Vec<Machine>>,
}

/// The runs of the instructions in `wanted`. `entry` is the binary's entry point.
pub fn analyse(listing: &Listing, entry: u64, wanted: Range<u64>) -> Box<[Run]> {
    let mut search = Search {
        listing,
        ways_out: ways_out(listing),
        is_called: vec![false; listing.len()],
        visits: vec![None; listing.len()],
        switches: FxHashMap::default(),
    };
    search.follow_called_functions(entry);
    search.follow_the_rest();
    let first = listing.instructions.partition_point(|instruction| instruction.address <= wanted.start);
    let mut runs: Vec<Run> = Vec::new();
    for index in
        (first.saturating_sub(1)..listing.len()).take_while(|&index| listing.instructions[index].address < wanted.end)
    {
        let visit = search.visits[index];
        let function = visit.map(|visit| listing.instructions[visit.function].address);
        let layout = visit.and_then(|visit| visit.layout).or_else(|| search.ways_out[index]?.layout(listing.mode));
        let layout = layout.map(|layout| (listing.mode, layout));
        if runs.last().is_none_or(|last| (last.function, last.layout) != (function, layout)) {
            runs.push(Run { start: listing.instructions[index].address, function, layout });
        }
    }
    runs.into()
}

impl Search<'_> {
    /// Begins with the surest starts of functions: the targets of direct calls, and the entry point.
    fn follow_called_functions(&mut self, entry: u64) {
        for (instruction, target) in self.listing.instructions.iter().zip(&self.listing.targets) {
            // Data between functions can decode as a call to anywhere.
            if let (Flow::Call(_), &Some(target)) = (instruction.flow, target) {
                self.is_called[target] = self.height(target).is_none_or(|height| height == 0);
            }
        }
        for index in 0..self.listing.len() {
            if self.is_called[index] {
                self.follow(index, index, Machine::new(self.listing.mode));
            }
        }
        // Linkers give a library its first function for an entry point. A real one never returns.
        if let Some(entry) = self.listing.index_of(entry).filter(|&entry| self.height(entry).is_none()) {
            self.follow(entry, entry, Machine::root(self.listing.mode));
        }
    }

    /// What is left is called from elsewhere or through a pointer, or is a case of a `switch` in the function before
    /// it.
    fn follow_the_rest(&mut self) {
        let mut function = 0;
        for index in 0..self.listing.len() {
            if self.visits[index].is_none() && self.may_start_block(index) {
                match (self.position(index), self.switch_that_leads_to(index, function)) {
                    (Position::Start, _) | (Position::Unclear, None) => {
                        self.follow(index, index, Machine::new(self.listing.mode))
                    }
                    (_, Some(machine)) => self.follow(index, function, machine),
                    (Position::Inside, None) => {}
                }
            }
            // A case with nothing on the stack looks like a function, and must not hide the cases after it.
            if let Some(visit) = self.visits[index].filter(|visit| visit.height != Some(0) || self.is_called[index]) {
                function = visit.function;
            }
        }
    }

    /// Whether control may arrive here by a jump or a call that was not seen, and not only from the instruction before.
    fn may_start_block(&self, index: usize) -> bool {
        let instructions = &self.listing.instructions;
        let is_run_into = index > 0 && matches!(instructions[index - 1].flow, Flow::Next | Flow::Branch(_));
        instructions[index].effect != Effect::Padding
            && (!is_run_into || self.listing.follows_padding(index) || self.height(index) == Some(0))
    }

    /// The machine at an indirect jump of `function` whose stack fits the code at `index`.
    fn switch_that_leads_to(&self, index: usize, function: usize) -> Option<Machine> {
        let fits = |machine: &&Machine| self.height(index).zip(machine.height()).is_none_or(|(ours, its)| ours == its);
        self.switches.get(&function)?.iter().filter(fits).max_by_key(|machine| machine.height()).copied()
    }

    fn height(&self, index: usize) -> Option<i32> {
        self.ways_out[index].map(|way| way.height)
    }

    /// Whether a function starts at `index`, to judge by what the code there does to the stack.
    fn position(&self, mut index: usize) -> Position {
        let start_if = |is_start| if is_start { Position::Start } else { Position::Inside };
        // `vfork` takes its return address off the stack, which the child will overwrite.
        if let Some([first, _, third, fourth]) = self.listing.instructions[index..].first_chunk()
            && matches!((first.effect, third.effect, fourth.effect), (Effect::Pop(a), Effect::SystemCall, Effect::Push(b)) if a == b)
        {
            return Position::Start;
        }
        let (mut pushed, mut has_pushed) = (0i64, false);
        for _ in 0..PROLOGUE_LIMIT {
            let Some(instruction) = self.listing.instructions.get(index) else { break };
            if let Some(height) = self.visits[index].map_or(self.height(index), |visit| visit.height) {
                return start_if(i64::from(height) == pushed);
            }
            if instruction.effect == Effect::AlignStack
                || instruction.sets_frame_pointer() && pushed == i64::from(self.listing.mode.word())
            {
                return Position::Start;
            }
            match instruction.stack_change().map(|change| pushed - i64::from(change)) {
                Some(now @ 0..) => (pushed, has_pushed) = (now, has_pushed || now > 0),
                Some(_) => return Position::Inside,
                None => return start_if(pushed > 0),
            }
            index = match (instruction.flow, self.listing.targets[index]) {
                // Calls are made on a 16-byte boundary, and a function starts a word off one.
                (Flow::Call(_), _) => return start_if(self.listing.mode.is_aligned_for_call(pushed)),
                (Flow::Next | Flow::Branch(_), _) => index + 1,
                (Flow::Jump(_), Some(target)) => target,
                _ => break,
            };
        }
        if has_pushed { Position::Start } else { Position::Unclear }
    }

    /// Visits all that can be reached from `first`. The first path to reach an instruction decides its layout, and
    /// since a call may never return, paths with fewer calls go first.
    fn follow(&mut self, first: usize, function: usize, machine: Machine) {
        let mut paths = VecDeque::from([(first, function, machine, false)]);
        while let Some((mut index, function, mut machine, is_after_call)) = paths.pop_front() {
            if is_after_call && !self.can_return_to(index, &machine) {
                continue;
            }
            while self.visits.get(index).is_some_and(Option::is_none) && (index == function || !self.is_called[index]) {
                let instruction = &self.listing.instructions[index];
                let (height, mut layout) = (machine.height(), machine.layout());
                // Data that decodes as code runs on into the function after it.
                if self.listing.follows_padding(index) && self.height(index) == Some(0) && height != Some(0) {
                    break;
                }
                machine.run(instruction);
                match (instruction.flow, self.listing.targets[index]) {
                    (Flow::Call(_), _) => {
                        // While the callee runs, the registers that it may overwrite are no guide.
                        layout = machine.layout();
                        machine.release(self.listing.popped_by(index));
                        paths.push_back((index + 1, function, machine, true));
                    }
                    (Flow::Jump(to), Some(target))
                        if height == Some(0)
                            && (target < function || to > instruction.address.saturating_add(LOCAL_JUMP_LIMIT)) =>
                    {
                        paths.push_back((target, target, machine, false));
                    }
                    (Flow::Jump(_) | Flow::Branch(_), Some(target)) => {
                        paths.push_front((target, function, machine, false))
                    }
                    (Flow::IndirectJump, _) if height != Some(0) && !machine.is_root => {
                        self.add_switch(function, machine)
                    }
                    _ => {}
                }
                self.visits[index] = Some(Visit { function, height, layout });
                if !matches!(instruction.flow, Flow::Next | Flow::Branch(_)) {
                    break;
                }
                index += 1;
            }
        }
    }

    fn add_switch(&mut self, function: usize, machine: Machine) {
        let known = self.switches.entry(function).or_default();
        if known.iter().all(|other| other.height() != machine.height()) {
            known.push(machine);
        }
    }

    /// Whether the call before `index` comes back. After one that never does comes unrelated code, often the next
    /// function.
    fn can_return_to(&self, index: usize, machine: &Machine) -> bool {
        let Some(next) = self.listing.skip_padding(index).filter(|_| self.listing.goes_on(index - 1)) else {
            return false;
        };
        match (machine.height(), self.height(next)) {
            (Some(ours), Some(theirs)) => ours == theirs,
            // A loader's entry code goes on after its first call, and may then align the stack as a prologue would.
            (_, None) if machine.is_root && !self.listing.follows_padding(next) => true,
            // Assembly that calls off the boundary gives no such hints.
            (Some(height), None) if !self.listing.mode.is_aligned_for_call(height.into()) => true,
            _ => match self.position(next) {
                Position::Start => false,
                Position::Inside => true,
                Position::Unclear => !self.listing.follows_padding(next),
            },
        }
    }
}
