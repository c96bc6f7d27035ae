//! Finds HotSpot in a library, and waits for it to start in each process.

use super::layout::Layout;
use super::tables::{Exports, Tables};
use super::walk::Jvm;
use crate::binary::{Binary, Caller, Stop, VmFrame};
use crate::runtimes::vm::{Target, Vm, VmProcess, Whereabouts};
use std::cell::OnceCell;
use std::rc::Rc;

const FILE_NAME: &str = "libjvm.so";
/// `StubCodeDesc::_list`. Only the symbol table tells where it is.
const STUB_LIST: &[u8] = b"_ZN12StubCodeDesc5_listE";
/// `NMethodSweeper::_traversals`, which is as hidden. Version 20 did away with the sweeper.
const SWEEPS: &[u8] = b"_ZN14NMethodSweeper11_traversalsE";

/// A file that holds HotSpot. All addresses are the file's own.
#[derive(Default)]
pub struct Library {
    exports: Exports,
    stub_list: Option<u64>,
    sweeps: Option<u64>,
    /// The library fills its tables when it is loaded, so the first process to get that far supplies this.
    layout: OnceCell<Rc<Layout>>,
}

/// `None` if the file is no JVM. The error is a clause that says why its frames cannot be read.
pub fn find(binary: &Binary, file_name: &[u8]) -> Option<Result<Rc<dyn Vm>, String>> {
    // Reading the symbols of every mapped file would be slow.
    if !file_name.starts_with(FILE_NAME.as_bytes()) {
        return None;
    }
    if !binary.is_64_bit() {
        return Some(Err("it is a 32-bit JVM".into()));
    }
    let mut library = Library::default();
    binary.for_each_symbol(|name, place, _| library.note_symbol(name, place.start));
    if !library.exports.are_complete() {
        return Some(Err("it is not HotSpot, which is the only JVM that wallprof knows".into()));
    }
    Some(Ok(Rc::new(library)))
}

impl Library {
    pub fn note_symbol(&mut self, name: &[u8], address: u64) {
        self.exports.note(name, address);
        if name == STUB_LIST {
            self.stub_list = Some(address);
        } else if name == SWEEPS {
            self.sweeps = Some(address);
        }
    }
}

impl Vm for Library {
    fn in_process(self: Rc<Self>, bias: u64) -> Box<dyn VmProcess> {
        Box::new(Process { library: self, bias, jvm: None, is_refused: false, tried_in: None })
    }
}

struct Process {
    library: Rc<Library>,
    bias: u64,
    jvm: Option<Jvm>,
    is_refused: bool,
    /// The last round in which it had not started.
    tried_in: Option<u64>,
}

impl Process {
    fn started(&mut self, target: &mut Target) -> Option<&mut Jvm> {
        let round = target.moment.round;
        if self.jvm.is_none() && !self.is_refused && self.tried_in.replace(round) != Some(round) {
            let [stub_list, sweeps] =
                [self.library.stub_list, self.library.sweeps].map(|address| Some(address?.wrapping_add(self.bias)));
            self.jvm = Jvm::new(self.layout(target)?, self.bias, stub_list, sweeps, target);
        }
        self.jvm.as_mut()
    }

    fn layout(&mut self, target: &mut Target) -> Option<Rc<Layout>> {
        if let Some(layout) = self.library.layout.get() {
            return Some(layout.clone());
        }
        match Layout::new(&Tables::read(&self.library.exports, self.bias, target)?) {
            Ok(layout) => Some(self.library.layout.get_or_init(|| Rc::new(layout)).clone()),
            Err(cause) => {
                self.is_refused = true;
                target.problems.push(format!("{FILE_NAME} has native frames only: {cause}"));
                None
            }
        }
    }
}

impl VmProcess for Process {
    fn step(&mut self, frame: &mut dyn VmFrame, code: Whereabouts, target: &mut Target) -> Result<Caller, Stop> {
        if code != Whereabouts::Generated {
            return Ok(Caller::ByNativeRule);
        }
        self.started(target).map_or(Ok(Caller::ByNativeRule), |jvm| jvm.step(frame, target))
    }

    fn is_refused(&self) -> bool {
        self.is_refused
    }

    fn turnover(&mut self, target: &mut Target) -> Option<u64> {
        self.started(target)?.begin_round(target)
    }
}
