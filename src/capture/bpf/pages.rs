//! Turns the probes' records of resident pages into events.

use super::layout::{Head, Pages, PooledFaults, paging};
use crate::capture::system::PAGE_SIZE;
use crate::events::{Charge, EventKind, Gain, PageChange, PageKind, Paging, UserStack};

const PAGE: u64 = PAGE_SIZE as u64;
/// The most that one fault maps: a huge page.
const MOST_FAULTED_PAGES: u64 = 512;

pub fn change<'a>(record: &Pages, stack: UserStack<'a>) -> PageChange<'a> {
    let &Pages { start, length, count, .. } = record;
    let kind = if record.page_kind == paging::ANONYMOUS_PAGES { PageKind::Anonymous } else { PageKind::File };
    let charge = match record.charge {
        paging::TO_OWN_STACK => Charge::Own(stack),
        paging::TO_LAST_STACK => Charge::Last,
        paging::TO_POOL_AS_SAMPLE => Charge::Sample(stack),
        _ => Charge::Pool,
    };
    let gained = |how, start, len, pages: u64| Paging::Gained { how, kind, start, len, bytes: pages * PAGE, charge };
    let round_up = |address: u64| address.saturating_add(PAGE - 1) / PAGE * PAGE;
    let (page, end) = (start / PAGE * PAGE, round_up(start.saturating_add(length)));
    let paging = match record.what {
        // Anonymous pages come in aligned blocks.
        paging::FAULTED | paging::FAULTED_MORE if kind == PageKind::Anonymous => {
            let pages = 1 << count.clamp(1, MOST_FAULTED_PAGES).ilog2();
            gained(Gain::Fresh, start & !(pages * PAGE - 1), pages * PAGE, pages)
        }
        // Which neighbours the kernel mapped with a file's page is unknown, so all count as being at that page.
        paging::FAULTED => gained(Gain::Fresh, page, PAGE, count),
        paging::FAULTED_MORE => gained(Gain::Further, page, PAGE, count),
        paging::COPIED => gained(Gain::Copied, page, PAGE, 1),
        paging::POPULATED => gained(Gain::Further, page, end - page, count),
        paging::DISPLACED => Paging::Displaced { address: page, bytes: PAGE },
        paging::REMAPPED => Paging::Moved { from: page, to: count, len: end - page },
        _ => Paging::Released { start: round_up(start), len: end - round_up(start) },
    };
    PageChange { paging, resident: record.resident.map(|pages| pages.max(0) as u64 * PAGE) }
}

/// One change for each word. The record has the counts after the last, and those before follow from them.
pub fn pooled_changes<'a>(
    record: &PooledFaults,
    words: &'a [u8],
) -> impl Iterator<Item = PageChange<'static>> + use<'a> {
    let faults = words.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
    let faults = faults.map(|word| (word / PAGE * PAGE, word % PAGE / 2, (word % 2) as u16));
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
    EventKind::PeakOfFinishedPrograms(u64::from(head.stack) * PAGE)
}
