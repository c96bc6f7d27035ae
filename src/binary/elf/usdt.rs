//! The USDT probes of a file, from the notes that `<sys/sdt.h>` leaves in it.

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;

use super::file::Binary;

/// The type of a note in the third version of the format, which is the only one in use.
const NOTE_TYPE: u32 = 3;

/// One place at which a probe fires. A probe may have several.
pub struct UsdtProbe {
    pub provider: String,
    pub name: String,
    pub address: u64,
    /// Where in the file its counter is, if it has one. The program skips the probe while that is zero.
    pub semaphore: Option<u64>,
}

impl Binary {
    /// A note that does not point at a no-op is damaged or out of date, and is left out.
    pub fn usdt_probes(&self) -> Vec<UsdtProbe> {
        let bytes =
            self.processor.filter(|_| self.is_64).and_then(|_| self.read_named(".note.stapsdt")).unwrap_or_default();
        let Ok(mut notes) = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &bytes) else { return Vec::new() };
        let notes = std::iter::from_fn(|| notes.next().ok().flatten());
        let notes = notes.filter(|note| note.name() == b"stapsdt" && note.n_type(LE).0 == NOTE_TYPE);
        notes.filter_map(|note| self.usdt_probe(note.desc())).collect()
    }

    fn usdt_probe(&self, note: &[u8]) -> Option<UsdtProbe> {
        let (words, text) = note.split_at_checked(3 * size_of::<u64>())?;
        let [address, base, semaphore] = [0, 1, 2].map(|index| u64::from_le_bytes(words.as_chunks().0[index]));
        // Prelinking moves the code and this section, and leaves the notes as they were.
        let moved = self.section_range(".stapsdt.base").map_or(0, |section| section.start.wrapping_sub(base));
        let address = address.wrapping_add(moved);
        self.processor?.instructions.is_no_operation(self, address).then_some(())?;
        let semaphore = match semaphore {
            0 => None,
            _ => Some(self.segments.file_offset(semaphore.wrapping_add(moved))?),
        };
        let mut texts = text.split(|&byte| byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
        Some(UsdtProbe { provider: texts.next()?, name: texts.next()?, address, semaphore })
    }
}
