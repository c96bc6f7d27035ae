//! Turns the probes' records of resident pages into events.

use super::layout::{Head, Pages, PooledFaults, paging};
use crate::capture::system::page_size;
use crate::events::{Charge, EventKind, Gain, PageChange, PageKind, Paging, UserStack};

pub fn change<'a>(record: &Pages, stack: UserStack<'a>) -> PageChange<'a> {
    let (&Pages { start, length, count, .. }, size) = (record, page_size() as u64);
    let kind = if record.page_kind == paging::ANONYMOUS_PAGES { PageKind::Anonymous } else { PageKind::File };
    let charge = match record.charge {
        paging::TO_OWN_STACK => Charge::Own(stack),
        paging::TO_LAST_STACK => Charge::Last,
        paging::TO_POOL_AS_SAMPLE => Charge::Sample(stack),
        _ => Charge::Pool,
    };
    let gained = |how, start, len, pages: u64| Paging::Gained { how, kind, start, len, bytes: pages * size, charge };
    let round_up = |address: u64| address.saturating_add(size - 1) & !(size - 1);
    let (page, end) = (start & !(size - 1), round_up(start.saturating_add(length)));
    let paging = match record.what {
        // Anonymous pages come in aligned blocks.
        paging::FAULTED | paging::FAULTED_MORE if kind == PageKind::Anonymous => {
            // The most that one fault maps is a huge page, which stands for a whole page of pointers to pages.
            let pages = 1 << count.clamp(1, size / 8).ilog2();
            gained(Gain::Fresh, start & !(pages * size - 1), pages * size, pages)
        }
        // Which neighbours the kernel mapped with a file's page is unknown, so all count as being at that page.
        paging::FAULTED => gained(Gain::Fresh, page, size, count),
        paging::FAULTED_MORE => gained(Gain::Further, page, size, count),
        paging::COPIED => gained(Gain::Copied, page, size, 1),
        paging::POPULATED => gained(Gain::Further, page, end - page, count),
        paging::DISPLACED => Paging::Displaced { address: page, bytes: size },
        paging::REMAPPED => Paging::Moved { from: page, to: count, len: end - page },
        _ => Paging::Released { start: round_up(start), len: end - round_up(start) },
    };
    PageChange { paging, resident: record.resident.map(|pages| pages.max(0) as u64 * size) }
}

/// One change for each word. The record has the counts after the last, and those before follow from them.
pub fn pooled_changes<'a>(
    record: &PooledFaults,
    words: &'a [u8],
) -> impl Iterator<Item = PageChange<'static>> + use<'a> {
    let faults = words.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
    let in_page = page_size() as u64 - 1;
    let faults = faults.map(move |word| (word & !in_page, (word & in_page) / 2, (word % 2) as u16));
    let mut resident = record.resident;
    faults.clone().for_each(|(_, count, kind)| resident[usize::from(kind)] -= count as i64);
    faults.map(move |(start, count, page_kind)| {
        resident[usize::from(page_kind)] += count as i64;
        let (what, charge) = (paging::FAULTED, paging::TO_POOL);
        change(&Pages { start, length: 0, count, resident, what, page_kind, charge }, UserStack::None)
    })
}

/// What the head of a `COMMAND` or `DEATH` record has in place of a stack.
pub fn peak_of_finished_programs(head: &Head) -> EventKind<'static> {
    EventKind::PeakOfFinishedPrograms(u64::from(head.stack) * page_size() as u64)
}
