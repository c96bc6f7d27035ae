//! The `--time` filter.

use crate::profile::{Mark, Profile};
use crate::query::error::some_of;
use crate::query::tally::Window;
use crate::query::{QueryError, Result, parse_duration};
use fundu::TimeUnit;
use std::str::FromStr;

/// A span as it was typed. Marks become times once there is a recording.
#[derive(Clone, Debug, PartialEq)]
pub enum TimeSpan {
    /// Each end is the name of a mark, or else a time.
    Between(Option<String>, Option<String>),
    /// From a mark to the next one, or to the end.
    Phase(String),
}

impl FromStr for TimeSpan {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let text = text.trim();
        let moment = |text: &str| (!text.is_empty()).then(|| text.into());
        // A lone number is no span, and cannot be a mark's name. A mark may be called `1m30s`, though.
        let is_one_number = || text.trim_end_matches(char::is_alphabetic).trim_end().parse::<f64>().is_ok();
        match text.split_once("..") {
            Some((start, end)) => Ok(Self::Between(moment(start.trim()), moment(end.trim()))),
            None if text.is_empty() || (is_one_number() && nanoseconds(text).is_some()) => {
                Err("give a span such as 1.5..3, 200ms.. or ..2s, or the name of a mark".into())
            }
            None => Ok(Self::Phase(text.into())),
        }
    }
}

fn nanoseconds(text: &str) -> Option<u64> {
    parse_duration(text, TimeUnit::Second).ok().map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX))
}

impl TimeSpan {
    /// Turns marks and typed times into a window. A name that is both a mark and a time means the mark.
    pub(super) fn resolve(&self, profile: &Profile) -> Result<Window> {
        let mut marks = Vec::new();
        profile.for_each(|mark: &Mark| marks.push((mark.time, &*profile.catalog[mark.name])))?;
        marks.sort_by_key(|&(time, _)| time);
        let find = |name: &str, from: u64| {
            let named = || marks.iter().filter(|mark| mark.1 == name).map(|mark| mark.0);
            named().find(|&time| time > from).or_else(|| named().next()).ok_or_else(|| no_mark(name, &marks))
        };
        let first = |name: &str| marks.iter().find(|mark| mark.1 == name).map_or_else(|| find(name, 0), |m| Ok(m.0));
        let window = match self {
            Self::Phase(name) => {
                let start = first(name)?;
                Window { start, end: marks.iter().map(|mark| mark.0).find(|&time| time > start).unwrap_or(u64::MAX) }
            }
            Self::Between(start, end) => {
                let or_time = |mark: Result<u64>, text: &str| mark.or_else(|error| nanoseconds(text).ok_or(error));
                let start = start.as_ref().map_or(Ok(0), |text| or_time(first(text), text))?;
                let end = end.as_ref().map_or(Ok(u64::MAX), |text| or_time(find(text, start), text))?;
                Window { start, end }
            }
        };
        let duration = profile.catalog.runs.iter().map(|run| run.duration).max().unwrap_or(0);
        if window.start >= window.end {
            return Err(QueryError::Unanswerable("--time is empty: its start must come before its end".into()));
        }
        if window.start > duration && duration > 0 {
            let seconds = duration as f64 / 1e9;
            let problem = format!("--time starts after the recording ends, at {seconds:.3} s from its start");
            return Err(QueryError::Unanswerable(problem));
        }
        Ok(window)
    }
}

fn no_mark(name: &str, marks: &[(u64, &str)]) -> QueryError {
    let held = if marks.is_empty() { "none".into() } else { some_of(marks.iter().map(|mark| mark.1)) };
    let problem = match nanoseconds(name) {
        Some(_) => "is one moment and no mark; give a span, with `..` before or after it",
        None => "is neither a time such as 1.5 or 200ms nor a mark",
    };
    QueryError::Unanswerable(format!("--time: `{name}` {problem} (marks in this file: {held})"))
}
