//! A step in the line shape of `perf trace`.

use crate::profile::{Catalog, Exit, Loss, LossKind, Signal, Syscall, ThreadId};
use crate::query::Step;
use crate::syscalls::{self, signal_code_name, signal_name};
use crate::views::text::{counted, escape};
use std::fmt::{self, Write};

/// Where results line up, counted from the thread's name.
const RESULT_COLUMN: usize = 70;
const SPACES: &str = "                                                                      ";

pub fn write(catalog: &Catalog, step: &Step, timestamp: Option<&str>, scratch: &mut String, out: &mut String) {
    // Writing to a `String` cannot fail.
    let _ = write_step(catalog, step, timestamp, scratch, out);
    out.push('\n');
}

/// Writes a time with three decimals. It uses integers, since formatting a float would cost more than all the rest of a
/// line.
fn milliseconds(nanoseconds: u64, width: usize, out: &mut String) -> fmt::Result {
    let microseconds = nanoseconds.saturating_add(500) / 1000;
    write!(out, "{:width$}.{:03}", microseconds / 1000, microseconds % 1000, width = width - 4)
}

fn times(step: &Step, timestamp: Option<&str>, out: &mut String) -> fmt::Result {
    let (start, duration) = match *step {
        Step::Syscall { row, .. } => (row.start, (!row.is_pending()).then_some(row.duration)),
        Step::Signal(&Signal { time, .. }) | Step::Exit { time, .. } | Step::Loss(&Loss { time, .. }) => (time, None),
    };
    match timestamp {
        Some(timestamp) => out.push_str(timestamp),
        None => milliseconds(start, 10, out)?,
    }
    let Some(duration) = duration else { return out.write_str(" (         ): ") };
    out.push_str(" (");
    milliseconds(duration, 6, out)?;
    out.write_str(" ms): ")
}

fn thread(catalog: &Catalog, thread: ThreadId, time: u64, out: &mut String) -> fmt::Result {
    write!(out, "{}/{} ", escape(catalog[thread].name_at(time)), catalog[thread].tid)
}

fn write_step(
    catalog: &Catalog,
    step: &Step,
    timestamp: Option<&str>,
    scratch: &mut String,
    out: &mut String,
) -> fmt::Result {
    times(step, timestamp, out)?;
    match *step {
        Step::Syscall { row, is_continued, .. } => syscall(catalog, row, is_continued, scratch, out),
        Step::Signal(row) => {
            thread(catalog, row.thread, row.time, out)?;
            write!(out, "--- {} ({}) ---", signal_name(row.number), signal_code_name(row.number, row.code))
        }
        Step::Exit { process, exit, .. } => {
            write!(out, "{}/{} +++ ", escape(&process.name), process.pid)?;
            match exit {
                Exit::Code(code) => write!(out, "exited with {code} +++"),
                Exit::Signal(signal) => write!(out, "killed by {} +++", signal_name(signal as u32)),
            }
        }
        Step::Loss(row) => {
            let what = match row.kind {
                LossKind::LostEvents => format!("LOST {}", counted(row.count, "event")),
                LossKind::DroppedStacks => format!("DROPPED {}", counted(row.count, "stack")),
                LossKind::UnreadableFiles => format!("UNREADABLE {}", counted(row.count, "file")),
                LossKind::MissedProcesses => format!("MISSED {}", counted(row.count, "process")),
                LossKind::Other => counted(row.count, "gap"),
            };
            write!(out, "{what}! {}", escape(&catalog[row.reason]))
        }
    }
}

fn syscall(
    catalog: &Catalog,
    row: &Syscall,
    is_continued: bool,
    scratch: &mut String,
    out: &mut String,
) -> fmt::Result {
    let start = out.len();
    thread(catalog, row.thread, row.start, out)?;
    out.extend([if is_continued { "... [continued]: " } else { "" }, &syscalls::name(row.number)]);
    if row.is_total() && !row.is_pending() {
        let calls = counted(row.calls.into(), "call");
        return write!(out, " [total of {calls}, {} failed: the buffer was full]", row.errors);
    }
    out.push('(');
    let (syscall, mut separator) = (row.invocation(), "");
    syscall.for_each_argument(scratch, |name, value| {
        let value = if row.lacks_arguments() { "?" } else { value };
        out.extend([std::mem::replace(&mut separator, ", "), name, ": ", value]);
    });
    out.push(')');
    if row.is_pending() {
        return out.write_str(" ...");
    }
    out.extend([&SPACES[..RESULT_COLUMN.saturating_sub(out.len() - start)], " = "]);
    syscall.write_result(out);
    Ok(())
}
