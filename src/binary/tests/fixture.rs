//! Small ELF files, stacks in arrays, and programs compiled in a temporary folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};

use crate::arch::{RegisterMask, Registers, x86_64};
use crate::binary::names::SymbolTable;
use crate::binary::*;

pub const RAX: u8 = 0;
pub const RDX: u8 = 1;
pub const RBX: u8 = 3;
pub const RDI: u8 = 5;
pub const RBP: u8 = 6;
pub const RSP: u8 = 7;
pub const RIP: u8 = 16;

pub const BIAS: u64 = 0x5555_0000_0000;
pub const JIT: u64 = 0x7000_0000_0000;
pub const STACK: u64 = 0x7ffc_0000_0000;

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Whether a test must be skipped for want of `tool`. Under `WALLPROF_TEST_STRICT` that is a failure.
pub fn lacks(tool: &str) -> bool {
    let is_missing = Command::new(tool).arg("--version").output().is_err();
    if is_missing {
        assert!(std::env::var_os("WALLPROF_TEST_STRICT").is_none(), "{tool} is not installed");
        // The test harness would hide `eprintln`.
        writeln!(std::io::stderr(), "skipped: {tool} is not installed").unwrap();
    }
    is_missing
}

/// Call frame instructions. Each function starts with the CFA at `rsp + 8`, past the return address.
pub mod cfi {
    pub const ROOT: [u8; 2] = [0x07, 16];

    pub fn cfa(register: u8, offset: u64) -> Vec<u8> {
        vec![0x0c, register, offset as u8 | 0x80, (offset >> 7) as u8]
    }

    pub fn saved(register: u8, words_below_cfa: u8) -> Vec<u8> {
        vec![0x80 | register, words_below_cfa]
    }

    pub fn cfa_expression(expression: &[u8]) -> Vec<u8> {
        [&[0x0f, expression.len() as u8], expression].concat()
    }

    pub fn saved_at_expression(register: u8, expression: &[u8]) -> Vec<u8> {
        [&[0x10, register, expression.len() as u8], expression].concat()
    }
}

/// An ELF file with no section headers, whose `.eh_frame` describes functions of 16 bytes each.
#[derive(Default)]
pub struct Image {
    eh_frame: Vec<u8>,
    functions: u64,
}

impl Image {
    /// Adds a function, and returns the run-time address of its middle.
    pub fn function(&mut self, instructions: &[u8]) -> u64 {
        self.add(b"zR\0", instructions)
    }

    pub fn signal_trampoline(&mut self, instructions: &[u8]) -> u64 {
        self.add(b"zRS\0", instructions)
    }

    fn add(&mut self, augmentation: &[u8], instructions: &[u8]) -> u64 {
        let start = 0x10_0000 + 16 * self.functions;
        self.functions += 1;
        let cie = self.eh_frame.len();
        self.record(&[&[0, 0, 0, 0, 1], augmentation, &[1, 0x78, RIP, 1, 0], &cfi::cfa(RSP, 8), &cfi::saved(RIP, 1)]);
        let back = (self.eh_frame.len() + 4 - cie) as u32;
        self.record(&[&back.to_le_bytes(), &start.to_le_bytes(), &16u64.to_le_bytes(), &[0], instructions]);
        BIAS + start + 8
    }

    fn record(&mut self, parts: &[&[u8]]) {
        let body = parts.concat();
        self.eh_frame.extend((body.len() as u32).to_le_bytes());
        self.eh_frame.extend(body);
    }

    pub fn load(&self) -> Process {
        const HEADER: u64 = 64 + 2 * 56;
        let size = HEADER + 8 + self.eh_frame.len() as u64;
        let identity = [u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0, 3 | 62 << 16 | 1 << 32];
        let layout = [0, 64, 0, 64 << 32 | 56 << 48, 2];
        let load = [1 | 5 << 32, 0, 0, 0, size, size, 4096];
        let eh_frame_header = [0x6474_e550, HEADER, HEADER, HEADER, 8, 8, 4];
        let no_index = [0xffff_0301 | (HEADER + 8) << 32];
        let words = [&identity[..], &layout, &load, &eh_frame_header, &no_index].concat();
        let bytes = words.iter().flat_map(|word| word.to_le_bytes()).chain(self.eh_frame.iter().copied());
        Process::new(Arc::new(Binary::from_bytes(bytes.collect()).unwrap()), DebugSearch::default())
    }
}

