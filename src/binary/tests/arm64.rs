//! The rules for arm64 code, which need a cross compiler but no arm64 machine.

use super::fixture::{Build, code_addresses};
use crate::arch::Registers;
use crate::arch::aarch64::PROCESSOR;
use crate::arch::aarch64::registers::{FRAME_POINTER, INSTRUCTION_POINTER, LINK_REGISTER, STACK_POINTER};
use crate::arch::rule::{Cfa, Rule, Saved, Step};
use crate::binary::{Code, CodeMap, FrameAddress, Stop, UnwindTable, Walk, unwind};

const GUEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest-arm64");
const NOP: [u8; 4] = 0xd503_201f_u32.to_le_bytes();

fn cross_build(file: &str, source: &str, script: &str) -> Build {
    Build::new(file, source, &format!("PATH=$({GUEST} --tools):$PATH; {script}"))
}

#[derive(Default, Debug)]
struct Counts {
    same: usize,
    /// The two go by different registers, so they cannot be compared.
    other_register: usize,
    not_inferred: usize,
    different: usize,
}

/// Compilers are late to note that a register was saved or restored, and until then both places hold it.
fn agree(inferred: &Step, stated: &Step) -> bool {
    let is_same = |ours: &Saved, theirs: &Saved| match (ours, theirs) {
        (Saved::AtCfa(ours), Saved::AtCfa(theirs)) => ours == theirs,
        (Saved::AtCfa(_), Saved::InRegister(_)) => true,
        _ => ours == theirs,
    };
    let is_saved_alike = |(number, theirs): &(u8, Saved)| {
        inferred.saved.iter().all(|(other, ours)| other != number || is_same(ours, theirs))
    };
    inferred.cfa == stated.cfa
        && is_same(&inferred.return_address, &stated.return_address)
        && stated.saved.iter().all(is_saved_alike)
}

#[test]
fn inferred_frames_are_those_that_the_c_library_states() {
    let binary = cross_build("a.c", "", "cp $(gcc -print-file-name=libc.so.6) libc").open("libc");
    let text = binary.section(".text").unwrap();
    let (mut inference, mut context, mut counts) =
        (PROCESSOR.instructions.new_inference(), Box::default(), Counts::default());
    let code = binary.read_section(text).unwrap();
    for (address, _) in (text.address..).step_by(4).zip(code.as_chunks().0).filter(|(_, word)| **word != NOP) {
        let Some(Rule::Step(stated)) = binary.eh_frame().unwrap().rule(address, &PROCESSOR.frames, &mut context) else {
            continue;
        };
        let register = |step: &Step| if let Cfa::Register { number, .. } = step.cfa { Some(number) } else { None };
        *match inference.rule(&*binary, text.address..text.address + text.size, address) {
            None => &mut counts.not_inferred,
            Some(Rule::Step(step)) if agree(&step, &stated) => &mut counts.same,
            Some(Rule::Step(step)) if register(&step) != register(&stated) => &mut counts.other_register,
            Some(_) => &mut counts.different,
        } += 1;
    }
    assert!(counts.same > 100_000, "{counts:?}");
    assert!(counts.different * 500 < counts.same, "{counts:?}");
    assert!((counts.not_inferred + counts.other_register) * 100 < counts.same, "{counts:?}");
}

const FUNCTIONS: &str = "
    .globl _start
_start: .cfi_startproc; .cfi_undefined x30; bl outer
in_start: brk 0; .cfi_endproc
outer: .cfi_startproc; hint 25; .cfi_negate_ra_state
    stp x29, x30, [sp, -48]!; .cfi_def_cfa_offset 48; .cfi_offset x29, -48; .cfi_offset x30, -40
    mov x29, sp; blr x0
in_outer: brk 0; .cfi_endproc
leaf: .cfi_startproc; ret; .cfi_endproc
    nop
trampoline: mov x8, 139
before_call: svc 0
after_call: ret
";
/// These fit in 39 bits.
const BIAS: u64 = 0x55_0000_0000;
const JIT: u64 = 0x70_0000_0000;
const STACK: u64 = 0x7f_0000_0000;

struct Process(Build, UnwindTable);

impl CodeMap for Process {
    fn locate(&mut self, address: u64) -> Code<'_> {
        match address.wrapping_sub(BIAS) {
            address @ ..0x100_0000 => Code::Table { table: &mut self.1, address },
            _ if address == JIT => Code::NoTable,
            _ => Code::Unmapped,
        }
    }
}

