//! One entry point for each parser, for the targets in fuzz/ and the mutation test. Each may fail, and none may panic.

use crate::binary::{Binary, DebugSearch, Symbolizer, UnwindTable};
use crate::formats::import::{Names, Source};
use crate::formats::{self, Options, proc_profile_import};
use crate::profile::{Profile, Syscall};
use crate::query::{Filter, GroupBy, Label, Measure, Query};
use crate::syscalls::Invocation;
use crate::views::{summary, text::Style};
use anyhow::Result;
use std::io;
use std::sync::Arc;

/// Whether the parser called `target` accepts `data`. Formats go by the names of the table of importers.
pub fn accepts(target: &str, data: &[u8]) -> bool {
    match target {
        "elf" => elf(data),
        "syscall" => syscall(data),
        "symbols" => Source::of_bytes(data).and_then(Names::of_list).map(drop),
        "/proc/profile" => kernel_profile(data),
        "any" => Source::of_bytes(data).and_then(|source| formats::read(source, &Options::default())).and_then(show),
        format => {
            let importer = formats::IMPORTERS.iter().find(|importer| importer.name == format).expect("a format's name");
            Source::of_bytes(data).and_then(|source| (importer.read)(source, &Options::default())).and_then(show)
        }
    }
    .is_ok()
}

/// What a parser lets through must not trip those who use it.
fn show(profile: Profile) -> Result<()> {
    let query = Query::new(&profile, Filter::default())?;
    summary::render(&query, Style::of(&io::stderr()))?;
    for measure in Measure::available(query.catalog).iter().take(16) {
        query.table(measure, GroupBy::Function)?;
        let tree = query.call_tree(&query.weights(measure)?, &Label::default().all(query.catalog));
        formats::folded::write(&tree, &mut io::sink())?;
    }
    Ok(profile.for_each(|call: &Syscall| {
        render(Invocation { number: call.number, arguments: &call.arguments, data: &call.data, result: call.result })
    })?)
}

fn kernel_profile(data: &[u8]) -> Result<()> {
    let mut names = Names::of_list(Source::of_bytes(b"1000 T _stext\n1010 t work\n1100 T _etext\n")?)?;
    show(proc_profile_import::read(Source::of_bytes(data)?, 0x1000, &mut names)?)
}

fn elf(data: &[u8]) -> Result<()> {
    let (binary, search) = (Arc::new(Binary::from_bytes(data.into())?), DebugSearch::default());
    let mut addresses: Vec<u64> = (0x1000..0x1200).step_by(8).collect();
    binary.for_each_entry_point(&search, |_, address| addresses.push(address));
    let mut symbolizer = Symbolizer::new(binary.clone(), &search);
    let mut table = UnwindTable::new(binary, search);
    for address in addresses.into_iter().take(256) {
        symbolizer.lookup(address);
        table.simple_rule(address);
    }
    Ok(())
}

/// A call's number, its result, its six arguments, and then what they pointed to.
fn syscall(data: &[u8]) -> Result<()> {
    let (words, data) = data.split_first_chunk::<64>().ok_or_else(|| anyhow::anyhow!("too short"))?;
    let [number, result, arguments @ ..]: [u64; 8] =
        std::array::from_fn(|index| u64::from_le_bytes(words.as_chunks().0[index]));
    let number = number as u32 & (crate::syscalls::COMPAT | 511);
    for result in [Some(result as i64), None] {
        render(Invocation { number, arguments: &arguments, data, result });
    }
    Ok(())
}

fn render(call: Invocation) {
    let mut text = String::new();
    call.for_each_argument(&mut text, |_, _| ());
    call.write_result(&mut text);
    call.subject();
}
