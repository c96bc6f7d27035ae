//! Where a frame keeps its caller's registers: a rule in a form that is cheap to make and compare.

use std::ops::RangeInclusive;

use crate::arch::aarch64::registers::LINK_REGISTER;
use crate::arch::inferred::IntoRule;
use crate::arch::rule::{Cfa, Rule, Saved, Step};

/// What a function must give back to its caller: the callee-saved registers, and last the return address.
pub const PRESERVED: RangeInclusive<u8> = 19..=LINK_REGISTER;
pub const PRESERVED_COUNT: usize = 12;

/// Where the caller's value of one register is.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Lost,
    InRegister(u8),
    /// At this offset from the CFA.
    InFrame(i32),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Root,
    /// The CFA is `offset` above the register `base`, and `places` are those of [`PRESERVED`].
    Frame {
        base: u8,
        offset: i32,
        places: [Place; PRESERVED_COUNT],
    },
}

impl IntoRule for Layout {
    fn rule(self) -> Rule {
        let Layout::Frame { base, offset, places: [places @ .., return_address] } = self else { return Rule::Root };
        let moved = PRESERVED.zip(places).filter(|&(number, place)| place != Place::InRegister(number));
        Rule::Step(Step {
            cfa: Cfa::Register { number: base, offset: offset.into() },
            return_address: return_address.saved(),
            saved: moved.map(|(number, place)| (number, place.saved())).collect(),
            is_signal: false,
            is_inferred: true,
        })
    }
}

impl Place {
    fn saved(self) -> Saved {
        match self {
            Place::Lost => Saved::Lost,
            Place::InRegister(number) => Saved::InRegister(number),
            Place::InFrame(offset) => Saved::AtCfa(offset.into()),
        }
    }
}
