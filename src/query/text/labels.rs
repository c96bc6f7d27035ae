//! What processes are called.

use crate::profile::{Catalog, Process};
use rustc_hash::FxHashMap;

/// How the first frame of an exported stack names its process. Processes with the same label are summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Label {
    /// The command line.
    #[default]
    Command,
    /// The kernel's short name for the process.
    Name,
    /// The command line and the pid.
    Pid,
}

const MAX_LABEL_CHARS: usize = 120;

impl Label {
    pub const NAMES: [(&str, Self); 3] = [("command", Self::Command), ("name", Self::Name), ("pid", Self::Pid)];

    /// One label for each process of the catalog.
    pub fn all(self, catalog: &Catalog) -> Vec<String> {
        // Command lines that differ only in the middle that was left out are told apart by a number.
        let mut variants: FxHashMap<String, FxHashMap<&[String], usize>> = FxHashMap::default();
        let labels = catalog.processes.iter().map(|process| match self {
            Self::Name if !process.name.is_empty() => process.name.clone(),
            Self::Name => process_label(process),
            Self::Pid => format!("{} [{}]", process_label(process), process.pid),
            Self::Command => {
                let label = process_label(process);
                if !label.contains('…') {
                    return label;
                }
                let seen = variants.entry(label.clone()).or_default();
                let next = seen.len() + 1;
                match *seen.entry(&process.command).or_insert(next) {
                    1 => label,
                    variant => format!("{label} #{variant}"),
                }
            }
        });
        labels.collect()
    }
}

/// A process's command line, or its name where that is all there is. The text is not escaped.
pub fn process_label(process: &Process) -> String {
    [command_line(&process.command), process.name.clone()]
        .into_iter()
        .find(|label| !label.is_empty())
        .unwrap_or_else(|| "[unknown]".into())
}

/// A command as one line. A long one loses its middle, since both ends tell commands apart: `cc1 -quiet … main.c`.
pub fn command_line(command: &[String]) -> String {
    let Some((program, arguments)) = command.split_first() else { return String::new() };
    let words: Vec<&str> = std::iter::once(base_name(program)).chain(arguments.iter().map(String::as_str)).collect();
    let line = words.join(" ");
    let line = line.trim();
    let length = line.chars().count();
    if length <= MAX_LABEL_CHARS {
        return line.into();
    }
    let tail = MAX_LABEL_CHARS / 3;
    line.chars().take(MAX_LABEL_CHARS - tail - 1).chain(['…']).chain(line.chars().skip(length - tail)).collect()
}

/// The file name of a process's program. Unlike the kernel's name for a process, it can be longer than 15 bytes.
pub fn program_name(process: &Process) -> &str {
    process.command.first().map_or(&process.name, |program| base_name(program))
}

/// The last part of a program's path. Some servers rewrite their first argument into a title, as in `nginx: master
/// process /usr/sbin/nginx`, which is no path and stays whole.
fn base_name(program: &str) -> &str {
    let is_title = program.split('/').next().is_some_and(|first| first.contains(' '));
    if is_title { program } else { program.rsplit('/').next().unwrap_or(program) }
}

/// The first argument if it is a plain word, which tells `git clone` from `git index-pack`; otherwise empty.
pub fn subcommand(process: &Process) -> &str {
    let is_word = |word: &&String| {
        word.len() <= 16 && !word.starts_with('-') && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
    };
    process.command.get(1).filter(is_word).map_or("", String::as_str)
}
