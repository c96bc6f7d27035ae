//! Script frames, which a source copies beside the native stack. `runtimes::python` defines their bytes.

use super::KnownStack;
use crate::runtimes::python::Layout;

/// Tells the sources that a process has CPython from now on, or no longer has.
#[derive(Clone, Copy)]
pub struct InterpreterChange {
    pub pid: u32,
    pub layout: Option<Layout>,
    /// The layout was carried over a fork or an `exec`, and not found in a new mapping.
    pub is_inherited: bool,
}

/// Takes script frames, and says which processes have them.
pub trait ScriptSink {
    /// The changes since this was last asked, in their order.
    fn take_interpreter_changes(&mut self) -> Vec<InterpreterChange>;

    /// Takes the description of a code object, to which the process's later chains refer.
    fn describe_code(&mut self, pid: u32, description: &[u8]);

    /// The stack that has a chain's frames in their places among the `native` ones.
    fn splice(&mut self, time: u64, pid: u32, tid: u32, native: KnownStack, chain: &[u8]) -> KnownStack;

    /// A process cannot be stopped for samples with script frames, for the reason in that clause.
    fn note_unstoppable(&mut self, time: u64, reason: &str);
}
