//! Gives each mapped file a module, and each address in one a frame.

use super::kernel_roles::KernelRole;
use super::output::NewFrame;
use super::space::{AddressSpace, Region};
use super::{CodeFile, Host, KernelSymbols};
use crate::binary::{Binary, Code, CodeMap, UnwindTable};
use crate::events::{BPF_PROGRAMS, FIRST_MODULE_ADDRESS, KernelCode, Mapping, PROBES_NAME, UNKNOWN_MODULE};
use crate::profile::{FrameId, Marker, Module, ModuleId, ModuleKind};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

const KERNEL: &str = "[kernel]";

#[derive(PartialEq, Eq, Hash)]
enum ModuleKey {
    /// The module's unwind table keeps the file alive, so the address is never used again.
    File(*const Binary),
    Name(String),
}

#[derive(Default)]
struct LoadedModule {
    table: Option<UnwindTable>,
    /// Why there is no file. It is worth a word only once a frame is found in the module.
    problem: Option<String>,
    is_anonymous: bool,
}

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

pub struct Locations {
    modules: Vec<LoadedModule>,
    module_ids: FxHashMap<ModuleKey, ModuleId>,
    frame_ids: FxHashMap<(ModuleId, u64), FrameId>,
    frame_count: usize,
    kernel_space: AddressSpace,
    kernel_symbols: KernelSymbols,
    /// Newest last.
    late_code: Vec<LateCode>,
    kernel_frames: FxHashMap<u64, KernelFrame>,
    new_modules: Vec<(Module, Option<CodeFile>)>,
    new_frames: Vec<NewFrame>,
    problems: Vec<String>,
}

impl Locations {
    pub fn new(kernel_symbols: KernelSymbols) -> Self {
        Self {
            modules: Marker::ALL.map(|_| LoadedModule::default()).into(),
            module_ids: FxHashMap::default(),
            frame_ids: FxHashMap::default(),
            frame_count: Marker::ALL.len(),
            kernel_space: AddressSpace::default(),
            kernel_symbols,
            late_code: Vec::new(),
            kernel_frames: FxHashMap::default(),
            new_modules: Vec::new(),
            new_frames: Vec::new(),
            problems: Vec::new(),
        }
    }

    fn module(&mut self, key: ModuleKey, kind: ModuleKind, path: &str, file: Option<CodeFile>) -> ModuleId {
        *self.module_ids.entry(key).or_insert_with(|| {
            let build_id = file.as_ref().and_then(|file| file.binary.build_id()).unwrap_or_default();
            let build_id = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let table = file.clone().map(|file| UnwindTable::new(file.binary, file.search));
            self.modules.push(LoadedModule { table, problem: None, is_anonymous: kind == ModuleKind::Anonymous });
            self.new_modules.push((Module { kind, path: path.into(), build_id, stripped: false }, file));
            ModuleId::from(self.modules.len() - 1)
        })
    }

    fn module_without_file(&mut self, kind: ModuleKind, path: &str) -> ModuleId {
        self.module(ModuleKey::Name(path.into()), kind, path, None)
    }

    /// Opens the mapped file at once, since it may be gone by the time that a sample falls in it.
    pub fn region(&mut self, tid: u32, mapping: &Mapping, host: &mut impl Host) -> Region {
        let &Mapping { start, len, offset, .. } = mapping;
        let end = start.saturating_add(len);
        if !mapping.has_file() && !mapping.is_vdso() {
            return Region { start, end, module: self.module_without_file(ModuleKind::Anonymous, "[anon]"), bias: 0 };
        }
        let path = String::from_utf8_lossy(mapping.path);
        let opened = host.open(tid, mapping).and_then(|file| {
            let bias = file.binary.load_bias(start, len, offset).ok_or("it has no code at the mapped offset")?;
            Ok((file, bias))
        });
        match opened {
            Ok((file, bias)) => {
                let key = ModuleKey::File(Arc::as_ptr(&file.binary));
                Region { start, end, module: self.module(key, ModuleKind::User, &path, Some(file)), bias }
            }
            Err(cause) => {
                let known = self.modules.len();
                let module = self.module_without_file(ModuleKind::User, &path);
                if let Some(new) = self.modules.get_mut(known) {
                    new.problem = Some(format!("{path}: {cause}"));
                }
                Region { start, end, module, bias: start.wrapping_sub(offset) }
            }
        }
    }

    /// `mapping.path` is a module's file or bracketed name; the kernel's own starts with `[kernel`.
    pub fn map_kernel(&mut self, mapping: &Mapping) {
        let path = String::from_utf8_lossy(mapping.path);
        let file_name = path.rsplit('/').next().unwrap_or_default();
        let module = match file_name.split_once(".ko") {
            Some((name, _)) => self.kernel_module(&format!("[{}]", name.replace('-', "_"))),
            None if path.starts_with('[') && !path.starts_with("[kernel") => self.kernel_module(&path),
            None => self.kernel_module(KERNEL),
        };
        let end = mapping.start.saturating_add(mapping.len);
        self.kernel_space.insert(Region { start: mapping.start, end, module, bias: 0 });
        self.kernel_frames.retain(|address, _| !(mapping.start..end).contains(address));
    }

