//! A span of time in which each address of a process's generated code is one frame.

use crate::profile::FrameId;
use crate::resolve::jit_files::Site;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// A JIT compiler puts one function after another at the same address, and says which only later. So each epoch has
/// frames of its own, which the store names from what held their addresses during it.
pub struct Epoch {
    pub site: Site,
    /// When the program was first seen to have generated code.
    pub program_start: u64,
    /// The frames by address. All copies of the address space share them.
    pub frames: RefCell<FxHashMap<u64, FrameId>>,
}
