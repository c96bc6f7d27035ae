//! Whether a function that chains its frames has one at a given instruction.
//!
//! V8's code has no unwind tables, and builds its frame late, on some paths only, or not at all. What comes before an
//! instruction is hard to tell, but what comes after it is not: every path either takes a frame down, or else shows
//! where the return address is, by building a frame or by leaving without one.

use rustc_hash::FxHashSet;

/// How many instructions one search looks at. Code that runs so long without a sign has a frame.
const MOST_STEPS: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameState {
    /// The frame pointer points to the function's own record.
    Built,
    /// The frame pointer is still the caller's, and the return address is this many bytes above the stack pointer.
    ReturnOnStack(u16),
    /// The frame pointer is still the caller's, and the return address is in the register with this DWARF number.
    ReturnInRegister(u8),
    Unknown,
}

/// Instructions that use the frame pointer only to chain frames. Paths that leave them are not followed.
pub struct ChainedCode<'a> {
    pub bytes: &'a [u8],
    pub address: u64,
    /// If not, every jump through a register is a tail call.
    pub has_switches: bool,
}

impl ChainedCode<'_> {
    pub(super) fn from(&self, address: u64) -> &[u8] {
        let offset = usize::try_from(address.wrapping_sub(self.address)).ok();
        offset.and_then(|offset| self.bytes.get(offset..)).unwrap_or_default()
    }
}

/// The paths that are still to be tried. `S` is what is known at the start of one.
pub(super) struct Paths<S> {
    waiting: Vec<(u64, S)>,
    targets: FxHashSet<u64>,
    steps: usize,
}

impl<S> Paths<S> {
    /// Calls `follow` for one path after another, until one tells.
    pub fn search(start: u64, state: S, mut follow: impl FnMut(u64, S, &mut Self) -> Option<FrameState>) -> FrameState {
        let mut paths = Self { waiting: vec![(start, state)], targets: FxHashSet::default(), steps: 0 };
        let mut otherwise = FrameState::Built;
        while let Some((address, state)) = paths.waiting.pop() {
            match follow(address, state, &mut paths) {
                Some(FrameState::Unknown) => otherwise = FrameState::Unknown,
                Some(answer) => return answer,
                None => {}
            }
        }
        otherwise
    }

    pub fn add(&mut self, target: u64, state: S) {
        if self.targets.insert(target) {
            self.waiting.push((target, state));
        }
    }

    /// `None` once the search has gone on for too long.
    pub fn count_step(&mut self) -> Option<()> {
        self.steps += 1;
        (self.steps <= MOST_STEPS).then_some(())
    }
}
