//! The viewer: one HTML file that holds a recording, and the program in `web/` that shows it.
//!
//! The page filters by itself, so it gets single rows and not sums. A [`Recording`] encodes a query's `catalog` and
//! `rows` as compact `columns`, perhaps with the text of its `sources`, and [`write`] puts one or two of them beside
//! the `script`. `web/query/` mirrors `query/`, and `tests/viewer/` holds the two to the same numbers. `export` saves
//! the page; `view` serves it with a [`Server`] and opens a `browser`.

pub mod browser;
mod catalog;
mod columns;
mod rows;
mod script;
mod server;
pub mod sources;

pub use server::Server;

use super::caveats::caveats;
use crate::query::{self, Measure, Quality, Query, Result, escape_json};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use columns::Tables;
use flate2::Compression;
use flate2::write::GzEncoder;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use sources::SourceText;
use std::collections::BTreeMap;
use std::io::{self, Write};

const STYLE: &str =
    concat!(include_str!("web/theme.css"), include_str!("web/frame.css"), include_str!("web/views.css"));

/// One recording, ready for the page.
pub struct Recording {
    description: Value,
    tables: Tables,
}

impl Recording {
    /// The query's time window and `--no-idle` bound what the page holds. Its other filters only say how the page opens.
    /// `sources` is `None` if the text was left out on purpose.
    pub fn new(
        query: &Query,
        name: &str,
        measure: &Measure,
        sources: Option<BTreeMap<&str, SourceText>>,
    ) -> Result<Self> {
        query.allows(measure)?;
        // The path needs whole waits, and what their wakers did.
        let lacks_waits = query.filter.picks_spans() || query.filter.no_idle;
        if lacks_waits && *measure == Measure::CriticalPath {
            let problem = "the viewer has no critical path of slow spans, or with --no-idle; \
                export a flame graph, or use `report`";
            return Err(query::QueryError::Unanswerable(problem.into()));
        }
        let mut tables = Tables::default();
        let (mut description, nodes) = catalog::describe(query, &mut tables);
        let listed = rows::add_all(query, &nodes, &mut tables)?;
        let (filter, (start, end)) = (&query.filter, query.time_window());
        // The browser's regular expressions differ from ours, so it is told what these match.
        let names = || query.functions.iter().map(|(_, function)| function.name.to_string());
        let frames = || listed.syscalls.iter().map(|name| format!("[syscall {name}]"));
        let patterns = [&filter.focus, &filter.ignore].into_iter().flatten().map(|pattern| {
            (pattern.as_str(), Vec::from_iter(names().chain(frames()).filter(|name| pattern.is_match(name))))
        });
        let pattern = |pattern: &Option<regex::Regex>| pattern.as_ref().map_or("", |p| p.as_str()).to_owned();
        description["opening"] = json!({
            "metric": measure.name(), "pids": filter.pids, "tids": filter.tids, "comms": filter.comms,
            "focus": pattern(&filter.focus), "ignore": pattern(&filter.ignore),
            "noKernel": filter.no_kernel, "keepWrappers": filter.keep_wrappers,
            "sumsByName": query::has_too_many_commands(query),
        });
        description["patterns"] = json!(Vec::from_iter(patterns));
        description["window"] = json!([start, (end < u64::MAX).then_some(end)]);
        description["lacksWaits"] = lacks_waits.into();
        description["name"] = name.into();
        description["warnings"] = caveats(query, &Quality::new(query, &query.measures())?).into();
        description["sources"] = json!(sources);
        description["listed"] = json!(listed);
        description["tables"] = json!(tables.layout);
        Ok(Self { description, tables })
    }

    /// Writes a line of JSON and the columns that it describes, packed with gzip and then in Base64. So no name from
    /// the recording can end the HTML element.
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, r#"<script type="application/gzip">"#)?;
        let mut packed = GzEncoder::new(EncoderWriter::new(out, &STANDARD), Compression::new(3));
        packed.write_all(escape_json(self.description.to_string() + "\n").as_bytes())?;
        packed.write_all(&self.tables.bytes)?;
        writeln!(packed.finish()?.finish()?, "</script>")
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
