//! The page's table of system calls, with the files that each was on. Other arguments stay out of the page.

use super::columns::Kind::{Amount, Time};
use super::columns::{Numbering, SitedRows};
use super::encoder::Encoder;
use crate::profile::Syscall;
use crate::query::{FileUses, Result};
use crate::syscalls::{self, Flow};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

pub fn add_syscalls(encoder: &mut Encoder) -> Result<()> {
    let (query, idle) = (encoder.query, encoder.query.idle_waits()?);
    let (mut errnos, mut calls) = (Numbering::new(0), FxHashMap::default());
    let (mut uses, mut all_ends) = (FileUses::default(), Numbering::<[(u32, u8); 2]>::default());
    let [duration, count, errors, errno, is_total, ends, bytes] =
        ["duration", "calls", "errors", "errno", "isTotal", "ends", "bytes"].map(|name| (name, Amount));
    let columns = [("start", Time), duration, count, errors, errno, is_total, ends, bytes];
    let mut rows = SitedRows::new(["stack", "thread", "call", "isIdle"], columns);
    query.for_each_row(|row: &Syscall| {
        if !encoder.touches(row.start, row.duration) {
            return;
        }
        let call = *calls.entry(row.number).or_insert_with(|| encoder.syscalls.id(syscalls::name(row.number)));
        let errno = errnos.id(row.result.and_then(syscalls::errno_of).unwrap_or(0));
        let (used, mut ends) = (uses.of(row), [(0, 0); 2]);
        for (end, (name, flow)) in ends.iter_mut().zip(used.ends()) {
            *end = (encoder.files.id((&**name).into()), *flow as u8);
        }
        let [calls, errors, errno, is_total, ends] =
            [row.calls, row.errors, errno, row.is_total().into(), all_ends.id(ends)].map(u64::from);
        // Zero says that the bytes are not known.
        let bytes = used.bytes.map_or(0, |bytes| bytes.saturating_add(1));
        let key = [encoder.named_node(row.stack), row.thread.0, call, idle.has_syscall(row.thread, row.stack).into()];
        rows.push(key, [row.start, row.duration, calls, errors, errno, is_total, ends, bytes]);
    })?;
    rows.add_to(encoder.tables, "syscalls");
    encoder.list("errnos", errnos.values.into_iter().map(syscalls::errno_name));
    let describe = |(file, flow): (u32, u8)| json!({"file": file, "reads": flow == Flow::Read as u8, "writes": flow == Flow::Written as u8});
    let ends = all_ends.values.into_iter();
    encoder.list("ends", ends.map(|ends| Value::from_iter(ends.into_iter().filter(|end| end.0 != 0).map(describe))));
    Ok(())
}
