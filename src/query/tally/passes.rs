//! The passes over the file. Each sums one kind of row within the time window; the other filters apply afterwards.

use super::cover::Cover;
use super::heap::{HeapCounter, HeapSums};
use super::idle_waits::IdleWaits;
use super::resident::{ResidentCounter, ResidentSums};
use super::sample_counter::SampleCounter;
use super::summed_samples::count_summed_samples;
use super::sums::{
    IntervalKey, IntervalSums, SampleKey, SampleSums, SyscallSums, Tally, ThreadStack, WaitKey, WaitSums,
};
use super::tail::{Clip, Tail};
use super::window::Window;
use crate::profile::{
    CallCount, Catalog, FileError, HeapChange, Interval, IntervalKind, Profile, ResidentShare, Row, Sample, Slice,
    Syscall, ThreadId, UNKNOWN_CPU, Wait,
};
use crate::query::Result;
use crate::query::amount::add;
use std::cell::OnceCell;
use std::sync::mpsc;
use std::thread;

/// The sums of each kind of row. Each is computed when it is first asked for, and then kept.
pub struct Tallies<'p> {
    profile: &'p Profile,
    catalog: &'p Catalog,
    window: Window,
    /// If set, passes see only what lies in it.
    pub tail: Option<Tail>,
    /// Each pass calls this with the number of chunks that it has read, and the number in all.
    pub progress: Box<dyn Fn(usize, usize) + 'p>,
    /// The waits that `--no-idle` leaves out. It must be set before any tally is asked for.
    pub left_out: IdleWaits,
    /// Without and with the CPU in the key, which multiplies the size.
    samples: [OnceCell<Tally<SampleKey, SampleSums>>; 2],
    slices: OnceCell<Tally<(ThreadId, u32), u64>>,
    waits: OnceCell<Tally<WaitKey, WaitSums>>,
    syscalls: OnceCell<Tally<(ThreadStack, u32), SyscallSums>>,
    calls: OnceCell<Tally<ThreadStack, u64>>,
    heap: OnceCell<Tally<ThreadStack, HeapSums>>,
    resident: OnceCell<Tally<ThreadStack, ResidentSums>>,
    intervals: OnceCell<Tally<IntervalKey, IntervalSums>>,
}

/// The value of `cell`, which `fill` computes the first time. A failure leaves the cell empty.
pub fn cached<T: Default>(cell: &OnceCell<T>, fill: impl FnOnce(&mut T) -> Result<()>) -> Result<&T> {
    if let Some(tally) = cell.get() {
        return Ok(tally);
    }
    let mut tally = T::default();
    fill(&mut tally)?;
    Ok(cell.get_or_init(|| tally))
}

impl<'p> Tallies<'p> {
    pub fn new(profile: &'p Profile, window: Window) -> Self {
        let (samples, slices, waits, syscalls, calls, heap, resident, intervals) = Default::default();
        let left_out = IdleWaits::default();
        let (catalog, progress) = (&profile.catalog, Box::new(|_, _| ()));
        Self {
            profile,
            catalog,
            window,
            tail: None,
            progress,
            left_out,
            samples,
            slices,
            waits,
            syscalls,
            calls,
            heap,
            resident,
            intervals,
        }
    }

    /// Calls `visit` with every row of one kind, or with what is left of it in the tail.
    pub fn scan<R: Clip>(&self, mut visit: impl FnMut(&R)) -> Result<()> {
        match &self.tail {
            None => self.scan_whole(visit),
            Some(tail) => self.scan_whole(|row: &R| row.clip(tail, &mut visit)),
        }
    }

    /// Calls `visit` with every row of one kind. Summing waits for memory and decoding for the processor, so a long
    /// pass decodes on a second thread.
    pub fn scan_whole<R: Row + Send>(&self, mut visit: impl FnMut(&R)) -> Result<()> {
        const LONG_PASS_CHUNKS: usize = 8;
        let (profile, count) = (self.profile, self.profile.chunk_count::<R>());
        let mut consume = |chunks: &mut dyn Iterator<Item = std::result::Result<Vec<R>, FileError>>| {
            for (index, rows) in chunks.enumerate() {
                rows?.iter().for_each(&mut visit);
                (self.progress)(index + 1, count);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(1);
            let decode = move || profile.chunks::<R>().try_for_each(|rows| sender.send(rows).ok());
            if count >= LONG_PASS_CHUNKS && thread::Builder::new().spawn_scoped(scope, decode).is_ok() {
                consume(&mut receiver.into_iter())
            } else {
                consume(&mut profile.chunks::<R>())
            }
        })
    }

    /// The samples of every metric. With `by_cpu`, those of different CPUs stay apart.
    pub fn samples(&self, by_cpu: bool) -> Result<&Tally<SampleKey, SampleSums>> {
        cached(&self.samples[usize::from(by_cpu)], |tally| {
            let mut counter = SampleCounter::new(tally, self.catalog.stacks.len());
            self.scan(|&Sample { time, thread, cpu, stack, metric, weight }| {
                if self.window.contains(time) {
                    let cpu = if by_cpu { cpu } else { UNKNOWN_CPU };
                    counter.count(SampleKey { thread, stack, metric, cpu }, weight);
                }
            })?;
            counter.finish();
            if self.catalog.runs.iter().any(|run| run.totals.is_some()) {
                count_summed_samples(self.catalog, tally);
            }
            Ok(())
        })
    }

