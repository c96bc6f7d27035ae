//! A made-up recording of any length, for measuring readers on more events than a benchmark has time to record.

use super::{
    Catalog, Frame, FrameId, Metric, MetricId, Module, ModuleId, Process, ProcessId, Recorded, Rows, Run, Sample,
    Slice, StackId, StackInterner, Symbol, Thread, ThreadId, Unit, Writer,
};
use std::io::{self, Write};

const FUNCTIONS: usize = 5_000;
const CALL_SITES: usize = 20_000;
const DEEPEST: usize = 60;
const THREADS: usize = 8;
const PERIOD: u64 = 1_000_000;
const SAMPLES_PER_BATCH: u64 = 32_768;

/// Knuth's linear congruential generator, so that every run gives the same file.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

/// Writes CPU samples. Their stacks come in no order, which is the worst case for caches and compression.
pub fn write_synthetic_recording(out: impl Write, samples: u64, stacks: usize) -> io::Result<()> {
    let mut random = Random(1);
    let (catalog, stacks) = program(&mut random, stacks);
    let recorded = Recorded { metrics: vec![Metric::CPU.into()], kernel: true, switches: true, ..Recorded::default() };
    let mut run = Run { key: 1, source: "synthetic".into(), cpu_period: PERIOD, recorded, ..Run::default() };
    let mut writer = Writer::new(out)?;
    let mut left = samples;
    while left > 0 {
        let mut rows = Rows::default();
        let each = left.min(SAMPLES_PER_BATCH).div_ceil(THREADS as u64);
        for index in 0..THREADS {
            let (thread, cpu, count) = (ThreadId::from(index), index as u32, each.min(left));
            rows.slices.push(Slice { start: run.duration, thread, cpu, duration: count * PERIOD });
            rows.samples.extend((0..count).map(|tick| {
                let time = run.duration + tick * PERIOD + random.below(4_000) as u64;
                Sample {
                    time,
                    thread,
                    cpu,
                    stack: stacks[random.below(stacks.len())],
                    metric: MetricId(0),
                    weight: PERIOD,
                }
            }));
            left -= count;
        }
        run.duration += each * PERIOD;
        run.closed = left == 0;
        writer.write(&run, &catalog, &rows)?;
    }
    Ok(())
}

/// A catalog with one process and random stacks, and the ids of those stacks.
fn program(random: &mut Random, stacks: usize) -> (Catalog, Vec<StackId>) {
    let mut catalog = Catalog::default();
    catalog.metrics.push(Metric { name: Metric::CPU.into(), unit: Unit::Nanoseconds });
    catalog.processes.push(Process { pid: 100, name: "synthetic".into(), ..Process::default() });
    let thread = |tid| Thread { process: ProcessId(0), tid, name: "worker".into(), ..Thread::default() };
    catalog.threads.extend((100..).take(THREADS).map(thread));
    let (module, first_frame) = (ModuleId::from(catalog.modules.len()), catalog.frames.len());
    catalog.modules.push(Module { path: "synthetic".into(), ..Module::default() });
    catalog.frames.extend((0..CALL_SITES).map(|site| {
        let (function, line) = (site % FUNCTIONS, site / FUNCTIONS + 1);
        let symbol = Symbol {
            function: format!("synthetic::part_{}::function_{function}", function / 50).into(),
            file: format!("src/file_{function}.rs").into(),
            line: line as u32,
        };
        let function_start = function as u64 * 256;
        Frame { module, address: function_start + line as u64, function_start, symbols: vec![symbol] }
    }));

    // Each stack branches off the one before, a few frames from its end.
    let (mut interner, mut path) = (StackInterner::default(), vec![StackId::EMPTY]);
    let mut next_stack = || {
        path.truncate(path.len().saturating_sub(random.below(10)).clamp(1, DEEPEST - 8));
        for _ in 0..=random.below(8) {
            path.push(interner.push(path[path.len() - 1], FrameId::from(first_frame + random.below(CALL_SITES))));
        }
        path[path.len() - 1]
    };
    let stacks = (0..stacks).map(|_| next_stack()).collect();
    catalog.stacks.extend(interner.take_new_nodes());
    (catalog, stacks)
}
