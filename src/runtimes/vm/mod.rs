//! What HotSpot and V8 share: virtual machines whose frames lie on the native stack.
//!
//! A source copies such a stack like any other. What the copy lacks is the size and the name of each frame, which are
//! in the machine's own memory. So the unwinder offers each frame to a [`VmProcess`], which reads the live process.
//!
//! That happens some milliseconds after the event, and meanwhile the machine may have put other code at an address.
//! [`Recall`] keeps what was read with the bytes that prove it, and says whether it held at the time of an event.

mod names;
mod recall;
mod target;

pub use names::{Function, FunctionId, Kind, Names};
pub use recall::{Found, Recall, Witness};
pub use target::{LiveMemory, Moment, Target};

use crate::binary::{Caller, Stop, VmFrame};
use std::rc::Rc;

/// A file that holds a virtual machine.
pub trait Vm {
    /// The machine of a process in which the file's addresses are moved by `bias`. It may not have started yet.
    fn in_process(self: Rc<Self>, bias: u64) -> Box<dyn VmProcess>;

    /// Whether a perf map or jitdump that the process was told to write names its frames instead.
    fn yields_to_perf_map(&self) -> bool {
        false
    }
}

/// Where the code of a frame is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Whereabouts {
    /// In memory that is no file's.
    Generated,
    /// At this address of the machine's own file.
    InFile(u64),
}

/// The machine of one process.
pub trait VmProcess {
    /// Names a frame and finds its caller. A frame that cannot be understood ends the walk with an error, or gets a
    /// name that says so.
    fn step(&mut self, frame: &mut dyn VmFrame, code: Whereabouts, target: &mut Target) -> Result<Caller, Stop>;

    /// Whether it has found a version that it cannot read, and has said so.
    fn is_refused(&self) -> bool {
        false
    }

    /// A number that changes before the machine frees any code or method that is in use now, if it has one.
    fn turnover(&mut self, _target: &mut Target) -> Option<u64> {
        None
    }
}
