//! Machine code as text.

use crate::binary::Binary;
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use std::ops::Range;

/// Far above any real function.
const SIZE_LIMIT: u64 = 4 << 20;

pub struct Disassembled {
    pub range: Range<u64>,
    pub text: String,
    /// Where a direct call or jump goes.
    pub target: Option<u64>,
}

/// `None` if the file is for another processor, or does not hold these addresses.
pub fn disassemble(binary: &Binary, range: Range<u64>) -> Option<Vec<Disassembled>> {
    let size = range.end.checked_sub(range.start).filter(|_| binary.is_native)?;
    let bytes = binary.read_loaded(range.start, size.min(SIZE_LIMIT))?;
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    let instructions = Decoder::with_ip(64, &bytes, range.start, DecoderOptions::NONE).into_iter().map(|instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        let target = Some(instruction.near_branch_target()).filter(|&target| target != 0);
        Disassembled { range: instruction.ip()..instruction.next_ip(), text, target }
    });
    Some(instructions.collect())
}
