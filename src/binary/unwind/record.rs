//! Finds a frame's stack pointer after a step by the frame pointer, on a processor where that step does not tell it.

use crate::arch::FrameConvention;
use crate::arch::rule::{Cfa, Saved, Step};

/// How far above its stack pointer a frame has its record, if its step goes by the stack pointer and shows one.
pub fn distance_to_record(step: &Step, convention: &FrameConvention) -> Option<u64> {
    let (&Cfa::Register { number, offset: size }, &Saved::AtCfa(return_address)) = (&step.cfa, &step.return_address)
    else {
        return None;
    };
    let record = return_address.checked_sub(convention.record_return_address.into())?;
    let has_record = step.saved.contains(&(convention.frame_pointer, Saved::AtCfa(record)));
    u64::try_from(size.checked_add(record)?).ok().filter(|_| has_record && number == convention.stack_pointer)
}
