//! Picks the best source that this machine allows.

use crate::capture::bpf::BpfSource;
use crate::capture::perf::{self, PerfSource};
use crate::capture::preload::{Abilities, PreloadSource};
use crate::capture::ptrace::{PtraceSource, VisitSource};
use crate::capture::{Capture, Description, ModuleWatch, Request, Source, Target, procfs};
use anyhow::{Result, anyhow, bail, ensure};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum SourceChoice {
    /// The best one that is allowed
    #[default]
    Auto,
    /// eBPF, which needs root
    Bpf,
    /// perf events, with ptrace for system calls
    Perf,
    /// ptrace alone, which stops the target for each sample and call
    Ptrace,
}

const SYSCALL_COST: &str = "ptrace stops a thread twice in each call. That adds tens of microseconds, to durations \
                            too, and counts as run queue time (`traced`); set-id programs and debuggers fail.";
const SAMPLE_COST: &str = "ptrace stops a running thread for each sample. That slows it, and counts \
                           as run queue time (`traced`); set-id programs and debuggers fail.";
const EARLIER_WAITS: &str = "A goroutine that was waiting already is seen only from its next wait on.";
const EARLIER_SPANS: &str = "A span that had begun before the recording is not timed.";
const PERF_LACKS: &str = "Waits have no wakers, and short ones no stacks";
const PTRACE_LACKS: &str = "There are no kernel stacks, wakers or counters, and short waits have no stacks";

/// Opens every source that the request needs. The description says what they give, and has notes on what they lack.
pub fn open(choice: SourceChoice, target: &Target, request: &Request) -> Result<(Capture, Description)> {
    let (mut capture, mut description) = if request.memory {
        open_for_memory(choice, target, request)?
    } else if target.is_wide() {
        open_wide(choice, target, request)?
    } else {
        open_for_processes(choice, target, request)?
    };
    if description.kernel_stacks {
        capture.sources.extend(ModuleWatch::open().map(|watch| Box::new(watch) as Box<dyn Source>));
    }
    if let Some(runtime) = &request.runtime {
        let (escort, announces_all) = (description.escort.take(), description.tracer.is_none());
        let abilities = Abilities { escort, announces_all, copies_stacks: request.copy_stacks };
        capture.sources.push(Box::new(PreloadSource::open(runtime, abilities)?));
        (description.heap, description.calls) = (runtime.request.heap.is_some(), runtime.request.calls);
    }
    if let Some(uprobes) = &request.uprobes {
        description.heap |= uprobes.heap.is_some();
        description.calls |= uprobes.calls.is_some();
        if uprobes.goroutines && matches!(target, Target::Running(_)) {
            description.notes.push(EARLIER_WAITS.into());
        }
        if request.probes_spans() && matches!(target, Target::Running(_)) {
            description.notes.push(EARLIER_SPANS.into());
        }
        if let Some(bytes @ 1..) = uprobes.heap {
            description.notes.push(format!("Heap figures are estimates, from one sample in every {bytes} bytes."));
        }
    }
    Ok((capture, description))
}

/// Only eBPF sees the kernel's counts of pages change.
fn open_for_memory(choice: SourceChoice, target: &Target, request: &Request) -> Result<(Capture, Description)> {
    ensure!(matches!(choice, SourceChoice::Auto | SourceChoice::Bpf), "--memory needs eBPF; leave out --source");
    if target.is_wide() {
        return open_wide(SourceChoice::Bpf, target, request);
    }
    open_bpf(target, request).map_err(|refusal| anyhow!("--memory needs eBPF: {refusal:#}"))
}

