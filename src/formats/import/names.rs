//! Names for formats that hold only addresses: from an executable, or from the text of `nm` or a System.map.

use super::{Builder, Lines, Progress, Source};
use crate::binary::{Binary, DebugSearch, Symbolizer, demangle};
use crate::profile::{Frame, FrameId, ModuleId};
use crate::runtimes::go;
use crate::symbols::Finder;
use anyhow::{Context, Result, bail};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_LIST_MIB: usize = 256;

/// What an importer may use beside the file itself.
#[derive(Default)]
pub struct Options {
    pub executables: Vec<PathBuf>,
    /// The paths of `--symbols`. Files among them are lists of symbols or binaries, and folders are left to `finder`.
    pub symbols: Vec<PathBuf>,
    pub finder: Finder,
    pub progress: Progress,
}

/// The names of one program's or kernel's code, by address.
pub struct Names {
    pub path: PathBuf,
    /// A note for the user, if a list had invalid bytes that were replaced.
    pub note: Option<String>,
    table: Table,
}

enum Table {
    Elf(Box<Symbolizer>),
    /// Symbols sorted by address. An entry without a name ends the code before it.
    List(Vec<(u64, Option<String>)>),
}

impl Options {
    pub fn names(&self) -> Result<Vec<Names>> {
        let read = |path: &PathBuf, flag, names: Result<Names>| {
            let names = names.with_context(|| format!("cannot use {flag} {}", path.display()))?;
            let note = names.note.map(|note| format!("{}: {note}", path.display()));
            Ok(Names { path: path.clone(), note, table: names.table })
        };
        let executables = self.executables.iter().map(|path| read(path, "--exe", elf(path)));
        let lists = self.symbols.iter().filter(|path| !path.is_dir()).map(|path| {
            let source = File::open(path).map_err(Into::into).and_then(Source::of_file);
            let is_elf = source.as_ref().is_ok_and(|source| source.head.starts_with(b"\x7fELF"));
            read(path, "--symbols", if is_elf { elf(path) } else { source.and_then(Names::of_list) })
        });
        executables.chain(lists).collect()
    }
}

fn elf(path: &Path) -> Result<Names> {
    let binary = Binary::open(File::open(path)?)?;
    let path = std::fs::canonicalize(path)?;
    let directories = path.parent().map(Into::into).into_iter().collect();
    let search = DebugSearch { path, directories, roots: vec!["/".into()], ..DebugSearch::default() };
    go::attach_table(&binary);
    let table = Table::Elf(Box::new(Symbolizer::new(Arc::new(binary), &search)));
    Ok(Names { path: search.path, note: None, table })
}

/// Visits the address, kind and name of each symbol in the text of `nm`, a System.map or /proc/kallsyms.
/// Returns a note if invalid bytes were replaced.
pub fn for_each_symbol(source: Source, mut visit: impl FnMut(u64, char, &str)) -> Result<Option<String>> {
    let (mut lines, mut bytes) = (Lines::new(source.into_stream()), 0);
    lines.for_each(|line, _| {
        if let Some((address, kind, name)) = list_entry(line) {
            bytes += 64 + name.len();
            if bytes > MAX_LIST_MIB << 20 {
                bail!("its symbols take over {MAX_LIST_MIB} MiB, the limit");
            }
            visit(address, kind, name);
        }
        Ok(true)
    })?;
    Ok(lines.replacement_note())
}

fn list(source: Source) -> Result<(Table, Option<String>)> {
    let mut entries = Vec::new();
    let note = for_each_symbol(source, |address, kind, name| {
        let is_code = "TtWwi".contains(kind) && !matches!(name, "etext" | "_etext" | "__etext");
        // Absolute symbols are mostly constants, which may fall inside a function.
        if !"AaNnUu".contains(kind) || name.ends_with("etext") {
            entries.push((address, is_code.then(|| name.to_owned()), kind == 'T'));
        }
    })?;
    if !entries.iter().any(|entry| entry.0 != 0 && entry.1.is_some()) {
        bail!("it has no line such as `0804851d T main`; make it with `nm`, or as root from /proc/kallsyms");
    }
    // The last at an address names it: a global function, and among those the one with the plainest name.
    let underscores = |name: &String| std::cmp::Reverse(name.bytes().take_while(|&byte| byte == b'_').count());
    entries.sort_by_key(|(address, name, is_global)| (*address, name.as_ref().map(underscores), *is_global));
    Ok((Table::List(entries.into_iter().map(|(address, name, _)| (address, name)).collect()), note))
}

/// `ADDRESS [SIZE] KIND NAME`, and perhaps a module or a source line after a tab.
fn list_entry(line: &str) -> Option<(u64, char, &str)> {
    fn word(text: &str) -> Option<(&str, &str)> {
        text.trim_start().split_once(char::is_whitespace)
    }
    let (address, rest) = word(line)?;
    let (kind, name) = word(rest).and_then(|found| if found.0.len() > 1 { word(found.1) } else { Some(found) })?;
    let address = u64::from_str_radix(address.trim_start_matches("0x"), 16).ok()?;
    Some((address, kind.parse().ok()?, name.trim_start().split('\t').next()?))
}

impl Names {
    pub fn of_list(source: Source) -> Result<Self> {
        let (table, note) = list(source)?;
        Ok(Self { path: "symbols".into(), note, table })
    }

    pub fn is_executable(&self) -> bool {
        matches!(self.table, Table::Elf(_))
    }

    /// The address of a symbol. Only a list can be searched by name, so an ELF file gives `None`.
    pub fn address_of(&self, wanted: &str) -> Option<u64> {
        let Table::List(entries) = &self.table else { return None };
        entries.iter().find(|(_, name)| name.as_deref() == Some(wanted)).map(|entry| entry.0)
    }

    pub fn function_start(&mut self, address: u64) -> Option<u64> {
        match &mut self.table {
            Table::Elf(symbolizer) => symbolizer.lookup(address).function_start,
            Table::List(entries) => covering(entries, address).map(|entry| entry.0),
        }
    }

    /// The frame at an address. Code without a name is named by its module and address.
    pub fn frame(names: Option<&mut Self>, builder: &mut Builder, module: ModuleId, address: u64) -> Result<FrameId> {
        let (mut symbols, mut start) = (Vec::new(), None);
        match names.map(|names| &mut names.table) {
            Some(Table::Elf(symbolizer)) => {
                let location = symbolizer.lookup(address);
                start = location.function_start;
                for symbol in location.symbols {
                    symbols.push(builder.symbol(&symbol.function, &symbol.file.unwrap_or_default(), symbol.line)?);
                }
            }
            Some(Table::List(entries)) => {
                if let Some((first, name)) = covering(entries, address) {
                    start = Some(first);
                    symbols.push(builder.symbol(&demangle(name), "", 0)?);
                }
            }
            None => {}
        }
        let function_start = start.unwrap_or(address);
        if symbols.is_empty() {
            let name = format!("{}+{function_start:#x}", builder.catalog[module].name());
            symbols.push(builder.symbol(&name, "", 0)?);
        }
        builder.frame(Frame { module, address, function_start, symbols })
    }
}

fn covering(entries: &[(u64, Option<String>)], address: u64) -> Option<(u64, &str)> {
    let (start, name) = entries[..entries.partition_point(|entry| entry.0 <= address)].last()?;
    Some((*start, name.as_deref()?))
}
