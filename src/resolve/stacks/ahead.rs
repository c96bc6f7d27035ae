//! Unwinds copies on several threads, ahead of their turn.
//!
//! Events must be handled in order, on one thread. But a walk is a pure function of the mappings, the registers and
//! the words that it reads. So while that thread changes nothing, all threads walk the copies of a backlog with the
//! mappings as they are, and look up as much of each stack as was interned before. When a copy's turn comes, its walk
//! is taken only if those three are the same. Every other copy is walked then, as if there were no other threads.

use crate::arch::{RegisterMask, Registers};
use crate::binary::{Code, CodeMap, FrameAddress, Stop, UnwindTable, Walk, unwind};
use crate::events::{StackCopy, Threads, UpcomingCopy};
use crate::profile::{FrameId, ModuleId, StackId, StackInterner};
use crate::resolve::host::CodeFile;
use crate::resolve::names::{AddressSpace, Locations, Region};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

/// How many copies a thread claims at once. Neighbours often share frames, and so cache lines.
const SHARE: usize = 8;

/// The time and thread of a copy.
pub type Turn = (u64, u32);

/// The outer part of a stack, which was interned before.
#[derive(Clone, Copy)]
pub struct KnownPart {
    pub frames: usize,
    pub stack: StackId,
}

/// A walk that reached its root. The ranges are in its walker's lists.
struct Walked {
    turn: Turn,
    pid: u32,
    registers: Registers,
    used_registers: RegisterMask,
    is_32_bit: bool,
    frames: Range<usize>,
    words: Range<usize>,
    known: KnownPart,
}

/// One thread's state and results. It is aligned so that no two threads write to one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Walker {
    /// By module id. A table learns as it is used, so each thread has its own.
    tables: Vec<Option<Box<UnwindTable>>>,
    walk: Walk,
    walks: Vec<Walked>,
    frames: Vec<FrameAddress>,
    words: Vec<(u64, u64)>,
}

/// The part of an address space that other threads may read.
#[derive(Clone, Copy)]
struct Layout<'a> {
    regions: &'a [Region],
    own_code: &'a [Range<u64>],
}

/// What all threads read.
struct Shared<'a, F> {
    layouts: FxHashMap<u32, Layout<'a>>,
    files: &'a [Option<CodeFile>],
    find_frame: F,
    interner: &'a StackInterner,
}

/// The walks of the last backlog.
#[derive(Default)]
pub struct WalksAhead {
    walkers: Vec<Walker>,
    /// By module id.
    files: Vec<Option<CodeFile>>,
    /// By pid, as they were for the walks.
    spaces: FxHashMap<u32, AddressSpace>,
    /// The number of each walk's walker, and its place there.
    places: FxHashMap<Turn, (usize, usize)>,
    /// That of the copy which is about to be unwound.
    pub turn: Turn,
    /// How many walks were taken.
    pub taken: u64,
}

impl WalksAhead {
    /// Replaces all walks by those of `copies`. `space_of` gives a process's address space by its pid.
    pub fn walk<'a>(
        &mut self,
        copies: &[UpcomingCopy],
        threads: &dyn Threads,
        space_of: impl Fn(u32) -> Option<&'a AddressSpace>,
        locations: &Locations,
        interner: &StackInterner,
    ) {
        self.files.extend(locations.modules.files_from(self.files.len()));
        self.spaces.clear();
        // The frames of a virtual machine depend on the live process too. In an empty space no walk reaches its root.
        let space_of = |pid| space_of(pid).filter(|space| space.vm.is_none());
        for copy in copies {
            self.spaces.entry(copy.pid).or_insert_with(|| space_of(copy.pid).cloned().unwrap_or_default());
        }
        let layouts = self.spaces.iter();
        let layouts =
            layouts.map(|(&pid, space)| (pid, Layout { regions: space.regions(), own_code: space.own_code() }));
        let find_frame = locations.frame_finder();
        let shared = Shared { layouts: layouts.collect(), files: &self.files, find_frame, interner };

        self.walkers.resize_with(threads.count(), Walker::default);
        self.walkers.iter_mut().for_each(|walker| walker.start_over(shared.files.len()));
        let (walkers, next) = (Vec::from_iter(self.walkers.iter_mut().map(Mutex::new)), AtomicUsize::new(0));
        threads.run(&|number| {
            let Ok(mut walker) = walkers[number].lock() else { return };
            while let Some(share) = copies.chunks(SHARE).nth(next.fetch_add(1, Ordering::Relaxed)) {
                share.iter().for_each(|copy| walker.walk(copy, &shared));
            }
        });

        self.places.clear();
        for (number, walker) in self.walkers.iter().enumerate() {
            self.places.extend(walker.walks.iter().enumerate().map(|(place, walked)| (walked.turn, (number, place))));
        }
    }

    /// If a walk ahead holds for this copy and space, puts its results where walking the copy would.
    #[inline]
    pub fn take(
        &mut self,
        copy: &StackCopy,
        space: &AddressSpace,
        walk: &mut Walk,
        words: &mut Vec<(u64, u64)>,
    ) -> Option<KnownPart> {
        let &(number, place) = self.places.get(&self.turn)?;
        let walker = &self.walkers[number];
        let walked = &walker.walks[place];
        let read = &walker.words[walked.words.clone()];
        let holds = self.spaces[&walked.pid].has_same_code(space)
            && (walked.registers.known, &walked.registers.values) == (copy.registers.known, &copy.registers.values)
            // With no early way out, the CPU fetches the words side by side.
            && read.iter().fold(true, |all, &(address, value)| all & (copy.word(address) == Some(value)));
        holds.then(|| {
            self.taken += 1;
            walker.frames[walked.frames.clone()].clone_into(&mut walk.frames);
            read.clone_into(words);
            (walk.used_registers, walk.is_32_bit) = (walked.used_registers, walked.is_32_bit);
            walked.known
        })
    }
}

