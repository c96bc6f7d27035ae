//! One value of `--spans`.

use crate::binary::{UsdtProbe, demangle};
use regex::Regex;
use std::fmt;

const USDT_FORM: &str = "write usdt:START..DONE, with the names of two probes, each of which may begin with PROVIDER:";

#[derive(Clone)]
pub enum SpanPattern {
    Functions(Regex),
    Usdt { start: ProbeName, done: ProbeName },
}

#[derive(Clone, PartialEq)]
pub struct ProbeName {
    provider: Option<String>,
    pub name: String,
}

impl ProbeName {
    fn parse(text: &str) -> Option<Self> {
        let (provider, name) = text.split_once(':').map_or((None, text), |(provider, name)| (Some(provider), name));
        let is_word = |word: &str| !word.is_empty() && !word.contains([':', '.', ' ']);
        (provider.is_none_or(is_word) && is_word(name))
            .then(|| Self { provider: provider.map(str::to_owned), name: name.into() })
    }

    /// DTrace, and so many manuals, write `query-start` for `query__start`.
    pub fn matches(&self, probe: &UsdtProbe) -> bool {
        self.provider.as_ref().is_none_or(|provider| *provider == probe.provider)
            && (self.name == probe.name || self.name.replace('-', "__") == probe.name)
    }
}

impl SpanPattern {
    /// `text` is what follows `usdt:`. A provider that only the first probe has holds for both.
    pub fn usdt(text: &str) -> Result<Self, &'static str> {
        let (start, done) = text.split_once("..").ok_or(USDT_FORM)?;
        let (start, mut done) = ProbeName::parse(start).zip(ProbeName::parse(done)).ok_or(USDT_FORM)?;
        done.provider = done.provider.or_else(|| start.provider.clone());
        Ok(Self::Usdt { start, done })
    }

    pub fn matches_function(&self, symbol: &str) -> bool {
        matches!(self, Self::Functions(pattern) if pattern.is_match(symbol) || pattern.is_match(&demangle(symbol)))
    }
}

impl fmt::Display for ProbeName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.provider.iter().try_for_each(|provider| write!(out, "{provider}:"))?;
        out.write_str(&self.name)
    }
}

impl fmt::Display for SpanPattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Functions(pattern) => pattern.fmt(out),
            Self::Usdt { start, done } if start.provider == done.provider => write!(out, "usdt:{start}..{}", done.name),
            Self::Usdt { start, done } => write!(out, "usdt:{start}..{done}"),
        }
    }
}
