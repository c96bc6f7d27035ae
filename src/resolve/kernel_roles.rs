//! The kernel functions whose presence in a stack says something about it.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KernelRole {
    /// It replaces or ends the program.
    DropsUserStack,
    PageFault,
    /// The entry of a fault or trap, as against an interrupt.
    Exception,
    DiskWait,
    CompletionWait,
    TimerWait,
    FutexWait,
    PollWait,
    /// It calls the programs and counters that are attached to an event.
    ProbeCaller,
    OurProbe,
    OtherProbe,
}

impl KernelRole {
    pub fn of(function: &str) -> Option<Self> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| function.starts_with(prefix));
        Some(match function {
            "load_elf_binary" | "begin_new_exec" | "bprm_execve" | "do_exit" => Self::DropsUserStack,
            "handle_mm_fault" | "do_user_addr_fault" | "exc_page_fault" => Self::PageFault,
            "do_nanosleep" => Self::TimerWait,
            "futex_wait" => Self::FutexWait,
            "do_sys_poll" => Self::PollWait,
            "bpf_overflow_handler" | "perf_swevent_event" => Self::ProbeCaller,
            _ if starts(&["asm_exc_"]) => Self::Exception,
            _ if starts(&["io_schedule", "jbd2_", "wait_for_completion_io", "balance_dirty_pages"]) => Self::DiskWait,
            _ if starts(&["wait_for_completion", "wait_for_vfork_done"]) => Self::CompletionWait,
            _ if starts(&["bpf_trace_run", "__bpf_trace_", "__traceiter_"]) => Self::ProbeCaller,
            _ => match function.strip_prefix("bpf_prog_")?.split_once('_')? {
                (tag, _) if tag.len() != 16 => return None,
                (_, name) if name.starts_with("wallprof_") => Self::OurProbe,
                _ => Self::OtherProbe,
            },
        })
    }
}
