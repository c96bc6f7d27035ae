//! The control socket, which docs/control.md describes. The daemon and `record --socket` both serve it.

mod client;
mod protocol;
mod server;
mod socket;

pub use client::Client;
pub use protocol::{State, Status};
pub use server::{Controlled, Server, Snapshot};
