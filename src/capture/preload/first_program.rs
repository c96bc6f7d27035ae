//! Tells whether the command that we launch could load our library. `runtime/loading.c` does so for later programs.

use crate::capture::find_program;
use object::elf;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The kernel reads this much of a script's first line, and follows this many interpreters.
const FIRST_LINE: u64 = 256;
const MOST_INTERPRETERS: usize = 5;

/// Whether the command is a 32-bit program, or a script that one runs.
pub fn is_32_bit(name: &OsStr) -> bool {
    let starts =
        std::iter::successors(find_program(name).as_deref().and_then(start_of), |it| start_of(&interpreter(it)?));
    starts.take(1 + MOST_INTERPRETERS).any(|start| matches!(start.strip_prefix(&elf::ELFMAG), Some([1, ..])))
}

fn start_of(path: &Path) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    // Opening a device has effects.
    path.is_file().then(|| File::open(path).ok()?.take(FIRST_LINE).read_to_end(&mut start).ok())??;
    Some(start)
}

fn interpreter(script: &[u8]) -> Option<PathBuf> {
    let line = script.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(OsStr::from_bytes(line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?).into())
}
