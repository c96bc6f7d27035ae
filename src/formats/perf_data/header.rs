//! The start of a perf.data file, and the sections that it points to.

use super::attributes::Attributes;
use super::features::Features;
use super::fields::Fields;
use anyhow::{Context, Result, bail, ensure};
use std::io::{Read, Seek, SeekFrom};

const PIPE_HEADER_LEN: u64 = 16;
const FEATURE_BITS_OFFSET: usize = 72;
const HEADER_LEN: u64 = 104;
/// An offset and a size.
const SECTION_LEN: usize = 16;
const SECTION_LIMIT: u64 = 64 << 20;
const DAMAGED_HEADER: &str = "its perf.data header is cut short or damaged, so nothing can be read; record again";

/// What a file says about its records. In pipe mode all of it arrives as records too.
#[derive(Default)]
pub struct Description {
    pub attributes: Attributes,
    pub features: Features,
}

/// How much of the file's data is there.
pub struct Extent {
    /// The bytes of records that are present.
    pub len: u64,
    /// Why the file is not whole, as a sentence.
    pub fault: Option<&'static str>,
}

/// Reads the header and the sections that it points to, and leaves `input` at the first record.
pub fn read(input: &mut (impl Read + Seek)) -> Result<(Description, Extent)> {
    let file_len = input.seek(SeekFrom::End(0))?;
    let header = section(input, 0, HEADER_LEN.min(file_len)).context(DAMAGED_HEADER)?;
    let mut fields = Fields(&header);
    match fields.bytes(8) {
        Some(b"PERFILE2") => {}
        Some(b"2ELIFREP" | b"ELIFFREP") => {
            bail!("it is a big-endian perf.data file, which is not supported; convert it with `perf script`")
        }
        Some(b"PERFFILE") => {
            bail!("it is in perf's obsolete PERFFILE format, which is not supported; convert it with `perf script`")
        }
        _ => bail!(DAMAGED_HEADER),
    }
    let mut description = Description::default();
    if fields.u64() == Some(PIPE_HEADER_LEN) {
        input.seek(SeekFrom::Start(PIPE_HEADER_LEN))?;
        return Ok((description, Extent { len: file_len - PIPE_HEADER_LEN, fault: None }));
    }
    ensure!(header.len() as u64 == HEADER_LEN, DAMAGED_HEADER);
    let [entry_len, table, table_len, start, len] = std::array::from_fn(|_| fields.u64().unwrap_or(0));
    let table = section(input, table, table_len).context(DAMAGED_HEADER)?;
    read_attributes(input, &table, entry_len as usize, &mut description.attributes).context(DAMAGED_HEADER)?;

    let present = file_len.checked_sub(start).context(DAMAGED_HEADER)?;
    let extent = if len == 0 {
        Extent {
            len: present,
            fault: Some("perf did not finish this file, so it lacks build ids and its last events."),
        }
    } else if len > present {
        Extent { len: present, fault: Some("The file is cut short, so it lacks build ids and its last events.") }
    } else {
        let whole = read_features(input, &header[FEATURE_BITS_OFFSET..], start + len, &mut description).is_some();
        Extent {
            len,
            fault: (!whole).then_some("The end of the file is cut short or damaged, so it may lack build ids."),
        }
    };
    input.seek(SeekFrom::Start(start))?;
    Ok((description, extent))
}

fn section(input: &mut (impl Read + Seek), offset: u64, len: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    input.seek(SeekFrom::Start(offset)).ok()?;
    input.take(len.min(SECTION_LIMIT)).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 == len).then_some(bytes)
}

fn read_attributes(
    input: &mut (impl Read + Seek),
    table: &[u8],
    entry_len: usize,
    into: &mut Attributes,
) -> Option<()> {
    let attribute_len = entry_len.checked_sub(SECTION_LEN)?;
    table.chunks_exact(entry_len).try_for_each(|entry| {
        let mut ids = Fields::at(entry, attribute_len);
        into.add(&entry[..attribute_len], &section(input, ids.u64()?, ids.u64()?)?)
    })
}

/// A table after the records has a section for each bit that is set.
fn read_features(input: &mut (impl Read + Seek), bits: &[u8], table: u64, into: &mut Description) -> Option<()> {
    let numbers: Vec<_> = (0..8 * bits.len()).filter(|number| bits[number / 8] >> (number % 8) & 1 != 0).collect();
    let table = section(input, table, (numbers.len() * SECTION_LEN) as u64)?;
    let (mut table, file_len) = (Fields(&table), input.seek(SeekFrom::End(0)).ok()?);
    for number in numbers {
        let (offset, len) = (table.u64()?, table.u64()?);
        offset.checked_add(len).filter(|&end| end <= file_len)?;
        if Features::is_used(number as u64) && len > 0 {
            into.features.add(number as u64, &section(input, offset, len)?, &mut into.attributes)?;
        }
    }
    Some(())
}
