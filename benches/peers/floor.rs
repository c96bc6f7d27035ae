//! Runs a command under the floor probe of `floor.c`, to show what any tracer must add to a system call.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::maps::RingBuf;
use aya::programs::RawTracePoint;
use aya::{Ebpf, EbpfLoader};

use crate::bench::Bench;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/floor.c");
/// A reader that keeps close behind the probe slows it, since they share cache lines.
const DRAIN_EVERY: Duration = Duration::from_millis(50);

pub struct Floor<'a> {
    bench: &'a Bench,
}

impl<'a> Floor<'a> {
    pub fn compile(bench: &'a Bench) -> Result<Self> {
        bench.run(&["clang-14", "-target", "bpf", "-O2", "-g", "-Wall", "-Werror", "-c", SOURCE, "-o", "floor.o"])?;
        Ok(Self { bench })
    }

    /// The time that `command` prints. It must have one thread, which makes at least `calls` system calls.
    pub fn seconds(&self, command: &[&str], calls: usize) -> Result<f64> {
        // The shell waits until its input closes, so that the probe is there before the command.
        let held = [&["sh", "-c", r#"read _; exec "$@""#, "sh"], command].concat();
        let mut child = self.bench.command(&held)?.stdin(Stdio::piped()).spawn()?;
        let records = self.attach(child.id()).and_then(|probe| count_records(probe, &mut child));
        ensure!(child.wait()?.success(), "{command:?} failed: {}", self.bench.last_stderr());
        ensure!(records? >= calls, "the floor probe lost records");
        self.bench.printed_seconds().context("no time was printed")
    }

    fn attach(&self, tid: u32) -> Result<Ebpf> {
        let namespace = fs::metadata("/proc/self/ns/pid")?;
        // The kernel packs a device's two numbers in another way than `stat` does.
        let device = u64::from(libc::major(namespace.dev()) << 20 | libc::minor(namespace.dev()));
        let mut probe = EbpfLoader::new()
            .override_global("namespace_device", &device, true)
            .override_global("namespace_inode", &namespace.ino(), true)
            .override_global("target_tid", &u64::from(tid), true)
            .load_file(self.bench.path("floor.o"))?;
        for (name, tracepoint) in [("floor_enter", "sys_enter"), ("floor_exit", "sys_exit")] {
            let program: &mut RawTracePoint = probe.program_mut(name).context("a program is missing")?.try_into()?;
            program.load()?;
            program.attach(tracepoint)?;
        }
        Ok(probe)
    }
}

/// Lets the child go, and drains the ring until it has ended.
fn count_records(mut probe: Ebpf, child: &mut Child) -> Result<usize> {
    let mut ring = RingBuf::try_from(probe.map_mut("calls").context("the ring is missing")?)?;
    drop(child.stdin.take());
    let mut records = 0;
    loop {
        sleep(DRAIN_EVERY);
        let has_ended = child.try_wait()?.is_some();
        while ring.next().is_some() {
            records += 1;
        }
        if has_ended {
            return Ok(records);
        }
    }
}
