//! Asks the kernel which function is at an address, through two tiny eBPF programs that are attached to nothing.
//!
//! Listing /proc/kallsyms takes a twentieth of a second or more, and a recording needs few of its names. One question
//! takes microseconds.

use super::command::{self, instruction, pair};
use crate::capture::host::{SYSCALL_ALIAS_PREFIXES, SYSCALL_PREFIX};
use crate::capture::system::{SharedMemory, page_size};
use crate::events::BPF_PROGRAMS;
use aya::maps::MapData;
use aya_obj::generated::{
    BPF_F_MMAPABLE, BPF_F_RDONLY_PROG, BPF_F_SLEEPABLE, BPF_PSEUDO_MAP_VALUE, bpf_map_type, bpf_prog_type,
};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// Room for the longest name of a symbol, with its offset, size and module.
const TEXT_LEN: usize = 1016;
/// The kernel's `printf` writes an address in this format as `NAME+0xOFFSET/0xSIZE [MODULE]`.
const FORMAT: &[u8; 4] = b"%pS\0";

// The numbers of two helpers, from linux/bpf.h.
const SNPRINTF: u32 = 165;
const KALLSYMS_LOOKUP_NAME: u32 = 179;

/// The memory that we share with the programs. Each reads one field and writes the other.
#[derive(Clone, Copy)]
#[repr(C)]
struct Exchange {
    address: u64,
    text: [u8; TEXT_LEN],
}

/// A map that holds one value of `len` bytes.
fn create_map(len: usize, flags: u32) -> Option<MapData> {
    let map = aya_obj::Map::new_from_params(bpf_map_type::BPF_MAP_TYPE_ARRAY as u32, 4, len as u32, 1, flags);
    MapData::create(map, "names", None).ok()
}

enum Argument<'a> {
    Number(usize),
    /// A pointer to this offset in a map's value.
    Into(&'a MapData, usize),
}

/// Loads a program that calls one helper, and returns its result.
fn load_call(helper: u32, arguments: &[Argument]) -> io::Result<OwnedFd> {
    let (set_register, load_wide, call, exit) = (0xb7, 0x18, 0x85, 0x95);
    let mut code = Vec::new();
    for (argument, register) in arguments.iter().zip(1..) {
        match *argument {
            Argument::Number(number) => code.push(instruction(set_register, register, 0, number as u32)),
            Argument::Into(map, offset) => {
                let map = map.fd().as_fd().as_raw_fd() as u32;
                code.extend([
                    instruction(load_wide, register, BPF_PSEUDO_MAP_VALUE as u8, map),
                    pair(0, offset as u32),
                ]);
            }
        }
    }
    code.extend([instruction(call, 0, 0, helper), instruction(exit, 0, 0, 0)]);
    command::load_instructions(bpf_prog_type::BPF_PROG_TYPE_SYSCALL as u32, BPF_F_SLEEPABLE, &code)
}

/// Splits what the kernel writes for `FORMAT` into name, offset and size, and module. For a nameless address it writes
/// only a number.
fn parse_description(text: &str) -> Option<(&str, [u64; 2], Option<&str>)> {
    let mut words = text.split(' ');
    let (name, numbers) = words.next()?.split_once("+0x")?;
    let (offset, size) = numbers.split_once("/0x")?;
    Some((name, [u64::from_str_radix(offset, 16).ok()?, u64::from_str_radix(size, 16).ok()?], words.next()))
}

/// The running kernel's table of symbols.
pub struct KernelNames {
    exchange: SharedMemory,
    address_to_name: OwnedFd,
    name_to_address: OwnedFd,
    /// The start and end of the kernel's own code, without modules.
    pub text_range: (u64, u64),
    /// The end and the line of each function in `text_range` that was found, by its start. Other code can be replaced.
    found: BTreeMap<u64, (u64, String)>,
}

