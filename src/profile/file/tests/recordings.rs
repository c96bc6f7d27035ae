//! Random recordings, and descriptions of them that do not depend on ids.

use super::super::chunk::{HEADER_LEN, Header, SEGMENT_HEADER_LEN, kind};
use crate::profile::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use std::ops::Range;

/// The random numbers that one thing is made from.
type Dice = [u64; 12];

/// System calls have two kinds of chunk.
pub const ROW_KINDS: usize = (kind::LAST_ROWS - kind::FIRST_ROWS) as usize;

const TEXTS: [&str; 6] = ["", "main", "a \"b\"\n\0\\", "größe<T>", "WPck WALLPROF", "/usr/lib/libc.so.6"];

#[derive(Clone, Debug)]
pub struct Batch {
    pub rows: Rows,
    pub ends_segment: bool,
}

#[derive(Clone, Debug)]
pub struct Recording {
    pub run: Run,
    pub catalog: Catalog,
    pub batches: Vec<Batch>,
}

pub fn recordings(rows_per_batch: usize) -> impl Strategy<Value = Recording> {
    let dice = || prop::array::uniform12(prop_oneof![0..300u64, any::<u64>(), select(&[0, 1 << 63, u64::MAX][..])]);
    let batches = vec((vec(dice(), 0..rows_per_batch), any::<bool>()), 1..5);
    (any::<u64>(), dice(), vec(dice(), 1..12), batches).prop_map(|(key, run_dice, things, batches)| {
        let catalog = catalog(&things);
        let batch = |(dice, ends_segment): &(Vec<Dice>, bool)| Batch {
            rows: rows(&catalog, dice),
            ends_segment: *ends_segment,
        };
        Recording { run: run(key, run_dice), batches: batches.iter().map(batch).collect(), catalog }
    })
}

fn pick<T: Copy>(choices: &[T], die: u64) -> T {
    choices[die as usize % choices.len()]
}

fn id<T, I: From<usize>>(table: &[T], die: u64) -> I {
    I::from(die as usize % table.len())
}

fn text(die: u64) -> String {
    pick(&TEXTS, die).into()
}

fn exit(die: u64) -> Option<Exit> {
    pick(&[None, Some(Exit::Code(die as i32)), Some(Exit::Signal(die as i32))], die)
}

fn run(key: u64, [a, b, c, d, e, f, g, h, i, j, k, l]: Dice) -> Run {
    let usage = Usage {
        user_ns: a,
        system_ns: b,
        voluntary_switches: c,
        involuntary_switches: d,
        minor_faults: e,
        major_faults: f,
        peak_rss_bytes: g,
    };
    let [kernel, switches, syscalls, heap, calls] = [a, b, c, d, e].map(|die| die % 2 == 0);
    let intervals = IntervalKind::ALL[l as usize % IntervalKind::ALL.len()..].to_vec();
    Run {
        start: 0,
        paused: 0,
        key,
        command: vec![text(a), text(b)],
        source: text(c),
        host: text(d),
        kernel: text(e),
        processor_name: if f % 2 == 0 { "x86_64".into() } else { String::new() },
        stated_page_size: g,
        recorder_version: text(f),
        started_at: g,
        duration: h,
        closed: true,
        exit: exit(i),
        interference: Interference { steal_ns: Some(a), throttled_ns: (b % 2 == 0).then_some(c), ..Default::default() },
        usage: (j % 2 == 0).then_some(usage),
        recorded: Recorded {
            metrics: vec![text(k)],
            kernel,
            machine: heap,
            switches,
            syscalls,
            heap,
            only_collectable: calls,
            memory: syscalls,
            calls,
            intervals,
        },
        cpu_period: k,
        event_scopes: vec![EventScope { metric: text(k), user: heap, kernel, only_on: calls.then(|| text(a)) }],
        counters: vec![CounterTime { metric: text(k), wanted_ns: a, counted_ns: b }],
        kernel_text: kernel.then_some((a, b)),
        notes: vec![text(l)],
        totals: None,
    }
}

