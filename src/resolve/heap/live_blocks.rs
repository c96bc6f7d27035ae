//! The live blocks of one program, by address. There can be hundreds of millions, so nearly all take one word.
//!
//! Each megabyte of addresses has a table of its own. That leaves few bits of an address to store, keeps neighbours
//! near each other in the cache, and means that growing never copies more than one small table.

use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::{Hash, Hasher};

const OFFSET_BITS: u32 = 20;
const BYTES_BITS: u32 = 18;
const SITE_BITS: u32 = u64::BITS - OFFSET_BITS - BYTES_BITS;

/// A live allocation. A sampled one stands for `count` blocks, of `bytes` in all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub site: u32,
    pub count: u32,
    pub bytes: u64,
}

/// A block that stands only for itself: its site, its size, and in the low bits its offset in the megabyte. Only the
/// offset is compared and hashed.
#[derive(Clone, Copy)]
struct Packed(u64);

impl Packed {
    #[inline]
    fn new(address: u64, Block { site, count, bytes }: Block) -> Option<Self> {
        let fits = count == 1 && bytes >> BYTES_BITS == 0 && site >> SITE_BITS == 0;
        fits.then(|| Self((u64::from(site) << BYTES_BITS | bytes) << OFFSET_BITS | Self(address).offset()))
    }

    #[inline]
    fn offset(self) -> u64 {
        self.0 % (1 << OFFSET_BITS)
    }

    #[inline]
    fn block(self) -> Block {
        let rest = self.0 >> OFFSET_BITS;
        Block { site: (rest >> BYTES_BITS) as u32, count: 1, bytes: rest % (1 << BYTES_BITS) }
    }
}

impl PartialEq for Packed {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.offset() == other.offset()
    }
}

impl Eq for Packed {}

impl Hash for Packed {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.offset());
    }
}

/// An address is in at most one of the two tables.
#[derive(Default)]
pub struct LiveBlocks {
    /// By the number of the megabyte.
    packed: FxHashMap<u64, FxHashSet<Packed>>,
    /// The large and the sampled ones.
    others: FxHashMap<u64, Block>,
    /// A table in `packed` may be empty. It stays for a while, since the next allocation often has the same address.
    is_untidy: bool,
}

impl LiveBlocks {
    /// Returns the block that had the address before.
    #[inline]
    pub fn insert(&mut self, address: u64, block: Block) -> Option<Block> {
        let Some(packed) = Packed::new(address, block) else {
            let old = self.remove(address);
            self.others.insert(address, block);
            return old;
        };
        let old = self.packed.entry(address >> OFFSET_BITS).or_default().replace(packed);
        old.map(Packed::block).or_else(|| self.others.remove(&address))
    }

    #[inline]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        if let Some(table) = self.packed.get_mut(&(address >> OFFSET_BITS))
            && let Some(packed) = table.take(&Packed(address))
        {
            self.is_untidy |= table.is_empty();
            return Some(packed.block());
        }
        self.others.remove(&address)
    }

    /// Gives back the memory for addresses that are no longer in use.
    pub fn tidy(&mut self) {
        if std::mem::take(&mut self.is_untidy) {
            self.packed.retain(|_, table| !table.is_empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    /// Values on both sides of what fits in so many bits.
    fn around(bits: u32) -> impl Strategy<Value = u64> {
        select(vec![0, 1, (1 << bits) - 1, 1 << bits, (1 << bits) + 1])
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_behaves_as_a_plain_map(
            steps in prop::collection::vec((around(OFFSET_BITS), 0..4u32, around(SITE_BITS), around(BYTES_BITS)), 1..100),
        ) {
            let (mut blocks, mut plain) = (LiveBlocks::default(), FxHashMap::default());
            for (address, count, site, bytes) in steps {
                if count == 0 {
                    prop_assert_eq!(blocks.remove(address), plain.remove(&address));
                    blocks.tidy();
                } else {
                    let block = Block { site: site as u32, count: count / 3 + 1, bytes };
                    prop_assert_eq!(blocks.insert(address, block), plain.insert(address, block));
                }
            }
        }
    }
}
