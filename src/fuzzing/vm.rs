//! Walks a stack in the memory of a virtual machine, for the entry point of each.

use crate::arch::{Processor, Registers};
use crate::binary::{Caller, Code, CodeMap, FrameAddress, Stop, VmFrame, Walk, unwind};
use crate::runtimes::vm::{Kind, LiveMemory, Moment, Names, Target, VmProcess, Whereabouts};
use anyhow::{Context, Result};

struct Image<'a>(&'a [u8]);

impl LiveMemory for Image<'_> {
    fn read_parts(&self, _: u32, parts: &[(u64, usize)], buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        for &(address, len) in parts {
            let rest = self.0.get(address as usize..).unwrap_or_default();
            let got = len.min(rest.len());
            buffer[filled..][..got].copy_from_slice(&rest[..got]);
            filled += got;
            if got < len {
                break;
            }
        }
        filled
    }

    fn has_ended(&self, _: u32) -> bool {
        false
    }

    fn now(&self) -> u64 {
        0
    }
}

struct AllGenerated<'a, 'b>(&'a mut dyn VmProcess, &'a mut Target<'b>);

impl CodeMap for AllGenerated<'_, '_> {
    fn locate(&mut self, _: u64) -> Code<'_> {
        Code::NoTable
    }

    fn has_vm(&self) -> bool {
        true
    }

    fn step_vm(&mut self, frame: &mut dyn VmFrame) -> Result<Caller, Stop> {
        self.0.step(frame, Whereabouts::Generated, self.1)
    }
}

/// How many frames of that kind a thread has. `data` is its process's memory from address zero. The thread's
/// instruction, stack and frame pointers are there, after that many words.
pub fn functions_on_stack(
    processor: &'static Processor,
    vm: &mut dyn VmProcess,
    data: &[u8],
    words_before: usize,
    kind: Kind,
) -> Result<usize> {
    let words = data.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).skip(words_before);
    let words = Vec::from_iter(words.take(Registers::CAPACITY));
    let values = words.get(..Registers::CAPACITY).context("no registers")?;
    let (names, problems, mut walk) = (&mut Names::default(), &mut Vec::new(), Walk::default());
    let target = &mut Target { memory: &Image(data), pid: 1, moment: Moment::default(), names, problems };
    vm.turnover(target);
    let (mut registers, frames) = (Registers::from_values(processor, values), processor.frames);
    for (number, &value) in [frames.instruction_pointer, frames.stack_pointer, frames.frame_pointer].iter().zip(values)
    {
        registers.set(*number, value);
    }
    let mut stack = |address: u64| data.get(address as usize..)?.first_chunk().copied().map(u64::from_le_bytes);
    unwind(&registers, &mut AllGenerated(vm, target), &mut stack, &mut walk);
    let is_wanted =
        |frame: &&FrameAddress| matches!(frame, FrameAddress::Named(name) if names.place(*name).0.kind == kind);
    Ok(walk.frames.iter().filter(is_wanted).count())
}
