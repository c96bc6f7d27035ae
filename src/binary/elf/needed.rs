//! The libraries that a file asks the loader for.

use object::elf;

use super::dynamic;
use super::file::Binary;
use super::headers::string_at;

const TEXT_LIMIT: u64 = 64 << 10;

#[derive(Default)]
pub struct Needed {
    pub libraries: Vec<String>,
    /// The lists of folders in which the file wants them looked for, as they are written.
    pub search_paths: Vec<String>,
}

impl Binary {
    pub fn needed(&self) -> Needed {
        let entries = dynamic::entries(&self.source, &self.segments, self.is_64);
        let values = |tag| entries.iter().filter(move |it| it.0 == tag).map(|it| it.1);
        let Some(strings) = values(elf::DT_STRTAB).next() else { return Needed::default() };
        let text = |offset| {
            let bytes = self.read_loaded(strings.checked_add(offset)?, TEXT_LIMIT)?;
            Some(String::from_utf8_lossy(string_at(&bytes, 0)).into_owned())
        };
        Needed {
            libraries: values(elf::DT_NEEDED).filter_map(text).collect(),
            search_paths: values(elf::DT_RPATH).chain(values(elf::DT_RUNPATH)).filter_map(text).collect(),
        }
    }
}
