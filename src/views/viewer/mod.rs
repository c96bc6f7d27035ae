//! The viewer: one HTML file that holds a recording, and the program in `web/` that shows it.
//!
//! The page filters by itself, so it gets single rows and not sums. A [`Recording`] encodes a query's `catalog` and
//! `rows` as compact `columns`, with the `decisions` of `report` and perhaps the text of its `sources`. [`write`] puts
//! one or two of them beside the `script`. `web/query/` mirrors the sums of `query/`, and `tests/viewer/` holds the two
//! to the same numbers. `export` saves the page; `view` serves it with a [`Server`] and opens a `browser`.

pub mod browser;
mod catalog;
mod columns;
mod decisions;
mod encoder;
mod rows;
mod script;
mod server;
pub mod sources;
mod syscalls;
mod waits;

pub use server::Server;

use crate::query::{self, Measure, Query, Result, escape_json};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use columns::Tables;
use encoder::Encoder;
use flate2::Compression;
use flate2::write::GzEncoder;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use sources::SourceText;
use std::collections::BTreeMap;
use std::io::{self, Write};

const STYLE: &str =
    concat!(include_str!("web/theme.css"), include_str!("web/frame.css"), include_str!("web/views.css"));

/// Browsers read many short elements far sooner than one long one. A multiple of three needs no padding in Base64.
const PIECE_BYTES: usize = 3 << 16;

/// A writer for each kind of row.
const ROWS: &[fn(&mut Encoder) -> Result<()>] = &[
    rows::add_samples,
    rows::add_calls,
    rows::add_memory,
    rows::add_slices,
    rows::add_spans,
    rows::add_goroutine_waits,
    rows::add_marks,
    waits::add_waits,
    syscalls::add_syscalls,
];

/// One recording, ready for the page.
pub struct Recording {
    description: Value,
    tables: Tables,
}

impl Recording {
    /// The page holds all of `query`, which filters only by time. It opens with the filters of `opening`. `sources` is
    /// `None` if the text was left out on purpose.
    pub fn new(
        query: &Query,
        opening: &Query,
        name: &str,
        measure: &Measure,
        sources: Option<BTreeMap<&str, SourceText>>,
    ) -> Result<Self> {
        opening.allows(measure)?;
        let mut tables = Tables::default();
        let (mut description, nodes) = catalog::describe(query, &mut tables);
        let mut encoder = Encoder::new(query, &nodes, &mut tables);
        ROWS.iter().try_for_each(|add| add(&mut encoder))?;
        let (filter, (start, end)) = (&opening.filter, query.time_window());
        // The browser's regular expressions differ from ours, so it is told what these match.
        let names = || query.functions.iter().map(|(_, function)| function.name.to_string());
        let frames = || encoder.syscalls.values.iter().map(|name| format!("[syscall {name}]"));
        let patterns = [&filter.focus, &filter.ignore].into_iter().flatten().map(|pattern| {
            (pattern.as_str(), Vec::from_iter(names().chain(frames()).filter(|name| pattern.is_match(name))))
        });
        let pattern = |pattern: &Option<regex::Regex>| Vec::from_iter(pattern.as_ref().map(ToString::to_string));
        description["opening"] = json!({
            "metric": measure.name(), "pids": filter.pids, "tids": filter.tids, "comms": filter.comms,
            "focus": pattern(&filter.focus), "ignore": pattern(&filter.ignore),
            "noKernel": filter.no_kernel, "keepWrappers": filter.keep_wrappers, "noIdle": filter.no_idle,
            "slowerThan": filter.slower_than, "sumsByName": query::has_too_many_commands(opening),
        });
        description["patterns"] = json!(Vec::from_iter(patterns));
        description["window"] = json!([start, (end < u64::MAX).then_some(end)]);
        description["name"] = name.into();
        description["decisions"] = decisions::describe(query)?;
        description["sources"] = json!(sources);
        description["listed"] = encoder.finish();
        description["tables"] = json!(tables.layout);
        Ok(Self { description, tables })
    }

    /// Writes a line of JSON and the columns that it describes, packed with gzip and then in Base64. So no name from
    /// the recording can end an HTML element.
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::new(3));
        packed.write_all(escape_json(self.description.to_string() + "\n").as_bytes())?;
        self.tables.columns.iter().try_for_each(|column| packed.write_all(column))?;
        write!(out, r#"<div class="recording" hidden>"#)?;
        for piece in packed.finish()?.chunks(PIECE_BYTES) {
            write!(out, r#"<script type="application/gzip">{}</script>"#, STANDARD.encode(piece))?;
        }
        writeln!(out, "</div>")
    }
}

/// Writes the whole page. Two recordings make a diff, from the first to the second.
pub fn write(recordings: &[Recording], out: &mut dyn Write) -> io::Result<()> {
    let script = script::joined();
    let [script_hash, style_hash] = [&*script, STYLE].map(|text| STANDARD.encode(digest(&SHA256, text.as_bytes())));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; img-src data:; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    );
    write!(out, include_str!("web/head.html"), policy = policy, style = STYLE)?;
    recordings.iter().try_for_each(|recording| recording.write(out))?;
    writeln!(out, r#"<script type="module">{script}</script>"#)
}
