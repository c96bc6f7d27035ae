//! Adds a mapping to the address space of its process.

use super::moved_code;
use crate::events::Mapping;
use crate::profile::ModuleId;
use crate::resolve::host::Host;
use crate::resolve::names::{AddressSpace, Locations, Region};
use crate::resolve::tasks::Tasks;

/// The thread that maps code at `time`, and the tables that this changes.
pub struct Mapper<'a, H> {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub tasks: &'a mut Tasks,
    pub locations: &'a mut Locations,
    pub host: &'a mut H,
}

impl<H: Host> Mapper<'_, H> {
    /// Returns the module of what was mapped.
    pub fn map(&mut self, mapping: &Mapping) -> ModuleId {
        let region = self.locations.region(self.tid, mapping, self.host);
        if self.locations.modules.is_anonymous(region.module) && self.space().is_empty() {
            self.map_program_headers();
        }
        self.insert(mapping, region);
        region.module
    }

    fn space(&mut self) -> &AddressSpace {
        &self.tasks.get(self.pid, self.tid, self.time).1.space
    }

    /// A program that moved its code before the recording began may have no code left that is mapped from its file.
    /// The mapping of its headers still says which file it is, and where.
    fn map_program_headers(&mut self) {
        if let Some((headers, path)) = self.host.program_headers(self.tid) {
            // One byte, since code may share the headers' page of the file, at another address.
            let headers = Mapping { len: 1, path: &path, ..headers };
            let region = self.locations.region(self.tid, &headers, self.host);
            self.insert(&headers, region);
        }
    }

    fn insert(&mut self, mapping: &Mapping, region: Region) {
        self.tasks.map(self.pid, self.tid, mapping, region, self.time);
        let space = &mut self.tasks.get(self.pid, self.tid, self.time).1.space;
        moved_code::restore(space, region, &self.locations.modules, self.tid, self.host);
    }
}
