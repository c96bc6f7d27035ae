//! Reads the format's short forms: names by id, and numbers relative to the one before.

use crate::formats::import::{Builder, excerpt};
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The names that have been given an id so far.
#[derive(Default)]
pub struct NameTable(FxHashMap<u64, Arc<str>>);

impl NameTable {
    /// `(7) name` defines an id and `(7)` uses it, but `(below main)` is a name. `???` gives the empty text.
    pub fn name(&mut self, value: &str, builder: &mut Builder) -> Result<Arc<str>> {
        let parts = value.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let parts = parts.and_then(|(id, name)| Some((number(id).ok()?, name.trim_start())));
        let mut text = |name| builder.text(if name == "???" { "" } else { name });
        match parts {
            None => text(value),
            Some((id, "")) => self.0.get(&id).cloned().with_context(|| format!("the name ({id}) was never defined")),
            Some((id, name)) => {
                let name = text(name)?;
                if self.0.insert(id, name.clone()).is_none() {
                    builder.spend(96)?;
                }
                Ok(name)
            }
        }
    }
}

pub fn number(word: &str) -> Result<u64> {
    let whole = word.split_once('.').filter(|(_, rest)| matches!(*rest, "0" | "00")).map_or(word, |parts| parts.0);
    let parsed = whole.strip_prefix("0x").map_or_else(|| whole.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.ok().with_context(|| format!("{} is not a whole number of at most 64 bits", excerpt(word)))
}

pub fn relative(word: &str, previous: u64) -> Result<u64> {
    let value = match word.split_at_checked(1) {
        Some(("*", "")) => Some(previous),
        Some(("+", step)) => previous.checked_add(number(step)?),
        Some(("-", step)) => previous.checked_sub(number(step)?),
        _ => Some(number(word)?),
    };
    value.with_context(|| format!("{} after {previous} is below zero or too large", excerpt(word)))
}