impl KernelNames {
    /// `None` without eBPF, and where the kernel hides its addresses from us, as it then does in /proc/kallsyms.
    pub fn open() -> Option<Self> {
        use Argument::{Into, Number};
        let shared = create_map(size_of::<Exchange>(), BPF_F_MMAPABLE)?;
        let format = create_map(FORMAT.len(), BPF_F_RDONLY_PROG)?;
        // The verifier takes a format only from a map that nobody can change any more.
        command::set_only_value(&format, FORMAT, true).ok()?;
        let (address, text) = (|| Into(&shared, 0), || Into(&shared, std::mem::offset_of!(Exchange, text)));
        let print = [text(), Number(TEXT_LEN), Into(&format, 0), address(), Number(size_of::<u64>())];
        let mut this = Self {
            exchange: SharedMemory::map(&shared.fd().as_fd(), 0, page_size(), true).ok()?,
            address_to_name: load_call(SNPRINTF, &print).ok()?,
            name_to_address: load_call(KALLSYMS_LOOKUP_NAME, &[text(), Number(TEXT_LEN), Number(0), address()]).ok()?,
            text_range: (0, 0),
            found: BTreeMap::new(),
        };
        this.text_range = (this.address_of("_stext")?, this.address_of("_etext")?);
        this.symbol_at(this.text_range.0).is_some().then_some(this)
    }

    fn ask(&self, program: &OwnedFd, question: Exchange) -> Option<Exchange> {
        let exchange = self.exchange.as_ptr().cast::<Exchange>();
        // SAFETY: the mapping is aligned and longer than an `Exchange`, whose every value is valid. The programs run
        // only inside `run_once`, and `self` is not shared between threads.
        unsafe {
            exchange.write(question);
            command::run_once(program.as_fd()).ok()?;
            Some(exchange.read())
        }
    }

    fn address_of(&self, name: &str) -> Option<u64> {
        let mut text = [0; TEXT_LEN];
        text.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        Some(self.ask(&self.name_to_address, Exchange { address: 0, text })?.address).filter(|&address| address != 0)
    }

    /// The function that holds `address` now, as a line of /proc/kallsyms.
    pub fn symbol_at(&mut self, address: u64) -> Option<String> {
        if let Some((_, (end, line))) = self.found.range(..=address).next_back()
            && address < *end
        {
            return Some(line.clone());
        }
        let answer = self.ask(&self.address_to_name, Exchange { address, text: [0; TEXT_LEN] })?;
        let (name, [offset, size], module) =
            parse_description(CStr::from_bytes_until_nul(&answer.text).ok()?.to_str().ok()?)?;
        let start = address.checked_sub(offset)?;
        let is_in_text = (self.text_range.0..self.text_range.1).contains(&address);
        let module = module.or((!is_in_text && name.starts_with("bpf_")).then_some(BPF_PROGRAMS)).unwrap_or_default();
        let line = format!("{start:x} t {}\t{module}", self.syscall_entry_at(start, name).as_deref().unwrap_or(name));
        if is_in_text {
            self.found.insert(start, (start.saturating_add(size), line.clone()));
        }
        Some(line)
    }

    /// A system call without arguments is one function with a name for each ABI. The kernel gives the first in the
    /// alphabet, which would suggest a 32-bit caller.
    fn syscall_entry_at(&self, start: u64, name: &str) -> Option<String> {
        let syscall = SYSCALL_ALIAS_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        Some(format!("{SYSCALL_PREFIX}{syscall}")).filter(|entry| self.address_of(entry) == Some(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_gives_name_place_and_module() {
        assert_eq!(parse_description("schedule+0x2f/0xd0"), Some(("schedule", [0x2f, 0xd0], None)));
        assert_eq!(
            parse_description("wp512_update+0x0/0x90 [wp512]"),
            Some(("wp512_update", [0, 0x90], Some("[wp512]")))
        );
        assert_eq!(parse_description("0xffffffffc0801000"), None);
    }
}
