//! Lends a Go file's table to the unwinder and the symbolizer.

use std::ops::Range;

use super::frames::Frames;
use super::module::is_go;
use super::table::{Place, Table};
use crate::arch::rule::Rule;
use crate::arch::{Executable, Processor};
use crate::binary::{Binary, RuntimeSymbol, RuntimeTable};

const UNKNOWN_TABLE: &str =
    "Its Go function table is damaged or of an unknown version, so its stacks may lack callers or have false ones.";
const IS_32_BIT: &str =
    "It is 32-bit Go, whose function table is not read, so stacks in the runtime or without DWARF may lack callers.";

struct GoFile {
    table: Table,
    system_stack: Option<u64>,
}

/// Reads the table if this is a Go file. Call it before the file is unwound or named.
pub fn attach_table(binary: &Binary) {
    if is_go(binary) {
        binary.attach_runtime_table(|| {
            let table = Table::read(binary).ok_or(if binary.is_64_bit() { UNKNOWN_TABLE } else { IS_32_BIT })?;
            let system_stack = table.find("runtime.systemstack").map(|function| function.range.start);
            Ok(Box::new(GoFile { table, system_stack }))
        });
    }
}

impl RuntimeTable for GoFile {
    fn rule(&self, file: &dyn Executable, processor: &Processor, address: u64, is_call: bool) -> Option<Rule> {
        Frames { table: &self.table, file, processor, system_stack: self.system_stack }.rule(address, is_call)
    }

    fn code_range(&self) -> Range<u64> {
        self.table.code_range().unwrap_or_default()
    }

    fn function_range(&self, address: u64) -> Option<Range<u64>> {
        Some(self.table.function_at(address)?.range)
    }

    /// A wrapper is left out where the function that it stands for is inlined in it.
    fn symbols(&self, file: &dyn Executable, address: u64) -> Vec<RuntimeSymbol> {
        let places = self.table.function_at(address).and_then(|function| function.places(file, address));
        let shown = places.into_iter().flatten().enumerate().filter(|(depth, place)| *depth == 0 || !place.is_wrapper);
        let symbol = |(_, Place { name, file, line, .. })| RuntimeSymbol {
            function: without_type_arguments(&String::from_utf8_lossy(name)),
            file: file.map(|file| String::from_utf8_lossy(file).into()),
            line,
        };
        let mut symbols = Vec::from_iter(shown.map(symbol));
        symbols.reverse();
        symbols
    }
}

/// As in Go's tracebacks. The arguments are the compiler's shapes, which can run to thousands of letters.
pub fn without_type_arguments(name: &str) -> String {
    let is_of_type = name.starts_with("type:") || name.starts_with("type..");
    match name.split_once('[').and_then(|(before, rest)| Some((before, rest.rsplit_once(']')?.1))) {
        Some((before, after)) if !is_of_type => format!("{before}[...]{after}"),
        _ => name.into(),
    }
}
