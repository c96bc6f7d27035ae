//! Loads the two uprobe programs. aya cannot load one for `uprobe_multi` links, so this repeats its last steps.

use super::super::loader::{OBJECT, Probes};
use crate::capture::system::check;
use anyhow::{Context, Result, anyhow};
use aya_obj::{Function, Object};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

const PROGRAM_LOAD: i32 = 5;
const BTF_LOAD: i32 = 18;
const PROBE_PROGRAM: u32 = 2;
const LOG_SIZE: usize = 16 << 20;

/// Two 32-bit fields of `bpf_attr`.
pub fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

/// # Safety
/// The command makes a descriptor, and each address among the attributes is live for the length given with it.
pub unsafe fn create(command: i32, attributes: &mut [u64]) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the addresses, and the descriptor is new.
    unsafe {
        let created = libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of_val(attributes));
        check(created).map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
    }
}

pub struct Code {
    types: OwnedFd,
    object: Object,
}

impl Code {
    /// Binds the programs to the maps of `probes`.
    pub fn prepare(probes: &Probes) -> Result<Self> {
        let mut object = Object::parse(OBJECT)?;
        let features = aya::features().btf().context("this kernel lacks BTF")?;
        let types = object.fixup_and_sanitize_btf(features)?.context("the probes lack their types")?.to_bytes();
        // SAFETY: the one address is of `types`.
        let types = unsafe { create(BTF_LOAD, &mut [types.as_ptr() as u64, 0, types.len() as u64]) }?;
        object.relocate_btf(&probes.kernel_types)?;
        let maps = std::mem::take(&mut object.maps);
        let bound = maps.iter().map(|(name, map)| Ok((name.as_str(), probes.descriptor(name)?.as_raw_fd(), map)));
        let sections = object.functions.keys().map(|key| key.0).collect();
        object.relocate_maps(bound.collect::<Result<Vec<_>>>()?.into_iter(), &sections)?;
        object.relocate_calls(&sections)?;
        Ok(Self { types, object })
    }

    pub fn load(&self, name: &str, attach_type: u32) -> Result<OwnedFd> {
        let program = self.object.programs.get(name).with_context(|| format!("there is no probe {name}"))?;
        let function = &self.object.functions[&program.function_key()];
        let mut log = vec![0; if std::env::var_os("WALLPROF_VERIFIER_LOG").is_some() { LOG_SIZE } else { 0 }];
        self.load_function(function, name, attach_type, &mut log).map_err(|error| {
            eprint!("{}", String::from_utf8_lossy(&log).trim_end_matches('\0'));
            anyhow!("the kernel refused the probe {name} ({error})")
        })
    }

    fn load_function(&self, function: &Function, name: &str, attach_type: u32, log: &mut [u8]) -> io::Result<OwnedFd> {
        let parts = function.func_info.func_info_bytes();
        let mut short_name = [[0; 8]; 2];
        short_name.as_flattened_mut()[..15].iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from);
        let mut attributes = [
            pair(PROBE_PROGRAM, function.instructions.len() as u32),
            function.instructions.as_ptr() as u64,
            c"Dual MIT/GPL".as_ptr() as u64,
            pair((!log.is_empty()).into(), log.len() as u32),
            if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
            0,
            u64::from_ne_bytes(short_name[0]),
            u64::from_ne_bytes(short_name[1]),
            pair(0, attach_type),
            pair(self.types.as_raw_fd() as u32, function.func_info_rec_size as u32),
            parts.as_ptr() as u64,
            (parts.len() / function.func_info_rec_size.max(1)) as u64,
        ];
        // SAFETY: each address is of a buffer that is borrowed or made above, and comes with its length.
        unsafe { create(PROGRAM_LOAD, &mut attributes) }
    }
}
