//! What the kernel says about a loaded program, in the fields of `bpf_prog_info` that aya does not give.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

const MOST_FUNCTIONS: usize = 64;

/// This and the next three are fields of `bpf_prog_info`, as indexes of 64-bit words.
const FUNCTION_COUNTS: usize = 13;
const FUNCTION_ADDRESSES: usize = 14;
const FUNCTION_LENGTHS: usize = 15;
const RECURSION_MISSES: usize = 26;

struct Info {
    words: [u64; RECURSION_MISSES + 1],
    addresses: [u64; MOST_FUNCTIONS],
    lengths: [u32; MOST_FUNCTIONS],
}

/// Asks the kernel about a program. The result is all zeroes if it refuses.
fn read(program: BorrowedFd) -> Box<Info> {
    const GET_INFO: i32 = 15;
    let mut info = Box::new(Info { words: [0; _], addresses: [0; _], lengths: [0; _] });
    info.words[FUNCTION_COUNTS] = (MOST_FUNCTIONS | MOST_FUNCTIONS << 32) as u64;
    info.words[FUNCTION_ADDRESSES] = info.addresses.as_mut_ptr() as u64;
    info.words[FUNCTION_LENGTHS] = info.lengths.as_mut_ptr() as u64;
    let mut attributes =
        [program.as_raw_fd() as u64 | (size_of_val(&info.words) as u64) << 32, info.words.as_mut_ptr() as u64];
    // SAFETY: every buffer is live and of its stated size, and the zeroes ask for no other output.
    unsafe { libc::syscall(libc::SYS_bpf, GET_INFO, &raw mut attributes, size_of_val(&attributes)) };
    info
}

/// How often the kernel did not run the program because it was running already on that CPU.
pub fn skipped_runs(program: BorrowedFd) -> u64 {
    read(program).words[RECURSION_MISSES]
}

/// The addresses of the machine code of each of the program's functions.
pub fn code(program: BorrowedFd) -> Vec<Range<u64>> {
    let info = read(program);
    let functions = info.addresses.iter().zip(info.lengths).filter(|(start, _)| **start != 0);
    functions.map(|(&start, len)| start..start + u64::from(len)).collect()
}
