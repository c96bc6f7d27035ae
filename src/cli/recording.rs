//! The flags that say what to record, shared by `record` and `daemon`.

use super::target;
use crate::capture::{CallRequest, Request};
use crate::record::SourceChoice;
use anyhow::Result;

#[derive(clap::Args)]
pub struct RecordingArgs {
    /// CPU samples a second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    frequency: u64,
    /// Also sample an event, such as cycles, page-faults, r01c2 or cpu/event=0x3c/ (repeatable)
    #[arg(short, long, value_name = "EVENT")]
    event: Vec<String>,
    /// Take a sample of each -e event every PERIOD events
    #[arg(short = 'c', long = "count", value_name = "PERIOD", requires = "event", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    period: Option<u64>,
    /// Record every system call, with its stack, duration and result
    #[arg(long)]
    syscalls: bool,
    /// Keep the first BYTES of each buffer that a system call reads or writes
    #[arg(short = 's', long = "string-limit", value_name = "BYTES", requires = "syscalls", value_parser = clap::value_parser!(u16).range(..=4096))]
    buffer_bytes: Option<u16>,
    /// Copy every stack, even one that was seen before
    #[arg(long, hide = true)]
    copy_stacks: bool,
    /// Memory for events on their way from the kernel, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = target::parse_size)]
    buffer_size: Option<u64>,
    /// Where events come from
    #[arg(long, value_enum, default_value_t)]
    pub source: SourceChoice,
}

impl RecordingArgs {
    pub fn request(&self) -> Result<Request> {
        let calls = CallRequest { buffer_bytes: self.buffer_bytes.unwrap_or(0), ..CallRequest::default() };
        Ok(Request {
            frequency: self.frequency,
            events: target::parse_events(&self.event)?,
            period: self.period,
            buffer_size: self.buffer_size,
            without_waits: false,
            syscalls: self.syscalls.then_some(calls),
            copy_stacks: self.copy_stacks,
            runtime: None,
            uprobes: None,
        })
    }
}
