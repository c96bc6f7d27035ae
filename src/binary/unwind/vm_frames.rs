//! Lets a virtual machine, such as the JVM, step over the frames that it lays out itself.
//!
//! The machine sees one frame at a time. What it reads of registers and of the stack is noted like any other read, so
//! its stacks can be known stacks too.

use super::frame_address::FrameAddress;
use super::stop::Stop;
use crate::arch::Processor;

/// The frame that a walk has reached.
pub trait VmFrame {
    fn processor(&self) -> &'static Processor;

    /// An `Instruction` may be anywhere in its function, even where the frame is not built yet.
    fn address(&self) -> FrameAddress;

    /// By DWARF number. Past a frame of the machine, only the stack pointer and the frame pointer are known.
    fn register(&mut self, number: u8) -> Result<u64, Stop>;

    /// A word of the stack, as it was at the event.
    fn word(&mut self, address: u64) -> Result<u64, Stop>;

    /// As `word`, for a return address. It has no signature.
    fn return_address(&mut self, slot: u64) -> Result<u64, Stop>;

    /// Adds a frame with the name that the machine has numbered so. Inlined functions come first.
    fn push(&mut self, name: u32);

    /// Words in which one step can leave something for the later ones. They are zero when a walk begins.
    fn notes(&mut self) -> &mut [u64; 4];
}

/// Where a walk goes on after a step. If the step has pushed no name, the frame goes by its address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// The frame is not the machine's, or is to be unwound as if it were not.
    ByNativeRule,
    /// The frame pointer points to the frame's record, whatever the file's tables or instructions may suggest.
    ByFramePointer,
    At {
        return_address: u64,
        stack_pointer: u64,
        frame_pointer: FramePointer,
    },
}

/// The caller's frame pointer. Compiled code may use that register for data, so it is read only if it is needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FramePointer {
    Unchanged,
    SavedAt(u64),
}
