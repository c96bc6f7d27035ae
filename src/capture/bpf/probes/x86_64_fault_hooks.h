/* The tracepoints for page faults on x86-64. */
#pragma once
#include "pages.h"

/* Bits of a fault's error code. */
#define FAULT_WAS_PRESENT 1
#define FAULT_WRITES 2

SECTION("raw_tp/page_fault_user") int wallprof_user_fault(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *target = paging_target(task);
    struct paging_thread *thread = target ? paging_thread_of(target) : NULL;
    if (!thread) return 0;
    note_fault(thread, arguments[0], NO_SYSCALL);
    u64 copies = FAULT_WAS_PRESENT | FAULT_WRITES;
    if ((arguments[2] & copies) == copies) charge_if_inherited(task, target, thread, arguments[0]);
    return 0;
}

/* The kernel touches the target's memory, as in `read`. Our own probes fault too, but with faults disabled. */
SECTION("raw_tp/page_fault_kernel") int wallprof_kernel_fault(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *target = ((struct task_struct___paging *)task)->pagefault_disabled ? NULL : paging_target(task);
    struct paging_thread *thread = target && !is_kernel_address(arguments[0]) ? locate_thread(task, target) : NULL;
    if (thread) note_fault(thread, arguments[0], thread->syscall);
    return 0;
}
