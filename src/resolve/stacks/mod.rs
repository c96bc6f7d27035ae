//! Turns the raw stack of an event into a stack id.
//!
//! A raw stack has a kernel half, which is a list of addresses, and a user half, which is usually registers and a copy
//! of the stack's memory. [`Stacks`] unwinds the copy with the tables of the process's modules, gets a frame for each
//! address from `names`, and interns the frames from the root inwards, so that equal stacks get one id and the bytes
//! can be dropped at once. A [`StackOwner`] lends it what it needs of the thread and its process.
//!
//! A copy may lack the outer part of a long stack. [`partial_copies`] then reads the rest from the live process. Where
//! that fails, the stack is truncated: its root is `[truncated]`.
//!
//! On a large machine, [`ahead`] has several threads walk the copies of a backlog before their turn.

mod ahead;
mod interning;
mod partial_copies;
mod simple_rules;

pub use interning::{StackOwner, Stacks, ThreadStacks};
