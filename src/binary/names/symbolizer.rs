//! From an address to the functions, files and lines there.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::demangle::demangle;
use super::dwarf::Dwarf;
use super::plt::PltTargets;
use super::symbol_table::SymbolTable;
use crate::arch::Inference;
use crate::binary::elf::{Binary, DebugFile, DebugSearch, expand_xz};
use crate::binary::frame_tables::{Extent, FrameSection};

const CHANGED: &str = "The file changed on disk after it was mapped, so its functions are not named.";
const DAMAGED_DWARF: &str = "The debug information is damaged, so some lines and inlined functions are not shown.";
const OTHER_32_BIT: &str = "The file has 32-bit code that wallprof cannot unwind, so its callers are not shown.";
const DAMAGED_MINI_DEBUG_INFO: &str = "The .gnu_debugdata section is damaged, so some functions are not named.";

/// What is known of the code at one address.
#[derive(Clone, Default, Debug, PartialEq)]
pub struct Location {
    /// Where the function starts, by its symbol, its unwind entry or its instructions.
    pub function_start: Option<u64>,
    /// The outermost function, then those inlined in it. Empty when the code has no name.
    pub symbols: Vec<SourceSymbol>,
}

/// A function, and the place in its source that an address belongs to.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceSymbol {
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    /// 0 when unknown.
    pub line: u32,
}

/// Names the addresses of one binary.
pub struct Symbolizer {
    binary: Arc<Binary>,
    debug_file: Option<DebugFile>,
    symbols: SymbolTable,
    dwarf: Option<Dwarf>,
    debug_frame: OnceCell<Option<FrameSection>>,
    /// `None` if the processor is unknown.
    inference: Option<Box<dyn Inference>>,
    plt: OnceCell<PltTargets>,
    names: Names,
    is_stripped: bool,
    /// The file was overwritten after it was mapped, so its names would be those of other code.
    has_changed: bool,
    /// Only the first missing `.dwo` file is reported.
    has_missed_split_file: bool,
    problems: Vec<String>,
}

impl Symbolizer {
    /// Never fails: what is damaged or missing gives fewer names, and an entry in `problems`.
    pub fn new(binary: Arc<Binary>, search: &DebugSearch) -> Symbolizer {
        let mut problems = Vec::from_iter(binary.runtime_problem().map(str::to_owned));
        problems.extend((binary.processor.is_none() && !binary.is_64_bit()).then(|| OTHER_32_BIT.to_owned()));
        let has = |name| binary.section(name).is_some();
        let is_covered = is_covered_by_runtime(&binary);
        let needs_debug_file = !(is_covered || has(".debug_info") && has(".symtab"));
        let debug_file = if needs_debug_file { search.debug_file(&binary, &mut problems) } else { None };
        let separate = debug_file.as_ref().map(|file| &file.binary);
        // MiniDebugInfo is a compressed ELF file inside the binary, with the symbols that stripping removed.
        let mini = binary.read_named(".gnu_debugdata").filter(|_| separate.is_none()).and_then(|packed| {
            let mini = expand_xz(&packed).and_then(|bytes| Binary::from_bytes(bytes).ok());
            problems.extend(mini.is_none().then(|| DAMAGED_MINI_DEBUG_INFO.to_owned()));
            mini
        });
        let (symbols, has_symtab) = SymbolTable::read([Some(&*binary), separate, mini.as_ref()].into_iter().flatten());
        let (owner, path) = match &debug_file {
            Some(file) if !has(".debug_info") => (&file.binary, Some(&*file.path)),
            _ => (&*binary, None),
        };
        let dwarf = owner.section(".debug_info").filter(|_| !is_covered).and_then(|_| {
            let dwarf = Dwarf::read(owner, path, search, &mut problems).ok();
            problems.extend(dwarf.is_none().then(|| DAMAGED_DWARF.to_owned()));
            dwarf
        });
        // Checked last, so that everything above was read from the file that was mapped.
        let has_changed = binary.source.has_changed();
        if has_changed {
            problems = vec![CHANGED.to_owned()];
        }
        Symbolizer {
            is_stripped: !has_changed && !is_covered && !has_symtab && dwarf.is_none(),
            inference: binary.processor.map(|processor| processor.instructions.new_inference()),
            binary,
            debug_file,
            symbols,
            dwarf,
            debug_frame: OnceCell::new(),
            plt: OnceCell::new(),
            names: Names::default(),
            has_changed,
            has_missed_split_file: false,
            problems,
        }
    }

    /// `address` is an ELF virtual address, and for a return address lies inside the call.
    pub fn lookup(&mut self, address: u64) -> Location {
        // addr2line adds 1 to the address, which must not overflow.
        if self.has_changed || address == u64::MAX {
            return Location::default();
        }
        if let Some(location) = self.runtime_location(address) {
            return location;
        }
        let mut symbol = self.symbols.covering(address);
        let mut function_start = symbol.map(|symbol| symbol.start);
        if symbol.is_none() {
            if let Some(stub) = self.plt_stub(address) {
                return stub;
            }
            if let Some(extent) = self.extent(address) {
                let start = extent.range.start;
                function_start = Some(start);
                // A signal trampoline's entry starts a byte early, for unwinders that subtract 1.
                symbol = self.symbols.sizeless_at(start.saturating_add(extent.is_signal_trampoline.into()));
            } else if let Some(start) = self.inferred_start(address) {
                symbol = self.symbols.exported_sizeless_in(start, address).or_else(|| self.symbols.sizeless_at(start));
                function_start = Some(symbol.map_or(start, |symbol| symbol.start));
            }
        }
        let name = symbol.map(|symbol| self.names.function(self.symbols.name(&symbol)));
        Location { function_start, symbols: self.source_symbols(address, name) }
    }

