//! Checks on arm64, in the guest of `tests/guest-arm64`.
//!
//! A check's script runs there, and what it leaves is verified here, so each also shows that recordings cross processors.
//! CI runs the short ones. `cargo test --test cli -- --ignored arm64::` runs all, on each kind of guest, and
//! `GUEST_CHECKS=REGEX` chooses some by name.

mod cases;
mod code;
mod counters;
mod go;
mod java;
mod node;
mod probes;
mod reading;
mod sources;

use regex::Regex;

use crate::support::{Lab, Need, guest};

#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    /// In CI, and on every kind of guest.
    Always,
    /// In the full set, on every kind of guest.
    OnEveryGuest,
    /// In CI, but only on the usual guest: the one that counts instructions.
    InCiOnUsualGuest,
    /// In the full set, on the usual guest.
    OnUsualGuest,
}

pub struct Check {
    /// All checks share one folder, so each needs its own name, and so do the files that it makes.
    pub name: &'static str,
    pub runs: Runs,
    /// Builds the programs. In this lab `workload`, `compile`, `gcc` and the binutils are for arm64.
    pub prepare: fn(&Lab),
    /// `$record` is `wallprof record` with the output file. `$nobody` runs a command without privileges, best in /tmp.
    pub script: &'static str,
    /// Gets what the script printed, and its recording as `wallprof.data`.
    pub verify: fn(&Lab, &str),
}

const LISTS: &[&[Check]] = &[
    cases::CHECKS,
    code::CHECKS,
    counters::CHECKS,
    go::CHECKS,
    node::CHECKS,
    java::CHECKS,
    probes::CHECKS,
    reading::CHECKS,
    sources::CHECKS,
];
const PRELUDE: &str = "nobody='setpriv --reuid 65534 --regid 65534 --clear-groups'\n";

fn run(environment: &[(&str, &str)], kinds: &[Runs]) {
    let lab = Lab::for_arm64();
    require!(lab, Need::Root);
    let chosen = Regex::new(&std::env::var("GUEST_CHECKS").unwrap_or_default()).unwrap();
    let is_wanted = |check: &&Check| kinds.contains(&check.runs) && chosen.is_match(check.name);
    let checks = Vec::from_iter(LISTS.iter().copied().flatten().filter(is_wanted));
    assert!(!checks.is_empty(), "GUEST_CHECKS matches no check for this guest");
    checks.iter().for_each(|check| (check.prepare)(&lab));
    let lines = Vec::from_iter(checks.iter().map(|check| guest::line_for(check.name, check.script)));
    guest::run(&lab, "guest-arm64", environment, &(PRELUDE.to_owned() + &lines.join("\n")));
    let failed = checks.iter().filter(|check| !guest::passes(&lab, check.name, check.verify));
    let failed = Vec::from_iter(failed.map(|check| check.name));
    assert!(failed.is_empty(), "failed in the guest: {failed:?}");
}

#[test]
fn short_checks() {
    run(&[], &[Runs::Always, Runs::InCiOnUsualGuest]);
}

#[test]
#[ignore = "takes minutes"]
fn all_checks() {
    run(&[], &[Runs::Always, Runs::OnEveryGuest, Runs::InCiOnUsualGuest, Runs::OnUsualGuest]);
}

#[test]
#[ignore = "takes minutes"]
fn large_pages() {
    run(&[("GUEST_PAGES", "16k")], &[Runs::Always, Runs::OnEveryGuest]);
}

#[test]
#[ignore = "takes minutes"]
fn two_cpus() {
    run(&[("GUEST_CPUS", "2")], &[Runs::Always, Runs::OnEveryGuest]);
}
