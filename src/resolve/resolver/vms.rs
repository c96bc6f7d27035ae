//! Follows the processes that have a virtual machine, whose names must be read soon after each event.

use super::Resolver;
use crate::profile::ModuleId;
use crate::resolve::host::Host;
use std::rc::Rc;
use std::time::Duration;

/// In nanoseconds. Most forks call `exec` sooner, and their own memory is gone by the time that it could be read.
const READ_THROUGH_PARENT: u64 = 50_000_000;
/// The names of a process's last moments go with it. It is read this many times in its age, so those are a small share.
const DRAINS_PER_AGE: u64 = 64;
const SHORTEST_PATIENCE: Duration = Duration::from_millis(1);
const LONGEST_PATIENCE: Duration = Duration::from_millis(10);

impl<H: Host> Resolver<H> {
    /// Call it when the process has mapped code of that module at `address`.
    pub(super) fn look_for_vm(&mut self, pid: u32, module: ModuleId, address: u64) {
        let Some(space) = self.tasks.process_mut(pid).map(|process| &mut process.space) else { return };
        if space.vm.as_ref().is_some_and(|vm| vm.module != module) {
            self.locations.vms.note_other_module(module);
        } else if let (None, Some(bias)) = (&space.vm, space.find(address).map(|region| region.bias)) {
            space.vm = self.locations.vms.start(pid, module, bias).map(Rc::new);
            self.pass_on_vm(pid);
        }
    }

    /// Call it when a process has just been forked, or may have got a machine.
    pub(super) fn pass_on_vm(&mut self, pid: u32) {
        if self.tasks.process(pid).is_some_and(|process| process.space.vm.is_some()) {
            self.vm_processes.retain(|&(other, _)| other != pid);
            self.vm_processes.push((pid, self.locations.vms.event_time));
        }
    }

    /// Call it after each drain.
    pub(super) fn follow_vms(&mut self) {
        let Self { vm_processes, tasks, locations, .. } = self;
        locations.vms.note_drain();
        vm_processes.retain(|&(pid, since)| {
            let is_live = tasks.is_live(pid);
            let Some(space) = tasks.process_mut(pid).map(|process| &mut process.space) else { return false };
            let has_grown_up = locations.vms.event_time > since + READ_THROUGH_PARENT;
            let vm = space.vm.take().filter(|vm| is_live && !vm.is_left_to_others());
            space.vm = vm.map(|vm| if vm.pid != pid && has_grown_up { Rc::new(vm.forked(pid)) } else { vm });
            space.vm.is_some()
        });
    }

    /// How soon the next drain must come, if any process has a virtual machine.
    pub fn patience_of_vms(&self, now: u64) -> Option<Duration> {
        let &(_, youngest) = self.vm_processes.last().filter(|_| !self.gate.is_closed)?;
        let patience = Duration::from_nanos(now.saturating_sub(youngest) / DRAINS_PER_AGE);
        Some(patience.clamp(SHORTEST_PATIENCE, LONGEST_PATIENCE))
    }
}
