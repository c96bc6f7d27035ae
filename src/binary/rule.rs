//! How to get from the frame at one address to its caller.

use gimli::{CfaRule, CommonInformationEntry, RegisterRule, UnwindExpression, UnwindTableRow};

use super::expression::Expression;
use super::frame_section::Slice;
use super::registers::Registers;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    Step(Step),
    /// The outermost frame.
    Root,
    /// Just after a `clone` system call: a root in the new thread, and this step in its parent.
    AfterClone(Step),
    FramePointer,
    Missing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub cfa: Cfa,
    pub return_address: Saved,
    /// Registers that are not listed keep their values; the stack pointer becomes the CFA.
    pub saved: Box<[(u8, Saved)]>,
    pub is_signal: bool,
}

/// The canonical frame address: the caller's stack pointer before the call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    Register { number: u8, offset: i64 },
    Expression(Expression),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    Lost,
    AtCfa(i64),
    IsCfa(i64),
    InRegister(u8),
    AtExpression(Expression),
    IsExpression(Expression),
}

impl Step {
    /// A frame whose CFA is `size` bytes above the stack pointer, just past the return address.
    pub fn fixed(size: i64, saved: Box<[(u8, Saved)]>) -> Step {
        Step {
            cfa: Cfa::Register { number: Registers::SP as u8, offset: size },
            return_address: Saved::AtCfa(-8),
            saved,
            is_signal: false,
        }
    }
}

impl Rule {
    /// Converts one row of a table; `section` holds the row's expressions.
    pub fn from_row(
        row: &UnwindTableRow<usize>,
        cie: &CommonInformationEntry<Slice<'_>>,
        section: &[u8],
    ) -> Option<Rule> {
        let return_column = cie.return_address_register();
        let return_address = match row.register(return_column) {
            None | Some(RegisterRule::Undefined) => return Some(Rule::Root),
            Some(rule) => convert(&rule, section),
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Register { number: tracked(*register)?, offset: *offset }
            }
            CfaRule::Expression(expression) => Cfa::Expression(copy(expression, section)?),
        };
        let saved = row
            .registers()
            .filter(|(register, rule)| *register != return_column && *rule != RegisterRule::SameValue)
            .filter_map(|(register, rule)| Some((tracked(*register)?, convert(rule, section))))
            .collect();
        Some(Rule::Step(Step { cfa, return_address, saved, is_signal: cie.is_signal_trampoline() }))
    }
}

fn tracked(register: gimli::Register) -> Option<u8> {
    (usize::from(register.0) < Registers::COUNT).then_some(register.0 as u8)
}

fn convert(rule: &RegisterRule<usize>, section: &[u8]) -> Saved {
    let saved = match rule {
        RegisterRule::Offset(offset) => Some(Saved::AtCfa(*offset)),
        RegisterRule::ValOffset(offset) => Some(Saved::IsCfa(*offset)),
        RegisterRule::Register(register) => tracked(*register).map(Saved::InRegister),
        RegisterRule::Expression(expression) => copy(expression, section).map(Saved::AtExpression),
        RegisterRule::ValExpression(expression) => copy(expression, section).map(Saved::IsExpression),
        _ => None,
    };
    saved.unwrap_or(Saved::Lost)
}

fn copy(expression: &UnwindExpression<usize>, section: &[u8]) -> Option<Expression> {
    Expression::new(section.get(expression.offset..)?.get(..expression.length)?)
}
