//! Gives each address in the kernel a module, a frame and a name.

use super::frames::Frames;
use super::kernel_roles::KernelRole;
use super::kernel_symbols::KernelSymbols;
use super::modules::Modules;
use super::space::{AddressSpace, Region};
use crate::arch::Processor;
use crate::events::{BPF_PROGRAMS, KernelCode, Mapping, PROBES_NAME, UNKNOWN_MODULE};
use crate::profile::{FrameId, ModuleId, ModuleKind};
use crate::resolve::output::NewFrame;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

const KERNEL: &str = "[kernel]";

/// A frame in the kernel, and what its function says about the stack that it is in.
#[derive(Clone, Copy)]
pub struct KernelFrame {
    pub id: FrameId,
    pub role: Option<KernelRole>,
}

/// Kernel code that came after the table of symbols was read.
struct LateCode {
    range: Range<u64>,
    owner: String,
    symbols: KernelSymbols,
}

/// What is known of the kernel's code: its own, its modules' and that of BPF programs.
#[derive(Default)]
pub struct Kernel {
    processor: Option<&'static Processor>,
    /// The code that `KernelMap` events have announced.
    space: AddressSpace,
    symbols: KernelSymbols,
    /// Newest last.
    late_code: Vec<LateCode>,
    frames: FxHashMap<u64, KernelFrame>,
}

fn module_named(name: &str, modules: &mut Modules) -> ModuleId {
    let kind = match name {
        KERNEL => ModuleKind::Kernel,
        BPF_PROGRAMS | PROBES_NAME => ModuleKind::Bpf,
        _ => ModuleKind::KernelModule,
    };
    modules.without_file(kind, name)
}

impl Kernel {
    pub fn new(symbols: KernelSymbols, processor: Option<&'static Processor>) -> Self {
        Self { processor, symbols, ..Self::default() }
    }

    /// `mapping.path` is a module's file or bracketed name; the kernel's own starts with `[kernel`.
    pub fn map(&mut self, mapping: &Mapping, modules: &mut Modules) {
        let path = String::from_utf8_lossy(mapping.path);
        let file_name = path.rsplit('/').next().unwrap_or_default();
        let module = match file_name.split_once(".ko") {
            Some((name, _)) => module_named(&format!("[{}]", name.replace('-', "_")), modules),
            None if path.starts_with('[') && !path.starts_with("[kernel") => module_named(&path, modules),
            None => module_named(KERNEL, modules),
        };
        let end = mapping.start.saturating_add(mapping.len);
        self.space.insert(Region { start: mapping.start, end, module, bias: 0 });
        self.frames.retain(|address, _| !(mapping.start..end).contains(address));
    }

    /// Later frames in the range get the new names. Those that were made before keep their module and names.
    pub fn load_code(&mut self, &KernelCode { ref range, owner, symbols }: &KernelCode) {
        self.late_code.retain(|old| old.range.start < range.start || old.range.end > range.end);
        let symbols = KernelSymbols::parse(symbols.into());
        self.late_code.push(LateCode { range: range.clone(), owner: owner.into(), symbols });
        self.frames.retain(|address, _| !range.contains(address));
    }

    #[inline]
    pub fn frame(&mut self, address: u64, modules: &mut Modules, frames: &mut Frames) -> KernelFrame {
        self.frames.get(&address).copied().unwrap_or_else(|| self.add_frame(address, modules, frames))
    }

    fn is_among_modules(&self, address: u64) -> bool {
        self.processor.is_some_and(|processor| match processor.kernel.first_module_address {
            Some(first) => address >= first,
            None => self.symbols.text_range().is_some_and(|(start, end)| !(start..end).contains(&address)),
        })
    }

    fn add_frame(&mut self, address: u64, modules: &mut Modules, frames: &mut Frames) -> KernelFrame {
        self.symbols.fetch(address);
        let late = self.late_code.iter().rfind(|code| code.range.contains(&address));
        let found = late.map_or(&self.symbols, |code| &code.symbols).find(address);
        // The kernel's own trampolines are listed as if they were modules.
        let owner = found.as_ref().and_then(|function| function.module).filter(|name| !name.starts_with("[__builtin"));
        let default_owner = match found.is_none() && self.is_among_modules(address) {
            // BPF programs share the modules' addresses, and one that another process loads later has no name.
            true if self.symbols.lacks_modules() => BPF_PROGRAMS,
            true => UNKNOWN_MODULE,
            false => KERNEL,
        };
        let owner = late.map(|code| code.owner.as_str()).or(owner).unwrap_or(default_owner).to_owned();
        let function = found.map(|function| (function.start, Arc::<str>::from(function.name)));
        let mapped = self.space.find(address).map(|region| region.module);
        let module = mapped.unwrap_or_else(|| module_named(&owner, modules));
        // Our probes are known by their module, since the kernel's names may have been read before they were loaded.
        let is_ours = modules.is_named(module, PROBES_NAME);
        let role = if is_ours {
            Some(KernelRole::OurProbe)
        } else {
            function.as_ref().and_then(|(_, name)| KernelRole::of(name, self.processor))
        };
        let id = frames.add(NewFrame { module, address, function, source: None, generated: None }, modules);
        let frame = KernelFrame { id, role };
        self.frames.insert(address, frame);
        frame
    }
}
