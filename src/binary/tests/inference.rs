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
