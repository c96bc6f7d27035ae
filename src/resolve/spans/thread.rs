//! The open spans of one thread.

use super::ended::{Begun, Closer, Ending};
use crate::events::{SpanEvent, SpanStep};
use crate::profile::{Interval, IntervalKind, StackId, ThreadId};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// A USDT pair whose second probe is often skipped would pile up for ever.
const MOST_OPEN_PAIRS: usize = 4096;

/// Where a frame is. Only on the thread's own stack does a higher address mean an outer frame.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Frame {
    is_on_own_stack: bool,
    address: u64,
}

impl Frame {
    fn alone(self) -> Range<Self> {
        self..Self { address: self.address.saturating_add(1), ..self }
    }

    /// The frames that are known to be gone once the thread is back at this one.
    fn inner(self) -> Range<Self> {
        Self { address: if self.is_on_own_stack { 0 } else { self.address }, ..self }..self
    }
}

/// The frame of the call that the thread is in, whose function has lowered the stack pointer by `depth`.
fn frame_of_call(event: &SpanEvent, depth: u32) -> Frame {
    let unpushed = if event.has_link_register { size_of::<u64>() as u64 } else { 0 };
    Frame {
        is_on_own_stack: event.is_on_own_stack,
        address: event.sp.wrapping_add(depth.into()).wrapping_sub(unpushed),
    }
}

struct Call {
    begun: Begun,
    jumps_away: bool,
}

struct Pair {
    begun: Begun,
    frame: Frame,
    ends_with_frame: bool,
    /// The pair has begun again since, and not from a call that this one made.
    is_overtaken: bool,
}

#[derive(Default)]
pub struct OpenSpans {
    /// By frame, and then by how many tail calls led to each.
    calls: BTreeMap<(Frame, usize), Call>,
    /// In the order in which they began.
    pairs: VecDeque<Pair>,
    /// The pair that last ended with its frame, unless one has begun since.
    unwound: Option<Arc<str>>,
    losses: u16,
}

impl OpenSpans {
    pub fn add(&mut self, event: &SpanEvent, thread: ThreadId, stack: StackId, closer: &mut Closer) {
        if std::mem::replace(&mut self.losses, event.losses) != event.losses {
            self.end_all(Ending::Lost, closer);
        }
        let frame =
            |above: u32| Frame { is_on_own_stack: event.is_on_own_stack, address: event.sp.wrapping_add(above.into()) };
        let begin = |name: &Arc<str>, closer: &mut Closer| {
            let (kind, object) = (IntervalKind::Span, closer.output.text(name));
            Begun { row: Interval { kind, thread, start: closer.time, duration: 0, stack, object }, name: name.clone() }
        };
        for step in event.steps {
            match *step {
                SpanStep::Lands { above } => self.land(frame(above), closer),
                SpanStep::Done { ref name } => {
                    let latest = self.pairs.iter().rposition(|pair| pair.begun.name == *name);
                    if let Some(pair) = latest.and_then(|index| self.pairs.remove(index)) {
                        closer.close(pair.begun, Ending::Seen);
                    } else {
                        closer.ended.outlive_frames.extend(self.unwound.take_if(|unwound| unwound == name));
                    }
                }
                SpanStep::Start { ref name, ends_with_frame } => {
                    let begun = begin(name, closer);
                    let ends_with_frame = ends_with_frame && !closer.ended.outlive_frames.contains(name);
                    self.unwound = None;
                    self.start(Pair { begun, frame: frame(0), ends_with_frame, is_overtaken: false }, closer);
                }
                SpanStep::Enters { ref name, depth, loops, jumps_away } => {
                    let call = Call { begun: begin(name, closer), jumps_away };
                    self.enter(frame_of_call(event, depth), call, loops, closer);
                }
                SpanStep::Returns => self.leave(frame_of_call(event, 0), Ending::Seen, closer),
                SpanStep::Leaves if event.is_return_probed => {}
                SpanStep::Leaves => self.leave(frame_of_call(event, 0), Ending::Left, closer),
            }
        }
    }

