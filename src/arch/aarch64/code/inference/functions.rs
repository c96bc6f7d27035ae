//! Finds the functions in a stretch of code, and follows every path through each.
//!
//! Only the targets of direct calls are sure to start functions. Other code is tried with one idea of its frame after
//! another, until its instructions contradict none: it may start a function, be a case of a `switch`, or follow a call.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::layout::Layout;
use super::machine::Machine;
use crate::arch::aarch64::code::instruction::{Effect, Flow, Instruction, LENGTH, decode};
use crate::arch::aarch64::code::stubs::clone_parting;
use crate::arch::aarch64::registers::{FRAME_POINTER, LINK_REGISTER};
use crate::arch::inferred::Run;

/// `mov x8, #SYS_exit` and the system call.
const EXIT: [u32; 2] = [0xd280_0ba8, 0xd400_0001];
/// How often each instruction may be tried on average. Data that looks like code must not take quadratic time.
const TRIES: usize = 64;
/// With no frame, a jump further than this many instructions is taken for a tail call.
const LOCAL_JUMP_LIMIT: usize = 64;

/// What was found when a path first reached an instruction.
#[derive(Clone, Copy)]
struct Visit {
    /// The index of the function's first instruction.
    function: usize,
    height: Option<i32>,
    /// How far the frame pointer is below the CFA.
    pointer_depth: Option<i32>,
    layout: Option<Layout>,
}

/// An instruction, and the state in which it is reached.
#[derive(Clone, Copy)]
struct Path {
    index: usize,
    function: usize,
    machine: Machine,
}

/// All that can be reached from one instruction without passing a call.
#[derive(Default)]
struct Region {
    visited: Vec<usize>,
    after_calls: Vec<Path>,
    indirect_jumps: Vec<Path>,
    is_contradicted: bool,
    /// It returns, or joins known code, in a way that a wrong idea of its frame would not have allowed.
    is_confirmed: bool,
    /// Two paths reach one instruction with frames of different sizes, as after `alloca`.
    varies: bool,
}

/// The state of one analysis. Each `Vec` but `resumptions` has an element for each instruction.
struct Search {
    code: Vec<Instruction>,
    is_called: Vec<bool>,
    visits: Vec<Option<Visit>>,
    /// For the first instruction of each function, its states in which code may be entered unseen: at its indirect
    /// jumps, which lead to the cases of a `switch`, and after its calls, which may throw.
    resumptions: Vec<Vec<(Machine, Entered)>>,
    /// The functions whose stack pointer is no guide to their frame.
    varying: FxHashSet<usize>,
    tries_left: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Entered {
    BySwitch,
    ByException,
}

/// The runs of the instructions in `wanted`. `bytes` are at `address`, and `entry` is the binary's entry point.
pub fn analyse(bytes: &[u8], address: u64, entry: u64, wanted: Range<u64>) -> Box<[Run<Layout>]> {
    let start = address.wrapping_add(address.wrapping_neg() % LENGTH);
    let mut code = Vec::from_iter(decode(bytes.get(start.wrapping_sub(address) as usize..).unwrap_or_default(), start));
    // A thread that `clone` starts calls its function and then exits, so what follows is another function.
    for last in 2..code.len() {
        if code[last - 2].flow == Flow::Call(None) && [code[last - 1].word, code[last].word] == EXIT {
            code[last].flow = Flow::Halt;
        }
    }
    let mut search = Search {
        is_called: vec![false; code.len()],
        visits: vec![None; code.len()],
        resumptions: vec![Vec::new(); code.len()],
        varying: FxHashSet::default(),
        tries_left: TRIES * code.len(),
        code,
    };
    search.follow_called_functions(entry);
    search.follow_the_rest();
    let mut runs: Vec<Run<Layout>> = Vec::new();
    for (instruction, visit) in search.code.iter().zip(&search.visits) {
        let function = visit.map(|visit| search.code[visit.function].address);
        let layout = visit.and_then(|visit| search.layout(visit));
        let is_wanted = instruction.end() > wanted.start && instruction.address < wanted.end;
        if is_wanted && runs.last().is_none_or(|last| (last.function, last.layout) != (function, layout)) {
            runs.push(Run { start: instruction.address, function, layout });
        }
    }
    runs.into()
}

impl Path {
    fn into_function(index: usize) -> Self {
        Self { index, function: index, machine: Machine::new() }
    }
}

impl Search {
    fn index_of(&self, address: u64) -> Option<usize> {
        let index = usize::try_from(address.checked_sub(self.code.first()?.address)? / LENGTH).ok()?;
        (index < self.code.len()).then_some(index)
    }

