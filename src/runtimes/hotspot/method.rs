//! Reads a Java method's class, name, source file and lines.

use super::layout::{Layout, MethodLayout, SourceIndex};
use super::stream::Stream;
use super::tables::Field;
use crate::runtimes::vm::{Found, Function, FunctionId, Kind, Names, Target, Witness};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::ops::Range;

const LONGEST_LINE_TABLE: u64 = 256 << 10;
const LONGEST_NAME: u64 = 4096;
const LAMBDA: &str = "$$Lambda";

pub struct Method {
    function: FunctionId,
    /// Where its bytecodes are. A native method has none.
    pub code: Range<u64>,
    /// Sorted by the index of the bytecode.
    lines: Vec<(u16, u16)>,
}

impl Method {
    /// The number to push for the bytecode with that index, or for no line in particular.
    pub fn place(&self, index: Option<u64>, names: &mut Names) -> u32 {
        let after = index.map_or(0, |index| self.lines.partition_point(|&(start, _)| u64::from(start) <= index));
        names.at(self.function, after.checked_sub(1).map_or(0, |at| self.lines[at].1.into()))
    }

    pub fn read(address: u64, layout: &Layout, target: &mut Target) -> Option<Found<Self>> {
        if !address.is_multiple_of(8) {
            return None;
        }
        // A class of the same shape may get all the addresses of an unloaded one. So the witness is the whole way to
        // each name, and its text.
        let the = &layout.method;
        let mut reader = Reader { layout: the, target, witness: Witness::default() };
        let const_method = reader.follow(the.const_method, address)?;
        let header = reader.target.bytes(const_method, the.const_size)?;
        for field in [the.pool, the.code_size, the.name_index] {
            reader.witness.add(field.address(const_method), field.bytes(&header)?);
        }
        let pool = the.pool.of(&header)?;
        let pool_header = reader.target.bytes(pool, the.pool_size)?;
        let (class, pool_len) = (the.pool_class.of(&pool_header)?, the.pool_len.of(&pool_header)?);
        reader.witness.add(the.pool_class.address(pool), the.pool_class.bytes(&pool_header)?);
        let entry = |index: u64| {
            (1..pool_len.min(1 << 16)).contains(&index).then(|| Field::word(the.pool_size as u64 + 8 * index))
        };
        let name = reader.name(entry(the.name_index.of(&header)?)?, pool)?;
        let class_name = reader.name(the.class_name, class)?;
        let source_index = match the.source_index {
            SourceIndex::InPool(field) => field.of(&pool_header)?,
            SourceIndex::InClass(field) => field.read(class, reader.target)?,
        };
        let source = entry(source_index).and_then(|entry| reader.symbol(entry.read(pool, reader.target)?));

        let code_start = const_method.checked_add(the.const_size as u64)?;
        let code = code_start..code_start.checked_add(the.code_size.of(&header)?)?;
        let mut lines = Vec::new();
        if the.flags.of(&header)? & the.has_lines != 0 {
            let end = const_method.checked_add(the.const_words.of(&header)?.checked_mul(8)?)?;
            let bytes = reader.target.bytes(code.end, end.checked_sub(code.end)?.min(LONGEST_LINE_TABLE) as usize)?;
            let mut stream = Stream { rest: &bytes, encoding: layout.encoding };
            lines = stream.lines()?;
            reader.witness.add(code.end, &bytes[..bytes.len() - stream.rest.len()]);
            lines.sort_by_key(|&(index, _)| index);
        }

        let witness = reader.witness;
        let source = source.map(|source| String::from_utf8_lossy(&source).into_owned());
        let first_line = lines.first().map_or(0, |&(_, line)| line.into());
        let function = target.names.function(function(&class_name, &name, source.as_deref(), first_line));
        let (identity, bytes) = (FxBuildHasher.hash_one((function, &lines, &code)), 4 * lines.capacity());
        let range = address..address.checked_add(8)?;
        Some(Found { value: Self { function, code, lines }, range, witness, identity, bytes })
    }
}

struct Reader<'a, 'b> {
    layout: &'a MethodLayout,
    target: &'a Target<'b>,
    witness: Witness,
}

impl Reader<'_, '_> {
    fn follow(&mut self, field: Field, object: u64) -> Option<u64> {
        let pointer = field.read(object, self.target)?;
        self.witness.add(field.address(object), &pointer.to_le_bytes());
        Some(pointer)
    }

    fn symbol(&self, address: u64) -> Option<Vec<u8>> {
        // One read is enough for nearly all.
        let (mut start, text) = ([0; 192], self.layout.symbol_text);
        let got = self.target.read_up_to(address, &mut start);
        let len = self.layout.symbol_len.of(&start[..got]).filter(|&len| len > 0)?.min(LONGEST_NAME);
        let whole = start[..got].get(text as usize..(text + len) as usize).map(<[u8]>::to_vec);
        let bytes = whole.or_else(|| self.target.bytes(address.wrapping_add(text), len as usize))?;
        // The JVM's form of UTF-8 has no zeros, and other memory has many.
        (!bytes.contains(&0)).then_some(bytes)
    }

    /// The text of the symbol that a field points to.
    fn name(&mut self, field: Field, object: u64) -> Option<String> {
        let symbol = self.follow(field, object)?;
        let bytes = self.symbol(symbol)?;
        self.witness.add(symbol.wrapping_add(self.layout.symbol_text), &bytes);
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// `class` has slashes between its packages, as the JVM writes it.
fn function(class: &str, method: &str, source: Option<&str>, first_line: u32) -> Function {
    let class = without_serial_numbers(class);
    let folder = &class[..class.rfind('/').map_or(0, |slash| slash + 1)];
    let file = source.map_or_else(|| format!("{class}.class"), |source| format!("{folder}{source}"));
    let name = format!("{}.{method}", class.replace('/', "."));
    Function { kind: Kind::Java, file: file.into(), name: name.into(), first_line }
}

/// The JVM adds an address to the name of a hidden class, and older ones count lambdas. Both vary from run to run.
fn without_serial_numbers(class: &str) -> &str {
    let without = |text, mark, radix| {
        let parts = str::rsplit_once(text, mark);
        parts.filter(|(_, number)| number.chars().all(|digit| digit.is_digit(radix))).map(|(stem, _)| stem)
    };
    let class = without(class, "+0x", 16).unwrap_or(class);
    without(class, "$", 10).filter(|stem| stem.ends_with(LAMBDA)).unwrap_or(class)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_the_same_in_every_run() {
        for (class, source, name, file) in [
            ("a/b/C$1", Some("C.java"), "a.b.C$1.run", "a/b/C.java"),
            ("C", Some("Other.kt"), "C.run", "Other.kt"),
            ("a/C$$Lambda$14", None, "a.C$$Lambda.run", "a/C$$Lambda.class"),
            ("a/C$$Lambda$14+0x0000000800c03000", None, "a.C$$Lambda.run", "a/C$$Lambda.class"),
            ("a/C$$Lambda+0x00007f5a3c000a00", None, "a.C$$Lambda.run", "a/C$$Lambda.class"),
        ] {
            let function = function(class, "run", source, 1);
            assert_eq!((&*function.name, &*function.file), (name, file));
        }
    }
}
