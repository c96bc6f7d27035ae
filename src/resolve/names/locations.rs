//! Gives each address of a process or of the kernel a frame.

use super::frames::Frames;
use super::interpreters::Interpreters;
use super::jvm_stacks::JvmStacks;
use super::kernel::{Kernel, KernelFrame};
use super::kernel_roles::KernelRole;
use super::kernel_symbols::KernelSymbols;
use super::modules::Modules;
use super::space::{AddressSpace, Region};
use super::vms::Vms;
use super::waiting::WaitingCode;
use crate::arch::Processor;
use crate::events::{KernelCode, Mapping};
use crate::profile::{FrameId, ModuleId, ModuleKind};
use crate::resolve::host::Host;
use crate::resolve::output::NewFrame;
use rustc_hash::FxHashMap;

/// All modules and frames of a recording.
#[derive(Default)]
pub struct Locations {
    pub modules: Modules,
    pub frames: Frames,
    pub waiting: WaitingCode,
    pub interpreters: Interpreters,
    pub vms: Vms,
    pub jvm: JvmStacks,
    /// By module and the address inside it. Frames of generated code are kept in their epoch instead.
    user_frames: FxHashMap<(ModuleId, u64), FrameId>,
    kernel: Kernel,
}

impl Locations {
    pub fn new(kernel_symbols: KernelSymbols, processor: Option<&'static Processor>) -> Self {
        Self { kernel: Kernel::new(kernel_symbols, processor), ..Self::default() }
    }

    /// The region that stands for a mapping of thread `tid` in its address space.
    pub fn region(&mut self, tid: u32, mapping: &Mapping, host: &mut impl Host) -> Region {
        let region = self.modules.region(tid, mapping, host);
        self.waiting.note_module(region.module, &self.modules);
        self.interpreters.note_module(region.module, mapping.file_name(), &mut self.modules);
        self.vms.note_module(region.module, mapping.file_name(), &self.modules);
        self.jvm.note_module(region.module, mapping.file_name(), &self.modules);
        region
    }

    pub fn user_frame(&mut self, space: &AddressSpace, address: u64) -> FrameId {
        if let Some(frame) = self.vms.frame(address, &mut self.modules, &mut self.frames) {
            return frame;
        }
        let (module, address) = match space.find(address) {
            Some(region) => (region.module, address.wrapping_sub(region.bias)),
            None => (self.modules.without_file(ModuleKind::Anonymous, "[unknown]"), address),
        };
        if let Some(epoch) = space.epoch().filter(|_| self.modules.is_anonymous(module)) {
            return *epoch.frames.borrow_mut().entry(address).or_insert_with(|| {
                let frame =
                    NewFrame { module, address, function: None, source: None, generated: Some(epoch.site.clone()) };
                self.frames.add(frame, &mut self.modules)
            });
        }
        self.user_frames.get(&(module, address)).copied().unwrap_or_else(|| self.add_user_frame(module, address))
    }

    /// Finds the frame of an address in a module that has a file, if it has one yet. Other threads may call it.
    pub fn frame_finder(&self) -> impl Fn(ModuleId, u64) -> Option<FrameId> + Sync {
        let frames = &self.user_frames;
        move |module, address| frames.get(&(module, address)).copied()
    }

    fn add_user_frame(&mut self, module: ModuleId, address: u64) -> FrameId {
        let function = self.waiting.function_at(module, address);
        let is_waiting = function.is_some();
        let id =
            self.frames.add(NewFrame { module, address, function, source: None, generated: None }, &mut self.modules);
        self.interpreters.note_frame(id, module, address);
        self.jvm.note_frame(id, module, address);
        if is_waiting {
            self.waiting.add_frame(id);
        }
        self.user_frames.insert((module, address), id);
        id
    }

    pub fn map_kernel(&mut self, mapping: &Mapping) {
        self.kernel.map(mapping, &mut self.modules);
    }

    pub fn load_kernel_code(&mut self, code: &KernelCode) {
        self.kernel.load_code(code);
    }

    #[inline]
    pub fn kernel_frame(&mut self, address: u64) -> KernelFrame {
        self.kernel.frame(address, &mut self.modules, &mut self.frames)
    }

    /// Whether a thread that entered the kernel at this address, outside a system call, was interrupted. It may instead
    /// have caused a fault or trap, and then what the kernel does is done on its behalf.
    pub fn is_interrupt_entry(&mut self, address: u64) -> bool {
        self.kernel_frame(address).role != Some(KernelRole::Exception)
    }
}
