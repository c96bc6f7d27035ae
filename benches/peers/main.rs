//! `cargo bench [FILTER…]` measures wallprof beside its peers, and prints a Markdown table.
//!
//! docs/benchmark.md has the method. A filter picks the groups whose names contain it.

mod bench;
mod daemon;
mod heap;
mod perf_data;
mod probes;
mod reading;
mod recording;
mod table;
mod tracing;
mod viewer;

use std::process::ExitCode;

use bench::Bench;
use table::Row;

type Group = fn(&Bench) -> anyhow::Result<Vec<Row>>;

const GROUPS: &[(&str, Group)] = &[
    ("record-start-up", recording::start_up),
    ("record-cpu-split", recording::cpu_split),
    ("record-sqlite3", recording::sqlite3),
    ("record-length", recording::length),
    ("syscall-storm", probes::syscall_storm),
    ("ping-pong", probes::ping_pong),
    ("syscall-programs", probes::programs),
    ("trace", tracing::storm),
    ("heap-storm", heap::storm),
    ("heap-sqlite3", heap::sqlite3),
    ("heap-compiler", heap::compiler),
    ("daemon-cycles", daemon::cycles),
    ("daemon-soak", daemon::soak),
    ("daemon-paused", daemon::paused),
    ("report", reading::report),
    ("perf-data", perf_data::report),
    ("viewer", viewer::large_recordings),
];

fn main() -> anyhow::Result<ExitCode> {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !std::env::args().any(|word| word == "--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    let filters: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    let groups: Vec<_> = GROUPS.iter().filter(|(name, _)| is_wanted(name)).collect();
    let names: Vec<_> = GROUPS.iter().map(|(name, _)| *name).collect();
    anyhow::ensure!(!groups.is_empty(), "no group matches; there are: {}", names.join(", "));

    let bench = Bench::new()?;
    println!("{}\n\n{}", bench.describe_machine(), table::HEADER);
    let mut status = ExitCode::SUCCESS;
    for (name, group) in groups {
        match group(&bench) {
            Ok(rows) => rows.iter().for_each(|row| println!("{row}")),
            Err(error) => {
                eprintln!("{name} was not measured: {error:#}");
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
