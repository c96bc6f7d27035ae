//! Machine code as text.

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

use super::mode::Mode;
use crate::arch::code::Disassembled;

/// In Intel's syntax, with numbers as `0x1f`.
pub fn disassemble(mode: Mode, code: &[u8], address: u64) -> Vec<Disassembled> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    let instructions =
        Decoder::with_ip(mode.bits(), code, address, DecoderOptions::NONE).into_iter().map(|instruction| {
            let mut text = String::new();
            formatter.format(&instruction, &mut text);
            let target = Some(instruction.near_branch_target()).filter(|&target| target != 0);
            Disassembled { range: instruction.ip()..instruction.next_ip(), text, target }
        });
    instructions.collect()
}
