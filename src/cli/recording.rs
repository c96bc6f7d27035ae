//! The flags that say what to record, shared by `record` and `daemon`.

use super::{target, values};
use crate::capture::{Request, SyscallRequest};
use crate::record::SourceChoice;
use anyhow::Result;

#[derive(clap::Args)]
pub struct RecordingArgs {
    /// CPU samples a second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999, value_parser = values::number(1..=100_000_u64))]
    frequency: u64,
    /// Also sample an event, such as cycles, page-faults, r01c2 or cpu/event=0x3c/ (repeatable)
    #[arg(short, long, value_name = "EVENT")]
    event: Vec<String>,
    /// Take a sample of each -e event every PERIOD events
    #[arg(short = 'c', long = "count", value_name = "PERIOD", requires = "event", value_parser = values::number(1..=i64::MAX as u64))]
    period: Option<u64>,
    /// Record every system call, with its stack, duration and result
    #[arg(long)]
    syscalls: bool,
    /// Keep the first BYTES of each buffer that a system call reads or writes
    #[arg(short = 's', long = "string-limit", value_name = "BYTES", requires = "syscalls", value_parser = values::string_limit)]
    buffer_bytes: Option<u16>,
    /// Record resident memory by the stack that touched it; it needs root
    #[arg(long)]
    memory: bool,
    /// With eBPF, interrupt every CPU at the -F rate, even one that the target does not use
    #[arg(long)]
    keep_timers: bool,
    /// Take no frames of Python, Java or JavaScript, only the runtime's native ones
    #[arg(long)]
    no_scripts: bool,
    /// Copy every stack, even one that was seen before
    #[arg(long, hide = true)]
    copy_stacks: bool,
    /// Memory for events on their way from the kernel, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    buffer_size: Option<u64>,
    /// Where events come from
    #[arg(long, value_enum, default_value_t)]
    pub source: SourceChoice,
}

impl RecordingArgs {
    pub fn request(&self) -> Result<Request> {
        let calls = SyscallRequest { buffer_bytes: self.buffer_bytes.unwrap_or(0), ..SyscallRequest::default() };
        Ok(Request {
            frequency: self.frequency,
            events: target::parse_events(&self.event)?,
            period: self.period,
            buffer_size: self.buffer_size,
            without_waits: false,
            without_switches: false,
            syscalls: self.syscalls.then_some(calls),
            memory: self.memory,
            copy_stacks: self.copy_stacks,
            without_scripts: self.no_scripts,
            keeps_timers: self.keep_timers,
            runtime: None,
            uprobes: None,
        })
    }
}
