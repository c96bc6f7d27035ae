//! Offers frames to the virtual machines of a recording, and gives the places that they name a frame each.

use super::frames::Frames;
use super::modules::Modules;
use super::running_vm::{Namer, RunningVm};
use super::space::AddressSpace;
use crate::binary::{Caller, Code, CodeMap, FrameAddress, Stop, VmFrame};
use crate::profile::{FrameId, Language, ModuleId};
use crate::resolve::jit_files::MapFile;
use crate::resolve::output::NewFrame;
use crate::runtimes::find_vm;
use crate::runtimes::vm::{Kind, LiveMemory, Moment, Names, Target, Vm, Whereabouts};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

const FORBIDDEN: &str = "a process of Java or Node has native frames only: wallprof may not read its memory; use sudo";

#[derive(Default)]
pub struct Vms {
    /// `None` if script frames are not wanted, or the processes are gone.
    pub memory: Option<&'static dyn LiveMemory>,
    /// The time of the event at hand.
    pub event_time: u64,
    /// How many modules have been searched.
    searched: usize,
    files: FxHashMap<ModuleId, Rc<dyn Vm>>,
    /// When the present round of reading began.
    round: u64,
    drains: u64,
    names: Names,
    /// By the number of a name.
    frames: Vec<Option<FrameId>>,
    problems: Vec<String>,
    told: FxHashSet<String>,
}

impl Vms {
    /// Looks for a machine in a module that was just mapped. Ids rise, so only one past all others is new.
    pub fn note_module(&mut self, module: ModuleId, file_name: &[u8], modules: &Modules) {
        if module.index() < self.searched || self.memory.is_none() {
            return;
        }
        self.searched = module.index() + 1;
        match modules.binary(module).and_then(|binary| find_vm(binary, file_name)) {
            Some(Ok(file)) => self.files.extend([(module, file)]),
            Some(Err(cause)) => {
                self.problems.push(format!("{} has native frames only: {cause}", String::from_utf8_lossy(file_name)));
            }
            None => {}
        }
    }

    /// The machine of a process that has mapped that module, if there is one in it.
    pub fn start(&self, pid: u32, module: ModuleId, bias: u64) -> Option<RunningVm> {
        Some(RunningVm::new(pid, module, self.files.get(&module)?.clone(), bias))
    }

    /// Call it before a copy from that time is unwound. The stack of a thread that stands still holds now too.
    #[inline]
    pub fn note_copy(&mut self, time: u64, is_still: bool) {
        self.event_time = self.memory.filter(|_| is_still).map_or(time, LiveMemory::now);
    }

    /// Call it when a process that has a machine maps code of another module.
    pub fn note_other_module(&mut self, module: ModuleId) {
        if self.files.contains_key(&module) {
            self.problems.push("a process has two virtual machines, and the second has native frames only".into());
        }
    }

    pub fn drains(&self) -> u64 {
        self.drains
    }

    pub fn note_drain(&mut self) {
        self.drains += 1;
    }

    /// The lines for the summary that it has not had yet.
    pub fn take_problems(&mut self) -> Vec<String> {
        self.problems.drain(..).filter(|problem| self.told.insert(problem.clone())).collect()
    }

