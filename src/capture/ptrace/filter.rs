//! A seccomp filter that stops only the wanted system calls, and its way into a launched target.
//!
//! Our child is about to call `exec`. The tracer turns that system call into the ones that install the filter, and then
//! has it made again.

use super::host::{RED_ZONE, Registers};
use super::kernel;
use crate::arch::kernel_number;
use crate::capture::HOST;
use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W};

/// Tells our stops from those that a target's own filter asks for.
pub const MARK: u32 = 0x7770;
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;

fn instruction(code: u32, skip_if_true: u8, skip_if_false: u8, value: u32) -> u64 {
    u64::from(code) | u64::from(skip_if_true) << 16 | u64::from(skip_if_false) << 24 | u64::from(value) << 32
}

/// The filter, in classic BPF: a block for each table of system calls, with a test for each run of wanted numbers.
fn program(mut syscalls: Vec<u32>) -> Vec<u64> {
    syscalls.sort_unstable();
    syscalls.dedup();
    let plain = |code, value| instruction(code, 0, 0, value);
    let allow = plain(BPF_RET, libc::SECCOMP_RET_ALLOW);
    let mut program = vec![plain(BPF_LD | BPF_W | BPF_ABS, ARCHITECTURE_OFFSET)];
    for abi in HOST.abis {
        let numbers: Vec<u32> = syscalls.iter().copied().filter(|&id| abi.has(id)).map(kernel_number).collect();
        let mut block = vec![plain(BPF_LD | BPF_W | BPF_ABS, NUMBER_OFFSET)];
        for run in numbers.chunk_by(|a, b| a + 1 == *b) {
            block.push(instruction(BPF_JMP | BPF_JGT, 2, 0, run[run.len() - 1]));
            block.push(instruction(BPF_JMP | BPF_JGE, 0, 1, run[0]));
            block.push(plain(BPF_RET, libc::SECCOMP_RET_TRACE | MARK));
        }
        block.push(allow);
        program.push(instruction(BPF_JMP | BPF_JEQ, 1, 0, abi.audit_architecture));
        program.push(plain(BPF_JMP | BPF_JA, block.len() as u32));
        program.extend(block);
    }
    program.push(allow);
    program
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// The first attempt, which succeeds with CAP_SYS_ADMIN.
    Install,
    /// Sets no_new_privs, without which others may install no filter.
    GiveUpPrivileges,
    InstallAgain,
}

/// Takes the child through the steps, one system call at a time.
pub struct Installer {
    program: Vec<u64>,
    step: Step,
    /// The registers of the system call that was replaced.
    saved: Option<Registers>,
}

impl Installer {
    pub fn new(syscalls: Vec<u32>) -> Self {
        Self { program: program(syscalls), step: Step::Install, saved: None }
    }

    pub fn replace_syscall(&mut self, tid: u32, registers: Registers) {
        self.saved = Some(registers);
        if self.step == Step::GiveUpPrivileges {
            return registers.replace_syscall(tid, libc::SYS_prctl, [libc::PR_SET_NO_NEW_PRIVS as u64, 1, 0]);
        }
        let len = self.program.len() as u64;
        let address = (registers.stack_pointer() - RED_ZONE - 8 * (len + 2)) & !15;
        // A `sock_fprog`, and the program that it points to.
        let words = [len, address + 16].into_iter().chain(self.program.iter().copied());
        let is_written = kernel::write_memory(tid, address, &Vec::from_iter(words.flat_map(u64::to_ne_bytes)));
        // Some kernels otherwise turn on mitigations that slow the program.
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER.into(), libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
        registers.replace_syscall(tid, libc::SYS_seccomp, [mode, flags, if is_written { address } else { 0 }]);
    }

    /// Call it at every return. Once there is nothing left to do, it says whether the filter is in place.
    pub fn returned(&mut self, tid: u32, result: i64) -> Option<bool> {
        self.saved.take()?.repeat_syscall(tid);
        self.step = match self.step {
            Step::Install if result == -i64::from(libc::EACCES) => Step::GiveUpPrivileges,
            Step::GiveUpPrivileges => Step::InstallAgain,
            _ => return Some(result == 0),
        };
        None
    }
}
