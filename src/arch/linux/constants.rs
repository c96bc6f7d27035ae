//! A set of named constants, and the notation in which sets are written.

use std::fmt::Write;

/// The names for the values of one kind of argument. The bits of `mask` hold one of `choices`, and the other
/// bits any of `flags`.
pub struct Constants {
    pub(in crate::arch) mask: u32,
    pub(in crate::arch) choices: &'static [(u32, &'static str)],
    /// A name for several bits comes before the names of its parts.
    pub(in crate::arch) flags: &'static [(u32, &'static str)],
}

impl Constants {
    /// Appends the names in the low 32 bits of `value`, joined by `|`. Bits that have no name follow as a number.
    pub fn write(&self, value: u64, out: &mut String) {
        let (mut rest, start) = (value as u32, out.len());
        let separator = |out: &String| if out.len() > start { "|" } else { "" };
        if let Some((_, name)) = self.choices.iter().find(|choice| choice.0 == rest & self.mask) {
            out.push_str(name);
            rest &= !self.mask;
        }
        for &(bits, name) in self.flags {
            if rest & bits == bits {
                out.extend([separator(out), name]);
                rest &= !bits;
            }
        }
        let _ = match rest {
            0 if out.len() > start => Ok(()),
            // A small value with no name is an unknown choice, which reads better in decimal.
            0..1024 if out.len() == start && (self.flags.is_empty() || rest == 0) => write!(out, "{rest}"),
            _ => write!(out, "{}{rest:#x}", separator(out)),
        };
    }
}

macro_rules! constant {
    ($name:ident) => {
        ($crate::arch::linux::$name as u32, stringify!($name))
    };
    ($name:ident $value:literal) => {
        ($value as i64 as u32, stringify!($name))
    };
}

/// Defines a `static` for each `SET: MASK [CHOICES] [FLAGS];`, and `find`, which looks one up by its name. The mask
/// `all` covers the whole value. A constant without `=VALUE` takes its value from `values.rs`.
macro_rules! define_sets {
    (@mask all) => { u32::MAX };
    (@mask $mask:literal) => { $mask };
    ($($set:ident: $mask:tt [$($choice:ident $(= $value:literal)?)*] [$($flag:ident $(= $bits:literal)?)*];)*) => {
        $(#[allow(clippy::unnecessary_cast)]
        pub static $set: Constants = Constants {
            mask: define_sets!(@mask $mask),
            choices: &[$(constant!($choice $($value)?)),*],
            flags: &[$(constant!($flag $($bits)?)),*],
        };)*

        pub fn find(name: &str) -> Option<&'static Constants> {
            match name {
                $(stringify!($set) => Some(&$set),)*
                _ => None,
            }
        }
    };
}

pub(in crate::arch) use {constant, define_sets};
