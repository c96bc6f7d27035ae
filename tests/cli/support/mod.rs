//! What the tests share.
//!
//! A test makes one [`Lab`], a scratch folder in which it runs commands. A test of recording is a function of a
//! [`Recorder`], and `for_each_recorder!` runs it for every source and user.

#![allow(dead_code, reason = "a toolbox: not every helper has a user at all times")]

mod folded;
pub mod guest;
mod lab;
mod needs;
mod process;
mod timing;
mod workloads;

#[allow(unused_imports, reason = "as for dead code")]
pub use {
    folded::Folded,
    lab::{Lab, Recorder, Source, User},
    needs::{Need, report_skip},
    process::{Outcome, Running, process_state, send_signal, wait_until},
    timing::{assert_time, assert_time_near},
};

/// Ends the test early unless the lab meets every [`Need`]. With `WALLPROF_TEST_STRICT=1` that is a failure.
#[allow(unused_macros, reason = "as for dead code")]
macro_rules! require {
    ($lab:expr, $($need:expr),+ $(,)?) => {
        $(if !$need.is_met_or_skip(&$lab) {
            return;
        })+
    };
}

/// Makes tests of functions that take a `&Lab`: one for each recorder listed, or for all of them.
#[allow(unused_macros, reason = "as for dead code")]
macro_rules! for_each_recorder {
    ($($test:ident),+ $(,)?) => {
        for_each_recorder!([bpf: BPF, perf: PERF, perf_as_nobody: PERF_AS_NOBODY] $($test),+);
    };
    ($recorders:tt $($test:ident),+ $(,)?) => {
        $(for_each_recorder!(@one $test $recorders);)+
    };
    (@one $test:ident [$($name:ident: $recorder:ident),+]) => {
        mod $test {
            $(#[test]
            fn $name() {
                $crate::support::Lab::test($crate::support::Recorder::$recorder, super::$test);
            })+
        }
    };
}

#[track_caller]
pub fn assert_near(what: &str, actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{what} is {actual}, not {expected} ± {tolerance}");
}