    fn layout(&self, visit: Visit) -> Option<Layout> {
        match (visit.layout?, visit.pointer_depth) {
            (Layout::Frame { places, .. }, Some(offset)) if self.varying.contains(&visit.function) => {
                Some(Layout::Frame { base: FRAME_POINTER, offset, places })
            }
            (layout, _) => Some(layout),
        }
    }

    /// Begins with the surest starts of functions: the targets of direct calls, and the entry point.
    fn follow_called_functions(&mut self, entry: u64) {
        for index in 0..self.code.len() {
            if let Flow::Call(Some(target)) = self.code[index].flow
                && let Some(target) = self.index_of(target)
            {
                self.is_called[target] = true;
            }
        }
        // Linkers give a library its first function for an entry point. A real one has no return address to keep.
        if let Some(index) = self.index_of(entry).filter(|&index| !self.is_called[index]) {
            let path = Path::into_function(index);
            if !self.try_path(path, |region| !region.is_contradicted) {
                self.try_path(Path { machine: Machine::root(), ..path }, |_| true);
            }
        }
        for index in 0..self.code.len() {
            if self.is_called[index] {
                self.try_path(Path::into_function(index), |_| true);
            }
        }
    }

    /// What is left is called from elsewhere or through a pointer, or belongs to the function before it.
    fn follow_the_rest(&mut self) {
        let mut function = 0;
        for index in 0..self.code.len() {
            if self.visits[index].is_none() && self.may_start_block(index) {
                self.follow_unknown(index, function);
            }
            // A case with no frame looks like a function, and must not hide the cases after it.
            if let Some(visit) = self.visits[index].filter(|visit| visit.height != Some(0) || self.is_called[index]) {
                function = visit.function;
            }
        }
    }

    /// Whether control may arrive here by a jump or a call that was not seen, and not only from the instruction before.
    fn may_start_block(&self, index: usize) -> bool {
        let is_run_into = self.code[..index]
            .last()
            .is_some_and(|last| matches!(last.flow, Flow::Next | Flow::Branch(_)) && last.effect != Effect::Padding);
        let first = &self.code[index];
        first.effect != Effect::Padding && first.flow != Flow::Halt && !is_run_into
    }

    /// `function` is the one before `index`.
    fn follow_unknown(&mut self, index: usize, function: usize) {
        let fits = |region: &Region| !region.is_contradicted;
        let is_function = |region: &Region| fits(region) && (region.is_confirmed || !region.after_calls.is_empty());
        if self.try_path(Path::into_function(index), is_function) {
            return;
        }
        let resumptions = self.resumptions[function].clone();
        let inside = |way| {
            let machines = resumptions.iter().filter(move |(_, entered)| *entered == way);
            machines.map(move |&(machine, _)| Path { index, function, machine })
        };
        let paths = inside(Entered::BySwitch).chain([Path::into_function(index)]).chain(inside(Entered::ByException));
        for path in paths {
            if self.try_path(path, fits) {
                return;
            }
        }
    }

    /// Visits all that can be reached from `first`, unless `accepts` refuses the part before the first calls. The first
    /// path to reach an instruction decides its layout, and since a call may never return, those with fewer go first.
    fn try_path(&mut self, first: Path, accepts: impl Fn(&Region) -> bool) -> bool {
        let Some(after_calls) = self.try_region(first, accepts) else { return false };
        let mut paths = VecDeque::from(after_calls);
        while let Some(path) = paths.pop_front() {
            paths.extend(self.try_region(path, |region| !region.is_contradicted).into_iter().flatten());
        }
        true
    }

