//! The libraries that a file asks the loader for.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64};

use super::file::Binary;
use super::headers::string_at;

const DYNAMIC_LIMIT: u64 = 64 << 10;
const TEXT_LIMIT: u64 = 64 << 10;

#[derive(Default)]
pub struct Needed {
    pub libraries: Vec<String>,
    /// The lists of folders in which the file wants them looked for, as they are written.
    pub search_paths: Vec<String>,
}

impl Binary {
    pub fn needed(&self) -> Needed {
        let segment = self.segments.of_kind(elf::PT_DYNAMIC).filter(|_| self.is_64);
        let bytes = segment.and_then(|it| self.read_loaded(it.address, it.file_size.min(DYNAMIC_LIMIT)));
        let bytes = bytes.unwrap_or_default();
        let entries = object::pod::slice_from_bytes::<Dyn64<LE>>(&bytes, bytes.len() / size_of::<Dyn64<LE>>());
        let entries = entries.map_or(&[][..], |entries| entries.0);
        let values = |tag| entries.iter().filter(move |it| it.d_tag.get(LE) == tag).map(|it| it.d_val.get(LE));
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