    /// The symbol or unwind entry that covers `address`.
    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.symbols.covering(address).map(|symbol| symbol.start..symbol.end());
        let from_runtime = self.binary.runtime_table().and_then(|table| table.function_range(address));
        symbol.or(from_runtime).or_else(|| Some(self.extent(address)?.range))
    }

    pub fn is_of(&self, binary: &Arc<Binary>) -> bool {
        Arc::ptr_eq(&self.binary, binary)
    }

    /// Whether only exported functions have names.
    pub fn is_stripped(&self) -> bool {
        self.is_stripped
    }

    /// What cost names so far, in plain sentences. They may quote file names from the binary.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    fn runtime_location(&mut self, address: u64) -> Option<Location> {
        let table = self.binary.runtime_table()?;
        let function_start = Some(table.function_range(address)?.start);
        let symbols = Vec::from_iter(table.symbols(&*self.binary, address).into_iter().map(|symbol| SourceSymbol {
            function: self.names.plain(&symbol.function),
            file: symbol.file.map(|file| self.names.plain(&file)),
            line: symbol.line,
        }));
        (!symbols.is_empty()).then_some(Location { function_start, symbols })
    }

    /// A symbol names the outermost function better than DWARF does: it is always qualified,
    /// and it is the public one among aliases.
    fn source_symbols(&mut self, address: u64, mut outermost: Option<Arc<str>>) -> Vec<SourceSymbol> {
        let mut missing = None;
        let frames = self.dwarf.as_ref().map_or(Ok(Vec::new()), |dwarf| dwarf.frames(address, &mut missing));
        if frames.is_err() && !self.problems.iter().any(|problem| problem == DAMAGED_DWARF) {
            self.problems.push(DAMAGED_DWARF.to_owned());
        }
        if let Some(name) = missing.filter(|_| !self.has_missed_split_file) {
            self.has_missed_split_file = true;
            self.problems.push(format!(
                "The split debug file {} is missing or from another build, so some inlined functions are not shown.",
                name.display()
            ));
        }
        let mut symbols = Vec::new();
        for frame in frames.unwrap_or_default() {
            let from_dwarf = || {
                frame
                    .name
                    .as_ref()
                    .map(|name| name.inner().bytes())
                    .filter(|name| !name.is_empty())
                    .map(|name| self.names.function(name))
            };
            if let Some(function) = outermost.take().or_else(from_dwarf) {
                symbols.push(SourceSymbol {
                    function,
                    file: frame.file.map(|file| self.names.plain(file)),
                    line: frame.line,
                });
            }
        }
        symbols.extend(outermost.map(|function| SourceSymbol { function, file: None, line: 0 }));
        symbols
    }

    fn plt_stub(&mut self, address: u64) -> Option<Location> {
        let stub = self.binary.plt_stub(address)?;
        let target = self.plt.get_or_init(|| PltTargets::read(&self.binary, &self.symbols)).name(stub.slot)?;
        let function = format!("{}@plt", self.names.function(target)).into();
        Some(Location {
            function_start: Some(stub.start),
            symbols: vec![SourceSymbol { function, file: None, line: 0 }],
        })
    }

    /// Where the function starts, in code that has neither a symbol nor an unwind entry.
    fn inferred_start(&mut self, address: u64) -> Option<u64> {
        let uncovered = self.binary.uncovered_code(address, self.debug_frame.get()?.as_ref())?;
        // If a symbol with a size covers the start, that function ended before `address`, though it may jump here.
        self.inference
            .as_mut()?
            .function_start(&*self.binary, uncovered, address)
            .filter(|&start| self.symbols.covering(start).is_none())
    }

    fn extent(&self, address: u64) -> Option<Extent> {
        self.binary.eh_frame().and_then(|section| section.extent(address)).or_else(|| {
            let debug_frame = self.debug_frame.get_or_init(|| {
                self.binary.read_debug_frame().or_else(|| self.debug_file.as_ref()?.binary.read_debug_frame())
            });
            debug_frame.as_ref()?.extent(address)
        })
    }
}

/// Whether a runtime's table names all of the code, so that DWARF, which is slow to read, would add nothing.
fn is_covered_by_runtime(binary: &Binary) -> bool {
    /// A section may end in padding, which is in no function.
    const PADDING: u64 = 64;
    let Some(named) = binary.runtime_table().map(|table| table.code_range()) else { return false };
    binary
        .section_range(".text")
        .is_some_and(|text| text.start >= named.start && text.end.abs_diff(named.end) < PADDING)
}

/// Each name is demangled and stored once.
#[derive(Default)]
struct Names {
    functions: FxHashMap<Box<[u8]>, Arc<str>>,
    /// Paths, and names that need no demangling.
    plain: FxHashSet<Arc<str>>,
}

impl Names {
    fn function(&mut self, raw: &[u8]) -> Arc<str> {
        if let Some(name) = self.functions.get(raw) {
            return name.clone();
        }
        // glibc calls its own functions through aliases with this prefix.
        let public = raw.strip_prefix(b"__GI_").unwrap_or(raw);
        let name: Arc<str> = demangle(&String::from_utf8_lossy(public)).into();
        self.functions.insert(raw.into(), name.clone());
        name
    }

    fn plain(&mut self, text: &str) -> Arc<str> {
        self.plain.get(text).cloned().unwrap_or_else(|| {
            let text: Arc<str> = text.into();
            self.plain.insert(text.clone());
            text
        })
    }
}
