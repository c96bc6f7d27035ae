//! Recognises a file's code after a program has replaced it with a copy in other memory, as is done to get huge pages.

use crate::binary::Binary;
use crate::resolve::host::Host;
use crate::resolve::names::{AddressSpace, Modules, Region};

/// Memory is compared with the file in this many spots, evenly spread, of this many bytes each.
const SPOTS: u64 = 8;
const SPOT_SIZE: usize = 64;

enum Content {
    Same,
    Different,
    /// The memory is not filled yet, or the process is gone.
    Unknown,
}

/// If `new` is a file's, notes where all that file's code is. If it is other memory, and holds a copy of the code that
/// was at its addresses, gives that part back to the file.
pub fn restore(space: &mut AddressSpace, new: Region, modules: &Modules, tid: u32, host: &mut impl Host) {
    if let Some(code) = modules.binary(new.module).and_then(Binary::code_range) {
        let [start, end] = [code.start, code.end].map(|address| address.wrapping_add(new.bias));
        return space.add_image(Region { start, end, ..new });
    }
    let copy = |(index, image): (usize, &Region)| {
        let part = Region { start: image.start.max(new.start), end: image.end.min(new.end), ..*image };
        let binary = modules.binary(image.module).filter(|_| part.start < part.end)?;
        let is_copy = match compare(binary, part, tid, host) {
            Content::Same => true,
            Content::Different => false,
            // A library may have been unloaded, and its place given to a JIT compiler. The program, which is
            // the first image, is never unloaded.
            Content::Unknown => index == 0,
        };
        is_copy.then_some(part)
    };
    let copies: Vec<_> = space.images().iter().enumerate().filter_map(copy).collect();
    copies.into_iter().for_each(|copy| space.insert(copy));
}

/// Breakpoints and uprobes change a few bytes, so it is enough that most spots match.
fn compare(binary: &Binary, part: Region, tid: u32, host: &mut impl Host) -> Content {
    let (mut same, mut different) = (0, 0);
    for spot in 0..SPOTS {
        let address = part.start + (part.end - part.start) / SPOTS * spot;
        let size = (part.end - address).min(SPOT_SIZE as u64);
        let Some(expected) = binary.read_loaded(address.wrapping_sub(part.bias), size) else { continue };
        let found = &mut [0; SPOT_SIZE][..expected.len()];
        if host.read_memory(tid, address, found) == found.len() && found.iter().any(|&byte| byte != 0) {
            *(if *found == *expected { &mut same } else { &mut different }) += 1;
        }
    }
    match (same, different) {
        (0, 0) => Content::Unknown,
        _ if same > different => Content::Same,
        _ => Content::Different,
    }
}
