//! The functions of a kernel's own code, from its System.map or /proc/kallsyms.

use crate::formats::import::{Source, for_each_symbol};
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::ops::Range;
use std::path::Path;

/// The symbols of the kernel's code. There are always at least two.
pub struct SystemMap {
    /// By address, from `_stext` to the mark that ends the code.
    symbols: Vec<(u64, String)>,
    /// A note for the user, if invalid bytes were replaced.
    pub note: Option<String>,
}

impl SystemMap {
    pub fn open(path: &Path) -> Result<Self> {
        let read = || Self::read(Source::of_file(File::open(path)?)?);
        read().with_context(|| format!("cannot read the map {}", path.display()))
    }

    pub fn read(source: Source) -> Result<Self> {
        let (mut symbols, mut has_ended) = (Vec::new(), false);
        let note = for_each_symbol(source, |address, kind, name| {
            let is_end = matches!(name, "_etext" | "__etext");
            let is_wanted = match symbols.is_empty() {
                true => matches!(name, "_stext" | "__stext"),
                // Absolute symbols are numbers, and may fall anywhere.
                false => !has_ended && (is_end || !"A?".contains(kind)),
            };
            if is_wanted {
                has_ended = is_end || !symbols.is_empty() && !"tTwW".contains(kind);
                symbols.push((address, name.to_owned()));
            }
        })?;
        ensure!(symbols.len() > 1, "it has no functions after _stext; give -m a System.map or /proc/kallsyms");
        ensure!(
            symbols.iter().any(|symbol| symbol.0 != 0),
            "its addresses are hidden by kernel.kptr_restrict; use sudo"
        );
        ensure!(symbols.is_sorted_by_key(|symbol| symbol.0), "it is not in address order; pass it through `sort`");
        Ok(Self { symbols, note })
    }

    pub fn text(&self) -> Range<u64> {
        self.symbols[0].0..self.symbols[self.symbols.len() - 1].0
    }

    /// Each function with its addresses. Of several names for one address, the last has the code.
    pub fn functions(&self) -> impl Iterator<Item = (&str, Range<u64>)> {
        let all = self.symbols.windows(2).map(|pair| (pair[0].1.as_str(), pair[0].0..pair[1].0));
        all.filter(|(_, range)| !range.is_empty())
    }
}
