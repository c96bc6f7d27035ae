//! The control socket, which docs/control.md describes. The daemon and `record --socket` both serve it.

mod client;
mod protocol;
mod server;
mod socket;

pub use client::Client;
pub use protocol::{Reply, State, Status, parse_request};
pub use server::{Controlled, Server, Snapshot};