    /// The unwind tables of a process, with its machine in front of them.
    pub fn code_map<'a>(
        &'a mut self,
        vm: Option<&'a RunningVm>,
        space: &'a AddressSpace,
        modules: &'a mut Modules,
    ) -> impl CodeMap + 'a {
        let vm = vm.and_then(|vm| Some((vm, self.target(vm, space)?)));
        CodeWithVm { native: modules.code_map(space), space, vm }
    }

    /// `None` if the machine's frames are not ours to name.
    #[inline(never)]
    fn target(&mut self, vm: &RunningVm, space: &AddressSpace) -> Option<Target<'_>> {
        let memory = self.memory?;
        if self.event_time > self.round {
            self.round = memory.now().max(self.event_time);
        }
        let last = vm.moment.get();
        let is_new_round = last.round != self.round;
        if vm.namer.get() == Namer::Undecided
            && let Some(files) = space.epoch().map(|epoch| &epoch.site.files)
            && (files.dump.get().is_some() || is_new_round && files.map.as_ref().and_then(MapFile::open).is_some())
        {
            vm.namer.set(Namer::Others);
        }
        // A process can lose our right to read it at any time, by changing its user.
        if is_new_round && !vm.is_left_to_others() && memory.is_forbidden(vm.pid) {
            self.problems.push(FORBIDDEN.into());
            vm.namer.set(Namer::Others);
        }
        if vm.is_left_to_others() {
            return None;
        }
        let moment = Moment { event: self.event_time, round: self.round, ..last };
        let mut target = Target { memory, pid: vm.pid, moment, names: &mut self.names, problems: &mut self.problems };
        if is_new_round {
            target.moment.earlier_turnover = last.turnover;
            target.moment.turnover = vm.reader.borrow_mut().turnover(&mut target);
            vm.moment.set(target.moment);
        }
        Some(target)
    }

    /// Whether a machine has marked one of these frames as unknown.
    pub fn has_unknown(&self, frames: &[FrameAddress]) -> bool {
        frames.iter().any(|frame| matches!(*frame, FrameAddress::Named(number) if self.names.is_unknown(number)))
    }

    /// The frame for an address that stands for a named place. `None` for any other address.
    #[inline]
    pub fn frame(&mut self, address: u64, modules: &mut Modules, frames: &mut Frames) -> Option<FrameId> {
        let number = FrameAddress::name_at(address).filter(|&number| self.names.has(number))?;
        if self.frames.len() <= number as usize {
            self.frames.resize(number as usize + 1, None);
        }
        let add = || frames.add(new_frame(&self.names, number, modules), modules);
        Some(*self.frames[number as usize].get_or_insert_with(add))
    }
}

/// A script has lines where a binary has addresses.
fn new_frame(names: &Names, number: u32, modules: &mut Modules) -> NewFrame {
    let (function, line) = names.place(number);
    let module = match function.kind {
        Kind::Java => modules.of_script(&function.file, Some(Language::Java)),
        Kind::JavaScript => modules.of_script(&function.file, Some(Language::JavaScript)),
        Kind::Stub => modules.of_script(&function.file, None),
        Kind::Interpreter => modules.of_interpreter(&function.file),
    };
    let source = matches!(function.kind, Kind::Java | Kind::JavaScript).then(|| (function.file.clone(), line));
    let function = Some((function.first_line.into(), function.name.clone()));
    NewFrame { module, address: line.into(), function, source, generated: None }
}

struct CodeWithVm<'a, C> {
    native: C,
    space: &'a AddressSpace,
    vm: Option<(&'a RunningVm, Target<'a>)>,
}

impl<C: CodeMap> CodeMap for CodeWithVm<'_, C> {
    #[inline]
    fn locate(&mut self, address: u64) -> Code<'_> {
        self.native.locate(address)
    }

    fn lies_below(&self, limit: u64) -> bool {
        self.native.lies_below(limit)
    }

    #[inline]
    fn has_vm(&self) -> bool {
        self.vm.is_some()
    }

    fn step_vm(&mut self, frame: &mut dyn VmFrame) -> Result<Caller, Stop> {
        let Some((vm, target)) = &mut self.vm else { return Ok(Caller::ByNativeRule) };
        let address = frame.address().lookup();
        let code = match self.space.find(address) {
            Some(region) if region.module == vm.module => Whereabouts::InFile(address.wrapping_sub(region.bias)),
            Some(_) if matches!(self.native.locate(address), Code::NoTable) => Whereabouts::Generated,
            _ => return Ok(Caller::ByNativeRule),
        };
        let caller = vm.reader.borrow_mut().step(frame, code, target);
        if matches!(caller, Ok(Caller::At { .. } | Caller::ByFramePointer)) {
            vm.namer.set(Namer::Reader);
        }
        caller
    }
}
