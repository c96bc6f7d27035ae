/* Where page faults are seen on arm64, which has no tracepoint for them. See ../fault_hooks.rs. */
#pragma once
#include "pages.h"

struct fault_context {
    struct sampled_registers registers;
    u64 period, address;
};

/* The kernel counts each fault before it handles it. Those of our own probes never get that far. */
SECTION("perf_event") int wallprof_fault(struct fault_context *context) {
    struct task_struct *task = current_task();
    struct task *target = paging_target(task);
    struct paging_thread *thread = target ? locate_thread(task, target) : NULL;
    if (thread) note_fault(thread, context->address, thread->syscall);
    return 0;
}

/* At `do_wp_page`, which handles a write to a page that is present. The count of faults does not tell those apart. */
SECTION("kprobe") int wallprof_write_fault(struct pt_regs *context) {
    struct task_struct *task = current_task();
    struct task *target = paging_target(task);
    struct paging_thread *thread = target ? paging_thread_of(target) : NULL;
    struct vm_fault *fault = (void *)context->x[0];
    /* The thread may be writing to another process, as a debugger does. */
    if (thread && thread->fault_address >> PAGE_SHIFT == fetch(fault->address) >> PAGE_SHIFT)
        charge_if_inherited(task, target, thread, thread->fault_address);
    return 0;
}
