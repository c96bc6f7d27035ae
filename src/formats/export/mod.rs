//! The one table of the formats that `wallprof export` writes.
//!
//! The command gathers an [`Export`]: a query, the weights of the chosen metric, and the options. Each row of
//! [`FORMATS`] has a name, the endings that choose it, and a thin function that shapes an `Export` into what that
//! format's encoder takes. The encoders live in their own folders, and know nothing of flags or file names.

mod content;
mod graphs;
mod stacks;

pub use content::{Cache, Export};

use super::gmon;
use crate::profile::Process;
use anyhow::{Context, Result, bail};
use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

/// One format that `export` writes.
pub struct Format {
    pub name: &'static str,
    /// How the names of its files end. `--per-process` uses the first.
    endings: &'static [&'static str],
    write: fn(&Export, &mut dyn Write) -> Result<()>,
}

/// The viewer's page is made from whole recordings, so the command writes it by itself.
pub const HTML: &str = "html";
pub const FLAMEGRAPH: &str = "flamegraph";
/// The files of this format are named as gprof expects, and each needs an executable.
const GMON: &str = "gmon";

/// To add a format, add a row. The first row whose ending fits the name of the output is chosen.
pub const FORMATS: &[Format] = &[
    Format { name: HTML, endings: &[".html", ".htm"], write: refuse_per_process },
    Format { name: "folded", endings: &[".folded", ".collapsed"], write: stacks::write_folded },
    // This row must come before `flamegraph`, which takes every other `.svg`.
    Format { name: "dot", endings: &[".dot", ".gv", ".dot.svg", ".png", ".pdf"], write: graphs::write_dot },
    Format { name: FLAMEGRAPH, endings: &[".svg"], write: stacks::write_flamegraph },
    Format { name: GMON, endings: &["gmon.out"], write: stacks::write_gmon },
    Format { name: "pprof", endings: &[".pb.gz", ".pprof"], write: stacks::write_pprof },
    Format { name: "callgrind", endings: &[".callgrind", "callgrind.out"], write: graphs::write_callgrind },
    Format { name: "firefox", endings: &[".json", ".json.gz"], write: graphs::write_firefox },
    Format {
        name: "perfetto",
        endings: &[".pftrace", ".pftrace.gz", ".perfetto-trace", ".perfetto"],
        write: graphs::write_perfetto,
    },
    Format { name: "proc-profile", endings: &[".proc-profile"], write: stacks::write_proc_profile },
];

impl Format {
    pub fn write(&self, export: &Export, out: &mut dyn Write) -> Result<()> {
        (self.write)(export, out)
    }

    /// Calls `save` with a file name and the content for each process that has any weight.
    pub fn for_each_process(&self, export: Export, mut save: impl FnMut(&str, &Export) -> Result<()>) -> Result<()> {
        let mut taken = HashSet::new();
        for (id, weights) in export.weights.by_process(export.query.catalog) {
            let process = &export.query.catalog[id];
            let name_with = |suffix: &str| match self.name {
                GMON => gmon::file_name(process, suffix),
                _ => file_stem(process) + suffix + self.endings[0],
            };
            if self.name == GMON && process.placeholder {
                continue;
            }
            // An exec or a merge can give several processes the same pid and name.
            let suffix = if taken.insert(name_with("")) { String::new() } else { format!(".{}", id.index()) };
            save(&name_with(&suffix), &Export { weights: &weights, process: Some(id), ..export })?;
        }
        Ok(())
    }
}

fn refuse_per_process(_: &Export, _: &mut dyn Write) -> Result<()> {
    bail!("one page holds every process and filters by itself; leave out --per-process")
}

/// The format that the ending of a file's name asks for.
pub fn format_by_ending(path: &Path) -> Result<&'static Format> {
    let find = |name: &str| {
        // Valgrind's files end in a pid, as in `callgrind.out.1234`.
        let is_from_valgrind = name.trim_end_matches(|last: char| last.is_ascii_digit()).ends_with("callgrind.out.");
        let name = if is_from_valgrind { "callgrind.out" } else { name };
        FORMATS.iter().find(|format| format.endings.iter().any(|ending| name.ends_with(ending)))
    };
    let name = path.to_string_lossy();
    find(&name).or_else(|| find(&name.to_ascii_lowercase())).with_context(|| {
        let choices: Vec<_> = FORMATS.iter().map(|format| format!("{} ({})", format.name, format.endings[0])).collect();
        format!("choose a format with -f, or by the ending of -o: {}", choices.join(", "))
    })
}

/// A process chooses its own name, so only harmless characters of it go into a path.
fn file_stem(process: &Process) -> String {
    let harmless =
        |character: char| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' };
    format!("{}-{}", process.pid, process.name.chars().take(64).map(harmless).collect::<String>())
}
