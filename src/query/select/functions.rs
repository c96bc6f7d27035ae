//! Functions: what frames at different addresses have in common.

use crate::profile::{Catalog, FrameId, JvmMark, Language, Module, ModuleId, ModuleKind, Symbol};
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::ops::Index;
use std::sync::Arc;

/// An index into a query's functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

impl FunctionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One name in one module. An inlined function is a function like any other.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: Arc<str>,
    /// The first module that has this path, so that a program is one module in all runs of a merged file.
    pub module: ModuleId,
    pub kind: ModuleKind,
    /// Whether it is of the standard library of C, C++, Rust or Java, or of the part of Go's through which it waits.
    pub is_plumbing: bool,
    /// Only in JavaScript, whose names lack their classes, so that one file may have many functions of one name.
    pub first_line: Option<u32>,
}

fn is_plumbing(symbol: &Symbol, module: &Module) -> bool {
    const JDK_PACKAGES: [&str; 3] = ["java.", "jdk.internal.", "sun."];
    const NAMESPACES: [&str; 5] = ["std::", "core::", "alloc::", "__gnu_cxx::", "__rust_"];
    const GO_PACKAGES: [&str; 10] =
        ["runtime.", "internal/", "sync.", "syscall.", "os.", "io.", "bufio.", "net.", "net/", "crypto/tls."];
    if module.language == Some(Language::Java) {
        return JDK_PACKAGES.iter().any(|start| symbol.function.starts_with(start)) || is_java_proxy(&symbol.function);
    }
    let (name, file) = (symbol.function.trim_start_matches(['<', '&']), &*symbol.file);
    NAMESPACES.iter().chain(&GO_PACKAGES).any(|start| name.starts_with(start))
        || file.starts_with("/rustc/")
        || file.starts_with("/usr/include/") && file.contains("/c++/")
}

/// Whether the JVM made a method only to pass a call on. Java's own stack traces hide these.
pub(super) fn is_java_proxy(method: &str) -> bool {
    method.contains("$$Lambda") || method.starts_with("java.lang.invoke.") && method.contains('$')
}

/// Whether a module is the JDK's native code, or code that its JVM generates for itself.
fn is_of_jdk(module: &Module) -> bool {
    const FILES: [&str; 6] =
        [Module::JVM, Module::JVM_LAUNCHER, "libjava.so", "libnio.so", "libnet.so", JvmMark::MODULE];
    FILES.contains(&module.name()) || module.path.starts_with("[hotspot")
}

/// Every function of a catalog, and which of them each frame lies in.
pub struct Functions {
    list: Vec<Function>,
    /// The functions of all frames, end to end.
    by_frame: Vec<FunctionId>,
    /// Where each frame's functions start in `by_frame`, with one more entry for the end.
    frame_starts: Vec<u32>,
    /// Whether a JVM was recorded.
    pub has_jvm: bool,
    pub has_javascript: bool,
}

impl Functions {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let mut first_with_path = FxHashMap::default();
        let modules: Vec<ModuleId> = (catalog.modules.iter().enumerate())
            .map(|(id, module)| *first_with_path.entry((&module.path, module.kind)).or_insert(ModuleId::from(id)))
            .collect();
        let has_jvm = catalog.modules.iter().any(|module| module.name() == Module::JVM);
        let is_library = |module: &Module| {
            module.is_c_library()
                || has_jvm && is_of_jdk(module)
                || ["libstdc++", "libc++"].iter().any(|start| module.name().starts_with(start))
        };
        let is_library = Vec::from_iter(catalog.modules.iter().map(is_library));
        let mut ids = FxHashMap::default();
        let has_javascript = catalog.modules.iter().any(|module| module.language == Some(Language::JavaScript));
        let mut functions =
            Self { list: Vec::new(), by_frame: Vec::new(), frame_starts: vec![0], has_jvm, has_javascript };
        for frame in &catalog.frames {
            let module = modules[frame.module.index()];
            for symbol in &frame.symbols {
                let is_javascript = catalog[module].language == Some(Language::JavaScript);
                let first_line = u32::try_from(frame.function_start).ok().filter(|&line| is_javascript && line > 0);
                let id = *ids.entry((module, &*symbol.function, first_line)).or_insert_with(|| {
                    let is_plumbing = is_library[module.index()] || is_plumbing(symbol, &catalog[module]);
                    let kind = catalog[module].kind;
                    functions.list.push(Function {
                        name: symbol.function.clone(),
                        module,
                        kind,
                        is_plumbing,
                        first_line,
                    });
                    FunctionId(functions.list.len() as u32 - 1)
                });
                functions.by_frame.push(id);
            }
            functions.frame_starts.push(functions.by_frame.len() as u32);
        }
        functions
    }

    /// The functions of a frame: the one that owns the code, then those inlined into it.
    pub fn of(&self, frame: FrameId) -> &[FunctionId] {
        &self.by_frame[self.frame_starts[frame.index()] as usize..self.frame_starts[frame.index() + 1] as usize]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (FunctionId, &Function)> {
        self.list.iter().enumerate().map(|(id, function)| (FunctionId(id as u32), function))
    }
}

impl Index<FunctionId> for Functions {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.list[id.index()]
    }
}
