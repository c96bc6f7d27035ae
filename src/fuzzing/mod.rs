//! One entry point for each parser, for the targets in fuzz/ and the mutation test.
//!
//! [`accepts`] takes the name of a parser and arbitrary bytes. The parser may refuse them, but must never panic. What
//! it accepts is then queried and rendered, since a damaged file that parses can still break the code that uses it.
//! `code` has the parsers for binaries and symbol lists.

mod code;
mod hotspot;
mod python;
mod v8;
mod vm;

use crate::capture::event_names::{Pmus, parse_cpu_list, split_list};
use crate::capture::procfs;
use crate::formats::import::{Names, Source};
use crate::formats::{self, Options, proc_profile};
use crate::profile::{Follower, Profile, Syscall, resealing};
use crate::query::{CallTree, Filter, GroupBy, Label, Measure, Query, Table, TimeSpan};
use crate::record::control::{Reply, parse_request};
use crate::syscalls::{Invocation, select};
use crate::views::{summary, text::Style};
use anyhow::{Context, Result, ensure};
use std::io;

/// Whether the parser called `target` accepts `data`. Formats go by the names of the table of importers.
pub fn accepts(target: &str, data: &[u8]) -> bool {
    match target {
        "elf" => code::elf(data),
        "python" => python::memory(data),
        "hotspot" => hotspot::memory(data),
        "go" => code::go(data),
        "v8" => v8::memory(data),
        "kallsyms" => code::kallsyms(data),
        "System.map" => code::system_map(data),
        "perf map" => code::perf_map(data),
        "jitdump" => code::jitdump(data),
        "chunks" => chunks(data),
        "control" => control(data),
        "flags" => flags(data),
        "maps" => procfs::mappings(data).last().map(drop).context("no mapping"),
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

/// Queries and renders a profile, to check that what a parser lets through does not make its users panic.
fn show(profile: Profile) -> Result<()> {
    let query = Query::new(&profile, Filter::default())?;
    summary::render(&query, Style::of(&io::stderr()))?;
    for measure in Measure::available(query.catalog).iter().take(16) {
        Table::new(&query, measure, GroupBy::Function)?;
        let tree = CallTree::new(&query, &query.weights(measure)?, &Label::default().all(query.catalog));
        formats::folded::write(&tree, &mut io::sink())?;
    }
    Ok(profile.for_each(|syscall: &Syscall| {
        render(Invocation {
            number: syscall.number,
            arguments: &syscall.arguments,
            data: &syscall.data,
            result: syscall.result,
        })
    })?)
}

fn kernel_profile(data: &[u8]) -> Result<()> {
    let mut names = Names::of_list(Source::of_bytes(b"1000 T _stext\n1010 t work\n1100 T _etext\n")?)?;
    show(proc_profile::import::read(Source::of_bytes(data)?, 0x1000, &mut names)?)
}

/// A recording's chunks without their checksums and compression. Other bytes stay as they are.
pub fn plain_chunks(data: &[u8]) -> Vec<u8> {
    resealing::unsealed(data).unwrap_or_else(|_| data.into())
}

/// Takes plain chunks. A whole recording serves too, so that one can be a seed.
fn chunks(data: &[u8]) -> Result<()> {
    let file = resealing::sealed(&plain_chunks(data))?;
    let _ = Follower::new()?.read(&file);
    show(Profile::from_bytes(file)?)
}

fn control(line: &[u8]) -> Result<()> {
    let reply = serde_json::from_slice::<Reply>(line);
    parse_request(line).map(drop).or_else(|_| Ok(reply.map(drop)?))
}

/// The values of flags that have a grammar.
fn flags(data: &[u8]) -> Result<()> {
    let (text, pmus) = (str::from_utf8(data)?, Pmus::system());
    let are_events = split_list(text).into_iter().all(|name| pmus.parse(name).is_ok());
    let (is_span, are_syscalls) = (text.parse::<TimeSpan>().is_ok(), select(&[text.into()]).is_ok());
    parse_cpu_list(&text[..text.floor_char_boundary(32)]);
    ensure!(are_events || is_span || are_syscalls);
    Ok(())
}

/// Reads the bytes as a system call's number, its result, its six arguments, and then what they pointed to.
fn syscall(data: &[u8]) -> Result<()> {
    let (words, data) = data.split_first_chunk::<64>().context("too short")?;
    let [number, result, arguments @ ..]: [u64; 8] =
        std::array::from_fn(|index| u64::from_le_bytes(words.as_chunks().0[index]));
    let abis = Vec::from_iter(crate::arch::abis());
    let number = abis[(number >> 16) as usize % abis.len()].id(number & 511);
    for result in [Some(result as i64), None] {
        render(Invocation { number, arguments: &arguments, data, result });
    }
    Ok(())
}

fn render(syscall: Invocation) {
    let mut text = String::new();
    syscall.for_each_argument(&mut text, |_, _| ());
    syscall.write_result(&mut text);
    syscall.subject();
}
