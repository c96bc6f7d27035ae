//! `view` and `export -f html`. What runs the page's program is in tests/viewer.

mod numbers;
mod page;
mod server;

use crate::support::{Lab, Running, process_state, wait_until};

pub const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/viewer");
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
/// A parent wakes its child through a pipe. It holds every kind of row.
const EVERYTHING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/everything.data");

/// Runs a command that starts `view`, and returns it with the address that it printed.
fn serve(lab: &Lab, command: &str) -> (Running, String) {
    lab.write("address", "");
    let server = lab.start(&["sh", "-c", &format!("exec {command} > address")]);
    wait_until("view prints its address", || {
        lab.read("address").ends_with('\n') || process_state(server.pid()) == Some('Z')
    });
    let address = lab.read("address").trim().to_owned();
    assert!(address.starts_with("http"), "{}", server.finish());
    (server, address)
}

/// It has idle threads, a lock, and nested spans of which a few are slow.
fn record_server(lab: &Lab, file: &str) {
    let flags = ["-o", file, "--syscalls", "--spans", "^(handle_request|lookup)$", "--"];
    lab.record(&[&flags[..], &[&lab.workload("request_server")]].concat()).succeeds();
}

/// The recorder is stopped while its small buffer fills.
fn record_with_losses(lab: &Lab, file: &str) {
    let script = format!("kill -STOP $PPID; {} 5000; kill -CONT $PPID; sleep 0.02", lab.workload("ping_pong"));
    lab.record(&["-o", file, "--syscalls", "--buffer-size", "64K", "--", "sh", "-c", &script]).succeeds();
}
