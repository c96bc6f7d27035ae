//! The text and JSON of `wallprof doctor`.

use super::text::escape_json;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::io::{self, Write};

/// What this machine allows.
pub struct Report {
    pub checks: Vec<Row>,
    pub can_record: bool,
    /// Plain facts about the machine, by name.
    pub settings: Vec<(&'static str, Value)>,
}

/// The outcome of one check. The names of its fields are the keys in JSON.
#[derive(Serialize)]
pub struct Row {
    pub name: &'static str,
    /// Whether it is a way to record, as opposed to a feature of recordings.
    pub source: bool,
    pub status: &'static str,
    pub detail: String,
    pub fix: Option<String>,
}

impl Report {
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let settings = Map::from_iter(self.settings.iter().map(|(name, value)| (name.to_string(), value.clone())));
        let report = json!({"can_record": self.can_record, "checks": self.checks, "machine": settings});
        writeln!(out, "{}", escape_json(format!("{report:#}")))
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        for Row { name, status, detail, fix, .. } in &self.checks {
            writeln!(out, "{name:<21}{status:<9}{detail}")?;
            if let Some(fix) = fix {
                writeln!(out, "{:<30}fix: {fix}", "")?;
            }
        }
        writeln!(out)?;
        self.settings.iter().try_for_each(|(name, value)| match value {
            Value::Null => writeln!(out, "{name:<21}-"),
            Value::Bool(is_so) => writeln!(out, "{name:<21}{}", if *is_so { "yes" } else { "no" }),
            Value::String(text) => writeln!(out, "{name:<21}{text}"),
            number => writeln!(out, "{name:<21}{number}"),
        })?;
        let verdict = if self.can_record { "Ready: wallprof record -- CMD" } else { "Nothing can be recorded yet." };
        writeln!(out, "\n{verdict}")
    }
}
