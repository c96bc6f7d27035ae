//! Tests that run the real binary on real programs. They share one test binary, which links once.

#[macro_use]
mod support;

mod doctor;
mod perf_data;
mod reports;
mod usage;
