//! Entry points for what describes a target's code: ELF files, symbol lists and a JIT compiler's files.

use crate::arch::{self, Registers};
use crate::binary::{Binary, Code, CodeMap, DebugSearch, Functions, Symbolizer, UnwindTable, Walk, demangle, unwind};
use crate::formats::import::Source;
use crate::formats::proc_profile::{ProcProfile, SystemMap};
use crate::resolve::KernelSymbols;
use crate::runtimes::go;
use crate::store::jit::{Jitdump, Loads, PerfMap, When};
use anyhow::{Context, Result, ensure};
use std::io::{Seek, SeekFrom, Write};
use std::sync::Arc;

struct OneFile(UnwindTable);

impl CodeMap for OneFile {
    fn locate(&mut self, address: u64) -> Code<'_> {
        Code::Table { table: &mut self.0, address }
    }
}

pub fn elf(data: &[u8]) -> Result<()> {
    let (binary, search) = (Arc::new(Binary::from_bytes(data.into())?), DebugSearch::default());
    crate::runtimes::python::Interpreter::find(&binary, b"python");
    crate::runtimes::hotspot::JvmRoles::find(&binary, b"libjvm.so").map(|roles| roles.at(0x1000));
    let mut addresses = Vec::new();
    binary.for_each_entry_point(&search, |_, address| addresses.extend([0, 1, 4].map(|at| address.wrapping_add(at))));
    addresses.truncate(64);
    find_places_for_spans(&binary, &search);
    name_and_unwind(&binary, addresses.into_iter().chain((0x1000..0x1200).step_by(8)));
    Ok(())
}

fn find_places_for_spans(binary: &Binary, search: &DebugSearch) {
    binary.needed();
    binary.usdt_probes();
    let mut symbols = Vec::new();
    binary.for_each_function(search, |_, range| symbols.push(range));
    let starts = symbols.iter().take(8).map(|range| range.start).collect();
    let functions = Functions::new(binary, symbols);
    for address in functions.callers(&starts).values().flat_map(|callers| &callers.calls).take(8) {
        functions.return_site(*address);
    }
    starts.into_iter().for_each(|start| drop(functions.boundaries(start)));
}

/// An ELF file with a Go function table.
pub fn go(data: &[u8]) -> Result<()> {
    let binary = Arc::new(Binary::from_bytes(data.into())?);
    go::attach_table(&binary);
    go::wait_reasons(&binary);
    let table = go::Table::read(&binary).context("no table")?;
    for function in table.functions().take(64) {
        binary.go_entry(function.range);
    }
    let code = table.code_range().context("no code")?;
    let step = code.end.saturating_sub(code.start).div_ceil(512).max(1);
    name_and_unwind(&binary, code.step_by(step as usize));
    Ok(())
}

fn name_and_unwind(binary: &Arc<Binary>, addresses: impl Iterator<Item = u64>) {
    let search = DebugSearch::default();
    let mut symbolizer = Symbolizer::new(binary.clone(), &search);
    let (mut file, mut walk) = (OneFile(UnwindTable::new(binary.clone(), search)), Walk::default());
    for address in addresses {
        symbolizer.lookup(address);
        binary.disassemble(address..address.saturating_add(8));
        file.0.simple_rule(address);
        let mut stack = |at: u64| (0x7f00..0x8040).contains(&at).then_some(address);
        for processor in arch::processors() {
            let mut registers = Registers::from_values(processor, &[0x8000; Registers::CAPACITY]);
            registers.set_ip(address);
            unwind(&registers, &mut file, &mut stack, &mut walk);
        }
    }
}

/// The numbers that a text holds, and their neighbours.
fn addresses_in(text: &str) -> impl Iterator<Item = u64> {
    let numbers = text.split_whitespace().filter_map(|word| u64::from_str_radix(word, 16).ok()).take(32);
    numbers.flat_map(|number| [number.wrapping_sub(1), number, number.wrapping_add(1)])
}

pub fn kallsyms(data: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(data);
    let symbols = KernelSymbols::parse(text.as_ref().into());
    symbols.text_range();
    for function in addresses_in(&text).filter_map(|address| symbols.find(address)) {
        symbols.size_of(function.start, function.name);
        demangle(function.name);
    }
    ensure!(!symbols.is_empty());
    Ok(())
}

pub fn system_map(data: &[u8]) -> Result<()> {
    let map = SystemMap::read(Source::of_bytes(data)?)?;
    ProcProfile { step: 1 << 15, counters: vec![1; 1024] }.functions(&map).map(drop)
}

fn look_up(loads: &Loads, addresses: impl Iterator<Item = u64>) -> Result<()> {
    addresses.for_each(|address| drop(loads.holders(address, &(1..u64::MAX), address % 2 == 0)));
    ensure!(loads.len() > 0);
    Ok(())
}

/// Both of a JIT compiler's files are read as they grow, so they come in two halves.
pub fn perf_map(data: &[u8]) -> Result<()> {
    let (mut file, mut map) = (tempfile::tempfile()?, PerfMap::default());
    let (first, second) = data.split_at(data.len() / 2);
    for (half, is_last) in [(first, false), (second, true)] {
        file.seek(SeekFrom::End(0))?;
        file.write_all(half)?;
        map.read_more(&file, When::UNKNOWN, is_last)?;
    }
    look_up(&map.loads, addresses_in(&String::from_utf8_lossy(data)))
}

pub fn jitdump(data: &[u8]) -> Result<()> {
    let (mut file, mut dump) = (tempfile::tempfile()?, Jitdump::default());
    for half in <[_; 2]>::from(data.split_at(data.len() / 2)) {
        file.write_all(half)?;
        dump.read_more(&file, Some(1));
    }
    look_up(&dump.loads, data.as_chunks().0.iter().copied().map(u64::from_le_bytes).take(64))
}
