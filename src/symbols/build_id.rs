//! Build ids, which recordings and debuginfod both write in hexadecimal.

use crate::binary::{Binary, open_binary};
use std::path::Path;

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Opens the ELF file at `path`, if it has this build id.
pub fn open_build(path: &Path, build_id: &str) -> Option<Binary> {
    open_binary(path).filter(|binary| binary.build_id().is_some_and(|id| hex(id) == build_id))
}
