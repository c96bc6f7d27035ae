//! capture

pub mod perf;
