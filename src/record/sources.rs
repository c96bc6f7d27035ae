//! Picks the best source that this machine allows.

use crate::capture::bpf::BpfSource;
use crate::capture::perf::PerfSource;
use crate::capture::preload::PreloadSource;
use crate::capture::{Capture, Description, Request, Target};
use anyhow::{Result, bail};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum SourceChoice {
    /// The best one that is allowed
    #[default]
    Auto,
    /// eBPF, which needs root
    Bpf,
    /// perf events
    Perf,
}

pub fn open(choice: SourceChoice, target: &Target, request: &Request) -> Result<(Capture, Description)> {
    let (mut capture, mut description) = open_for_time(choice, target, request)?;
    if let Some(runtime) = &request.runtime {
        capture.sources.push(Box::new(PreloadSource::open(runtime)?));
        (description.heap, description.calls) = (runtime.request.heap.is_some(), runtime.request.calls);
        if let Some(bytes @ 1..) = runtime.request.heap {
            description.notes.push(format!("Heap figures are estimates, from one sample in every {bytes} bytes."));
        }
    }
    Ok((capture, description))
}

fn open_for_time(choice: SourceChoice, target: &Target, request: &Request) -> Result<(Capture, Description)> {
    match choice {
        SourceChoice::Bpf => open_bpf(target, request),
        SourceChoice::Perf => open_perf(target, request),
        SourceChoice::Auto => open_bpf(target, request).or_else(|refusal| {
            if request.syscalls.is_some() {
                bail!("--syscalls needs eBPF: {refusal:#}");
            }
            let (capture, mut description) = open_perf(target, request)?;
            description.notes.insert(
                0,
                format!("Waits have no wakers, and those under about 5 ms no stacks, without eBPF: {refusal:#}."),
            );
            Ok((capture, description))
        }),
    }
}

fn open_bpf(target: &Target, request: &Request) -> Result<(Capture, Description)> {
    let (probes, mut description) = BpfSource::open(target, request)?;
    let tasks = PerfSource::for_tasks(target, &mut description.notes)?;
    Ok((Capture { sources: vec![Box::new(tasks), Box::new(probes)] }, description))
}

fn open_perf(target: &Target, request: &Request) -> Result<(Capture, Description)> {
    if request.syscalls.is_some() {
        bail!("perf events cannot record system calls; leave out --source perf, or --syscalls");
    }
    let (source, description) = PerfSource::open(target, request)?;
    Ok((Capture { sources: vec![Box::new(source)] }, description))
}