    /// Whichever tally of samples exists already, so that a caller that ignores CPUs causes no second pass.
    pub fn any_samples(&self) -> Result<&Tally<SampleKey, SampleSums>> {
        self.samples(self.samples[1].get().is_some())
    }

    /// CPU time by thread and CPU. Slices outside the window leave a zero, which shows that the thread was timed.
    pub fn slices(&self) -> Result<&Tally<(ThreadId, u32), u64>> {
        cached(&self.slices, |tally| {
            self.scan(|slice: &Slice| {
                let time = self.window.overlap(slice.start, slice.duration);
                add(tally.entry((slice.thread, slice.cpu)).or_default(), time);
            })
        })
    }

    /// A wait's times are clipped to the window, and its switch counts in the window in which it starts.
    pub fn waits(&self) -> Result<&Tally<WaitKey, WaitSums>> {
        cached(&self.waits, |tally| {
            self.scan(|wait: &Wait| {
                let Wait { start, blocked, runqueue, switches, .. } = self.left_out.rest_of(wait);
                let starts_inside = u64::from(self.window.contains(start));
                let (blocked, runqueue) = match switches {
                    // An overflow total has no start and end of its own, so it counts whole or not at all.
                    2.. => (blocked * starts_inside, runqueue * starts_inside),
                    _ => {
                        let woken = start.saturating_add(blocked);
                        (self.window.overlap(start, blocked), self.window.overlap(woken, runqueue))
                    }
                };
                if blocked | runqueue | starts_inside != 0 {
                    let sums = tally.entry(WaitKey::of(wait)).or_default();
                    add(&mut sums.blocked, blocked);
                    add(&mut sums.runqueue, runqueue);
                    add(&mut sums.switches, u64::from(switches) * starts_inside);
                }
            })
        })
    }

    /// By thread, stack and number. A system call counts in the window in which it ends, and its time is clipped.
    pub fn syscalls(&self) -> Result<&Tally<(ThreadStack, u32), SyscallSums>> {
        cached(&self.syscalls, |tally| {
            self.scan(|row: &Syscall| {
                if let Some(part) = self.sums_of_syscall(row) {
                    let sums = tally.entry(((row.thread, row.stack), row.number)).or_default();
                    add(&mut sums.calls, part.calls);
                    add(&mut sums.errors, part.errors);
                    add(&mut sums.time, part.time);
                }
            })
        })
    }

    /// What one system call adds within the window. `None` if it lies outside.
    #[inline]
    pub fn sums_of_syscall(&self, row: &Syscall) -> Option<SyscallSums> {
        let is_total = row.calls > 1;
        let end = if is_total { row.start } else { row.start.saturating_add(row.duration) };
        let counts = u64::from(self.window.contains(end));
        let time = if is_total { row.duration * counts } else { self.window.overlap(row.start, row.duration) };
        let [calls, errors] = [row.calls, row.errors].map(|count| u64::from(count) * counts);
        (time | counts != 0).then_some(SyscallSums { calls, errors, time })
    }

    /// The counted calls of functions.
    pub fn calls(&self) -> Result<&Tally<ThreadStack, u64>> {
        cached(&self.calls, |tally| {
            self.scan(|row: &CallCount| {
                if self.window.contains(row.time) {
                    add(tally.entry((row.thread, row.stack)).or_default(), row.calls);
                }
            })
        })
    }

    pub fn heap(&self) -> Result<&Tally<ThreadStack, HeapSums>> {
        cached(&self.heap, |tally| {
            let mut counter = HeapCounter::new(tally, self.catalog, self.window);
            self.scan(|row: &HeapChange| counter.count(row))?;
            counter.finish();
            Ok(())
        })
    }

    /// Calls `visit` with every interval, and the parts of it that are its own. A span leaves out the spans inside it,
    /// so that each moment of a thread counts once however deep they nest.
    pub fn scan_intervals(&self, mut visit: impl FnMut(&Interval, &[Window])) -> Result<()> {
        let (mut covers, mut own) = (Tally::<ThreadId, Cover>::default(), Vec::new());
        self.scan(|row: &Interval| {
            if self.left_out.has_interval(row) {
                return;
            }
            let whole = Window::of(row.start, row.duration);
            own.clear();
            match row.kind {
                IntervalKind::Span => covers.entry(row.thread).or_default().claim(whole, |part| own.push(part)),
                _ => own.push(whole),
            }
            visit(row, &own);
        })
    }

    pub fn resident(&self) -> Result<&Tally<ThreadStack, ResidentSums>> {
        cached(&self.resident, |tally| {
            let mut counter = ResidentCounter::new(tally, self.catalog, self.window);
            self.scan(|row: &ResidentShare| counter.count(row))?;
            counter.finish();
            Ok(())
        })
    }

    /// Like a system call, an interval counts in the window in which it ends, and its time is clipped.
    pub fn intervals(&self) -> Result<&Tally<IntervalKey, IntervalSums>> {
        cached(&self.intervals, |tally| {
            self.scan_intervals(|row, own| {
                let Interval { kind, thread, stack, object, .. } = *row;
                let count = u64::from(self.window.contains(row.end()));
                let time: u64 = own.iter().map(|part| self.window.overlap(part.start, part.length())).sum();
                if count | time != 0 {
                    let sums = tally.entry(IntervalKey { kind, thread, stack, object }).or_default();
                    add(&mut sums.count, count);
                    add(&mut sums.time, time);
                }
            })
        })
    }
}
