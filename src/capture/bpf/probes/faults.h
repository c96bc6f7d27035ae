/* Finds the file that a blocked page fault is for.
 *
 * A probe on every fault would tax the many that never block. But a fault keeps its `vm_fault` on the kernel stack, and
 * the fields of that agree with those of its mapping in too many ways for other words to pass for it. */
#pragma once
#include "output.h"

/* It lies in one of the first frames. */
#define FAULT_SEARCH_WORDS 256

struct fault_search {
    u64 top, bottom, mm, file;
};

/* Goes inwards, so that the live fault comes before what an earlier one left in a deeper frame. */
static long try_as_fault(u32 step, struct fault_search *search) {
    struct vm_fault *fault = (void *)(search->top - sizeof(u64) * step);
    if ((u64)fault < search->bottom) return 1;
    struct vm_area_struct *area = fetch(fault->vma);
    if (!is_kernel_address((u64)area) || (u64)fetch(area->vm_mm) != search->mm) return 0;
    u64 address = fetch(fault->address), start = fetch(area->vm_start);
    if (address < start || address >= fetch(area->vm_end)) return 0;
    if (fetch(fault->pgoff) != fetch(area->vm_pgoff) + ((address - start) >> PAGE_SHIFT)) return 0;
    search->file = (u64)fetch(area->vm_file);
    return 1;
}

/* The address of the file, or zero. The current thread's kernel stack is in use from `bottom` up. */
VERIFIED_ONCE u64 faulted_file(u64 bottom) {
    struct task_struct *task = current_task();
    volatile u64 *laundered = entry_at(&areas, SLOT_WAIT);
    if (!laundered) return 0;
    struct fault_search search = {.bottom = bottom};
    *laundered = (u64)user_registers(task);
    search.top = *laundered;
    *laundered = (u64)task->mm;
    search.mm = *laundered;
    if (search.mm) repeat(FAULT_SEARCH_WORDS, try_as_fault, &search, 0);
    return search.file;
}
