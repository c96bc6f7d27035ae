//! Why a question has no answer, and helpers that make the message useful.

use super::escape;
use crate::profile::FileError;

/// Why a query failed: either the file cannot be read, or it lacks what was asked for.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("cannot read the recording")]
    File(#[from] FileError),
    /// The recording cannot answer the question. The text says why, and what to do.
    #[error("{0}")]
    Unanswerable(String),
}

pub type Result<T> = std::result::Result<T, QueryError>;

/// The closest of `names` to a mistyped one, if any is close.
pub fn nearest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = names.into_iter().map(|name| (strsim::jaro_winkler(wanted, name), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// The first few of `names`, for an error message.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 8;
    let names: std::collections::BTreeSet<&str> = names.into_iter().collect();
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| escape(name)).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