/// Chooses for a cgroup or the whole machine, which neither ptrace nor the runtime library can follow.
fn open_wide(choice: SourceChoice, target: &Target, request: &Request) -> Result<(Capture, Description)> {
    ensure!(!request.probes_goroutines(), "--goroutines cannot follow -a or --cgroup; record the command, or use -p");
    ensure!(
        request.runtime.is_none() && request.uprobes.is_none(),
        "--heap and --calls cannot follow -a or --cgroup; record the command alone"
    );
    ensure!(
        !matches!(target, Target::Machine) || procfs::sees_every_process(),
        "-a cannot tell processes apart from inside a pid namespace; run wallprof on the host, or use --cgroup"
    );
    let without_bpf = || {
        ensure!(request.syscalls.is_none(), "system calls of -a and --cgroup need eBPF");
        open_perf(target, request)
    };
    match choice {
        SourceChoice::Bpf => open_bpf(target, request),
        SourceChoice::Perf => without_bpf(),
        SourceChoice::Ptrace => bail!("ptrace cannot follow -a or --cgroup; use --source bpf or perf"),
        SourceChoice::Auto => open_bpf(target, request).or_else(|no_bpf| {
            let opened = without_bpf().map_err(|error| anyhow!("{error:#}. eBPF does not work: {no_bpf:#}"));
            let (capture, mut description) = opened?;
            description.notes.insert(0, format!("{PERF_LACKS}, without eBPF: {no_bpf:#}."));
            Ok((capture, description))
        }),
    }
}

/// Chooses for a command or for processes. ptrace changes how programs behave, so it is never chosen where something
/// else would do.
fn open_for_processes(choice: SourceChoice, target: &Target, request: &Request) -> Result<(Capture, Description)> {
    let explained = |lack: String, (capture, mut description): (Capture, Description)| {
        description.notes.insert(0, lack);
        (capture, description)
    };
    if let Some(flag) = request.needs_uprobes_for().filter(|_| choice != SourceChoice::Bpf) {
        ensure!(choice == SourceChoice::Auto, "{flag} needs eBPF and uprobes; leave out --source");
        return open_bpf(target, request).map_err(|refusal| anyhow!("{flag} needs eBPF and uprobes: {refusal:#}"));
    }
    match choice {
        SourceChoice::Bpf => open_bpf(target, request),
        SourceChoice::Perf => open_perf(target, request),
        SourceChoice::Ptrace => Ok(explained(format!("{PTRACE_LACKS}."), open_ptrace(target, request)?)),
        SourceChoice::Auto => open_bpf(target, request).or_else(|no_bpf| match perf::prohibition() {
            None => {
                let lack = if request.syscalls.is_some() { "Waits have no wakers" } else { PERF_LACKS };
                Ok(explained(format!("{lack}, without eBPF: {no_bpf:#}."), open_perf(target, request)?))
            }
            Some(no_perf) => {
                let opened = open_ptrace(target, request)
                    .map_err(|error| anyhow!("{no_perf}. Nor does ptrace work: {error:#}"))?;
                Ok(explained(format!("{PTRACE_LACKS}: {no_perf}."), opened))
            }
        }),
    }
}

fn open_bpf(target: &Target, request: &Request) -> Result<(Capture, Description)> {
    let (mut probes, mut description) = BpfSource::open(target, request)?;
    let tasks = PerfSource::for_tasks(target, &mut description.notes)?;
    (description.reports_commands, description.wakes_at_exec) = (true, true);
    let uprobes = probes.uprobes.take();
    let mut capture = Capture::new(vec![Box::new(tasks), Box::new(probes)]);
    match uprobes {
        Some(Ok(uprobes)) => {
            description.escort = Some(uprobes.escort());
            capture.sources.push(Box::new(uprobes));
        }
        Some(Err(refusal)) if request.needs_uprobes_for().is_some() => bail!("uprobes cannot be used: {refusal:#}"),
        Some(Err(refusal)) => description.notes.push(format!("Uprobes cannot be used for the heap: {refusal:#}.")),
        None => {}
    }
    Ok((capture, description))
}

fn open_perf(target: &Target, request: &Request) -> Result<(Capture, Description)> {
    let (source, mut description) = PerfSource::open(target, request)?;
    let mut sources: Vec<Box<dyn Source>> = vec![Box::new(source)];
    if request.syscalls.is_some() {
        description.notes.insert(0, SYSCALL_COST.into());
        sources.push(Box::new(PtraceSource::for_syscalls(target, request, &mut description)?));
    } else if !target.is_wide() && request.frequency > 0 {
        sources.push(Box::new(VisitSource::new(target, request.frequency)));
    }
    Ok((Capture::new(sources), description))
}

fn open_ptrace(target: &Target, request: &Request) -> Result<(Capture, Description)> {
    let (source, mut description) = PtraceSource::alone(target, request)?;
    description.notes.insert(0, if request.syscalls.is_some() { SYSCALL_COST } else { SAMPLE_COST }.into());
    Ok((Capture::new(vec![Box::new(source)]), description))
}
