//! The `--time` filter.

use super::{QueryError, Result, some_of};
use crate::profile::{Mark, Profile};
use std::str::FromStr;

/// A span as it was typed. Marks become times once there is a recording.
#[derive(Clone, Debug, PartialEq)]
pub enum TimeSpan {
    Between(Option<Moment>, Option<Moment>),
    /// From a mark to the next one, or to the end.
    Phase(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Moment {
    At(u64),
    Mark(String),
}

impl FromStr for TimeSpan {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let moment = |text: &str| {
            (!text.is_empty()).then(|| nanoseconds(text).map_or_else(|| Moment::Mark(text.into()), Moment::At))
        };
        match text.split_once("..") {
            Some((start, end)) => Ok(Self::Between(moment(start.trim()), moment(end.trim()))),
            None if text.is_empty() || nanoseconds(text).is_some() => {
                Err("give a span such as 1.5..3, 200ms.. or ..2s, or the name of a mark".into())
            }
            None => Ok(Self::Phase(text.into())),
        }
    }
}

/// A number of seconds, or a number with a unit.
fn nanoseconds(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let scale = match &text[number.len()..] {
        "ns" => 1.0,
        "us" | "µs" => 1e3,
        "ms" => 1e6,
        "" | "s" => 1e9,
        "m" | "min" => 60e9,
        "h" => 3600e9,
        _ => return None,
    };
    let number: f64 = number.trim_end().parse().ok()?;
    (number >= 0.0).then(|| (number * scale).round() as u64)
}

impl TimeSpan {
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
                let start = match start {
                    None => 0,
                    Some(Moment::At(time)) => *time,
                    Some(Moment::Mark(name)) => first(name)?,
                };
                let end = match end {
                    None => u64::MAX,
                    Some(Moment::At(time)) => *time,
                    Some(Moment::Mark(name)) => find(name, start)?,
                };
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
    QueryError::Unanswerable(format!(
        "--time: `{name}` is neither a time such as 1.5 or 200ms nor a mark (marks in this file: {held})"
    ))
}

/// The times from `start` up to `end`, which is left out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub start: u64,
    pub end: u64,
}

impl Window {
    pub const ALL: Self = Self { start: 0, end: u64::MAX };

    #[inline]
    pub fn contains(self, time: u64) -> bool {
        (self.start..self.end).contains(&time)
    }

    /// How much of an interval lies inside.
    #[inline]
    pub fn overlap(self, start: u64, duration: u64) -> u64 {
        start.saturating_add(duration).min(self.end).saturating_sub(start.max(self.start))
    }

    #[inline]
    pub fn touches(self, start: u64, duration: u64) -> bool {
        start < self.end && start.saturating_add(duration) >= self.start
    }
}
