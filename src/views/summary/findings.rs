//! What the viewer takes from the summary: the lines that are judgements, and not sums that a page can make itself.

use super::parts::{Line, Summary, lines_of};
use super::server::Server;
use super::{jvm, loops, requests, scripts, waits};
use crate::query::{self, Quality, Query, Result};

/// A page has room for long lines, and wraps the longer ones.
const TEXT_WIDTH: usize = 140;

pub struct Findings<'q> {
    pub lines: Vec<Line>,
    /// Whether the critical path explains the length of the run.
    pub shows_path: bool,
    pub stripped_modules: Vec<&'q str>,
}

pub fn findings<'q>(query: &'q Query<'q>, quality: Quality) -> Result<Findings<'q>> {
    let summary = Summary::new(query, quality, TEXT_WIDTH)?;
    let mut lines = loops::loops(&summary)?.0;
    lines.extend(jvm::stops(&summary)?);
    let (mut idle, mut shows_path) = (Vec::new(), waits::has_path(&summary)?);
    if query::is_server(query)? {
        let server = Server::new(&summary)?;
        let mut parts = [requests::goroutines(&summary)?, requests::upstreams(&summary)?, server.delays()?];
        parts.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        lines.extend(parts.into_iter().flat_map(|(_, lines)| lines));
        (idle, shows_path) = (server.idle(), shows_path && waits::has_telling_path(&summary)?);
    }
    lines.extend(lines_of(&summary, &[scripts::hottest, jvm::own_threads])?);
    lines.extend(idle);
    lines.extend(waits::interference(&summary)?);
    Ok(Findings { lines, shows_path, stripped_modules: query::stripped_modules(query, &summary.cpu) })
}
