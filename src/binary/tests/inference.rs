//! Holds inference against the unwind entries of libraries that have them, at every instruction.

use std::process::Command;

use crate::arch::rule::{Cfa, Rule, Saved, Step};
use crate::arch::x86_64::registers::FRAME_POINTER;
use crate::arch::x86_64::{PROCESSOR, instruction_addresses};
use crate::binary::open_binary;

#[derive(Default, Debug)]
struct Counts {
    same: usize,
    /// The two go by different registers, so they cannot be compared.
    other_register: usize,
    not_inferred: usize,
    different: usize,
}

fn frame_pointer(step: &Step) -> Option<&Saved> {
    step.saved.iter().find(|(number, _)| *number == FRAME_POINTER).map(|(_, saved)| saved)
}

/// Compilers are late to note that a register was saved or restored, and until then both places hold it.
fn agree(inferred: &Step, stated: &Step) -> bool {
    let same_slot = match (frame_pointer(inferred), frame_pointer(stated)) {
        (Some(Saved::AtCfa(ours)), Some(Saved::AtCfa(theirs))) => ours == theirs,
        _ => true,
    };
    inferred.cfa == stated.cfa && inferred.return_address == stated.return_address && same_slot
}

fn compare(library: &str) -> Counts {
    let path = Command::new("cc").arg(format!("-print-file-name={library}")).output().unwrap().stdout;
    let binary = open_binary(String::from_utf8(path).unwrap().trim().as_ref()).unwrap();
    let text = binary.section(".text").unwrap();
    let (mut inference, mut context, mut counts) =
        (PROCESSOR.instructions.new_inference(), Box::default(), Counts::default());
    let code = binary.read_section(text).unwrap();
    for address in instruction_addresses(&code, text.address) {
        let Some(Rule::Step(stated)) = binary.eh_frame().unwrap().rule(address, &PROCESSOR.frames, &mut context) else {
            continue;
        };
        let register = |step: &Step| if let Cfa::Register { number, .. } = step.cfa { Some(number) } else { None };
        *match inference.rule(&binary, text.address..text.address + text.size, address) {
            None => &mut counts.not_inferred,
            Some(Rule::Step(step)) if agree(&step, &stated) => &mut counts.same,
            Some(Rule::Step(step)) if register(&step).is_none() || register(&step) != register(&stated) => {
                &mut counts.other_register
            }
            Some(_) => &mut counts.different,
        } += 1;
    }
    counts
}

#[test]
fn inferred_frames_are_those_that_the_c_library_states() {
    let counts = compare("libc.so.6");
    assert!(counts.same > 100_000, "{counts:?}");
    assert!(counts.different * 500 < counts.same, "{counts:?}");
    assert!((counts.not_inferred + counts.other_register) * 100 < counts.same, "{counts:?}");
}

/// Only at calls, which is where all frames but the innermost are.
#[test]
fn inferred_32_bit_frames_are_those_that_the_c_library_states() {
    let path = Command::new("cc").args(["-m32", "-print-file-name=libc.so.6"]).output().unwrap().stdout;
    let binary = open_binary(String::from_utf8(path).unwrap().trim().as_ref()).filter(|it| !it.is_64_bit());
    let Some(binary) = binary else {
        return assert!(std::env::var_os("WALLPROF_TEST_STRICT").is_none(), "there is no 32-bit C library");
    };
    let (processor, text) = (binary.processor.unwrap(), binary.section_range(".text").unwrap());
    let (mut inference, mut context, mut counts) =
        (processor.instructions.new_inference(), Box::default(), Counts::default());
    for call in binary.disassemble(text.clone()).unwrap().iter().filter(|it| it.text.starts_with("call")) {
        let address = call.range.end - 1;
        let Some(Rule::Step(stated)) = binary.eh_frame().unwrap().rule(address, &processor.frames, &mut context) else {
            continue;
        };
        let register = |step: &Step| if let Cfa::Register { number, .. } = step.cfa { Some(number) } else { None };
        *match inference.rule(&binary, text.clone(), address) {
            None => &mut counts.not_inferred,
            Some(Rule::Step(step)) if step.cfa == stated.cfa => &mut counts.same,
            Some(Rule::Step(step)) if register(&step) != register(&stated) => &mut counts.other_register,
            Some(_) => &mut counts.different,
        } += 1;
    }
    assert!(counts.same > 10_000, "{counts:?}");
    assert!((counts.different + counts.not_inferred + counts.other_register) * 30 < counts.same, "{counts:?}");
}