    /// Frames that were made before keep their module and names.
    pub fn load_kernel_code(&mut self, &KernelCode { ref range, owner, symbols }: &KernelCode) {
        self.late_code.retain(|old| old.range.start < range.start || old.range.end > range.end);
        let symbols = KernelSymbols::parse(symbols.into());
        self.late_code.push(LateCode { range: range.clone(), owner: owner.into(), symbols });
        self.kernel_frames.retain(|address, _| !range.contains(address));
    }

    fn kernel_module(&mut self, name: &str) -> ModuleId {
        let kind = match name {
            KERNEL => ModuleKind::Kernel,
            BPF_PROGRAMS => ModuleKind::Bpf,
            _ => ModuleKind::KernelModule,
        };
        self.module_without_file(kind, name)
    }

    fn add_frame(&mut self, frame: NewFrame) -> FrameId {
        self.problems.extend(self.modules[frame.module.index()].problem.take());
        self.new_frames.push(frame);
        self.frame_count += 1;
        FrameId::from(self.frame_count - 1)
    }

    pub fn user_frame(&mut self, space: &AddressSpace, address: u64) -> FrameId {
        let (module, address) = match space.find(address) {
            Some(region) => (region.module, address.wrapping_sub(region.bias)),
            None => (self.module_without_file(ModuleKind::Anonymous, "[unknown]"), address),
        };
        if let Some(epoch) = space.epoch().filter(|_| self.modules[module.index()].is_anonymous) {
            let add = || self.add_frame(NewFrame { module, address, function: None, generated: Some(epoch.site()) });
            return *epoch.frames.borrow_mut().entry(address).or_insert_with(add);
        }
        self.frame_ids.get(&(module, address)).copied().unwrap_or_else(|| {
            let id = self.add_frame(NewFrame { module, address, function: None, generated: None });
            self.frame_ids.insert((module, address), id);
            id
        })
    }

    #[inline]
    pub fn kernel_frame(&mut self, address: u64) -> KernelFrame {
        self.kernel_frames.get(&address).copied().unwrap_or_else(|| self.add_kernel_frame(address))
    }

    fn add_kernel_frame(&mut self, address: u64) -> KernelFrame {
        let late = self.late_code.iter().rfind(|code| code.range.contains(&address));
        let found = late.map_or(&self.kernel_symbols, |code| &code.symbols).find(address);
        // The kernel's own trampolines are listed as if they were modules.
        let owner = found.as_ref().and_then(|function| function.module).filter(|name| !name.starts_with("[__builtin"));
        let otherwise = if found.is_none() && address >= FIRST_MODULE_ADDRESS { UNKNOWN_MODULE } else { KERNEL };
        let owner = late.map(|code| code.owner.as_str()).or(owner).unwrap_or(otherwise).to_owned();
        let function = found.map(|function| (function.start, Arc::<str>::from(function.name)));
        let mapped = self.kernel_space.find(address).map(|region| region.module);
        let module = mapped.unwrap_or_else(|| self.kernel_module(&owner));
        // The kernel's names may have been read before our probes were loaded.
        let is_ours = self.module_ids.get(&ModuleKey::Name(PROBES_NAME.into())) == Some(&module);
        let role = if is_ours {
            Some(KernelRole::OurProbe)
        } else {
            function.as_ref().and_then(|(_, name)| KernelRole::of(name))
        };
        let frame = KernelFrame { id: self.add_frame(NewFrame { module, address, function, generated: None }), role };
        self.kernel_frames.insert(address, frame);
        frame
    }

    pub fn code_map<'a>(&'a mut self, space: &'a AddressSpace) -> impl CodeMap + 'a {
        MappedCode { space, modules: &mut self.modules, last: None }
    }

    #[allow(clippy::type_complexity)]
    pub fn take_new(&mut self) -> (Vec<(Module, Option<CodeFile>)>, Vec<NewFrame>) {
        (std::mem::take(&mut self.new_modules), std::mem::take(&mut self.new_frames))
    }

    pub fn take_problems(&mut self) -> Vec<String> {
        std::mem::take(&mut self.problems)
    }
}

struct MappedCode<'a> {
    space: &'a AddressSpace,
    modules: &'a mut [LoadedModule],
    /// A frame is usually in the same region as the one before.
    last: Option<&'a Region>,
}

impl CodeMap for MappedCode<'_> {
    #[inline]
    fn locate(&mut self, address: u64) -> Code<'_> {
        let same = self.last.filter(|region| (region.start..region.end).contains(&address));
        self.last = same.or_else(|| self.space.find(address));
        let Some(region) = self.last else { return Code::Unmapped };
        match &mut self.modules[region.module.index()].table {
            Some(table) => Code::Table { table, address: address.wrapping_sub(region.bias) },
            None => Code::NoTable,
        }
    }
}
