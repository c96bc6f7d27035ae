//! Little-endian fields, taken from the front of a byte string. `None` means that it ended too soon.

/// The bytes that have not been taken yet.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn at(bytes: &'a [u8], offset: usize) -> Self {
        Self(bytes.get(offset..).unwrap_or_default())
    }

    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.bytes(4)?.first_chunk().copied().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.bytes(8)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    /// A length, then text that is padded to it.
    pub fn string(&mut self) -> Option<String> {
        let len = self.u32()?;
        Some(Fields(self.bytes(len as usize)?).text())
    }

    pub fn until_nul(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.until_nul()).into_owned()
    }
}
