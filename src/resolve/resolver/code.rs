//! Tells a source what code a process has mapped, so that it can use a stack that was unwound in another.

use super::Resolver;
use crate::events::MappedCode;
use crate::resolve::host::Host;

impl<H: Host> Resolver<H> {
    /// A number that processes share only while their code is mapped alike.
    #[inline]
    pub fn mappings_stamp(&self, pid: u32) -> u64 {
        let Some(space) = self.tasks.process(pid).map(|process| &process.space) else { return 0 };
        // A virtual machine replaces code without a word, so what was unwound holds only for one drain.
        if space.vm.is_some() { space.stamp() ^ self.locations.vms.drains() << 32 } else { space.stamp() }
    }

    pub fn code_at(&self, pid: u32, address: u64) -> Option<MappedCode> {
        let space = &self.tasks.process(pid)?.space;
        let region = space.find(address)?;
        // The same frames of an interpreter run other functions in another process.
        let is_of_vm = space.vm.as_ref().is_some_and(|vm| vm.module == region.module);
        let is_generated = is_of_vm || self.locations.modules.is_anonymous(region.module);
        Some(MappedCode {
            start: region.start,
            end: region.end,
            module: region.module.0,
            bias: region.bias,
            is_generated,
        })
    }
}
