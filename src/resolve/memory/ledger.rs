//! One program's resident pages by site, held to the kernel's count. A site is a thread and a stack.
//!
//! Pages that got no stack are in a pool, which is the site of `[unsampled]`. The pool is shared out among the stacks
//! of the samples that are still resident. Giving each page the stack of a sample near it in time would instead blame a
//! small leak on the short-lived memory around it.

use super::extents::Extents;
use crate::events::{Gain, PageKind};
use crate::profile::{Marker, ResidentShare, StackId, ThreadId};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// An excess of up to this part of the largest site is taken from that site alone, which spares a row for every other.
const SMALL_EXCESS: u64 = 50;
/// How far from a fault the kernel maps a file's other pages, in bytes.
const NEIGHBOURHOOD: u64 = 64 << 10;
/// The bytes for each sample are rounded down to this many bits, so that a small change to the pool makes few rows.
const SAMPLE_BITS: u32 = 7;
/// What a sample counts in its extent. It is large so that a part of the extent has a part of it.
const ONE_SAMPLE: u64 = 64;

struct Site {
    thread: ThreadId,
    stack: StackId,
    /// The bytes of each kind in its extents.
    held: [u64; 2],
    /// The sum of its samples of each kind.
    sampled: [u64; 2],
    /// What its last row said.
    stated: u64,
}

#[derive(Default)]
pub struct Ledger {
    extents: [Extents; 2],
    samples: [Extents; 2],
    site_ids: FxHashMap<(ThreadId, StackId), u32>,
    sites: Vec<Site>,
}

impl Ledger {
    fn site(&mut self, thread: ThreadId, stack: StackId) -> u32 {
        *self.site_ids.entry((thread, stack)).or_insert_with(|| {
            self.sites.push(Site { thread, stack, held: [0; 2], sampled: [0; 2], stated: 0 });
            self.sites.len() as u32 - 1
        })
    }

    /// Returns whether the pages were new to the ledger.
    pub fn gain(
        &mut self,
        how: Gain,
        kind: PageKind,
        range: Range<u64>,
        bytes: u64,
        site: (ThreadId, StackId),
    ) -> bool {
        let (site, kind) = (self.site(site.0, site.1), kind as usize);
        let is_known = |extents: &Extents| extents.overlaps(range.clone());
        if how == Gain::Copied && self.extents.iter().any(is_known) {
            return false;
        }
        let (extents, sites) = (&mut self.extents[kind], &mut self.sites);
        let owner = match how {
            Gain::Further if extents.fill(range.clone(), bytes, site) => Some(site),
            Gain::Further => extents.thicken(range.start, bytes),
            Gain::Fresh | Gain::Copied => {
                extents.replace(range, bytes, site, |site, bytes| sites[site as usize].held[kind] -= bytes);
                Some(site)
            }
        };
        owner.into_iter().for_each(|owner| sites[owner as usize].held[kind] += bytes);
        true
    }

    pub fn add_sample(&mut self, kind: PageKind, range: Range<u64>, site: (ThreadId, StackId)) {
        let (site, kind) = (self.site(site.0, site.1), kind as usize);
        self.samples[kind]
            .replace(range, ONE_SAMPLE, site, |site, part| self.sites[site as usize].sampled[kind] -= part);
        self.sites[site as usize].sampled[kind] += ONE_SAMPLE;
    }

    pub fn release(&mut self, range: Range<u64>) {
        for (kind, extents) in self.extents.iter_mut().enumerate() {
            extents.remove(range.clone(), |site, bytes| self.sites[site as usize].held[kind] -= bytes);
            self.samples[kind].remove(range.clone(), |site, part| self.sites[site as usize].sampled[kind] -= part);
        }
    }

    /// A file's page has given way to a private copy. Its fault may have been at a neighbour.
    pub fn displace(&mut self, address: u64, bytes: u64) {
        let kind = PageKind::File as usize;
        if let Some(site) = self.extents[kind].thin(address, NEIGHBOURHOOD, bytes) {
            self.sites[site as usize].held[kind] -= bytes;
        }
    }

    pub fn shift(&mut self, range: Range<u64>, to: u64) {
        for (kind, extents) in self.extents.iter_mut().enumerate() {
            extents.shift(range.clone(), to, |site, bytes| self.sites[site as usize].held[kind] -= bytes);
            self.samples[kind].shift(range.clone(), to, |site, part| self.sites[site as usize].sampled[kind] -= part);
        }
    }

