//! The executable parts of one address space.

use super::jit::Epoch;
use crate::profile::ModuleId;
use std::ops::Range;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub module: ModuleId,
    /// An address here, less this, is the address in the module.
    pub bias: u64,
}

/// Cloning is cheap, since most forks are followed by an `exec`.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Sorted, and never overlapping.
    regions: Rc<Vec<Region>>,
    /// Changes whenever an address may have changed its meaning.
    generation: u64,
    /// The profiler's own, which stacks leave out: a preloaded copy and a linked one.
    own_code: [Range<u64>; 2],
    /// Only where there is generated code.
    epoch: Option<Rc<Epoch>>,
}

impl AddressSpace {
    pub fn generation(&self) -> u64 {
        self.generation
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<&Region> {
        let index = self.regions.partition_point(|region| region.end <= address);
        self.regions.get(index).filter(|region| region.start <= address)
    }

    pub fn epoch(&self) -> Option<&Rc<Epoch>> {
        self.epoch.as_ref()
    }

    pub fn set_epoch(&mut self, epoch: Epoch) {
        self.epoch = Some(Rc::new(epoch));
        self.generation += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.regions.is_empty()
    }

    /// The first word on each copy stands. A preloaded library is known by its mapping, which covers more than it says itself.
    pub fn set_own_code(&mut self, range: Range<u64>) {
        if !self.is_own_code(range.start)
            && let Some(free) = self.own_code.iter_mut().find(|known| known.is_empty())
        {
            *free = range;
        }
    }

    #[inline]
    pub fn is_own_code(&self, address: u64) -> bool {
        self.own_code.iter().any(|range| range.contains(&address))
    }

    pub fn clear(&mut self) {
        *self = Self { generation: self.generation + 1, ..Self::default() };
    }

    /// Nobody reports `munmap`, so this is also how old code goes away.
    pub fn insert(&mut self, new: Region) {
        if new.start >= new.end {
            return;
        }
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