fn catalog(things: &[Dice]) -> Catalog {
    use ModuleKind::{Anonymous, Bpf, Kernel, KernelModule, User};
    let mut catalog = Catalog::default();
    catalog.texts.extend(TEXTS[1..].iter().map(|&text| text.into()));
    for (number, &[a, b, c, d, e, f, g, h, i, j, k, l]) in (0..).zip(things) {
        let end = (f % 2 == 0).then_some(g);
        catalog.processes.push(Process {
            run: RunId(0),
            pid: number,
            parent: (number > 0 && a % 3 > 0).then(|| id(&catalog.processes, b)),
            name: text(c),
            command: vec![text(d); a as usize % 3],
            executable: text(e),
            cgroup: text(e),
            start: h,
            end,
            exit: exit(i),
            replaced: j % 2 == 0,
            placeholder: k % 2 == 0,
        });
        catalog.threads.push(Thread {
            process: id(&catalog.processes, l),
            tid: number,
            creator_tid: (a % 2 == 0).then_some(b as u32),
            name: text(a),
            before_exec: (c % 2 == 0).then(|| crate::profile::FormerName { name: text(d), until: e }),
            start: b,
            end,
        });
        catalog.metrics.push(Metric { name: text(c), unit: pick(&[Unit::Nanoseconds, Unit::Bytes, Unit::Count], d) });
        let kind = pick(&[User, Kernel, KernelModule, Bpf, Anonymous], e);
        let (language, has_interpreter) = ((h % 3 == 0).then_some(crate::profile::Language::Python), h % 5 == 0);
        let (path, build_id) = (text(f), format!("{g:x}"));
        catalog.modules.push(Module { kind, path, build_id, stripped: h % 2 == 0, language, has_interpreter });
        // Two frames that differ only in their outer function.
        for outer in [i, j] {
            let symbol = |die| Symbol { function: text(die).into(), file: text(die / 7).into(), line: die as u32 };
            let symbols = [outer, k].map(symbol)[b as usize % 2..].to_vec();
            catalog.frames.push(Frame { module: id(&catalog.modules, l), address: a, function_start: c, symbols });
            let node = StackNode { caller: id(&catalog.stacks, outer / 3), frame: (catalog.frames.len() - 1).into() };
            catalog.stacks.push(node);
        }
    }
    catalog
}

fn rows(catalog: &Catalog, dice: &[Dice]) -> Rows {
    let mut rows = Rows::default();
    for &[kind, time, thread, stack, a, b, c, d, e, f, g, h] in dice {
        let (start, thread, stack) = (time, id(&catalog.threads, thread), id(&catalog.stacks, stack));
        let (text, [cpu, number, switches]) = (id(&catalog.texts, h), [a, b, c].map(|die| die as u32));
        match kind % ROW_KINDS as u64 {
            0 => rows.samples.push(Sample { time, thread, cpu, stack, metric: id(&catalog.metrics, b), weight: c }),
            1 => rows.slices.push(Slice { start, thread, cpu, duration: b }),
            2 => {
                let other = Waker::Thread(id(&catalog.threads, f), id(&catalog.stacks, g));
                let waker = pick(&[Waker::Unknown, Waker::Interrupt, Waker::Timer, Waker::Outside, other], e);
                let (reason, object) = (pick(WaitReason::ALL, d), text);
                rows.waits.push(Wait {
                    start,
                    thread,
                    stack,
                    blocked: a,
                    runqueue: b,
                    switches,
                    reason,
                    object,
                    lock: pick(LockHint::ALL, f),
                    waker,
                    syscall: (a % 2 == 0).then_some(b as u32),
                });
            }
            3 => rows.syscalls.push(Syscall::<Vec<u8>> {
                start,
                thread,
                stack,
                number,
                duration: a,
                result: (d % 3 > 0).then_some(e as i64),
                calls: f as u32,
                errors: g as u32,
                switches,
                arguments: [h, g, f, e, d, c],
                data: a.to_le_bytes()[..h as usize % 9].into(),
            }),
            4 => {
                let [allocations, allocated_bytes, frees, freed_bytes, temporary] = [a, b, c, d, e];
                rows.heap.push(HeapChange {
                    time,
                    thread,
                    stack,
                    allocations,
                    allocated_bytes,
                    frees,
                    freed_bytes,
                    temporary,
                    is_collectable: f % 2 == 0,
                });
            }
            5 => rows.calls.push(CallCount { time, thread, stack, calls: a }),
            6 => rows.signals.push(Signal { time, thread, number, code: a as i32 }),
            7 => rows.marks.push(Mark { time, name: text }),
            8 => rows.losses.push(Loss { time, kind: pick(LossKind::ALL, a), count: b, reason: text }),
            10 => rows.resident_shares.push(ResidentShare { time, thread, stack, bytes: a }),
            11 => rows.resident_sizes.push(ResidentSize { time, thread, bytes: a, highest_bytes: b }),
            _ => {
                let kind = pick(IntervalKind::ALL, a);
                rows.intervals.push(Interval { kind, thread, start, duration: b, stack, object: text });
            }
        }
    }
    rows
}

