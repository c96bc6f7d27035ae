//! Interns stacks that have script frames, and follows the GIL.

use super::codes::{Codes, ScriptFrames};
use super::order::{Groups, NativeStack};
use crate::profile::{FrameId, Marker, StackId, ThreadId, Waker};
use crate::resolve::names::Locations;
use crate::resolve::stacks::Stacks;
use crate::runtimes::python::{Chain, Code, flag};
use rustc_hash::{FxHashMap, FxHashSet};

const GIL_FRAME_NAME: &str = "[waiting for the GIL]";
/// The native stacks that were taken apart are forgotten when they have this many frames in all.
const MOST_FRAMES_KEPT: usize = 1 << 20;

#[derive(Default)]
struct Process {
    codes: Codes,
    has_nested_chains: bool,
    /// The thread that was last seen holding the GIL, with its stack then, unless it was seen without it since.
    gil_holder: Option<(ThreadId, StackId)>,
}

/// The script frames of a recording.
#[derive(Default)]
pub struct Scripts {
    /// By pid. An entry outlasts `exec`, since a program's last allocations are read after that.
    processes: FxHashMap<u32, Process>,
    frames: ScriptFrames,
    natives: FxHashMap<StackId, NativeStack>,
    frames_kept: usize,
    /// The user stacks that end in a wait for the GIL.
    gil_waits: FxHashSet<StackId>,
    /// The last stack that was made, root first. The next one usually shares most of it.
    last: Vec<(FrameId, StackId)>,
    /// Buffers for the stack that is being made.
    groups: Groups,
    merged: Vec<FrameId>,
}

impl Scripts {
    pub fn describe_code(&mut self, pid: u32, description: &[u8]) {
        Code::parse(description).into_iter().for_each(|code| self.processes.entry(pid).or_default().codes.add(code));
    }

    pub fn retain_processes(&mut self, is_known: impl Fn(u32) -> bool) {
        self.processes.retain(|&pid, _| is_known(pid));
    }

    fn take_apart(&mut self, native: StackId, stacks: &mut Stacks, locations: &Locations) {
        if self.frames_kept > MOST_FRAMES_KEPT {
            (self.natives, self.frames_kept) = Default::default();
        }
        self.natives.entry(native).or_insert_with(|| {
            let frames = stacks.interner().frames_of(native);
            let evaluators = (0..frames.len()).filter(|&index| locations.interpreters.is_evaluator(frames[index]));
            self.frames_kept += frames.len() + 1;
            NativeStack { evaluators: evaluators.collect(), frames }
        });
    }

    /// Whether a native stack has entered the evaluator.
    pub fn runs_bytecode(&mut self, native: StackId, stacks: &mut Stacks, locations: &Locations) -> bool {
        self.take_apart(native, stacks, locations);
        !self.natives[&native].evaluators.is_empty()
    }

    /// The stack with the chain's frames among those of `native`, and whether it reaches its root.
    pub fn splice(
        &mut self,
        pid: u32,
        native: StackId,
        chain: Chain,
        stacks: &mut Stacks,
        locations: &mut Locations,
    ) -> (StackId, bool) {
        self.take_apart(native, stacks, locations);
        let Self { frames, groups, merged, last, .. } = self;
        let process = self.processes.entry(pid).or_default();
        groups.frames.clear();
        groups.starts.clear();
        groups.is_cut = chain.has(flag::CUT);
        for link in chain.links().rev() {
            if link.is_entry || groups.starts.is_empty() {
                groups.starts.push(groups.frames.len());
            }
            groups.frames.extend(frames.of_link(link, &mut process.codes, locations));
        }
        self.natives[&native].merge(groups, &mut process.has_nested_chains, merged);
        if chain.has(flag::AWAITS_GIL) {
            // The name takes the place of the C library's frames, which say less.
            let native = &self.natives[&native].frames;
            let library = native.iter().rev().position(|&frame| locations.interpreters.has_frame(frame));
            merged.truncate(merged.len() - library.unwrap_or(0));
            merged.push(frames.without_file(GIL_FRAME_NAME, locations));
        }
        last.truncate(merged.iter().zip(&*last).take_while(|(frame, known)| **frame == known.0).count());
        let mut stack = last.last().map_or(StackId::EMPTY, |known| known.1);
        for &frame in &merged[last.len()..] {
            stack = stacks.interner().push(stack, frame);
            locations.waiting.note_stack(stack, frame);
            last.push((frame, stack));
        }
        self.gil_waits.extend(chain.has(flag::AWAITS_GIL).then_some(stack));
        (stack, merged.first() != Some(&Marker::Truncated.frame()))
    }

    /// Notes that a thread has that stack now, with or without the GIL.
    pub fn note_thread(&mut self, pid: u32, thread: ThreadId, stack: StackId, holds_gil: bool) {
        let holder = &mut self.processes.entry(pid).or_default().gil_holder;
        *holder = if holds_gil { Some((thread, stack)) } else { holder.filter(|holder| holder.0 != thread) };
    }

    #[inline]
    pub fn awaits_gil(&self, user_stack: StackId) -> bool {
        !self.gil_waits.is_empty() && self.gil_waits.contains(&user_stack)
    }

    /// What ended a wait for the GIL that timed out. The waiter then asks the holder to let go, so it waited for that.
    pub fn gil_holder(&self, pid: u32) -> Option<Waker> {
        self.processes.get(&pid)?.gil_holder.map(|(thread, stack)| Waker::Thread(thread, stack))
    }
}
