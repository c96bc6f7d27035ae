//! The functions of a kernel's own code, from its System.map or /proc/kallsyms.

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

const LARGEST_FILE: u64 = 256 << 20;

pub struct SystemMap {
    /// By address, from `_stext` to the mark that ends the code.
    symbols: Vec<(u64, String)>,
}

impl SystemMap {
    /// It may be compressed with gzip.
    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            std::fs::File::open(path)?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
            if bytes.starts_with(b"\x1f\x8b") {
                MultiGzDecoder::new(&std::mem::take(&mut bytes)[..]).take(LARGEST_FILE).read_to_end(&mut bytes)?;
            }
            Self::parse(&String::from_utf8_lossy(&bytes))
        };
        read().with_context(|| format!("cannot read the map {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let lines = text.lines().filter_map(|line| {
            let mut fields = line.split_ascii_whitespace();
            Some((u64::from_str_radix(fields.next()?, 16).ok()?, fields.next()?, fields.next()?))
        });
        let mut symbols = Vec::new();
        for (address, kind, name) in lines.skip_while(|line| !matches!(line.2, "_stext" | "__stext")) {
            // Absolute symbols are numbers, and may fall anywhere.
            if !matches!(kind, "A" | "?") || symbols.is_empty() || name.ends_with("_etext") {
                symbols.push((address, name.to_owned()));
                if matches!(name, "_etext" | "__etext") || symbols.len() > 1 && !matches!(kind, "t" | "T" | "w" | "W") {
                    break;
                }
            }
        }
        ensure!(symbols.len() > 1, "it has no functions after _stext; give -m a System.map or /proc/kallsyms");
        ensure!(
            symbols.iter().any(|symbol| symbol.0 != 0),
            "its addresses are hidden by kernel.kptr_restrict; use sudo"
        );
        ensure!(symbols.is_sorted_by_key(|symbol| symbol.0), "it is not in address order; pass it through `sort`");
        Ok(Self { symbols })
    }

    pub fn text(&self) -> Range<u64> {
        self.symbols[0].0..self.symbols[self.symbols.len() - 1].0
    }

    /// Of several names for one address, the last has the code.
    pub fn functions(&self) -> impl Iterator<Item = (&str, Range<u64>)> {
        let all = self.symbols.windows(2).map(|pair| (pair[0].1.as_str(), pair[0].0..pair[1].0));
        all.filter(|(_, range)| !range.is_empty())
    }
}
