//! The entry point for a JVM's memory.

use crate::arch::{Registers, processors};
use crate::binary::{Caller, Code, CodeMap, FrameAddress, Stop, VmFrame, Walk, unwind};
use crate::runtimes::hotspot::{Exports, Library};
use crate::runtimes::vm::{Kind, LiveMemory, Moment, Names, Target, Vm, VmProcess, Whereabouts};
use anyhow::{Context, Result, ensure};
use std::rc::Rc;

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

/// `data` is a process's memory from address zero. It begins with the exported variables, and then a thread's
/// instruction, stack and frame pointers. It is accepted if that thread is in three Java methods.
pub fn memory(data: &[u8]) -> Result<()> {
    let mut library = Library::default();
    for (name, address) in Exports::NEEDED.split(' ').zip((0..).step_by(8)) {
        library.note_symbol(format!("gHotSpotVM{name}").as_bytes(), address);
    }
    let words = Vec::from_iter(data.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).skip(16).take(64));
    let values = words.get(..Registers::CAPACITY).context("no registers")?;
    let (library, mut most_methods) = (Rc::new(library), 0);
    for processor in processors() {
        let (names, problems) = (&mut Names::default(), &mut Vec::new());
        let target = &mut Target { memory: &Image(data), pid: 1, moment: Moment::default(), names, problems };
        let (mut jvm, mut walk) = (library.clone().in_process(0), Walk::default());
        jvm.turnover(target);
        let (mut registers, frames) = (Registers::from_values(processor, values), processor.frames);
        for (number, &value) in
            [frames.instruction_pointer, frames.stack_pointer, frames.frame_pointer].iter().zip(values)
        {
            registers.set(*number, value);
        }
        let mut stack = |address: u64| data.get(address as usize..)?.first_chunk().copied().map(u64::from_le_bytes);
        unwind(&registers, &mut AllGenerated(&mut *jvm, target), &mut stack, &mut walk);
        let is_java = |frame: &&FrameAddress| matches!(frame, FrameAddress::Named(name) if names.place(*name).0.kind == Kind::Java);
        most_methods = most_methods.max(walk.frames.iter().filter(is_java).count());
    }
    ensure!(most_methods == 3);
    Ok(())
}
