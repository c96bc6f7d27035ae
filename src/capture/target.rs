//! Which threads a recording is about.

use super::Cgroup;

/// The threads to record.
#[derive(Clone, Debug)]
pub enum Target {
    /// Our own child, which has not called `exec` yet, and all its descendants.
    Launched(u32),
    /// Running processes, and all their descendants.
    Running(Vec<u32>),
    /// The threads in a cgroup or below it, for as long as they are there.
    Cgroup(Cgroup),
    /// Every thread, and the CPUs' idle time.
    Machine,
}

impl Target {
    /// Whether the thread is still part of the target. Ask after each look into /proc: a thread that has left a cgroup
    /// may be running another program by then, and no event tells of that.
    pub fn still_holds(&self, tid: u32) -> bool {
        !matches!(self, Self::Cgroup(cgroup) if !cgroup.holds(tid))
    }

    /// Whether the target is watched CPU by CPU and not task by task. Such a target does not end when a process does.
    pub fn is_wide(&self) -> bool {
        matches!(self, Self::Cgroup(_) | Self::Machine)
    }
}
