//! A stack as the rule for idleness sees it: its user functions, from the root.

use crate::profile::{Catalog, FrameId, ModuleKind, StackId};
use crate::query::select::functions::{FunctionId, Functions};
use std::ops::Range;

/// The user functions of a stack, outermost first. An interpreter's own are left out, whether or not they are shown.
pub struct Path {
    pub functions: Vec<FunctionId>,
    /// The stack without its kernel frames.
    pub user_stack: StackId,
    /// How many of the functions are the program's own. Libraries are deep, and say nothing of where a program is.
    pub depth: usize,
    /// How many frames hold code of the program's own. Unlike functions, they do not grow with inlining.
    pub own_frames: usize,
    /// Whether it reaches the root. If not, its depth means nothing.
    pub is_whole: bool,
    own: Range<usize>,
}

impl Path {
    pub fn of(catalog: &Catalog, functions: &Functions, mut stack: StackId) -> Self {
        while stack != StackId::EMPTY && catalog[catalog[catalog[stack].frame].module].kind.is_kernel() {
            stack = catalog[stack].caller;
        }
        let module = |frame: FrameId| &catalog[catalog[frame].module];
        let mut frames = Vec::from_iter(catalog.frames_of(stack));
        let has_script = frames.iter().any(|&frame| module(frame).language.is_some());
        let is_whole = frames.last().is_none_or(|&root| module(root).kind != ModuleKind::Marker);
        frames.retain(|&frame| module(frame).kind != ModuleKind::Marker);
        frames.retain(|&frame| !(has_script && module(frame).has_interpreter));
        let all = Vec::from_iter(frames.iter().rev().flat_map(|&frame| functions.of(frame)).copied());
        let is_own = |id: &FunctionId| !catalog[functions[*id].module].is_c_library();
        let own = all.iter().position(is_own).unwrap_or(0)..all.iter().rposition(is_own).map_or(0, |last| last + 1);
        let counts = |id: &FunctionId| {
            !functions[*id].is_plumbing && (!has_script || catalog[functions[*id].module].language.is_some())
        };
        let own_frames = frames.iter().filter(|&&frame| functions.of(frame).iter().any(counts)).count();
        let depth = all.iter().filter(|id| counts(id)).count();
        Self { functions: all, user_stack: stack, depth, own_frames, is_whole, own }
    }

    /// The functions without those of the C library at either end.
    pub fn own(&self) -> &[FunctionId] {
        &self.functions[self.own.clone()]
    }
}

/// How many functions two paths share, from the root.
pub fn shared_depth(one: &[FunctionId], other: &[FunctionId]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}
