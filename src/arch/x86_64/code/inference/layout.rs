//! Where a frame keeps its caller's registers: a rule in a form that is cheap to make and compare.

use crate::arch::inferred::IntoRule;
use crate::arch::rule::{Cfa, Expression, Rule, Saved, Step};
use crate::arch::x86_64::code::mode::{Mode, PRESERVED_COUNT};
use crate::arch::x86_64::registers::STACK_POINTER;

/// Where the caller's value of one register is.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Unchanged,
    Lost,
    InRegister(u8),
    /// At this offset from the CFA.
    InFrame(i32),
    /// At this offset from a register, in a frame whose stack pointer was realigned.
    Near(u8, i32),
}

/// How to compute the top of the frame, which is the CFA.
#[derive(Clone, Copy, PartialEq)]
pub enum Top {
    Register {
        number: u8,
        offset: i32,
    },
    /// The word at `slot` from a register, plus `offset`.
    Stored {
        number: u8,
        slot: i32,
        offset: i32,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Root,
    /// `top` is the CFA, and `places` are those of [`Mode::preserved`].
    Frame {
        top: Top,
        places: [Place; PRESERVED_COUNT],
    },
}

impl Layout {
    /// A frame of which little is known but its height: how many bytes the return address is above the stack pointer.
    pub fn of_height(mode: Mode, height: i32, frame_pointer: Place) -> Option<Layout> {
        let other = if height == 0 { Place::Unchanged } else { Place::Lost };
        let top =
            Top::Register { number: STACK_POINTER, offset: height.checked_add(mode.word()).filter(|_| height >= 0)? };
        Some(Layout::Frame {
            top,
            places: [frame_pointer, other, other, other, other, other, Place::InFrame(-mode.word())],
        })
    }

    fn rule(self, mode: Mode) -> Option<Rule> {
        let Layout::Frame { top, places: [places @ .., return_address] } = self else { return Some(Rule::Root) };
        let cfa = match top {
            Top::Register { number, offset } => {
                Cfa::Register { number: mode.number_in_rules(number)?, offset: offset.into() }
            }
            Top::Stored { number, slot, offset } => {
                Cfa::Expression(Expression::word_plus(mode.number_in_rules(number)?, slot, offset))
            }
        };
        let saved = mode.preserved().into_iter().zip(places);
        let saved = saved.filter_map(|(number, place)| mode.number_in_rules(number).zip(place.saved(mode)));
        let return_address = return_address.saved(mode).unwrap_or(Saved::Lost);
        Some(Rule::Step(Step { cfa, return_address, saved: saved.collect(), is_signal: false, is_inferred: true }))
    }
}

impl IntoRule for (Mode, Layout) {
    fn rule(self) -> Rule {
        self.1.rule(self.0).unwrap_or(Rule::FramePointer)
    }
}

impl Place {
    fn saved(self, mode: Mode) -> Option<Saved> {
        Some(match self {
            Place::Unchanged => return None,
            Place::Lost => Saved::Lost,
            Place::InRegister(number) => Saved::InRegister(mode.number_in_rules(number)?),
            Place::InFrame(offset) => Saved::AtCfa(offset.into()),
            Place::Near(number, offset) => {
                Saved::AtExpression(Expression::register_offset(mode.number_in_rules(number)?, offset))
            }
        })
    }
}
