//! Offers a frame to the process's virtual machine, and applies its answer to the registers.

use super::{CodeMap, FRAME_LIMIT, Turn, Walker};
use crate::arch::Processor;
use crate::binary::unwind::frame_address::FrameAddress;
use crate::binary::unwind::registers::{Memory, Slot, Word};
use crate::binary::unwind::stop::Stop;
use crate::binary::unwind::vm_frames::{Caller, FramePointer, VmFrame};

struct Reached<'a, 'b, M> {
    walker: &'a mut Walker<'b, M>,
    address: FrameAddress,
}

impl<M: Memory> VmFrame for Reached<'_, '_, M> {
    fn processor(&self) -> &'static Processor {
        self.walker.registers.processor()
    }

    fn address(&self) -> FrameAddress {
        self.address
    }

    fn register(&mut self, number: u8) -> Result<u64, Stop> {
        self.walker.value(number)
    }

    fn word(&mut self, address: u64) -> Result<u64, Stop> {
        self.walker.memory.read(address, Word::Other).ok_or(Stop::MemoryMissing)
    }

    fn return_address(&mut self, slot: u64) -> Result<u64, Stop> {
        let signed = self.walker.memory.read(slot, Word::ReturnAddress).ok_or(Stop::MemoryMissing)?;
        Ok(signed & self.walker.convention.code_address_mask)
    }

    fn push(&mut self, name: u32) {
        if self.walker.walk.frames.len() < FRAME_LIMIT {
            self.walker.walk.frames.push(FrameAddress::Named(name));
        }
    }

    fn notes(&mut self) -> &mut [u64; 4] {
        &mut self.walker.vm_notes
    }
}

impl<M: Memory> Walker<'_, M> {
    #[inline(never)]
    pub(super) fn offer_to_vm(&mut self, address: FrameAddress, code: &mut impl CodeMap) -> Result<Turn, Stop> {
        let depth = self.walk.frames.len();
        if depth >= FRAME_LIMIT {
            return Err(Stop::TooDeep);
        }
        let caller = code.step_vm(&mut Reached { walker: self, address });
        let is_named = self.walk.frames.len() > depth;
        if caller == Ok(Caller::ByNativeRule) {
            return Ok(Turn::Declined { is_named });
        }
        self.walk.frames.extend((!is_named).then_some(address));
        if caller == Ok(Caller::ByFramePointer) {
            return self.follow_frame_pointer(false).map(Turn::Stepped);
        }
        let Caller::At { return_address, stack_pointer, frame_pointer } = caller? else { return Err(Stop::NoRule) };
        // Only an interrupted function can have its return address in a register, and nothing on the stack.
        let least_size = u64::from(matches!(address, FrameAddress::Return(_)));
        if stack_pointer < self.value(self.convention.stack_pointer)?.saturating_add(least_size) {
            return Err(Stop::NoProgress);
        }
        let (slots, convention) = (&mut self.registers.slots, self.convention);
        let frame_pointer = match frame_pointer {
            FramePointer::Unchanged => slots[usize::from(convention.frame_pointer)],
            FramePointer::SavedAt(address) => Slot::At(address),
        };
        slots[..convention.register_count.into()].fill(Slot::Unknown(Stop::RegisterMissing));
        slots[usize::from(convention.frame_pointer)] = frame_pointer;
        slots[usize::from(convention.stack_pointer)] = Slot::Value(stack_pointer);
        slots[usize::from(convention.instruction_pointer)] = Slot::Value(return_address);
        self.has_only_bound = false;
        Ok(Turn::Stepped(FrameAddress::Return(return_address)))
    }
}
