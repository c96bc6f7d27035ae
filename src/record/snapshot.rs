//! Makes a recording of one moment, with one stack for each thread.

use super::live_host::LiveHost;
use super::store_thread::NAMING_STACK;
use super::subject::find_processes;
use crate::capture::snapshot::{SeenThread, look_at_family};
use crate::capture::{HOST, Target, system};
use crate::profile::{Metric, Profile, Run, Unit};
use crate::resolve::{Batch, KernelSymbols, Resolver, Settings};
use crate::store::Store;
use anyhow::{Context, Result, anyhow};

/// A process and its descendants at one moment.
pub struct Snapshot {
    /// It has a wait for each blocked thread, and a sample for each running one.
    pub profile: Profile,
    pub threads: Vec<SeenThread>,
}

/// `id` is that of the process, or of one of its threads.
pub fn take_snapshot(id: u32) -> Result<Snapshot> {
    let pid = find_processes(&[id])?[0];
    system::raise_limit(libc::RLIMIT_NOFILE);
    // The kernel lets go of all that a thread has seized when it ends, so nothing stays held while names are read.
    let (batch, threads) = on_new_thread(move || look(pid))?;
    Ok(Snapshot { profile: Profile::from_bytes(on_new_thread(move || name(batch))?)?, threads })
}

fn on_new_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let thread = std::thread::Builder::new().stack_size(NAMING_STACK).spawn(work);
    let thread = thread.context("cannot start a thread; raise `ulimit -u`")?;
    thread.join().map_err(|_| anyhow!("the thread that reads the stacks crashed"))?
}

fn name(batch: Batch) -> Result<Vec<u8>> {
    let run = Run { processor_name: HOST.name.into(), closed: true, ..Run::default() };
    let mut store = Store::new(Vec::new(), run, vec![Metric { name: Metric::CPU.into(), unit: Unit::Nanoseconds }])?;
    store.add(batch)?;
    Ok(store.into_inner())
}

fn look(pid: u32) -> Result<(Batch, Vec<SeenThread>)> {
    let origin = system::now();
    let (processor, page_size, kernel_symbols) = (Some(HOST), system::page_size() as u64, KernelSymbols::default());
    let settings = Settings { origin, metrics: 1, switches: false, processor, page_size, kernel_symbols };
    let mut resolver = Resolver::new(LiveHost::new(Target::Running(vec![pid])), settings);
    resolver.follow_interpreters();
    let threads = look_at_family(pid, origin, &mut resolver)?;
    Ok((resolver.take_batch(origin), threads))
}
