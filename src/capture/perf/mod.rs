//! The perf events source.

pub mod event_names;
