//! Gives each mapped file a module, and keeps its unwind table.

use super::space::{AddressSpace, Region};
use crate::binary::{Binary, BinaryError, Code, CodeMap, UnwindTable};
use crate::events::Mapping;
use crate::profile::{Language, Marker, Module, ModuleId, ModuleKind};
use crate::resolve::host::{CodeFile, Host};
use crate::runtimes::go;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const SHARED_MEMORY: [&str; 2] = ["/memfd:", "/dev/shm/"];

#[derive(PartialEq, Eq, Hash)]
enum ModuleKey {
    /// The address of the open file in our memory. The unwind table keeps the file alive, so no other gets that
    /// address.
    File(*const Binary),
    Name(String),
    Script(String),
}

#[derive(Default)]
struct LoadedModule {
    table: Option<UnwindTable>,
    /// Why there is no file. It is reported only once a frame is found in the module, since most mapped files have
    /// none.
    problem: Option<String>,
    is_anonymous: bool,
}

/// The modules of all processes and of the kernel. A file that many processes map is one module.
pub struct Modules {
    /// By module id. The first ids belong to the markers.
    loaded: Vec<LoadedModule>,
    ids: FxHashMap<ModuleKey, ModuleId>,
    new: Vec<(Module, Option<CodeFile>)>,
}

impl Default for Modules {
    fn default() -> Self {
        Self { loaded: Marker::ALL.map(|_| LoadedModule::default()).into(), ids: FxHashMap::default(), new: Vec::new() }
    }
}

impl Modules {
    fn intern(&mut self, key: ModuleKey, kind: ModuleKind, path: &str, file: Option<CodeFile>) -> ModuleId {
        *self.ids.entry(key).or_insert_with(|| {
            let build_id = file.as_ref().and_then(|file| file.binary.build_id()).unwrap_or_default();
            let build_id = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            file.iter().for_each(|file| go::attach_table(&file.binary));
            let table = file.clone().map(|file| UnwindTable::new(file.binary, file.search));
            self.loaded.push(LoadedModule { table, problem: None, is_anonymous: kind == ModuleKind::Anonymous });
            self.new.push((Module { kind, path: path.into(), build_id, ..Module::default() }, file));
            ModuleId::from(self.loaded.len() - 1)
        })
    }

    /// The module that is known only by this name, which is added if it is new.
    pub fn without_file(&mut self, kind: ModuleKind, name: &str) -> ModuleId {
        self.intern(ModuleKey::Name(name.into()), kind, name, None)
    }

    /// The module for the script at that path, which is added if it is new.
    pub fn of_script(&mut self, path: &str, language: Option<Language>) -> ModuleId {
        let count = self.new.len();
        let module = self.intern(ModuleKey::Script(path.into()), ModuleKind::User, path, None);
        self.new[count..].iter_mut().for_each(|(new, _)| new.language = language);
        module
    }

    /// The module for the code with which a virtual machine runs scripts, which is added if it is new.
    pub fn of_interpreter(&mut self, name: &str) -> ModuleId {
        let count = self.new.len();
        let module = self.without_file(ModuleKind::User, name);
        self.new[count..].iter_mut().for_each(|(new, _)| new.has_interpreter = true);
        module
    }

    pub fn mark_newest_as_interpreter(&mut self) {
        self.new.last_mut().into_iter().for_each(|(new, _)| new.has_interpreter = true);
    }

    /// Whether `module` is the one that `without_file` gives for `name`.
    pub fn is_named(&self, module: ModuleId, name: &str) -> bool {
        self.ids.get(&ModuleKey::Name(name.into())) == Some(&module)
    }

    /// Finds a mapping's module. Opens the file at once, since it may be gone by the time that a sample falls in it.
    pub fn region(&mut self, tid: u32, mapping: &Mapping, host: &mut impl Host) -> Region {
        let &Mapping { start, len, offset, .. } = mapping;
        let end = start.saturating_add(len);
        if !mapping.has_file() && !mapping.is_vdso() {
            return Region { start, end, module: self.without_file(ModuleKind::Anonymous, "[anon]"), bias: 0 };
        }
        let path = String::from_utf8_lossy(mapping.path);
        let opened = host.open(tid, mapping).and_then(|file| {
            let bias = file.binary.load_bias(start, len, offset).ok_or("it has no code at the mapped offset")?;
            Ok((file, bias))
        });
        match opened {
            Ok((file, bias)) => {
                let key = ModuleKey::File(Arc::as_ptr(&file.binary));
                Region { start, end, module: self.intern(key, ModuleKind::User, &path, Some(file)), bias }
            }
            Err(cause) => {
                let module = self.unreadable(&path, &cause);
                let bias = if self.is_anonymous(module) { 0 } else { start.wrapping_sub(offset) };
                Region { start, end, module, bias }
            }
        }
    }

    /// The module for a mapped file that could not be opened as ELF, for the reason in `cause`.
    fn unreadable(&mut self, path: &str, cause: &str) -> ModuleId {
        // A JIT compiler maps one file twice, so that no page is both writable and executable. Such a file is just
        // memory, and it is no problem that it is not ELF.
        let is_memory = SHARED_MEMORY.iter().any(|prefix| path.starts_with(prefix));
        let is_not_elf = cause == BinaryError::NotElf.to_string();
        let kind = if is_memory || is_not_elf { ModuleKind::Anonymous } else { ModuleKind::User };
        let next_index = self.loaded.len();
        let module = self.without_file(kind, path);
        if let Some(new) = self.loaded.get_mut(next_index).filter(|_| !(is_memory && is_not_elf)) {
            new.problem = Some(format!("{path}: {cause}"));
        }
        module
    }

    /// Whether the module is no ELF file, but memory that may hold generated code.
    pub fn is_anonymous(&self, module: ModuleId) -> bool {
        self.loaded[module.index()].is_anonymous
    }

    pub fn binary(&self, module: ModuleId) -> Option<&Binary> {
        self.loaded[module.index()].table.as_ref().map(UnwindTable::binary)
    }

    pub fn file(&self, module: ModuleId) -> Option<CodeFile> {
        self.files_from(module.index()).next()?
    }

    /// The file of each module from that index on, if it has one.
    pub fn files_from(&self, index: usize) -> impl Iterator<Item = Option<CodeFile>> {
        let tables = self.loaded[index..].iter().map(|module| module.table.as_ref());
        tables.map(|table| table.map(UnwindTable::file).map(|(binary, search)| CodeFile { binary, search }))
    }

    /// Why the module has no file. This is told only once.
    pub fn take_problem(&mut self, module: ModuleId) -> Option<String> {
        self.loaded[module.index()].problem.take()
    }

    /// The unwind tables of one process, by its own addresses.
    pub fn code_map<'a>(&'a mut self, space: &'a AddressSpace) -> impl CodeMap + 'a {
        MappedCode { space, modules: &mut self.loaded, last: None }
    }

    pub fn take_new(&mut self) -> Vec<(Module, Option<CodeFile>)> {
        std::mem::take(&mut self.new)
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

    fn lies_below(&self, limit: u64) -> bool {
        self.space.regions().last().is_some_and(|region| region.end <= limit)
    }
}
