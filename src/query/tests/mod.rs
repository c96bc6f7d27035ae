mod critical_path;
mod diff;
mod idle;
mod metrics;
mod properties;
mod shapes;
mod spans;

use super::fixture::Fixture;
use super::*;
use crate::profile::*;

/// A fixture with one process, `app`.
fn app() -> (Fixture, ThreadId) {
    let mut fixture = Fixture::new();
    let thread = fixture.process("/bin/app", None);
    (fixture, thread)
}

fn regex(pattern: &str) -> Option<regex::Regex> {
    Some(regex::Regex::new(pattern).unwrap())
}