impl Process {
    fn new() -> Self {
        let build = cross_build("a.s", FUNCTIONS, "gcc -nostdlib -static -o a a.s");
        let table = UnwindTable::new(build.open("a"), build.search("a"));
        Self(build, table)
    }

    fn at<const N: usize>(&self, labels: [&str; N]) -> [u64; N] {
        labels.map(|label| BIAS + self.0.address("a", label))
    }

    /// The addresses of a whole stack. `words` are at offsets from the stack pointer, which x29 equals.
    fn walk(&mut self, pc: u64, link: u64, words: &[(u64, u64)]) -> Option<Vec<u64>> {
        let mut registers = Registers::unknown(&PROCESSOR);
        let values = [(INSTRUCTION_POINTER, pc), (LINK_REGISTER, link), (STACK_POINTER, STACK), (FRAME_POINTER, STACK)];
        values.into_iter().for_each(|(number, value)| registers.set(number, value));
        let mut memory = |address| Some(words.iter().find(|word| STACK + word.0 == address).map_or(0, |word| word.1));
        let mut walk = Walk::default();
        let address = |frame: &FrameAddress| match *frame {
            FrameAddress::Instruction(address) | FrameAddress::Return(address) => address,
            FrameAddress::Named(_) => frame.lookup(),
        };
        (unwind(&registers, self, &mut memory, &mut walk) == Stop::Root)
            .then(|| walk.frames.iter().map(address).collect())
    }
}

#[test]
fn signatures_are_removed_whatever_the_size_of_addresses() {
    let mut process = Process::new();
    let stack @ [leaf, in_outer, in_start] = process.at(["leaf", "in_outer", "in_start"]);
    for signature in [0, 0x5a << 48, 0xa5a5 << 39] {
        assert_eq!(process.walk(leaf, in_outer, &[(8, in_start | signature)]), Some(stack.into()), "{signature:x}");
    }
}

#[test]
fn a_record_at_the_bottom_of_a_generated_frame_leads_on() {
    let mut process = Process::new();
    let [in_outer, in_start] = process.at(["in_outer", "in_start"]);
    let words = [(0, STACK + 96), (8, in_outer), (104, in_start)];
    assert_eq!(process.walk(JIT, 0, &words), Some(vec![JIT, in_outer, in_start]));
    assert_eq!(process.walk(JIT, 0, &words[1..]), None);
}

#[test]
fn a_signal_keeps_the_leaf_that_it_interrupted() {
    let mut process = Process::new();
    let callers @ [leaf, in_outer, in_start] = process.at(["leaf", "in_outer", "in_start"]);
    let [trampoline, before_call, after_call] = process.at(["trampoline", "before_call", "after_call"]);
    let words = [(552, in_outer), (560, STACK + 5000), (568, leaf), (592, 0x210_4650_8001), (5008, in_start)];
    for (pc, frames) in [(leaf, 2), (trampoline, 1), (before_call, 1), (after_call, 1)] {
        assert_eq!(process.walk(pc, trampoline, &words).unwrap()[frames..], callers, "{pc:x}");
    }
    // The same address starts the next function.
    assert_eq!(process.walk(after_call, in_outer, &[(8, in_start)]), Some(vec![after_call, in_outer, in_start]));
}

#[test]
fn stubs_are_named_and_mapping_symbols_are_not() {
    let source = "int puts(const char *); int main(void) { return puts(0) + 1; }";
    let script =
        "gcc -o plain a.c; gcc -fuse-ld=lld -o lld a.c; gcc -no-pie -Wl,-z,force-bti,-z,pac-plt -o guarded a.c";
    let build = cross_build("a.c", source, script);
    for file in ["plain", "lld", "guarded"] {
        let (binary, mut symbolizer) = (build.open(file), build.symbolizer(file));
        let name = |address| symbolizer.lookup(address).symbols.first().map(|symbol| symbol.function.to_string());
        let names = Vec::from_iter(code_addresses(&binary).step_by(4).filter_map(name));
        assert!(names.iter().all(|name| !name.starts_with('$')), "{names:?}");
        let count = names.iter().filter(|name| *name == "puts@plt").count();
        assert_eq!(count, if file == "guarded" { 6 } else { 4 }, "{file}: {names:?}");
    }
}
