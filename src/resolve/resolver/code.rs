//! Tells a source what code a process has mapped, so that it can use a stack that was unwound in another.

use super::Resolver;
use crate::events::MappedCode;
use crate::resolve::host::Host;

impl<H: Host> Resolver<H> {
    /// A number that processes share only while their code is mapped alike.
    #[inline]
    pub fn mappings_stamp(&self, pid: u32) -> u64 {
        self.tasks.process(pid).map_or(0, |process| process.space.stamp())
    }

    pub fn code_at(&self, pid: u32, address: u64) -> Option<MappedCode> {
        let region = self.tasks.process(pid)?.space.find(address)?;
        let is_generated = self.locations.modules.is_anonymous(region.module);
        Some(MappedCode {
            start: region.start,
            end: region.end,
            module: region.module.0,
            bias: region.bias,
            is_generated,
        })
    }
}
