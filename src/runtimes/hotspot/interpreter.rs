//! The interpreter's code, which the JVM generates as it starts. It is a row of small pieces, called codelets.

use super::layout::Layout;
use super::tables::short_text;
use crate::arch::{Processor, StackEffect};
use crate::runtimes::vm::Target;
use std::ops::Range;

const LARGEST: u64 = 4 << 20;
const MOST_CODELETS: usize = 2048;
/// A method's entry sets the frame pointer within this many bytes.
const LONGEST_ENTRY: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codelet {
    /// Calls of methods begin here. From this address on, the frame pointer is the method's own. Some intrinsics build
    /// no frame.
    Entry { framed_from: Option<u64> },
    /// Calls of methods return here.
    AfterCall,
    /// A bytecode that calls a method.
    Invoke,
    /// Any other. It may remove its frame, to return or to throw.
    Other,
}

#[derive(Default)]
pub struct Interpreter {
    pub range: Range<u64>,
    /// By their first address, in order.
    codelets: Vec<(u64, Codelet)>,
}

impl Interpreter {
    pub fn read(layout: &Layout, bias: u64, processor: &Processor, target: &Target) -> Option<Self> {
        let (the, queue) = (&layout.interpreter, layout.statics.interpreter_code.read(bias, target)?);
        let (start, len) = (the.buffer.read(queue, target)?, the.end.read(queue, target)?.min(LARGEST));
        let (range, bytes) = (start..start.checked_add(len)?, target.bytes(start, len as usize)?);
        let (mut codelets, mut rest) = (Vec::new(), &bytes[..]);
        while !rest.is_empty() && codelets.len() < MOST_CODELETS {
            let address = range.end - rest.len() as u64;
            let code = rest.split_off(..the.codelet_size.of(rest)? as usize)?;
            let codelet = match short_text(the.description.of(code)?, target).unwrap_or_default().as_str() {
                "return entry points" | "invoke return entry points" | "deoptimization entry points" => {
                    Codelet::AfterCall
                }
                text if text.starts_with("method entry point") => {
                    Codelet::Entry { framed_from: framed_from(code, address, processor) }
                }
                text if text.contains("invoke") => Codelet::Invoke,
                _ => Codelet::Other,
            };
            codelets.push((address, codelet));
        }
        Some(Self { range, codelets })
    }

    #[inline]
    pub fn codelet(&self, address: u64) -> Option<Codelet> {
        if !self.range.contains(&address) {
            return None;
        }
        Some(self.codelets[self.codelets.partition_point(|&(start, _)| start <= address).checked_sub(1)?].1)
    }
}

/// The address after the first instruction that sets the frame pointer. Where instructions begin is not known.
fn framed_from(code: &[u8], address: u64, processor: &Processor) -> Option<u64> {
    (0..code.len().min(LONGEST_ENTRY)).find_map(|offset| {
        let at = address + offset as u64;
        let (len, effect) = processor.instructions.stack_effect(&code[offset..], at)?;
        matches!(effect, StackEffect::SetFramePointer { .. }).then_some(at.wrapping_add(len))
    })
}
