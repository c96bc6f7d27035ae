//! The DWARF expressions that unwind rules use, evaluated without allocating.

use gimli::{Encoding, EndianSlice, Format, LittleEndian, Operation};

use super::frame_section::Slice;
use super::registers::{LazyRegisters, Memory, Word};
use super::unwind::Stop;

const ENCODING: Encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
const LENGTH_LIMIT: usize = 256;
/// Expressions can branch backwards.
const STEP_LIMIT: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expression(Box<[u8]>);

impl Expression {
    pub fn new(bytes: &[u8]) -> Option<Expression> {
        (bytes.len() <= LENGTH_LIMIT).then(|| Expression(bytes.into()))
    }

    /// The value of `register` plus `offset`.
    pub fn register_offset(register: u8, offset: u8) -> Expression {
        Expression([gimli::DW_OP_breg0.0 + register, offset | 0x80, offset >> 7].into())
    }

    /// `cfa` starts on the stack, except in the expression that computes it.
    pub fn evaluate(
        &self,
        cfa: Option<u64>,
        registers: &mut LazyRegisters<'_>,
        memory: &mut impl Memory,
    ) -> Result<u64, Stop> {
        let mut stack = Stack::default();
        if let Some(cfa) = cfa {
            stack.push(cfa)?;
        }
        let mut rest = EndianSlice::new(&self.0, LittleEndian);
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
                Operation::Skip { target } => rest = self.jump(rest, target)?,
                Operation::Bra { target } => {
                    if stack.pop()? != 0 {
                        rest = self.jump(rest, target)?;
                    }
                }
                operation => stack.apply(&operation)?,
            }
        }
        Err(Stop::NoRule)
    }

    fn jump(&self, rest: Slice<'_>, distance: i16) -> Result<Slice<'_>, Stop> {
        let target = (self.0.len() - rest.len()).checked_add_signed(distance.into());
        let bytes = target.and_then(|target| self.0.get(target..)).ok_or(Stop::NoRule)?;
        Ok(EndianSlice::new(bytes, LittleEndian))
    }
}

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
