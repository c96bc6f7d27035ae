//! The control socket, which docs/control.md describes. The daemon and `record --socket` both serve it.
//!
//! A [`Client`] sends a line of JSON for each command, and gets a line back; a dump's bytes follow its line. The
//! [`Server`] owns the socket and turns commands into calls on a [`Controlled`], which is whatever holds the recorder
//! and its data. A dump that also resets takes two steps, so that no data is lost: the server hands over a
//! [`Snapshot`], and discards it only when the client confirms that it is saved.

mod client;
mod protocol;
mod server;
mod socket;
mod waiting;

pub use client::Client;
pub use protocol::{Reply, State, Status, parse_request};
pub use server::{Controlled, Server, Snapshot};
