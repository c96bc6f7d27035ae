//! The routines that V8 compiled when it was built: the interpreter, the standard library and many stubs. They lie side
//! by side in its file, without unwind tables. V8 maps or copies them a second time, near the code that it generates.

use super::layout::Conventions;
use crate::arch::{ChainedCode, FrameState, Processor};
use crate::binary::Binary;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ops::Range;

const MOST_BYTES: u64 = 16 << 20;
/// The builtins begin at a multiple of this, and so does each copy of them.
pub const PAGE: u64 = 4096;
/// This many bytes at the start of a page tell which one it is.
pub const PAGE_SIGN: usize = 64;
/// The builtins that run in the frame of an interpreted or baseline function have names that begin so.
const RUN_FUNCTIONS: [&str; 2] = ["Builtins_Interpreter", "Builtins_Baseline"];
/// Where there are no names: they lie at most this far before and after the interpreter's dispatch.
const AROUND_DISPATCH: (u64, u64) = (0x180, 0x1400);
/// The first builtins are the deoptimizer's, which take their caller's frame apart.
const DEOPTIMIZER_BYTES: u64 = 0x680;

/// What is at one instruction of the builtins.
#[derive(Clone, Copy)]
pub struct Site {
    /// An index into the names.
    pub builtin: usize,
    pub state: FrameState,
    /// If there is a frame, it may be that of an interpreted or baseline function.
    pub may_run_function: bool,
    /// It may be in the handler of a bytecode.
    pub may_be_handler: bool,
    /// The interpreter waits here for the handler of a bytecode.
    pub is_dispatch: bool,
}

pub struct Builtins {
    processor: &'static Processor,
    start: u64,
    bytes: Vec<u8>,
    /// Each one's address and name, in order. A stripped file has one for all.
    names: Vec<(u64, String)>,
    /// Where each dispatch ends. V8 has a second interpreter for profilers.
    dispatches: Vec<u64>,
    deoptimizer_end: u64,
    /// By the next instruction, and whether a call returns to it.
    sites: RefCell<FxHashMap<(u64, bool), Site>>,
}

impl Builtins {
    pub fn find(binary: &Binary, mut symbols: Vec<(Range<u64>, String)>, conventions: &Conventions) -> Option<Self> {
        symbols.sort_unstable_by_key(|(place, _)| place.start);
        let range = match &symbols[..] {
            [(first, _), .., (last, _)] => first.start..last.end,
            _ => binary.longest_code_without_tables()?,
        };
        let bytes = binary.read_loaded(range.start, range.end.checked_sub(range.start)?.min(MOST_BYTES))?;
        let names = symbols.into_iter().map(|(place, name)| (place.start, name)).collect();
        Self::new(binary.known_processor()?, conventions, range.start, bytes, names)
    }

    pub fn new(
        processor: &'static Processor,
        conventions: &Conventions,
        start: u64,
        bytes: Vec<u8>,
        mut names: Vec<(u64, String)>,
    ) -> Option<Self> {
        start.checked_add(2 * MOST_BYTES)?;
        let dispatches = memchr::memmem::find_iter(&bytes, conventions.dispatch).take(2);
        let dispatches = Vec::from_iter(dispatches.map(|offset| start + (offset + conventions.dispatch.len()) as u64));
        let after_deoptimizer = names.iter().find(|(_, name)| !name.contains("DeoptimizationEntry"));
        let deoptimizer_end = after_deoptimizer.map_or(start.next_multiple_of(PAGE) + DEOPTIMIZER_BYTES, |it| it.0);
        if names.is_empty() {
            names.push((start, "[builtin]".into()));
        }
        let sites = RefCell::default();
        (!dispatches.is_empty()).then_some(Self { processor, start, bytes, names, dispatches, deoptimizer_end, sites })
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    pub fn name(&self, builtin: usize) -> &str {
        &self.names[builtin].1
    }

    /// `next` is the address in the file of the instruction that runs next.
    pub fn site(&self, next: u64, is_return: bool) -> Site {
        *self.sites.borrow_mut().entry((next, is_return)).or_insert_with(|| {
            let inside = next.wrapping_sub(is_return.into());
            let code = ChainedCode { bytes: &self.bytes, address: self.start, has_switches: false };
            let is_dispatch = is_return && self.dispatches.iter().any(|end| (1..=4).contains(&end.wrapping_sub(next)));
            let builtin = self.names.partition_point(|&(start, _)| start <= inside).saturating_sub(1);
            let (name, (before, after)) = (Some(self.name(builtin)).filter(|_| self.names.len() > 1), AROUND_DISPATCH);
            let is_near_dispatch =
                (self.dispatches[0].saturating_sub(before)..self.dispatches[0] + after).contains(&inside);
            let may_run_function =
                name.map_or(is_near_dispatch, |name| RUN_FUNCTIONS.iter().any(|it| name.starts_with(it)));
            let state = match () {
                // The deoptimizer returns to these in a frame that it has built, and they leave by a jump.
                _ if may_run_function && (is_return || name.is_some_and(|name| name.contains("EnterAt"))) => {
                    FrameState::Built
                }
                _ if inside < self.deoptimizer_end => FrameState::Unknown,
                _ => self.processor.instructions.frame_state(&code, next),
            };
            let may_be_handler = name.is_none_or(|name| name.ends_with("Handler"));
            Site { builtin, state, may_run_function, may_be_handler, is_dispatch }
        })
    }

    /// The address in the file of the one page that begins with these bytes.
    pub fn page_that_begins(&self, sign: &[u8; PAGE_SIGN]) -> Option<u64> {
        let pages = (self.start.next_multiple_of(PAGE)..self.range().end).step_by(PAGE as usize);
        let mut alike = pages.filter(|page| self.bytes[(page - self.start) as usize..].starts_with(sign));
        alike.next().filter(|_| alike.next().is_none())
    }

    /// The address and the first bytes of the page in which the interpreter is. Any copy has them too.
    pub fn interpreter_page(&self) -> (u64, &[u8]) {
        let page = (self.dispatches[0] / PAGE * PAGE).max(self.start);
        let rest = &self.bytes[(page - self.start) as usize..];
        (page, &rest[..rest.len().min(PAGE_SIGN)])
    }
}
