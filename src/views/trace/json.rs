//! A step as a line of JSON. The field names are promises: add, but never change.

use crate::profile::{Catalog, Exit, Syscall, ThreadId};
use crate::query::Step;
use crate::syscalls::{self, errno_name, errno_of, signal_code_name, signal_name};
use crate::views::info::loss_kind_name;
use serde_json::{Result, to_string};

/// Appends to an open object, so that a stack that is JSON already can be among the fields.
macro_rules! fields {
    ($out:expr, $($name:literal: $value:expr),* $(,)?) => {{
        $($out.extend([concat!(",\"", $name, "\":"), &to_string(&$value)?]);)*
    }};
}

fn task(catalog: &Catalog, thread: ThreadId, time: u64, out: &mut String) -> Result<()> {
    let thread = &catalog[thread];
    fields!(out, "pid": catalog[thread.process].pid, "tid": thread.tid, "comm": thread.name_at(time));
    Ok(())
}

pub fn write(
    catalog: &Catalog,
    step: &Step,
    timestamp: Option<&str>,
    stack: Option<&str>,
    scratch: &mut String,
    out: &mut String,
) -> Result<()> {
    let kind = match step {
        Step::Syscall { row, .. } if row.is_pending() => "pending",
        Step::Syscall { row, .. } if row.is_total() => "total",
        Step::Syscall { .. } => "syscall",
        Step::Signal(_) => "signal",
        Step::Exit { .. } => "exit",
        Step::Loss(_) => "gap",
    };
    out.extend(["{\"type\":\"", kind, "\""]);
    match *step {
        Step::Syscall { row, .. } => {
            fields!(out, "time": row.start);
            task(catalog, row.thread, row.start, out)?;
            syscall(row, scratch, out)?;
        }
        Step::Signal(row) => {
            fields!(out, "time": row.time);
            task(catalog, row.thread, row.time, out)?;
            fields!(out, "number": row.number, "name": signal_name(row.number));
            fields!(out, "code": row.code, "code_name": signal_code_name(row.number, row.code));
        }
        Step::Exit { process, time, exit } => {
            fields!(out, "time": time, "pid": process.pid, "tid": process.pid, "comm": process.name);
            match exit {
                Exit::Code(code) => fields!(out, "code": code),
                Exit::Signal(signal) => fields!(out, "signal": signal_name(signal as u32)),
            }
        }
        Step::Loss(row) => {
            fields!(out, "time": row.time, "kind": loss_kind_name(row.kind));
            fields!(out, "count": row.count, "reason": catalog[row.reason]);
        }
    }
    if let Some(timestamp) = timestamp {
        fields!(out, "timestamp": timestamp);
    }
    out.extend(stack.into_iter().flat_map(|stack| [",\"stack\":", stack]));
    out.push_str("}\n");
    Ok(())
}

fn syscall(row: &Syscall, scratch: &mut String, out: &mut String) -> Result<()> {
    fields!(out, "name": syscalls::name(row.number));
    if row.is_total() && !row.is_pending() {
        fields!(out, "duration": row.duration, "calls": row.calls, "errors": row.errors);
        return Ok(());
    }
    let (syscall, mut arguments) = (row.invocation(), Vec::new());
    syscall.for_each_argument(scratch, |name, value| {
        arguments.push(to_string(value).map(|value| format!("\"{name}\":{value}")))
    });
    if !row.lacks_arguments() || arguments.is_empty() {
        out.extend([",\"args\":{", &arguments.into_iter().collect::<Result<Vec<_>>>()?.join(","), "}"]);
    }
    if !row.is_pending() {
        scratch.clear();
        syscall.write_result(scratch);
        fields!(out, "duration": row.duration, "result": row.result, "result_text": scratch);
        fields!(out, "errno": row.result.and_then(errno_of).map(errno_name));
    }
    Ok(())
}