    /// Inner calls end first.
    fn end_calls(&mut self, frames: Range<Frame>, ending: Ending, closer: &mut Closer) {
        if !self.calls.is_empty() {
            let ended = self.calls.extract_if((frames.start, 0)..(frames.end, 0), |_, _| true);
            ended.for_each(|(_, call)| closer.close(call.begun, ending));
        }
    }

    fn enter(&mut self, frame: Frame, call: Call, loops: bool, closer: &mut Closer) {
        self.end_calls(frame.inner(), Ending::Unseen, closer);
        let here = || self.calls.range((frame, 0)..=(frame, usize::MAX)).map(|(_, call)| call);
        let is_open = here().any(|open| open.begun.row.object == call.begun.row.object);
        if is_open && loops {
            return;
        }
        let is_tail_call = !is_open && here().next_back().is_some_and(|open| open.jumps_away);
        let before = if is_tail_call { here().count() } else { 0 };
        if !is_tail_call {
            self.end_calls(frame.alone(), Ending::Unseen, closer);
        }
        self.calls.insert((frame, before), call);
    }

    fn leave(&mut self, frame: Frame, ending: Ending, closer: &mut Closer) {
        self.end_calls(frame.inner(), Ending::Unseen, closer);
        self.end_calls(frame.alone(), ending, closer);
    }

    fn land(&mut self, frame: Frame, closer: &mut Closer) {
        // On any stack, the word just below belongs to the last call that was made from here.
        let callee = Frame { address: frame.address.saturating_sub(size_of::<u64>() as u64), ..frame };
        let gone = callee.min(frame.inner().start)..frame;
        self.end_calls(gone.clone(), Ending::Seen, closer);
        while let Some(index) = self.pairs.iter().rposition(|pair| pair.ends_with_frame && gone.contains(&pair.frame))
            && let Some(pair) = self.pairs.remove(index)
        {
            self.unwound = Some(pair.begun.name.clone());
            closer.close(pair.begun, if pair.is_overtaken { Ending::Abandoned } else { Ending::Unwound });
        }
    }

    fn start(&mut self, pair: Pair, closer: &mut Closer) {
        if let Some(last) = self.pairs.iter_mut().rev().find(|open| open.begun.name == pair.begun.name) {
            last.is_overtaken |= last.frame <= pair.frame;
        }
        if self.pairs.len() == MOST_OPEN_PAIRS
            && let Some(oldest) = self.pairs.pop_front()
        {
            closer.close(oldest.begun, Ending::Abandoned);
        }
        self.pairs.push_back(pair);
    }

    /// Another thread's event on a coroutine's stack, which ends a call that began there on this thread.
    pub fn follow_coroutine(&mut self, event: &SpanEvent, closer: &mut Closer) {
        for step in event.steps {
            let address = match *step {
                SpanStep::Returns => frame_of_call(event, 0).address,
                SpanStep::Lands { above } => event.sp.wrapping_add(above.into()).wrapping_sub(size_of::<u64>() as u64),
                _ => continue,
            };
            self.end_calls(Frame { is_on_own_stack: false, address }.alone(), Ending::Seen, closer);
        }
    }

    /// The calls on the thread's own stack end with it. Of the others, that is not known.
    pub fn end_with_thread(mut self, closer: &mut Closer) {
        let own = |address| Frame { is_on_own_stack: true, address };
        self.end_calls(own(0)..own(u64::MAX), Ending::Seen, closer);
        self.end_all(Ending::Orphaned, closer);
    }

    pub fn end_all(&mut self, ending: Ending, closer: &mut Closer) {
        std::mem::take(&mut self.calls).into_values().for_each(|call| closer.close(call.begun, ending));
        for pair in self.pairs.drain(..).rev() {
            closer.close(pair.begun, if pair.is_overtaken { Ending::Abandoned } else { ending });
        }
    }

    pub fn first_start(&self) -> Option<u64> {
        let pairs = self.pairs.iter().filter(|pair| !pair.is_overtaken).map(|pair| &pair.begun);
        self.calls.values().map(|call| &call.begun).chain(pairs).map(|begun| begun.row.start).min()
    }
}
