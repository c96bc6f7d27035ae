//! Walks through hand-made unwind tables and stacks.

use proptest::collection::vec;
use proptest::prelude::*;

use super::fixture::*;
use crate::binary::FrameAddress::{Instruction, Return};
use crate::binary::{Stop, Word};

const CALLEE_SAVED: [u8; 6] = [RBX, RBP, 12, 13, 14, 15];

#[derive(Clone, Debug)]
struct Shape {
    pushed: Vec<u8>,
    /// Which pushed register holds the frame's base, if any does.
    base: usize,
    local_words: u64,
}

fn shapes() -> impl Strategy<Value = Vec<Shape>> {
    let pushed = proptest::sample::subsequence(&CALLEE_SAVED, 0..=6).prop_shuffle();
    vec(
        (pushed, 0..8usize, 0..200u64).prop_map(|(pushed, base, local_words)| Shape { pushed, base, local_words }),
        1..40,
    )
}

/// A chain of calls, run forwards as a CPU would.
struct Chain {
    process: Process,
    registers: Vec<(u8, u64)>,
    words: Vec<(u64, u64)>,
    expected: Outcome,
}

fn run_chain(shapes: &[Shape]) -> Chain {
    let mut image = Image::default();
    let mut values: [u64; 17] = std::array::from_fn(|number| 0xdead_0000 + number as u64);
    let (mut sp, mut ip) = (STACK, image.function(&cfi::ROOT));
    let (mut words, mut frames, mut reads) = (Vec::new(), Vec::new(), Vec::new());
    // For each register that holds a live frame base, the place for its read in `reads`.
    let mut holds_base = [None::<usize>; 17];
    for shape in shapes {
        let cfa = sp;
        words.push((cfa - 8, ip));
        frames.push(Return(ip));
        reads.push(Some((cfa - 8, Word::ReturnAddress)));
        let mut instructions = Vec::new();
        for (&register, depth) in shape.pushed.iter().zip(2u8..) {
            let (number, address) = (usize::from(register), cfa - 8 * u64::from(depth));
            words.push((address, values[number]));
            if let Some(place) = holds_base[number].take() {
                reads[place] = Some((address, Word::Other));
            }
            values[number] = address ^ 0xbad;
            instructions.extend(cfi::saved(register, depth));
        }
        sp = cfa - 8 * (1 + shape.pushed.len() as u64 + shape.local_words);
        if let Some(&base) = shape.pushed.get(shape.base) {
            values[usize::from(base)] = cfa - 16;
            holds_base[usize::from(base)] = Some(reads.len());
            reads.push(None);
            instructions.extend(cfi::cfa(base, 16));
        } else {
            instructions.extend(cfi::cfa(RSP, cfa - sp));
        }
        ip = image.function(&instructions);
    }
    frames.push(Instruction(ip));
    frames.reverse();
    (values[usize::from(RSP)], values[usize::from(RIP)]) = (sp, ip);
    let live_bases = (0..17).filter(|&number| holds_base[number].is_some()).map(|number| 1 << number);
    let used_registers = live_bases.sum::<u64>() | 1 << RSP | 1 << RIP;
    let expected =
        Outcome { stop: Stop::Root, frames, used_registers, reads: reads.into_iter().rev().flatten().collect() };
    Chain { process: image.load(), registers: (0..).zip(values).collect(), words, expected }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_walk_finds_every_frame_and_touches_only_what_decides_it(shapes in shapes()) {
        let Chain { mut process, mut registers, mut words, expected } = run_chain(&shapes);
        prop_assert_eq!(&process.walk(&registers, &words), &expected);

        registers.retain(|(number, _)| expected.used_registers & 1 << number != 0);
        words.retain(|(address, _)| expected.reads.iter().any(|(read, _)| read == address));
        prop_assert_eq!(&process.walk(&registers, &words), &expected);
    }

    #[test]
    fn a_cut_stack_gives_its_inner_frames_and_says_so(shapes in shapes(), cut: prop::sample::Index) {
        let Chain { mut process, registers, mut words, expected } = run_chain(&shapes);
        let (limit, _) = *cut.get(&expected.reads);
        words.retain(|&(address, _)| address < limit);
        let outcome = process.walk(&registers, &words);
        prop_assert_eq!(outcome.stop, Stop::MemoryMissing);
        prop_assert!(expected.frames.starts_with(&outcome.frames));
    }

    #[test]
    fn random_rules_over_a_random_stack_end_with_a_reason(
        programs in vec((0..3, vec(any::<u8>(), 0..12)), 4),
        picks in vec((0..4usize, 0..64u64, any::<u64>()), 81),
    ) {
        let mut image = Image::default();
        let functions: Vec<u64> = programs.iter().map(|(kind, bytes)| match kind {
            0 => image.function(bytes),
            1 => image.function(&cfi::cfa_expression(&[&[0x77, 8, 0x76, 0], &bytes[..]].concat())),
            _ => image.signal_trampoline(&cfi::saved_at_expression(RSP, bytes)),
        }).collect();
        let mut values = picks.iter().map(|&(kind, small, large)| {
            [functions[small as usize % 4], STACK + 8 * small, JIT + small, large][kind]
        });
        let words: Vec<_> = (STACK..).step_by(8).take(64).zip(&mut values).collect();
        let registers: Vec<_> = (0..).zip(values).chain([(RSP, STACK), (RIP, functions[0])]).collect();
        let outcome = image.load().walk(&registers, &words);
        prop_assert_eq!(outcome.frames[0], Instruction(functions[0]));
        prop_assert_ne!(outcome.stop, Stop::TooDeep);
    }
}