impl Walker {
    fn start_over(&mut self, modules: usize) {
        self.tables.resize_with(modules, || None);
        self.walks.clear();
        self.frames.clear();
        self.words.clear();
    }

    fn walk(&mut self, copy: &UpcomingCopy, shared: &Shared<impl Fn(ModuleId, u64) -> Option<FrameId>>) {
        let layout = shared.layouts[&copy.pid];
        let (first_frame, first_word, mut lacked_word) = (self.frames.len(), self.words.len(), false);
        let mut memory = |address| {
            let value = copy.word(address);
            lacked_word |= value.is_none();
            value.inspect(|&value| self.words.push((address, value)))
        };
        let mut code = WalkerCode { regions: Regions::new(layout), files: shared.files, tables: &mut self.tables };
        // Any other walk depends on more than can be checked later, such as the live process.
        if unwind(&copy.registers, &mut code, &mut memory, &mut self.walk) != Stop::Root || lacked_word {
            return self.words.truncate(first_word);
        }
        self.frames.extend(&self.walk.frames);
        self.walks.push(Walked {
            turn: (copy.time, copy.tid),
            pid: copy.pid,
            registers: copy.registers,
            used_registers: self.walk.used_registers,
            is_32_bit: self.walk.is_32_bit,
            frames: first_frame..self.frames.len(),
            words: first_word..self.words.len(),
            known: shared.known_part(&self.walk.frames, layout),
        });
    }
}

impl<F: Fn(ModuleId, u64) -> Option<FrameId>> Shared<'_, F> {
    /// It ends before generated code and our runtime library, whose frames are more than a module and an address.
    fn known_part(&self, frames: &[FrameAddress], layout: Layout) -> KnownPart {
        let (mut known, mut regions) = (KnownPart { frames: 0, stack: StackId::EMPTY }, Regions::new(layout));
        for address in frames.iter().rev().map(|frame| frame.lookup()) {
            let is_own_code = layout.own_code.iter().any(|range| range.contains(&address));
            let region =
                regions.find(address).filter(|region| !is_own_code && self.files[region.module.index()].is_some());
            let frame = region.and_then(|region| (self.find_frame)(region.module, address.wrapping_sub(region.bias)));
            let Some(stack) = frame.and_then(|frame| self.interner.find(known.stack, frame)) else { break };
            known = KnownPart { frames: known.frames + 1, stack };
        }
        known
    }
}

/// Finds the regions of a stack's frames, each of which is usually in that of the one before.
struct Regions<'a> {
    all: &'a [Region],
    last: Option<&'a Region>,
}

impl<'a> Regions<'a> {
    fn new(layout: Layout<'a>) -> Self {
        Self { all: layout.regions, last: None }
    }

    #[inline]
    fn find(&mut self, address: u64) -> Option<&'a Region> {
        let holds = |region: &&Region| (region.start..region.end).contains(&address);
        let search = || self.all.get(self.all.partition_point(|region| region.end <= address)).filter(holds);
        self.last = self.last.filter(holds).or_else(search);
        self.last
    }
}

struct WalkerCode<'a> {
    regions: Regions<'a>,
    files: &'a [Option<CodeFile>],
    tables: &'a mut [Option<Box<UnwindTable>>],
}

impl CodeMap for WalkerCode<'_> {
    #[inline]
    fn locate(&mut self, address: u64) -> Code<'_> {
        let Some(region) = self.regions.find(address) else { return Code::Unmapped };
        let Some(file) = &self.files[region.module.index()] else { return Code::NoTable };
        let new = || Box::new(UnwindTable::new(file.binary.clone(), file.search.clone()));
        let table = self.tables[region.module.index()].get_or_insert_with(new);
        Code::Table { table, address: address.wrapping_sub(region.bias) }
    }

    fn lies_below(&self, limit: u64) -> bool {
        self.regions.all.last().is_some_and(|region| region.end <= limit)
    }
}