impl Recording {
    pub fn write(&self) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new()).unwrap();
        for (number, batch) in (1..).zip(&self.batches) {
            let run = Run { closed: number == self.batches.len(), ..self.run.clone() };
            writer.write(&run, &self.catalog, &batch.rows).unwrap();
            if batch.ends_segment {
                writer.end_segment();
            }
        }
        writer.into_inner()
    }

    pub fn described(&self) -> Described {
        self.batches.iter().map(|batch| describe(&self.catalog, &batch.rows)).fold(Described::default(), join)
    }
}

/// A row's own numbers, and the things that it refers to.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub numbers: String,
    pub things: String,
}

/// The rows of each kind, in the order of their chunk kinds.
pub type Described = [Vec<Line>; ROW_KINDS];

pub fn join(mut first: Described, second: Described) -> Described {
    first.iter_mut().zip(second).for_each(|(lines, more)| lines.extend(more));
    first
}

pub fn read(profile: &Profile) -> Described {
    try_read(profile).unwrap()
}

pub fn try_read(profile: &Profile) -> Result<Described, FileError> {
    fn all<R: Row>(profile: &Profile) -> Result<Vec<R>, FileError> {
        Ok(profile.chunks().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }
    let mut syscalls = SyscallRows::default();
    syscalls.extend(all(profile)?);
    let rows = Rows {
        samples: all(profile)?,
        slices: all(profile)?,
        waits: all(profile)?,
        syscalls,
        heap: all(profile)?,
        calls: all(profile)?,
        signals: all(profile)?,
        marks: all(profile)?,
        losses: all(profile)?,
        intervals: all(profile)?,
        resident_shares: all(profile)?,
        resident_sizes: all(profile)?,
    };
    Ok(describe(&profile.catalog, &rows))
}

fn describe(catalog: &Catalog, rows: &Rows) -> Described {
    let thread = |id: ThreadId| {
        let ancestors = std::iter::successors(Some(catalog[id].process), |&process| catalog[process].parent);
        let bare = |process: ProcessId| Process { run: RunId(0), parent: None, ..catalog[process].clone() };
        (Thread { process: ProcessId(0), ..catalog[id].clone() }, ancestors.map(bare).collect::<Vec<_>>())
    };
    let frame = |id: FrameId| (&catalog[catalog[id].module], Frame { module: ModuleId(0), ..catalog[id].clone() });
    let stack = |id: StackId| catalog.frames_of(id).map(frame).collect::<Vec<_>>();
    let waker = |waker: Waker| match waker {
        Waker::Thread(by, at) => format!("{:?}", (thread(by), stack(at))),
        other => format!("{other:?}"),
    };
    let (metric, text) = (|id: MetricId| &catalog[id], |id: TextId| &catalog[id]);
    macro_rules! lines {
        ($table:ident: $($field:ident => $look_up:ident),*) => {
            rows.$table.iter().map(|row| {
                let mut row = row.to_owned();
                let things = format!("{:?}", ($($look_up(std::mem::take(&mut row.$field)),)*));
                Line { numbers: format!("{row:?}"), things }
            }).collect()
        };
    }
    [
        lines!(samples: thread => thread, stack => stack, metric => metric),
        lines!(slices: thread => thread),
        lines!(waits: thread => thread, stack => stack, object => text, waker => waker),
        lines!(syscalls: thread => thread, stack => stack),
        lines!(heap: thread => thread, stack => stack),
        lines!(calls: thread => thread, stack => stack),
        lines!(signals: thread => thread),
        lines!(marks: name => text),
        lines!(losses: reason => text),
        lines!(intervals: thread => thread, stack => stack, object => text),
        lines!(resident_shares: thread => thread, stack => stack),
        lines!(resident_sizes: thread => thread),
    ]
}

/// A chunk, or a segment header if it has no `header`.
pub struct Piece {
    pub range: Range<usize>,
    pub header: Option<Header>,
}

pub fn pieces(file: &[u8]) -> Vec<Piece> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    while start < file.len() {
        let header = file[start..].first_chunk().and_then(Header::parse);
        let end = start + header.map_or(SEGMENT_HEADER_LEN, |header| HEADER_LEN + header.stored_len);
        pieces.push(Piece { range: start..end, header });
        start = end;
    }
    pieces
}
