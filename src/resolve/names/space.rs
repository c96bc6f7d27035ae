//! The executable parts of one address space.

use super::epoch::Epoch;
use super::running_vm::RunningVm;
use crate::profile::ModuleId;
use crate::runtimes::python::Layout;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

fn new_stamp() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A range of addresses that holds code of one module.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub module: ModuleId,
    /// Subtracting this from an address here gives the address in the module.
    pub bias: u64,
}

/// The code that one process has mapped. Cloning is cheap, since most forks are followed by an `exec`.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Sorted, and never overlapping.
    regions: Rc<Vec<Region>>,
    /// All the code of each file that was mapped, even where other memory has replaced it since. The program is first.
    images: Rc<Vec<Region>>,
    /// Changes whenever an address may have changed its meaning.
    generation: u64,
    /// New even where code is only added, so that an address means the same in all spaces with one stamp. Zero if empty.
    stamp: u64,
    /// The code of our runtime library, which stacks leave out. A process can have two copies: one preloaded and one
    /// linked.
    own_code: [Range<u64>; 2],
    /// The present epoch, if the process has generated code.
    epoch: Option<Rc<Epoch>>,
    /// Where its CPython keeps its frames, if it has one.
    pub python: Option<Rc<Layout>>,
    /// Its HotSpot or V8, if it has one.
    pub vm: Option<Rc<RunningVm>>,
}

impl AddressSpace {
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<&Region> {
        let index = self.regions.partition_point(|region| region.end <= address);
        self.regions.get(index).filter(|region| region.start <= address)
    }

    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    pub fn own_code(&self) -> &[Range<u64>] {
        &self.own_code
    }

    /// Whether this is a clone of `other`, and no code has been added to either since.
    #[inline]
    pub fn has_same_code(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.regions, &other.regions) && self.own_code == other.own_code
    }

    pub fn images(&self) -> &[Region] {
        &self.images
    }

    /// Notes where all of a file's code is, and forgets the files that were there before.
    pub fn add_image(&mut self, new: Region) {
        if !self.images.contains(&new) {
            let images = Rc::make_mut(&mut self.images);
            images.retain(|old| old.end <= new.start || new.end <= old.start);
            images.push(new);
        }
    }

    pub fn epoch(&self) -> Option<&Rc<Epoch>> {
        self.epoch.as_ref()
    }

    pub fn set_epoch(&mut self, epoch: Epoch) {
        self.epoch = Some(Rc::new(epoch));
        self.stamp = new_stamp();
        self.generation += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.regions.is_empty()
    }

    /// Notes a copy of the runtime library, unless it is known already. The first range stands, because a preloaded
    /// copy is first known by its mapping, which covers more than the range that the library reports itself.
    pub fn set_own_code(&mut self, range: Range<u64>) {
        if !self.is_own_code(range.start)
            && let Some(free) = self.own_code.iter_mut().find(|known| known.is_empty())
        {
            *free = range;
            self.stamp = new_stamp();
        }
    }

    #[inline]
    pub fn is_own_code(&self, address: u64) -> bool {
        self.own_code.iter().any(|range| range.contains(&address))
    }

    /// Forgets all code, as at `exec`.
    pub fn clear(&mut self) {
        *self = Self { generation: self.generation + 1, ..Self::default() };
    }

    /// Adds a region in place of whatever it overlaps. No source reports `munmap`, so this is also how old code goes
    /// away.
    pub fn insert(&mut self, new: Region) {
        if new.start >= new.end {
            return;
        }
        self.stamp = new_stamp();
        let regions = Rc::make_mut(&mut self.regions);
        let first = regions.partition_point(|region| region.end <= new.start);
        let last = regions.partition_point(|region| region.start < new.end);
        let covered = &regions[first..last];
        let before = covered.first().filter(|old| old.start < new.start).map(|old| Region { end: new.start, ..*old });
        let after = covered.last().filter(|old| old.end > new.end).map(|old| Region { start: new.end, ..*old });
        if covered.iter().any(|old| (old.module, old.bias) != (new.module, new.bias)) {
            self.generation += 1;
        }
        regions.splice(first..last, before.into_iter().chain([new]).chain(after));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn region(start: u64, end: u64, module: u32) -> Region {
        Region { start, end, module: ModuleId(module), bias: 0 }
    }

    #[test]
    fn a_mapping_replaces_only_what_it_covers() {
        let mut space = AddressSpace::default();
        space.insert(region(0x1000, 0x5000, 1));
        space.insert(region(0x6000, 0x8000, 2));
        let before_fork = space.clone();
        space.insert(region(0x2000, 0x3000, 3));
        space.insert(region(0x4000, 0x7000, 4));

        let owners = [0xfff, 0x1fff, 0x2000, 0x3000, 0x4000, 0x6fff, 0x7000, 0x8000];
        let owners = owners.map(|address| space.find(address).map_or(0, |region| region.module.0));
        assert_eq!(owners, [0, 1, 3, 1, 4, 4, 2, 0]);
        assert_eq!(before_fork.find(0x2000).unwrap().module, ModuleId(1));
        assert_ne!(before_fork.generation(), space.generation());
    }
}
