//! `cargo bench [FILTER…]` measures wallprof beside its peers, and prints a Markdown table.
//!
//! docs/benchmark.md has the method. A filter picks the groups whose names contain it. `WALLPROF_BENCH_ROUNDS`
//! multiplies the number of rounds, and `WALLPROF_BENCH_BINARY` names another build to measure.

mod bench;
mod daemon;
mod floor;
mod heap;
mod memory;
mod perf_data;
mod probes;
mod python;
mod reading;
mod real_work;
mod recording;
mod replay;
mod rounds;
mod runs;
mod spans;
mod table;
mod tracing;
mod viewer;
mod vms;
mod worst_cases;

use std::process::ExitCode;
use std::time::Instant;

use bench::Bench;
use table::Row;

type Group = fn(&Bench) -> anyhow::Result<Vec<Row>>;

const GROUPS: &[(&str, Group)] = &[
    ("real-redis", real_work::redis),
    ("real-memcached", real_work::memcached),
    ("real-c-build", real_work::small_build),
    ("real-cxx-build", real_work::cxx_build),
    ("real-find", real_work::find),
    ("real-python", python::python),
    ("vm-cost-javac", |bench| vms::JAVAC.cost(bench)),
    ("vm-cost-jetty", |bench| vms::JETTY.cost(bench)),
    ("vm-cost-tsc", |bench| vms::TSC.cost(bench)),
    ("vm-cost-express", |bench| vms::EXPRESS.cost(bench)),
    ("vm-names-javac", |bench| vms::JAVAC.agreement(bench)),
    ("vm-names-jetty", |bench| vms::JETTY.agreement(bench)),
    ("vm-names-tsc", |bench| vms::TSC.agreement(bench)),
    ("vm-names-express", |bench| vms::EXPRESS.agreement(bench)),
    ("cost-storm", worst_cases::syscall_storm),
    ("cost-paused", worst_cases::paused),
    ("cost-ping-pong", worst_cases::ping_pong),
    ("cost-start-up", recording::start_up),
    ("cost-cpu-split", recording::cpu_split),
    ("cost-heap-samples", heap::sampled),
    ("scale-small-target", memory::small_target),
    ("scale-blocks", memory::live_blocks),
    ("scale-threads", memory::live_threads),
    ("scale-stacks", memory::distinct_stacks),
    ("scale-replay", replay::replay),
    ("record-sqlite3", recording::sqlite3),
    ("record-length", recording::length),
    ("syscall-peers", probes::syscall_storm),
    ("syscall-programs", probes::programs),
    ("spans", spans::storm),
    ("trace", tracing::storm),
    ("heap-storm", heap::storm),
    ("heap-sqlite3", heap::sqlite3),
    ("heap-compiler", heap::compiler),
    ("daemon-cycles", daemon::cycles),
    ("daemon-soak", daemon::soak),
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
        let start = Instant::now();
        match group(&bench) {
            Ok(rows) => rows.iter().for_each(|row| println!("{row}")),
            Err(error) => {
                eprintln!("{name} was not measured: {error:#}");
                status = ExitCode::FAILURE;
            }
        }
        eprintln!("{name} took {:.0} s", start.elapsed().as_secs_f64());
    }
    Ok(status)
}