    /// Keeps the visits of a region if `accepts` does, and returns the paths that go on after its calls.
    fn try_region(&mut self, first: Path, accepts: impl Fn(&Region) -> bool) -> Option<Vec<Path>> {
        let (mut region, mut paths) = (Region::default(), vec![first]);
        while let Some(path) = paths.pop() {
            self.follow(path, &mut region, &mut paths);
        }
        if self.tries_left == 0 || !accepts(&region) {
            region.visited.iter().for_each(|&index| self.visits[index] = None);
            return None;
        }
        if region.varies {
            self.varying.insert(first.function);
        }
        let switches = region.indirect_jumps.iter().map(|path| (path, Entered::BySwitch));
        for (path, way) in switches.chain(region.after_calls.iter().map(|path| (path, Entered::ByException))) {
            let (known, height) = (&mut self.resumptions[path.function], path.machine.height());
            if !path.machine.is_root && known.iter().all(|other| (other.0.height(), other.1) != (height, way)) {
                known.push((path.machine, way));
            }
        }
        Some(region.after_calls)
    }

    /// Runs on from `path` to the next call or jump.
    fn follow(
        &mut self,
        Path { index: first, function, mut machine }: Path,
        region: &mut Region,
        paths: &mut Vec<Path>,
    ) {
        for index in first..self.code.len() {
            let (instruction, height, pointer_depth) =
                (self.code[index], machine.height(), machine.depth(FRAME_POINTER));
            if self.is_called[index] && index != function {
                return region.leaves(&machine);
            }
            if let Some(visit) = self.visits[index] {
                return region.joins(visit, function, &machine);
            }
            if self.tries_left == 0 || !machine.allows(&instruction) {
                region.is_contradicted = true;
                return;
            }
            self.tries_left -= 1;
            let before = machine.layout();
            machine.run(&instruction);
            // While a callee runs, the registers that it may overwrite are no guide.
            let layout = if matches!(instruction.flow, Flow::Call(_)) { machine.layout() } else { before };
            self.visits[index] = Some(Visit { function, height, pointer_depth, layout });
            region.visited.push(index);
            region.varies |= height.is_none();
            let to = |index| Path { index, function, machine };
            match instruction.flow {
                Flow::Next => {}
                Flow::Branch(target) if self.starts_thread(index) => {
                    paths.extend(self.index_of(target).map(|index| Path { machine: Machine::root(), ..to(index) }))
                }
                Flow::Branch(target) => paths.extend(self.index_of(target).map(to)),
                Flow::Call(_) => return region.after_calls.push(to(index + 1)),
                // Others may call the code that a root goes on in.
                Flow::Jump(_) if machine.is_root => return,
                Flow::Jump(target) => {
                    let is_local =
                        |&at: &usize| height != Some(0) || (function..index + LOCAL_JUMP_LIMIT).contains(&at);
                    match self.index_of(target).filter(is_local) {
                        Some(target) => paths.push(to(target)),
                        None if height.is_some_and(|height| height > 0) => {}
                        None => self.jumps_away(target, &machine, region),
                    }
                    return;
                }
                Flow::IndirectJump(_) if height == Some(0) => return,
                Flow::IndirectJump(_) => return region.indirect_jumps.push(to(index)),
                Flow::Return(_) => return region.is_confirmed |= height.is_some(),
                Flow::Halt => return,
            }
        }
    }

    /// A jump without a frame to code that seems to be no part of the function.
    fn jumps_away(&self, target: u64, machine: &Machine, region: &mut Region) {
        let visit = self.index_of(target).and_then(|index| self.visits[index]);
        let has_frame_there = visit.is_some_and(|visit| visit.height != Some(0));
        let has_lost_link = machine.height().is_none() || !machine.can_leave(LINK_REGISTER);
        region.is_contradicted |= has_frame_there || has_lost_link;
        region.is_confirmed |= visit.is_some();
    }

    /// Whether this is the branch in `clone` that the new thread takes.
    fn starts_thread(&self, index: usize) -> bool {
        (1..=index.min(2)).any(|distance| clone_parting(&self.code[index - distance..]) == Some(distance))
    }
}

impl Region {
    /// A path goes on in another function.
    fn leaves(&mut self, machine: &Machine) {
        self.is_confirmed = true;
        self.is_contradicted |= !machine.is_root && (machine.height().is_none() || !machine.can_leave(LINK_REGISTER));
    }

    /// A path of `function` reaches an instruction that another has.
    fn joins(&mut self, visit: Visit, function: usize, machine: &Machine) {
        if visit.height == machine.height() {
            self.is_confirmed |= visit.function != function;
        } else if visit.pointer_depth.is_some() && visit.pointer_depth == machine.depth(FRAME_POINTER) {
            self.varies = true;
        } else {
            self.is_contradicted = true;
        }
    }
}
