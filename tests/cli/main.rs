//! Tests that run the real binary on real programs. They share one test binary, which links once.

#[macro_use]
mod support;

mod annotate;
mod bad_files;
mod calls;
mod cases;
mod cgroup;
mod cpu;
mod critical_path;
mod daemon;
mod diff;
mod doctor;
mod exports;
mod faults;
mod fixtures;
mod guest;
mod guide;
mod heap;
mod heap_faults;
mod imports;
mod jit;
mod kernel_code;
mod kgmon;
mod known_stacks;
mod manual;
mod paused;
mod perf_data;
mod pprof;
mod probes;
mod programs;
mod ptrace;
mod push;
mod readprofile;
mod reports;
mod symbols;
mod syscalls;
mod targets;
mod top;
mod trace;
mod trace_strace;
mod uprobes;
mod usage;
mod viewer;
mod waits;
