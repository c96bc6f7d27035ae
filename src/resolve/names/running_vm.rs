//! The virtual machine of one process.

use crate::profile::ModuleId;
use crate::runtimes::vm::{Moment, Vm, VmProcess};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// Who names a machine's frames.
#[derive(Clone, Copy, PartialEq)]
pub enum Namer {
    /// No frame has had a name yet, and the process may still begin a perf map.
    Undecided,
    Reader,
    /// It has a perf map or a jitdump, or it cannot be read.
    Others,
}

pub struct RunningVm {
    /// The process whose memory is read. A fork that has just begun is read through its parent.
    pub pid: u32,
    /// The file that holds the machine.
    pub module: ModuleId,
    file: Rc<dyn Vm>,
    bias: u64,
    pub(super) namer: Cell<Namer>,
    pub(super) reader: RefCell<Box<dyn VmProcess>>,
    /// That of the last stack.
    pub(super) moment: Cell<Moment>,
}

impl RunningVm {
    pub fn new(pid: u32, module: ModuleId, file: Rc<dyn Vm>, bias: u64) -> Self {
        let namer = Cell::new(if file.yields_to_perf_map() { Namer::Undecided } else { Namer::Reader });
        let reader = RefCell::new(file.clone().in_process(bias));
        Self { pid, module, file, bias, namer, reader, moment: Cell::default() }
    }

    /// Whether its frames are unwound and named like those of any other generated code.
    pub fn is_left_to_others(&self) -> bool {
        self.namer.get() == Namer::Others || self.reader.borrow().is_refused()
    }

    /// The same machine in a forked child, of which nothing is known yet.
    pub fn forked(&self, pid: u32) -> Self {
        Self::new(pid, self.module, self.file.clone(), self.bias)
    }
}
