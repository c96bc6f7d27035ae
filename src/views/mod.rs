//! What people look at: text reports and the flame graph. Views lay out numbers that `query` computed.

pub mod text;