    /// Each site's bytes of one kind, with its part of the `pool`.
    fn held_with_pool(&self, kind: usize, pool: usize) -> Vec<u64> {
        let sampled: u64 = self.sites.iter().map(|site| site.sampled[kind]).sum();
        let each = self.sites[pool].held[kind].checked_div(sampled).unwrap_or(0);
        let spare_bits = (u64::BITS - each.leading_zeros()).saturating_sub(SAMPLE_BITS);
        let each = each >> spare_bits << spare_bits;
        let mut held = Vec::from_iter(self.sites.iter().map(|site| site.held[kind] + site.sampled[kind] * each));
        held[pool] -= sampled * each;
        held
    }

    /// Adds what each site holds of one kind to `shares`, and returns the rest of `resident`. The kernel does not
    /// say which pages it reclaims, so if the sites hold too much, all give up the same part.
    fn share_out(held: &[u64], resident: u64, shares: &mut [u64]) -> u64 {
        let held = || held.iter().copied();
        let (sum, (most, largest)) = (held().sum::<u64>(), held().zip(0..).max().unwrap_or((0, 0)));
        let is_scaled = sum.saturating_sub(resident) > most / SMALL_EXCESS;
        let mut given = 0;
        for (share, held) in shares.iter_mut().zip(held()) {
            let part =
                if is_scaled { (u128::from(held) * u128::from(resident) / u128::from(sum)) as u64 } else { held };
            (*share, given) = (*share + part, given + part);
        }
        if sum > resident {
            shares[largest] = shares[largest] + resident - given;
        }
        resident.saturating_sub(sum)
    }

    /// Adds a row for each site whose share of `resident` has changed. Of what no stack accounts for, up to `initial`
    /// goes to `origin`.
    pub fn flush(
        &mut self,
        (time, thread): (u64, ThreadId),
        resident: [u64; 2],
        (origin, initial): (Marker, [u64; 2]),
        rows: &mut Vec<ResidentShare>,
    ) {
        let [origin, other, pool] =
            [origin, Marker::OtherResident, Marker::Unsampled].map(|marker| self.site(thread, marker.stack()) as usize);
        let mut shares = vec![0; self.sites.len()];
        for kind in PageKind::ALL.map(|kind| kind as usize) {
            let rest = Self::share_out(&self.held_with_pool(kind, pool), resident[kind], &mut shares);
            shares[origin] += rest.min(initial[kind]);
            shares[other] += rest.saturating_sub(initial[kind]);
        }
        // With the shrinking sites first, the running sum is never higher than the process really was.
        for order in [std::cmp::Ordering::Less, std::cmp::Ordering::Greater] {
            for (site, &bytes) in
                self.sites.iter_mut().zip(&shares).filter(|(site, it)| (*it).cmp(&site.stated) == order)
            {
                site.stated = bytes;
                rows.push(ResidentShare { time, thread: site.thread, stack: site.stack, bytes });
            }
        }
    }

    /// Repeats the last row of each site. If the file may hold other amounts for them, all are set to zero first.
    pub fn restate(&self, time: u64, clears: bool, rows: &mut Vec<ResidentShare>) {
        let row = |site: &Site, bytes| ResidentShare { time, thread: site.thread, stack: site.stack, bytes };
        rows.extend(self.sites.iter().filter(|_| clears).map(|site| row(site, 0)));
        rows.extend(self.sites.iter().filter(|site| site.stated > 0).map(|site| row(site, site.stated)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reclaimed_pages_come_off_the_sites_of_their_kind() {
        let (mut ledger, mut rows, thread) = (Ledger::default(), Vec::new(), ThreadId(0));
        ledger.gain(Gain::Fresh, PageKind::Anonymous, 0..500, 500, (thread, StackId(20)));
        ledger.gain(Gain::Fresh, PageKind::File, 1000..1300, 300, (thread, StackId(21)));
        ledger.gain(Gain::Fresh, PageKind::File, 2000..2100, 100, (thread, StackId(22)));
        ledger.flush((0, thread), [570, 200], (Marker::Inherited, [50, 0]), &mut rows);
        let shares = Vec::from_iter(rows.iter().map(|row| (row.stack, row.bytes)));
        let rest = [(Marker::Inherited.stack(), 50), (Marker::OtherResident.stack(), 20)];
        assert_eq!(shares, [(StackId(20), 500), (StackId(21), 150), (StackId(22), 50), rest[0], rest[1]]);
    }
}
