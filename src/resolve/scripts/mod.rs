//! Puts script frames in their places among the native ones.
//!
//! A source sends a chain beside a native stack that is interned already. [`codes`] turns each link into a frame, whose
//! module is the script's file. [`order`] says which links each native frame of the evaluator stands for. [`Scripts`]
//! interns the result, and keeps track of who holds each process's GIL.

mod codes;
mod order;
mod splicing;

pub use splicing::Scripts;