#[test]
fn a_register_that_an_epilogue_popped_takes_its_live_value() {
    let mut image = Image::default();
    let (leaf, caller, root) =
        (image.function(&cfi::saved(RBP, 2)), image.function(&cfi::cfa(RBP, 16)), image.function(&cfi::ROOT));
    let words = [(STACK, caller), (STACK + 72, root)];
    let outcome = image.load().walk(&[(RIP, leaf), (RSP, STACK), (RBP, STACK + 64)], &words);
    assert_eq!(outcome.summary(), (Stop::Root, vec![leaf, caller, root]));
    assert_eq!(outcome.used_registers, 1 << RIP | 1 << RSP | 1 << RBP);
    assert_eq!(image.load().walk(&[(RIP, leaf), (RSP, STACK)], &words).stop, Stop::RegisterMissing);
}

#[test]
fn vfork_keeps_its_return_address_in_a_register() {
    let mut image = Image::default();
    let vfork = image.function(&[&cfi::cfa(RSP, 0)[..], &[0x09, RIP, RDI]].concat());
    let root = image.function(&cfi::ROOT);
    let outcome = image.load().walk(&[(RIP, vfork), (RSP, STACK), (RDI, root)], &[]);
    assert_eq!(outcome.summary(), (Stop::Root, vec![vfork, root]));
    assert_eq!(image.load().walk(&[(RIP, vfork), (RSP, STACK), (RDI, vfork)], &[]).stop, Stop::NoProgress);
}

#[test]
fn a_signal_frame_leads_to_an_instruction_on_another_stack() {
    let mut image = Image::default();
    let handler = image.function(&[]);
    let rules = [cfi::cfa_expression(&[0x77, 16, 0x06]), cfi::saved_at_expression(RIP, &[0x77, 24])];
    let trampoline = image.signal_trampoline(&rules.concat());
    // Interrupted at its first byte, so that subtracting 1 would find the trampoline again.
    let interrupted = image.function(&[]) - 8;
    let root = image.function(&cfi::ROOT);
    let lower = STACK - 0x10_0000;
    let words = [(STACK, trampoline), (STACK + 24, lower), (STACK + 32, interrupted), (lower, root)];
    let outcome = image.load().walk(&[(RIP, handler), (RSP, STACK)], &words);
    assert_eq!(outcome.frames, [Instruction(handler), Instruction(trampoline), Instruction(interrupted), Return(root)]);
    assert_eq!(outcome.stop, Stop::Root);
}

#[test]
fn the_linkers_plt_expression_depends_on_the_instruction() {
    let mut image = Image::default();
    let stub = image.function(&cfi::cfa_expression(&[0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22])) - 8;
    let root = image.function(&cfi::ROOT);
    for (ip, slot) in [(stub + 6, STACK), (stub + 11, STACK + 8)] {
        assert_eq!(
            image.load().walk(&[(RIP, ip), (RSP, STACK)], &[(slot, root)]).summary(),
            (Stop::Root, vec![ip, root])
        );
    }
}

#[test]
fn an_expression_that_loops_is_no_rule() {
    let mut image = Image::default();
    let leaf = image.function(&cfi::cfa_expression(&[0x2f, 0xfd, 0xff]));
    assert_eq!(image.load().walk(&[(RIP, leaf), (RSP, STACK)], &[]).stop, Stop::NoRule);
}

#[test]
fn generated_code_is_crossed_by_plausible_frame_pointers_only() {
    let mut image = Image::default();
    let root = image.function(&cfi::ROOT);
    let walk = |rbp, outer_rbp, outer_return| {
        let words = [(STACK + 16, outer_rbp), (STACK + 24, JIT + 9), (STACK + 72, outer_return)];
        image.load().walk(&[(RIP, JIT), (RSP, STACK), (RBP, rbp)], &words).summary()
    };
    assert_eq!(walk(STACK + 16, STACK + 64, root), (Stop::Root, vec![JIT, JIT + 9, root]));
    assert_eq!(walk(STACK + 16, 0, root), (Stop::Root, vec![JIT, JIT + 9]));
    assert_eq!(walk(STACK + 16, STACK + 64, 0x1234), (Stop::UnmappedCode, vec![JIT, JIT + 9]));
    assert_eq!(walk(STACK + 16, STACK + 16, root), (Stop::NoRule, vec![JIT, JIT + 9]));
    assert_eq!(walk(0, 0, root), (Stop::NoRule, vec![JIT]));
}

#[test]
fn a_zero_return_address_is_a_root_and_depth_is_limited() {
    let mut image = Image::default();
    let function = image.function(&[]);
    let registers = [(RIP, function), (RSP, STACK)];
    assert_eq!(image.load().walk(&registers, &[(STACK, 0)]).summary(), (Stop::Root, vec![function]));
    let endless: Vec<_> = (0..70_000).map(|index| (STACK + 8 * index, function)).collect();
    let outcome = image.load().walk(&registers, &endless);
    assert_eq!((outcome.stop, outcome.frames.len()), (Stop::TooDeep, 65_536));
}
