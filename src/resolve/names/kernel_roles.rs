//! The kernel functions whose presence in a stack says something about it.

use crate::arch::Processor;

/// What a kernel function says about the thread that is in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KernelRole {
    /// The function replaces or ends the program, so the user registers may belong to no stack.
    DropsUserStack,
    PageFault,
    /// A page fault that a file must serve.
    FileFault,
    /// The entry of a fault or trap, as against an interrupt.
    Exception,
    DiskWait,
    /// A wait for a kernel completion, as a parent's in `vfork` is.
    CompletionWait,
    TimerWait,
    FutexWait,
    PollWait,
    /// The function calls the BPF programs and counters that are attached to an event.
    ProbeCaller,
    /// One of wallprof's own BPF programs.
    OurProbe,
    /// Someone else's BPF program.
    OtherProbe,
}

impl KernelRole {
    pub fn of(function: &str, processor: Option<&Processor>) -> Option<Self> {
        let kernel = processor.map(|processor| &processor.kernel);
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| function.starts_with(prefix));
        Some(match function {
            "load_elf_binary" | "begin_new_exec" | "bprm_execve" | "do_exit" => Self::DropsUserStack,
            "handle_mm_fault" => Self::PageFault,
            "__do_fault" | "filemap_fault" | "do_page_mkwrite" => Self::FileFault,
            "do_nanosleep" => Self::TimerWait,
            "futex_wait" => Self::FutexWait,
            "do_sys_poll" => Self::PollWait,
            "bpf_overflow_handler" | "perf_swevent_event" => Self::ProbeCaller,
            _ if kernel.is_some_and(|kernel| kernel.page_fault_handlers.contains(&function)) => Self::PageFault,
            _ if kernel.is_some_and(|kernel| starts(kernel.exception_entry_prefixes)) => Self::Exception,
            _ if starts(&["io_schedule", "jbd2_", "wait_for_completion_io", "balance_dirty_pages"]) => Self::DiskWait,
            _ if starts(&["wait_for_completion", "wait_for_vfork_done"]) => Self::CompletionWait,
            _ if starts(&["bpf_trace_run", "__bpf_trace_", "__traceiter_"]) => Self::ProbeCaller,
            // A BPF program is named `bpf_prog_TAG_NAME`, with a tag of 16 hexadecimal digits.
            _ => match function.strip_prefix("bpf_prog_")?.split_once('_')? {
                (tag, _) if tag.len() != 16 => return None,
                (_, name) if name.starts_with("wallprof_") => Self::OurProbe,
                _ => Self::OtherProbe,
            },
        })
    }
}