/// One binary at `BIAS`, and generated code at `JIT`.
pub struct Process(UnwindTable);

impl CodeMap for Process {
    fn locate(&mut self, address: u64) -> Code<'_> {
        match (address.wrapping_sub(BIAS), address.wrapping_sub(JIT)) {
            (address @ ..0x100_0000, _) => Code::Table { table: &mut self.0, address },
            (_, ..0x1000) => Code::NoTable,
            _ => Code::Unmapped,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub stop: Stop,
    pub frames: Vec<FrameAddress>,
    pub used_registers: RegisterMask,
    pub reads: Vec<(u64, Word)>,
}

impl Outcome {
    pub fn summary(&self) -> (Stop, Vec<u64>) {
        let address = |frame: &FrameAddress| match *frame {
            FrameAddress::Instruction(address) | FrameAddress::Return(address) => address,
            FrameAddress::Named(_) => frame.lookup(),
        };
        (self.stop, self.frames.iter().map(address).collect())
    }
}

struct Words(BTreeMap<u64, u64>, Vec<(u64, Word)>);

impl Memory for Words {
    fn read(&mut self, address: u64, purpose: Word) -> Option<u64> {
        self.1.push((address, purpose));
        self.0.get(&address).copied()
    }
}

impl Process {
    pub fn new(binary: Arc<Binary>, search: DebugSearch) -> Process {
        Process(UnwindTable::new(binary, search))
    }

    pub fn walk(&mut self, known: &[(u8, u64)], words: &[(u64, u64)]) -> Outcome {
        let mut registers = Registers::unknown(&x86_64::PROCESSOR);
        for &(number, value) in known {
            registers.set(number, value);
        }
        let (mut memory, mut walk) = (Words(words.iter().copied().collect(), Vec::new()), Walk::default());
        let stop = unwind(&registers, self, &mut memory, &mut walk);
        Outcome { stop, frames: walk.frames, used_registers: walk.used_registers, reads: memory.1 }
    }
}

/// A folder in which a shell script has built files from one source file.
pub struct Build(tempfile::TempDir);

impl Build {
    pub fn new(file: &str, source: &str, script: &str) -> Build {
        let build = Build(tempfile::tempdir().unwrap());
        fs::write(build.path(file), source).unwrap();
        build.run(script);
        build
    }

    pub fn run(&self, script: &str) {
        let output = Command::new("sh").args(["-ec", script]).current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn open(&self, name: &str) -> Arc<Binary> {
        Arc::new(Binary::open(File::open(self.path(name)).unwrap()).unwrap())
    }

    pub fn search(&self, name: &str) -> DebugSearch {
        DebugSearch { path: self.path(name), roots: vec![self.path("root"), "/".into()], ..DebugSearch::default() }
    }

    pub fn symbolizer(&self, name: &str) -> Symbolizer {
        Symbolizer::new(self.open(name), &self.search(name))
    }

    /// Where a function or label is, according to the file's own symbols.
    pub fn address(&self, file: &str, name: &str) -> u64 {
        let binary = self.open(file);
        let (symbols, _) = SymbolTable::read([&*binary].into_iter());
        let found = code_addresses(&binary).find(|&address| {
            let mut candidates = [symbols.sizeless_at(address), symbols.covering(address)].into_iter().flatten();
            candidates.any(|symbol| symbols.name(&symbol) == name.as_bytes())
        });
        found.unwrap_or_else(|| panic!("{file} has no {name}"))
    }
}

pub fn code_addresses(binary: &Binary) -> impl Iterator<Item = u64> {
    let code = binary.sections.iter().filter(|section| section.is_code);
    code.flat_map(|section| section.address..section.address + section.size)
}
