//! The process that records for a daemon. Its stdin is the link to the daemon, and it exits when the daemon is gone.

use super::Limits;
use super::link::{self, Report};
use crate::capture::{Request, procfs, system};
use crate::profile::Run;
use crate::record::{Recorder, Remote, SourceChoice, Subject, lock};
use anyhow::Result;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const CHECK_INTERVAL: Duration = Duration::from_secs(3);
/// How many more files a recorder may open before it is replaced. Each keeps a mapped file on the disk, even one that
/// has been deleted.
const MOST_NEW_FILES: u64 = 8192;

/// The sending half of the link. The recorder writes its recording into it.
#[derive(Clone)]
struct Uplink(Arc<Mutex<UnixStream>>);

impl Uplink {
    /// If this fails the daemon is gone, which `obey` notices.
    fn report(&self, report: &Report) {
        let _ = link::send(&*lock(&self.0), report);
    }
}

impl Write for Uplink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut stream = lock(&self.0);
        link::send(&*stream, &Report::Data(bytes.len() as u64))?;
        stream.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Passes the daemon's orders to the recorder, and exits the process when the daemon hangs up.
fn obey(orders: UnixStream, remote: &Remote, uplink: &Uplink) -> ! {
    let mut orders = BufReader::new(orders);
    while let Some(order) = link::receive(&mut orders) {
        // An order fails only when the recording is ending, and then our exit is the answer.
        if remote.order(order).is_ok() {
            uplink.report(&Report::Done);
        }
    }
    std::process::exit(0)
}

fn open_files() -> u64 {
    std::fs::read_dir("/proc/self/fd").map_or(u64::MAX, |entries| entries.count() as u64)
}

/// Waits until this process has too much memory or too many open files, and then asks to be replaced.
fn report_overgrowth(memory: u64, uplink: &Uplink) {
    let (at_first, allowed) = (open_files(), system::raise_limit(libc::RLIMIT_NOFILE));
    // A quarter of the free descriptors is left for the files that come before the replacement does.
    let room = allowed.saturating_sub(at_first) / 4 * 3;
    let most_files = at_first.saturating_add(MOST_NEW_FILES.min(room));
    loop {
        std::thread::sleep(CHECK_INTERVAL);
        if procfs::own_memory() > Some(memory) || open_files() > most_files {
            return uplink.report(&Report::Overgrown);
        }
    }
}

/// Records until the subject is over. Failures go to the daemon, which passes them to its client.
pub fn record_for_daemon(prepared: Result<(Subject, Request)>, source: SourceChoice, limits: Limits) -> Result<()> {
    let orders = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let uplink = Uplink(Arc::new(Mutex::new(orders.try_clone()?)));
    let outcome = prepared.and_then(|(mut subject, request)| {
        let mut recorder = Recorder::start(&subject, source, &request, uplink.clone())?;
        let [for_splits, for_orders, for_checks] = [(); 3].map(|()| uplink.clone());
        let on_split = move |run: &Run, rows, spans| {
            for_splits.report(&Report::SegmentEnd { run: run.clone().into(), rows, spans })
        };
        let remote = recorder.take_orders(true, Some(limits.of_segments()), Arc::new(on_split))?;
        system::give_back_memory();
        std::thread::Builder::new().spawn(move || obey(orders, &remote, &for_orders))?;
        std::thread::Builder::new().spawn(move || report_overgrowth(limits.recorder_memory, &for_checks))?;
        let has_uprobes = request.uprobes.is_some();
        uplink.report(&Report::Ready { notes: recorder.notes.clone(), tracer: recorder.tracer, has_uprobes });
        recorder.follow(&mut subject).1
    });
    outcome.or_else(|error| Ok(link::send(&*lock(&uplink.0), &Report::Failed(format!("{error:#}")))?))
}
