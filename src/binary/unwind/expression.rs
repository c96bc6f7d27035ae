//! The DWARF expressions that unwind rules use, evaluated without allocating.

use gimli::{Encoding, EndianSlice, Format, LittleEndian, Operation};

use super::registers::{LazyRegisters, Memory, Word};
use super::stop::Stop;
use crate::arch::rule::Expression;
use crate::binary::frame_tables::Slice;

const ENCODING: Encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
/// An expression can branch backwards, so a damaged one could run for ever.
const STEP_LIMIT: usize = 256;

/// Runs the expression and returns the top of its stack. `cfa` is put on the stack first, except for the expression
/// that computes the CFA itself.
pub fn evaluate(
    expression: &Expression,
    cfa: Option<u64>,
    registers: &mut LazyRegisters<'_>,
    memory: &mut impl Memory,
) -> Result<u64, Stop> {
    let mut stack = Stack::default();
    if let Some(cfa) = cfa {
        stack.push(cfa)?;
    }
    let mut rest = EndianSlice::new(expression.bytes(), LittleEndian);
    for _ in 0..STEP_LIMIT {
        if rest.is_empty() {
            return stack.pop();
        }
        match Operation::parse(&mut rest, ENCODING).map_err(|_| Stop::NoRule)? {
            Operation::RegisterOffset { register, offset, .. } => {
                let value = registers.value(register.0.into(), Word::Other, memory)?;
                stack.push(value.wrapping_add_signed(offset))?;
            }
            Operation::Deref { size: size @ 1..=8, space: false, .. } => {
                let word = memory.read(stack.pop()?, Word::Other).ok_or(Stop::MemoryMissing)?;
                stack.push(word & u64::MAX >> (64 - 8 * size))?;
            }
            Operation::Skip { target } => rest = jump(expression, rest, target)?,
            Operation::Bra { target } => {
                if stack.pop()? != 0 {
                    rest = jump(expression, rest, target)?;
                }
            }
            operation => stack.apply(&operation)?,
        }
    }
    Err(Stop::NoRule)
}

/// The rest of the expression after a branch, whose `distance` counts from the start of `rest`.
fn jump<'a>(expression: &'a Expression, rest: Slice<'_>, distance: i16) -> Result<Slice<'a>, Stop> {
    let target = (expression.bytes().len() - rest.len()).checked_add_signed(distance.into());
    let bytes = target.and_then(|target| expression.bytes().get(target..)).ok_or(Stop::NoRule)?;
    Ok(EndianSlice::new(bytes, LittleEndian))
}

/// The stack of values on which an expression computes.
#[derive(Default)]
struct Stack {
    values: [u64; 16],
    depth: usize,
}

impl Stack {
    fn push(&mut self, value: u64) -> Result<(), Stop> {
        *self.values.get_mut(self.depth).ok_or(Stop::NoRule)? = value;
        self.depth += 1;
        Ok(())
    }

    fn pop(&mut self) -> Result<u64, Stop> {
        self.depth = self.depth.checked_sub(1).ok_or(Stop::NoRule)?;
        Ok(self.values[self.depth])
    }

    fn top(&mut self, count: usize) -> Result<&mut [u64], Stop> {
        let start = self.depth.checked_sub(count).ok_or(Stop::NoRule)?;
        Ok(&mut self.values[start..self.depth])
    }

    /// Runs an operation that needs nothing but this stack.
    fn apply(&mut self, operation: &Operation<Slice<'_>>) -> Result<(), Stop> {
        let value = match *operation {
            Operation::Nop => return Ok(()),
            Operation::Drop => return self.pop().map(drop),
            Operation::Swap => return self.top(2).map(|top| top.rotate_right(1)),
            Operation::Rot => return self.top(3).map(|top| top.rotate_right(1)),
            Operation::Pick { index } => self.top(usize::from(index) + 1)?[0],
            Operation::UnsignedConstant { value } => value,
            Operation::SignedConstant { value } => value as u64,
            Operation::PlusConstant { value } => self.pop()?.wrapping_add(value),
            Operation::Abs => (self.pop()? as i64).unsigned_abs(),
            Operation::Neg => self.pop()?.wrapping_neg(),
            Operation::Not => !self.pop()?,
            _ => {
                let (right, left) = (self.pop()?, self.pop()?);
                combine(operation, left, right).ok_or(Stop::NoRule)?
            }
        };
        self.push(value)
    }
}

/// The result of an operation on two values. `None` for any other operation, and for a division by zero.
fn combine(operation: &Operation<Slice<'_>>, left: u64, right: u64) -> Option<u64> {
    let order = (left as i64).cmp(&(right as i64));
    let shift = right.min(64) as u32;
    Some(match operation {
        Operation::And => left & right,
        Operation::Or => left | right,
        Operation::Xor => left ^ right,
        Operation::Plus => left.wrapping_add(right),
        Operation::Minus => left.wrapping_sub(right),
        Operation::Mul => left.wrapping_mul(right),
        Operation::Div => (left as i64).checked_div(right as i64)? as u64,
        Operation::Mod => left.checked_rem(right)?,
        Operation::Shl => left.unbounded_shl(shift),
        Operation::Shr => left.unbounded_shr(shift),
        Operation::Shra => (left as i64).unbounded_shr(shift) as u64,
        Operation::Eq => order.is_eq().into(),
        Operation::Ne => order.is_ne().into(),
        Operation::Lt => order.is_lt().into(),
        Operation::Le => order.is_le().into(),
        Operation::Gt => order.is_gt().into(),
        Operation::Ge => order.is_ge().into(),
        _ => return None,
    })
}
