//! Opens events on every thread of a target.

use super::each_cpu::EachCpu;
use super::event::{PerfEvent, Scope, Wanted};
use super::refusal;
use crate::capture::Target;
use crate::capture::procfs::{self, Task};
use anyhow::{Result, bail};

const ATTEMPTS: usize = 5;

/// The events that were opened on a target.
#[derive(Default)]
pub struct Attached {
    /// Each event comes with the index of the `Wanted` that it was opened for.
    pub events: Vec<(usize, PerfEvent)>,
    /// The threads that were running already.
    pub tasks: Vec<Task>,
    pub notes: Vec<String>,
    /// For a cgroup or the machine, whose events are on CPUs and not on threads.
    pub each_cpu: Option<EachCpu>,
}

/// Opens the wanted events. On a launched target they start at `exec`, and on other targets the caller enables them.
pub fn attach(target: &Target, wanted: &[Wanted]) -> Result<Attached> {
    match target {
        Target::Launched(pid) => match open_all(wanted, Scope::Family(*pid), true) {
            Ok(events) => Ok(Attached { events, ..Attached::default() }),
            Err(error) => bail!(refusal::on_task(&error, *pid)),
        },
        Target::Running(pids) => attach_running(pids, wanted),
        Target::Cgroup(_) | Target::Machine => {
            let (each_cpu, events) = EachCpu::open(target, wanted)?;
            Ok(Attached { events, each_cpu: Some(each_cpu), ..Attached::default() })
        }
    }
}

fn open_all(wanted: &[Wanted], scope: Scope, at_exec: bool) -> std::io::Result<Vec<(usize, PerfEvent)>> {
    let open = |(index, wanted): (usize, &Wanted)| {
        let mut attributes = wanted.attributes;
        attributes.set_enable_on_exec(at_exec.into());
        Ok((index, PerfEvent::open(&attributes, scope, wanted.cpu)?))
    };
    wanted.iter().enumerate().map(open).collect()
}

/// A thread that starts while we attach may or may not have inherited events. Opening its own could count it
/// twice, so we start over.
fn attach_running(pids: &[u32], wanted: &[Wanted]) -> Result<Attached> {
    let list = || procfs::threads_of(&procfs::with_descendants(pids));
    let mut tasks = list();
    let mut attempt = 1;
    loop {
        let mut attached = Attached::default();
        for task in &tasks {
            match open_all(wanted, Scope::Family(task.tid), false) {
                Ok(events) => {
                    attached.events.extend(events);
                    attached.tasks.push(task.clone());
                }
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) if refusal::is_denied(&error) && !pids.contains(&task.pid) => {
                    attached.notes.push(format!("Left out: {}.", refusal::on_task(&error, task.pid)));
                    attached.notes.dedup();
                }
                Err(error) => bail!(refusal::on_task(&error, task.pid)),
            }
        }
        let before = std::mem::replace(&mut tasks, list());
        let is_stable = tasks.iter().all(|task| before.iter().any(|old| old.tid == task.tid));
        if attached.tasks.is_empty() {
            bail!("the target ended before we could attach; check the id with `ps`");
        } else if !is_stable && attempt == ATTEMPTS {
            attached.notes.push("The target kept starting tasks while we attached, so some may be missing.".into());
        }
        if is_stable || attempt == ATTEMPTS {
            return Ok(attached);
        }
        attempt += 1;
    }
}
