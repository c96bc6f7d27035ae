//! formats
pub mod perf_data;
