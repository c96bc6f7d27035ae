//! The viewer: one HTML file that holds a recording, and the program in `web/` that shows it.
//!
//! The page filters by itself, so it gets single rows and not sums. `web/query/` mirrors `query/`, and
//! `tests/viewer/` holds the two to the same numbers.

mod catalog;
mod columns;
mod rows;
mod script;

use super::caveats::caveats;
use crate::query::{Measure, Query, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use columns::Tables;
use flate2::Compression;
use flate2::write::GzEncoder;
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{self, Write};

const STYLE: &str =
    concat!(include_str!("web/theme.css"), include_str!("web/frame.css"), include_str!("web/views.css"));

#[derive(Serialize)]
pub struct SourceText {
    pub text: String,
    /// It changed after the recording, so its lines may have moved.
    pub newer: bool,
}

/// One recording, ready for the page.
pub struct Recording {
    description: Value,
    tables: Tables,
}

impl Recording {
    /// The query's time window bounds what the page holds. Its other filters only say how the page opens.
    /// `sources` is `None` if the text was left out on purpose.
    pub fn new(
        query: &Query,
        name: &str,
        measure: &Measure,
        sources: Option<BTreeMap<&str, SourceText>>,
    ) -> Result<Self> {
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
            "sumsByName": query.has_too_many_commands(),
        });
        description["patterns"] = json!(Vec::from_iter(patterns));
        description["window"] = json!([start, (end < u64::MAX).then_some(end)]);
        description["name"] = name.into();
        description["warnings"] = caveats(query, &query.quality(&Measure::available(query.catalog))?).into();
        description["sources"] = json!(sources);
        description["listed"] = json!(listed);
        description["tables"] = json!(tables.layout);
        Ok(Self { description, tables })
    }

    /// Base64 of gzip of a line of JSON and the columns that it describes. No name in it can end its element.
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::new(3));
        packed.write_all((self.description.to_string() + "\n").as_bytes())?;
        packed.write_all(&self.tables.bytes)?;
        writeln!(out, r#"<script type="application/gzip">{}</script>"#, STANDARD.encode(packed.finish()?))
    }
}

/// Two recordings make a diff, from the first to the second.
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
