//! Assertions on times and on shares of time: the only ones that may be tried again.
//!
//! A hypervisor that withholds the CPU can move such a figure. If it did so after `Lab::measures_time`, a miss is
//! noted and the test goes on, so that its other assertions still judge this run. The test then runs once more, and
//! there every miss is a failure.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::Write;
use std::panic::Location;
use std::{fs, thread};

/// In hundredths of a second. So much can move a share of a short run by more than its tolerance.
const DISTURBING_STEAL: u64 = 2;

struct FirstRun {
    stolen_time: fn() -> u64,
    stolen_before_timing: Option<u64>,
    misses: Vec<String>,
}

thread_local! {
    static FIRST_RUN: RefCell<Option<FirstRun>> = const { RefCell::new(None) };
}

pub(super) fn stolen_time() -> u64 {
    fs::read_to_string("/proc/stat").unwrap().split_whitespace().nth(8).unwrap().parse().unwrap()
}

pub(super) fn run_with_one_retry(stolen_time: fn() -> u64, log: &mut dyn Write, mut test: impl FnMut()) {
    FIRST_RUN.set(Some(FirstRun { stolen_time, stolen_before_timing: None, misses: Vec::new() }));
    test();
    let misses = FIRST_RUN.take().unwrap().misses;
    if !misses.is_empty() {
        let thread = thread::current();
        let _ = writeln!(log, "retrying {}: {}", thread.name().unwrap_or("a test"), misses.join("\n"));
        test();
    }
}

pub(super) fn start_timing() {
    FIRST_RUN
        .with_borrow_mut(|run| run.iter_mut().for_each(|run| run.stolen_before_timing = Some((run.stolen_time)())));
}

/// As `assert!`, for a claim about a time or a share of time. Never use it for a count or an exit status.
#[track_caller]
pub fn assert_time(holds: bool, message: impl Display) {
    if holds {
        return;
    }
    let place = Location::caller();
    let is_excused = FIRST_RUN.with_borrow_mut(|run| {
        let Some(run) = run else { return false };
        let stolen = run.stolen_before_timing.map_or(0, |before| (run.stolen_time)() - before);
        run.misses.push(format!("the hypervisor withheld {stolen}0 ms, and at {place}: {message}"));
        stolen >= DISTURBING_STEAL
    });
    assert!(is_excused, "{message}");
}

/// As `assert_near`, for a time or a share of time.
#[track_caller]
pub fn assert_time_near(what: &str, actual: f64, expected: f64, tolerance: f64) {
    assert_time((actual - expected).abs() <= tolerance, format!("{what} is {actual}, not {expected} ± {tolerance}"));
}

#[test]
fn only_a_disturbed_time_is_tried_again() {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::{AtomicU64, Ordering};

    static STOLEN: AtomicU64 = AtomicU64::new(0);
    // Returns whether the test passed, and how often it ran.
    let outcome = |steal: u64, test: fn(u32)| {
        let (mut runs, mut log) = (0, Vec::new());
        let counted = || {
            runs += 1;
            start_timing();
            STOLEN.fetch_add(steal, Ordering::Relaxed);
            test(runs);
        };
        let result =
            catch_unwind(AssertUnwindSafe(|| run_with_one_retry(|| STOLEN.load(Ordering::Relaxed), &mut log, counted)));
        assert_eq!(log.starts_with(b"retrying "), runs == 2);
        (result.is_ok(), runs)
    };
    assert_eq!(outcome(9, |run| assert_time(run == 2, "a time")), (true, 2));
    assert_eq!(outcome(9, |_| assert_time(false, "a time")), (false, 2));
    assert_eq!(outcome(0, |run| assert_time(run == 2, "undisturbed")), (false, 1));
    assert_eq!(outcome(9, |run| assert_eq!(run, 2)), (false, 1));
    let count_after_time = |run| {
        assert_time(run == 2, "a time");
        assert_eq!(run, 2);
    };
    assert_eq!(outcome(9, count_after_time), (false, 1));
}
