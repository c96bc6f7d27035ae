//! Which site each resident address is charged to.

use std::collections::BTreeMap;
use std::ops::Range;

/// `bytes` are resident, and count as spread evenly up to `end`.
#[derive(Clone, Copy)]
struct Extent {
    end: u64,
    bytes: u64,
    site: u32,
}

/// Ranges of addresses that do not overlap, by their starts.
#[derive(Default)]
pub struct Extents(BTreeMap<u64, Extent>);

fn part_of(bytes: u64, part: u64, whole: u64) -> u64 {
    (u128::from(bytes) * u128::from(part) / u128::from(whole)) as u64
}

impl Extents {
    pub fn overlaps(&self, range: Range<u64>) -> bool {
        self.0.range(..range.end).next_back().is_some_and(|(_, extent)| extent.end > range.start)
    }

    /// Charges a range to a site. `release` gets the site and bytes of all that was there.
    pub fn replace(&mut self, range: Range<u64>, bytes: u64, site: u32, release: impl FnMut(u32, u64)) {
        let Range { start, end } = range;
        match self.0.range_mut(..end).next_back() {
            Some((_, last)) if last.end > start => self.remove(range, release),
            // Memory is mostly touched in order, so this keeps the table small.
            Some((&first, last))
                if (last.end, last.site, last.bytes, bytes) == (start, site, start - first, end - start) =>
            {
                return (last.end, last.bytes) = (end, last.bytes + bytes);
            }
            _ => {}
        }
        self.0.insert(start, Extent { end, bytes, site });
    }

    /// Spreads `bytes` over the parts of a range that have no site. Returns whether there were any.
    pub fn fill(&mut self, range: Range<u64>, mut bytes: u64, site: u32) -> bool {
        self.divide_at(range.start);
        let (mut gaps, mut from) = (Vec::new(), range.start);
        for (&start, extent) in self.0.range(range.clone()) {
            gaps.push(from..start);
            from = extent.end;
        }
        gaps.push(from..range.end);
        gaps.retain(|gap| !gap.is_empty());
        let mut room: u64 = gaps.iter().map(|gap| gap.end - gap.start).sum();
        for &Range { start, end } in &gaps {
            let part = part_of(bytes, end - start, room);
            self.0.insert(start, Extent { end, bytes: part, site });
            (bytes, room) = (bytes - part, room - (end - start));
        }
        !gaps.is_empty()
    }

    /// Adds bytes to the extent that holds an address, and returns its site.
    pub fn thicken(&mut self, address: u64, bytes: u64) -> Option<u32> {
        let (_, extent) = self.0.range_mut(..=address).next_back().filter(|(_, extent)| extent.end > address)?;
        extent.bytes += bytes;
        Some(extent.site)
    }

    /// Takes bytes from the extent that starts nearest to an address, if one is within `reach`, and returns its site.
    pub fn thin(&mut self, address: u64, reach: u64, bytes: u64) -> Option<u32> {
        let near = self.0.range_mut(address.saturating_sub(reach)..address.saturating_add(reach));
        let (_, extent) = near.filter(|(_, it)| it.bytes >= bytes).min_by_key(|(start, _)| start.abs_diff(address))?;
        extent.bytes -= bytes;
        Some(extent.site)
    }

    pub fn remove(&mut self, range: Range<u64>, mut release: impl FnMut(u32, u64)) {
        self.take(range).into_iter().for_each(|(_, extent)| release(extent.site, extent.bytes));
    }

    /// Moves a range to start at `to`. `release` gets what was there.
    pub fn shift(&mut self, range: Range<u64>, to: u64, release: impl FnMut(u32, u64)) {
        let moved = self.take(range.clone());
        self.remove(to..to.saturating_add(range.end - range.start), release);
        let new = |address: u64| to.saturating_add(address - range.start);
        self.0.extend(moved.into_iter().map(|(start, extent)| (new(start), Extent { end: new(extent.end), ..extent })));
    }

    fn take(&mut self, range: Range<u64>) -> Vec<(u64, Extent)> {
        if range.is_empty() {
            return Vec::new();
        }
        self.divide_at(range.start);
        self.divide_at(range.end);
        self.0.extract_if(range, |_, _| true).collect()
    }

    fn divide_at(&mut self, address: u64) {
        if let Some((&start, front)) = self.0.range_mut(..address).next_back().filter(|(_, it)| it.end > address) {
            let back = Extent { bytes: part_of(front.bytes, front.end - address, front.end - start), ..*front };
            (front.end, front.bytes) = (address, front.bytes - back.bytes);
            self.0.insert(address, back);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn extents_agree_with_a_table_of_single_addresses(
            steps in prop::collection::vec((0..4u8, 0..40usize, 1..12usize, 0..3u32, 0..40usize), 1..80),
        ) {
            let (mut extents, mut owners, mut held) = (Extents::default(), [None; 64], [0; 3]);
            for (step, start, len, site, to) in steps {
                let (range, cells) = (start as u64..(start + len) as u64, start..start + len);
                let release = |site: u32, bytes| held[site as usize] -= bytes;
                match step {
                    0 => {
                        extents.replace(range, len as u64, site, release);
                        owners[cells].fill(Some(site));
                        held[site as usize] += len as u64;
                    }
                    1 => {
                        let free = owners[cells.clone()].iter().filter(|owner| owner.is_none()).count() as u64;
                        prop_assert_eq!(extents.fill(range, free, site), free > 0);
                        owners[cells].iter_mut().for_each(|owner| *owner = owner.or(Some(site)));
                        held[site as usize] += free;
                    }
                    2 => {
                        extents.remove(range, release);
                        owners[cells].fill(None);
                    }
                    _ => {
                        extents.shift(range, to as u64, release);
                        let moved = Vec::from_iter(owners[cells].iter_mut().map(Option::take));
                        owners[to..to + len].copy_from_slice(&moved);
                    }
                }
                let owned_by = |site| owners.iter().filter(|&&owner| owner == Some(site)).count() as u64;
                prop_assert_eq!(held, [0, 1, 2].map(owned_by));
            }
        }
    }
}
