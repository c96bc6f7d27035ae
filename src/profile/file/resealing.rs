//! Checksums and compression stop nearly every random change to a file. This lets a fuzzer get past them.

use super::chunk::{HEADER_LEN, Header, MAGIC, Packer, SEGMENT_HEADER_LEN, Unpacker, append_segment_header};
use super::{FileError, Malformed};

/// Each chunk as a byte for its kind, two for its length, and its payload. Longer chunks are left out.
pub fn unsealed(mut file: &[u8]) -> Result<Vec<u8>, FileError> {
    let (mut plain, mut unpacker) = (Vec::new(), Unpacker::new()?);
    file = file.get(SEGMENT_HEADER_LEN..).filter(|_| file.starts_with(MAGIC)).ok_or(FileError::NotARecording)?;
    while let Some(header) = file.first_chunk().and_then(Header::parse)
        && let Some((stored, rest)) = file[HEADER_LEN..].split_at_checked(header.stored_len)
    {
        let payload = unpacker.unpack(&header, stored).map_err(|Malformed| FileError::NotARecording)?;
        if let Ok(len) = u16::try_from(payload.len()) {
            plain.extend([&[header.kind as u8][..], &len.to_le_bytes(), payload].concat());
        }
        file = rest;
    }
    Ok(plain)
}

/// The reverse of [`unsealed`], for any bytes. Kind 0 starts a segment.
pub fn sealed(mut plain: &[u8]) -> Result<Vec<u8>, FileError> {
    let (mut file, mut packer) = (Vec::new(), Packer::new()?);
    append_segment_header(&mut file);
    while let [kind, low, high, rest @ ..] = plain {
        let payload;
        (payload, plain) = rest.split_at(rest.len().min(u16::from_le_bytes([*low, *high]).into()));
        match kind {
            0 => append_segment_header(&mut file),
            &kind => packer.append(&mut file, kind.into(), 1, payload)?,
        }
    }
    Ok(file)
}
