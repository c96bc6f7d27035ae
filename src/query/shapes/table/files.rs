//! The rows of `--by file`. A file goes by the name that it had at the time of each call.

use super::row::{FileFigures, TableRow};
use crate::profile::{LockHint, Syscall, WaitReason};
use crate::query::amount::add;
use crate::query::measure::selected_waits;
use crate::query::tally::{SyscallSums, Tally, WaitKey};
use crate::query::{Amount, Measure, Query, QueryError, Result, Weights};
use crate::syscalls::{self, Flow, Transfer};
use std::borrow::Cow;

/// For I/O whose descriptor was not open or not seen.
const UNKNOWN_FILE: &str = "[unknown]";

#[derive(Default)]
struct File {
    /// Its part of the system calls. A call on two files gives half to each, so that the rows add up.
    own: SyscallSums,
    waited: u64,
    figures: FileFigures,
}

/// The files that one system call was on. Their names are text, as those of waits are.
#[derive(Default)]
pub struct FileUse<'r> {
    ends: [Option<(Cow<'r, str>, Flow)>; 2],
    /// What it moved, if that is known.
    pub bytes: Option<u64>,
}

impl<'r> FileUse<'r> {
    pub fn ends(&self) -> impl Iterator<Item = &(Cow<'r, str>, Flow)> {
        self.ends.iter().flatten()
    }
}

/// Remembers which arguments of each system call are files.
#[derive(Default)]
pub struct FileUses(Tally<u32, Option<Transfer>>);

impl FileUses {
    pub fn of<'r>(&mut self, row: &'r Syscall) -> FileUse<'r> {
        let Some(transfer) = self.0.entry(row.number).or_insert_with(|| Transfer::of(row.number)) else {
            return FileUse::default();
        };
        let (call, is_lost) = (row.invocation(), row.is_total() || row.lacks_arguments());
        // A failed `open` has no file, and neither has a call on a descriptor that is not open.
        let ends = transfer.files(&call).filter(|(name, _)| name.is_some() || is_lost || transfer.has_flow());
        let mut ends = ends.map(|(name, flow)| (name.map_or(UNKNOWN_FILE.into(), String::from_utf8_lossy), flow));
        FileUse { ends: [ends.next(), ends.next()], bytes: if row.is_total() { None } else { transfer.bytes(&call) } }
    }
}

/// The file that a wait is for, if it is for one.
pub fn awaited_file<'p>(query: &Query<'p>, key: &WaitKey) -> Option<&'p str> {
    use WaitReason::{Device, Disk, PipeRead, PipeWrite, Socket};
    match &*query.catalog[key.object] {
        _ if key.lock != LockHint::None => None,
        "" => matches!(key.reason, Disk | Socket | PipeRead | PipeWrite | Device).then_some(UNKNOWN_FILE),
        name => Some(name),
    }
}

/// Looks a file up without copying its name.
fn entry<'t>(files: &'t mut Tally<Box<str>, File>, name: &str) -> &'t mut File {
    if !files.contains_key(name) {
        files.insert(name.into(), File::default());
    }
    files.get_mut(name).expect("it was just added")
}

pub fn file_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    let (measure, mut files) = (&weights.measure, Tally::default());
    match selected_waits(query, measure)? {
        None if !measure.is_of_syscalls() => {
            let problem = "is not kept by file; use --metric syscall-time, syscalls, syscall-errors, wait or switches";
            return Err(QueryError::Unanswerable(format!("`{}` {problem}", measure.name())));
        }
        waits => {
            for (key, _, weight) in waits.into_iter().flatten() {
                if let Some(name) = awaited_file(query, key) {
                    add(&mut entry(&mut files, name).waited, weight);
                }
            }
        }
    }
    let has_syscalls = query.catalog.runs.iter().any(|run| run.recorded.syscalls);
    if has_syscalls {
        add_syscalls(query, &mut files)?;
    }
    let rows = files.into_iter().map(|(name, File { own, waited, figures })| {
        let (own, total) = match measure {
            Measure::Syscalls => (own.calls, figures.calls),
            Measure::SyscallErrors => (own.errors, figures.errors),
            Measure::SyscallTime => (own.time, figures.time),
            _ => (waited, waited),
        };
        let (name, [own, total]) = (name.into(), [own, total].map(Amount::exact));
        TableRow { name, own, total, file: has_syscalls.then(|| figures.into()), ..TableRow::default() }
    });
    Ok(rows.collect())
}

fn add_syscalls(query: &Query, files: &mut Tally<Box<str>, File>) -> Result<()> {
    let mut uses = FileUses::default();
    query.tallies.scan(|row: &Syscall| {
        let Some(sums) = query.tallies.sums_of_syscall(row) else { return };
        if !query.keeps_thread(row.thread) || query.select_stack(row.stack, Some(row.number)).is_none() {
            return;
        }
        // A read that waited for work was idle, but the bytes that it brought are not.
        let moved_in_window = sums.calls > 0;
        let sums = if query.leaves_out_as_idle(row.thread, row.stack) { SyscallSums::default() } else { sums };
        let used = uses.of(row);
        let (count, mut previous) = (used.ends().count() as u64, None);
        for (index, (name, flow)) in (0..).zip(used.ends()) {
            let File { own, figures, .. } = entry(files, name);
            let part = |whole: u64| whole / count + u64::from(index < whole % count);
            add(&mut own.calls, part(sums.calls));
            add(&mut own.errors, part(sums.errors));
            add(&mut own.time, part(sums.time));
            if previous.replace(name) != Some(name) {
                add(&mut figures.calls, sums.calls);
                add(&mut figures.errors, sums.errors);
                add(&mut figures.time, sums.time);
            }
            match (flow, used.bytes) {
                _ if !moved_in_window => {}
                (Flow::None, _) => {}
                (Flow::Read, Some(bytes)) => add(&mut figures.read_bytes, bytes),
                (Flow::Written, Some(bytes)) => add(&mut figures.written_bytes, bytes),
                (_, None) => figures.lacks_bytes = true,
            }
        }
    })
}

/// Whether the program handed I/O to the kernel in queues, whose entries no system call shows.
pub fn has_queued_io(query: &Query) -> Result<bool> {
    let numbers = std::collections::BTreeSet::from_iter(query.tallies.syscalls()?.keys().map(|&(_, number)| number));
    Ok(numbers.into_iter().any(|number| matches!(&*syscalls::name(number), "io_uring_enter" | "io_submit")))
}
