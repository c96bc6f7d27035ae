//! The link from a debug file to its supplement: the file in which `dwz` put what several debug files share.

use gimli::{EndianSlice, LittleEndian, Reader};

use super::headers::string_at;

pub struct Link {
    pub name: Vec<u8>,
    /// The supplement's build id, or the checksum that serves as one.
    pub id: Vec<u8>,
}

impl Link {
    /// From the bytes of `.gnu_debugaltlink`: a name, and then a build id.
    pub fn from_alt_link(bytes: &[u8]) -> Option<Link> {
        let name = string_at(bytes, 0);
        Some(Link { name: name.into(), id: bytes.get(name.len() + 1..)?.into() })
    }

    /// From the bytes of DWARF 5's `.debug_sup`. Both files have that section, with a flag that tells them apart, and
    /// this gives `None` unless the flag equals `is_supplement`.
    pub fn from_debug_sup(bytes: &[u8], is_supplement: bool) -> Option<Link> {
        let mut rest = EndianSlice::new(bytes.strip_prefix(&[5, 0, is_supplement.into()])?, LittleEndian);
        let name = rest.read_null_terminated_slice().ok()?.to_vec();
        let length = rest.read_uleb128().ok()?;
        Some(Link { name, id: rest.get(..length as usize)?.into() })
    }
}
