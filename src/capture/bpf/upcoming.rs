//! Finds the copies of stacks in the unread part of a ring.

use super::layout::{self, Head, Piece, kind, take};
use super::ring::Ring;
use crate::arch::Registers;
use crate::capture::HOST;
use crate::events::UpcomingCopy;
use rustc_hash::FxHashMap;

/// A look goes no further than this, so that the ring's room comes back soon, and what is read twice stays cached.
const MOST_COPIES: usize = 1024;
const MOST_RECORDS: usize = 16_384;

/// As [`Stream::look_ahead`](crate::capture::Stream::look_ahead).
pub fn find_copies<'a>(ring: &'a Ring, limit: u64, copies: &mut Vec<UpcomingCopy<'a>>) -> u64 {
    // By thread and slot.
    let mut unfinished = FxHashMap::default();
    let (most_copies, mut latest) = (copies.len() + MOST_COPIES, 0);
    for (index, mut body) in ring.unread().enumerate() {
        let Some(head) = take::<Head>(&mut body).filter(|head| head.time <= limit) else { break };
        if index == MOST_RECORDS || copies.len() == most_copies {
            return latest;
        }
        latest = head.time.max(latest);
        let Some(piece) = (head.kind == kind::PIECE).then(|| take::<Piece>(&mut body)).flatten() else { continue };
        let (Head { time, pid, tid, stack: slot, .. }, has) = (head, |flag| piece.flags & flag != 0);
        let first = || UpcomingCopy {
            time,
            pid,
            tid,
            registers: Registers::from_values(HOST, &piece.registers),
            pieces: Vec::new(),
        };
        let begun = if has(layout::PIECE_FIRST) { Some(first()) } else { unfinished.remove(&(tid, slot)) };
        let Some(mut copy) = begun else { continue };
        copy.pieces.push((piece.address, body));
        if has(layout::PIECE_LAST) {
            copies.push(copy);
        } else {
            unfinished.insert((tid, slot), copy);
        }
    }
    limit
}
