//! The kernel's function names, from text in the form of /proc/kallsyms.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

/// The table gives no sizes, so a function ends at the next symbol. No real one is longer than this.
const LONGEST_FUNCTION: u64 = 128 << 10;

/// A table of the kernel's symbols. It keeps the text, and parses a line fully only when an address falls in it.
#[derive(Default)]
pub struct KernelSymbols {
    text: String,
    /// Each symbol's address, and its line in `text` from the type letter on. Sorted by address.
    symbols: Vec<(u64, Range<u32>)>,
    /// The table to ask when this one has no name for an address. It is loaded on first use.
    fallback: Option<Box<LazyLock<Self, Loader>>>,
    lacks_modules: OnceLock<bool>,
    /// Set for a table that is empty, and is filled with one line for each address that it is asked about.
    on_demand: Option<OnDemand>,
}

struct OnDemand {
    text_range: (u64, u64),
    line_for: Box<dyn FnMut(u64) -> Option<String> + Send>,
}

type Loader = Box<dyn FnOnce() -> KernelSymbols + Send>;

#[derive(Debug, PartialEq)]
pub struct KernelFunction<'a> {
    pub start: u64,
    pub name: &'a str,
    /// The module's name in brackets, or `None` for the kernel itself.
    pub module: Option<&'a str>,
}

impl KernelSymbols {
    /// Under `kptr_restrict` every address is zero, and the table comes out empty.
    pub fn parse(text: String) -> Self {
        let mut symbols = Vec::new();
        let mut offset = 0;
        for line in text.split_inclusive('\n') {
            if let Some((address, rest)) = line.split_once(' ')
                && let Ok(address @ 1..) = u64::from_str_radix(address, 16)
                // On arm64, modules have symbols such as `$x`, which only mark where code and data begin.
                && rest.as_bytes().get(2) != Some(&b'$')
            {
                symbols.push((address, (offset + line.len() - rest.len()) as u32..(offset + line.len()) as u32));
            }
            offset += line.len();
        }
        symbols.sort_by_key(|symbol| symbol.0);
        Self { text, symbols, ..Self::default() }
    }

    /// A table of a running kernel. `line_for` gives the line of the function that holds an address.
    pub fn on_demand(
        text_range: (u64, u64),
        has_modules: bool,
        line_for: impl FnMut(u64) -> Option<String> + Send + 'static,
    ) -> Self {
        let on_demand = Some(OnDemand { text_range, line_for: Box::new(line_for) });
        Self { on_demand, lacks_modules: (!has_modules).into(), ..Self::default() }
    }

    /// Readies an on-demand table for `find` of this address.
    pub fn fetch(&mut self, address: u64) {
        if let Some(on_demand) = &mut self.on_demand {
            Self { text: self.text, symbols: self.symbols, .. } =
                Self::parse((on_demand.line_for)(address).unwrap_or_default());
        }
    }

    /// Adds a second table, which `load` gives when an address first has no name in this one.
    pub fn or_else(self, load: impl FnOnce() -> Self + Send + 'static) -> Self {
        Self { fallback: Some(Box::new(LazyLock::new(Box::new(load)))), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty() && self.on_demand.is_none()
    }

    /// Whether the kernel was built without loadable modules. The system call that loads one is then only a weak stub.
    pub fn lacks_modules(&self) -> bool {
        let is_stub = |line: &str| line.ends_with("sys_init_module") && line.contains(" W ");
        *self.lacks_modules.get_or_init(|| self.text.lines().any(is_stub))
    }

    /// The start and end of the kernel's own code, without modules.
    pub fn text_range(&self) -> Option<(u64, u64)> {
        let address = |name: &str| {
            let line = self.text[..self.text.find(&format!(" {name}\n"))?].rsplit('\n').next()?;
            u64::from_str_radix(line.split(' ').next()?, 16).ok().filter(|&address| address != 0)
        };
        let asked = self.on_demand.as_ref().map(|on_demand| on_demand.text_range);
        asked.or_else(|| address("_stext").zip(address("_etext")))
    }

    /// The distance from `start` to the next symbol, if a function of this name starts there.
    pub fn size_of(&self, start: u64, name: &str) -> Option<u64> {
        self.functions_before(start).find(|function| (function.start, function.name) == (start, name))?;
        Some(self.symbols.get(self.symbols.partition_point(|symbol| symbol.0 <= start))?.0 - start)
    }

    pub fn find(&self, address: u64) -> Option<KernelFunction<'_>> {
        self.find_here(address).or_else(|| self.fallback.as_ref()?.find(address))
    }

    /// Each name of the last symbol at or before `address`, if that is a function.
    fn functions_before(&self, address: u64) -> impl Iterator<Item = KernelFunction<'_>> {
        let before = &self.symbols[..self.symbols.partition_point(|symbol| symbol.0 <= address)];
        let start = before.last().map_or(0, |symbol| symbol.0);
        let aliases = before.iter().rev().take_while(move |symbol| symbol.0 == start);
        aliases.filter_map(move |(_, line)| {
            let mut fields = self.text.get(line.start as usize..line.end as usize)?.split_ascii_whitespace();
            let (kind, name) = (fields.next()?, fields.next()?);
            let is_function = matches!(kind, "t" | "T" | "w" | "W") && !matches!(name, "_etext" | "_einittext");
            // Clones such as `name.isra.0`, and the padding before a function, count as the function.
            let name = name.strip_prefix("__pfx_").unwrap_or(name).split('.').next().filter(|name| !name.is_empty())?;
            is_function.then(|| KernelFunction { start, name, module: fields.next() })
        })
    }

    fn find_here(&self, address: u64) -> Option<KernelFunction<'_>> {
        // Several symbols can share an address, and one that only marks the start of a section is the worst name.
        let is_section_mark = |name: &str| name.ends_with("_text_start") || matches!(name, "_text" | "_stext");
        let best = self.functions_before(address).min_by_key(|function| is_section_mark(function.name));
        best.filter(|function| address - function.start < LONGEST_FUNCTION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "ffffffff81000000 T _stext\nffffffff81000000 T startup_64\nffffffff81000100 t copy.isra.0\n\
        ffffffff81000200 T _etext\nffffffff82000000 D jiffies\nffffffffc0001000 t wp512_update\t[wp512]\n";

    #[test]
    fn names_only_addresses_inside_functions() {
        let symbols = KernelSymbols::parse(TABLE.into());
        let name = |address| symbols.find(address).map(|function| (function.name, function.module));
        assert_eq!(name(0xffffffff81000010), Some(("startup_64", None)));
        assert_eq!(name(0xffffffff810001ff), Some(("copy", None)));
        assert_eq!(name(0xffffffffc0001010), Some(("wp512_update", Some("[wp512]"))));
        for outside in [0x1000, 0xffffffff81000200, 0xffffffff82000008, 0xffffffffc0801000] {
            assert_eq!(name(outside), None);
        }
    }

    #[test]
    fn hidden_addresses_give_no_names() {
        assert!(KernelSymbols::parse("0000000000000000 T startup_64\n".into()).is_empty());
    }
}
