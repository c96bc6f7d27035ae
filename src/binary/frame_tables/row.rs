//! Converts a row of an unwind table, as gimli decodes it, to a rule.

use gimli::{CfaRule, RegisterRule, UnwindExpression, UnwindTableRow};

use crate::arch::FrameConvention;
use crate::arch::rule::{Cfa, Expression, Rule, Saved, Step};

/// What a row's meaning depends on, beside the row itself.
pub struct RowReader<'a> {
    pub convention: &'a FrameConvention,
    /// The bytes of the table, into which the row's expressions point.
    pub section: &'a [u8],
    /// The column that holds the rule for the return address.
    pub return_column: gimli::Register,
    pub is_signal_trampoline: bool,
}

impl RowReader<'_> {
    /// `None` if the row's CFA cannot be computed.
    pub fn rule(&self, row: &UnwindTableRow<usize>) -> Option<Rule> {
        let return_address = match (row.register(self.return_column), self.convention.link_register) {
            (Some(RegisterRule::Undefined), _) | (None, None) => return Some(Rule::Root),
            (None | Some(RegisterRule::SameValue), Some(_)) => Saved::InRegister(self.tracked(self.return_column)?),
            (Some(rule), _) => self.saved(&rule),
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Register { number: self.tracked(*register)?, offset: *offset }
            }
            CfaRule::Expression(expression) => Cfa::Expression(self.copy(expression)?),
        };
        let saved = row
            .registers()
            .filter(|(register, rule)| *register != self.return_column && *rule != RegisterRule::SameValue)
            .filter_map(|(register, rule)| Some((self.tracked(*register)?, self.saved(rule))))
            .collect();
        let mut step = Step { cfa, return_address, saved, is_signal: self.is_signal_trampoline, is_inferred: false };
        self.add_pushed_pair(&mut step);
        Some(Rule::Step(step))
    }

    /// On arm64, glibc's resolver for lazy binding leaves out of its frame the two words that the PLT has pushed. That
    /// shows, since the second is the return address, which no frame keeps above its own top.
    fn add_pushed_pair(&self, step: &mut Step) {
        const PAIR: i64 = 16;
        if let (Some(link_register), Cfa::Register { number, offset }) = (self.convention.link_register, &mut step.cfa)
            && (*number, &step.return_address, step.is_signal)
                == (self.convention.stack_pointer, &Saved::AtCfa(8), false)
        {
            *offset = offset.wrapping_add(PAIR);
            step.return_address = if *offset == 0 { Saved::InRegister(link_register) } else { Saved::AtCfa(8 - PAIR) };
            for (_, saved) in &mut step.saved {
                if let Saved::AtCfa(at) = saved {
                    *at = at.wrapping_sub(PAIR);
                }
            }
        }
    }

    /// The register's number, if it is one that the unwinder follows.
    fn tracked(&self, register: gimli::Register) -> Option<u8> {
        u8::try_from(register.0).ok().filter(|&number| number < self.convention.register_count)
    }

    fn saved(&self, rule: &RegisterRule<usize>) -> Saved {
        let saved = match rule {
            RegisterRule::Offset(offset) => Some(Saved::AtCfa(*offset)),
            RegisterRule::ValOffset(offset) => Some(Saved::IsCfa(*offset)),
            RegisterRule::Register(register) => self.tracked(*register).map(Saved::InRegister),
            RegisterRule::Expression(expression) => self.copy(expression).map(Saved::AtExpression),
            RegisterRule::ValExpression(expression) => self.copy(expression).map(Saved::IsExpression),
            _ => None,
        };
        saved.unwrap_or(Saved::Lost)
    }

    fn copy(&self, expression: &UnwindExpression<usize>) -> Option<Expression> {
        Expression::new(self.section.get(expression.offset..)?.get(..expression.length)?)
    }
}
