//! No code may make these readers panic, or have a probe put where the kernel cannot be trusted.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::Instructions;
use super::instruction::Instruction;
use super::probing::is_safe;
use crate::arch::code::{Executable, InstructionSet};
use crate::arch::{GoFrame, GoRole, Part, Parts};

/// One function, which is all of its file.
struct Function {
    start: u64,
    code: Vec<u8>,
}

impl Executable for Function {
    fn read_loaded(&self, address: u64, limit: u64) -> Option<Vec<u8>> {
        let rest = self.code.get(address.checked_sub(self.start)? as usize..)?;
        Some(rest[..rest.len().min(limit as usize)].into())
    }

    fn entry_point(&self) -> u64 {
        0
    }

    fn plt_section_start(&self, _: u64) -> Option<u64> {
        None
    }
}

impl Parts for Function {
    fn part_at(&self, _: u64) -> Option<Part> {
        let range = self.start..self.start + self.code.len() as u64;
        Some(Part { range, has_handlers: false, has_unwind_entry: true })
    }

    fn has_frame_at(&self, address: u64) -> bool {
        self.frame_size_at(address) != Some(0)
    }

    fn frame_size_at(&self, address: u64) -> Option<i64> {
        Some((address & 16) as i64)
    }
}

/// Random words seldom jump nearby or touch the stack, so most are such instructions with a few bits changed.
fn word() -> impl Strategy<Value = u32> {
    const COMMON: [u32; 16] = [
        0xa9bf7bfd, 0xa8c17bfd, 0xf81e0ffe, 0x910003fd, 0x9100001f, 0xcb3b63ff, 0xaa1e03e3, 0xf940087c, 0x10000040,
        0x54000049, 0x17fffffe, 0x94000400, 0xd61f0000, 0xd65f03c0, 0xd65f0bff, 0xd4000001,
    ];
    let changed = (proptest::sample::select(&COMMON), 0..64u32).prop_map(|(word, bit)| word ^ (1u64 << bit) as u32);
    prop_oneof![1 => any::<u32>(), 4 => changed]
}

proptest! {
    #[test]
    fn any_code_is_read_safely(
        words in proptest::collection::vec(word(), 1..24),
        start in proptest::sample::select(&[0, 0x1000, 0x1002, u64::MAX - 99]),
        size in proptest::sample::select(&[i32::MIN, -16, 0, 32, i32::MAX]),
    ) {
        use GoRole::{CallsC, Clone, Injected, MoreStack, MovesStack, Ordinary, SystemStack};
        let file = Function { start, code: words.iter().flat_map(|word| word.to_le_bytes()).collect() };
        let range = start..start + file.code.len() as u64;
        prop_assert_eq!(Instructions.disassemble(&file.code, start).len(), words.len());
        Instructions.references(&file.code, start, &BTreeSet::from([start]));
        Instructions.go_entry(&file, range.clone());
        let mut probed = Vec::from_iter(range.clone().filter(|&at| Instructions.return_site(&file, &file, at).is_some()));
        if let Ok(found) = Instructions.boundaries(&file, &file, start) {
            probed.extend(found.exits.iter().map(|exit| exit.0).chain([found.entry]));
        }
        prop_assert!(probed.into_iter().all(|at| Instruction::at(&file, at).is_some_and(|it| is_safe(&it))));
        for role in [Ordinary, Injected, Clone, SystemStack, MoreStack, CallsC, MovesStack] {
            for address in range.clone().step_by(3) {
                let (is_call, is_assembly, system_stack) = (address % 4 == 3, address % 5 != 0, Some(start));
                let frame = GoFrame { role, function_start: start, is_assembly, address, is_call, size, system_stack };
                Instructions.go_rule(&file, &frame);
            }
        }
    }
}
