//! Whether this process may use eBPF here, and why not.

use super::command::{self, MAP_CREATE, RAW_TRACEPOINT_PROGRAM, create, instruction, pair};
use super::kernel_types::BTF_PATH;
use super::processor::OLDEST_KERNEL;
use crate::capture::{capabilities, system};
use anyhow::{Result, bail, ensure};
use std::path::Path;

const DESCRIPTORS_NEEDED: u64 = 128;

/// A quick test for the usual refusals. The error gives the cause and the fix.
pub fn check_allowed() -> Result<()> {
    // Running out halfway would look like some other failure.
    if system::raise_limit(libc::RLIMIT_NOFILE) < DESCRIPTORS_NEEDED {
        bail!("it needs more open files than are allowed; raise `ulimit -n`");
    }
    const RING_BUFFER: u32 = 27;
    // SAFETY: the attributes hold no address.
    let created = unsafe { create(MAP_CREATE, &mut [pair(RING_BUFFER, 0), pair(0, system::page_size() as u32)]) };
    let lacks_capabilities = capabilities::held().is_some_and(|held| !capabilities::allow_probes(held));
    match created.map_err(|error| error.raw_os_error()) {
        Err(Some(libc::EMFILE)) => bail!("too many files are open; raise `ulimit -n`"),
        Err(Some(libc::ENOSYS | libc::EINVAL)) => {
            bail!("this kernel or sandbox lacks it; it needs Linux {OLDEST_KERNEL} or later")
        }
        _ if lacks_capabilities => bail!("it needs root, or CAP_BPF and CAP_PERFMON; run wallprof with sudo"),
        Err(_) => {
            bail!("a container or security policy forbids it; run wallprof outside, or in a privileged container")
        }
        Ok(_) if !Path::new(BTF_PATH).exists() => {
            bail!("there is no {BTF_PATH}; use a kernel with CONFIG_DEBUG_INFO_BTF")
        }
        Ok(_) if !may_read_kernel() => bail!(
            "lockdown or a security policy keeps probes from reading the kernel's memory; \
             boot with lockdown=integrity in place of confidentiality, or allow eBPF in the policy"
        ),
        Ok(_) => Ok(()),
    }
}

/// eBPF's own capabilities allow neither uprobes nor opening the files that a process has mapped.
pub fn may_use_uprobes() -> bool {
    capabilities::held().is_none_or(|held| held & capabilities::SYS_ADMIN != 0)
}

/// As `check_allowed`, for uprobes.
pub fn check_uprobes_allowed() -> Result<()> {
    check_allowed()?;
    ensure!(may_use_uprobes(), "uprobes need root or CAP_SYS_ADMIN; run wallprof with sudo");
    Ok(())
}

/// Lockdown takes the helper that reads kernel memory away, and says nothing until a program that calls it is refused.
/// Its setting is no guide, since securityfs is often not mounted.
fn may_read_kernel() -> bool {
    const READ_KERNEL: u32 = 113;
    let (copy_register, set_register, call, exit) = (0xbf, 0xb7, 0x85, 0x95);
    let add = 0x07;
    // Reads 8 bytes from address 0 to the top of its stack, and returns the result.
    let code = [
        instruction(copy_register, 1, 10, 0),
        instruction(add, 1, 0, -8i32 as u32),
        instruction(set_register, 2, 0, 8),
        instruction(set_register, 3, 0, 0),
        instruction(call, 0, 0, READ_KERNEL),
        instruction(exit, 0, 0, 0),
    ];
    command::accepts(RAW_TRACEPOINT_PROGRAM, &code)
}
