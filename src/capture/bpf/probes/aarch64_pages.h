/* The system calls that change mappings, and what tells address spaces apart, on arm64. */
#pragma once
#include "aarch64.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct___born {
    u64 start_time, self_exec_id;
};
#pragma clang attribute pop

/* A number that no other address space has had since the boot. The kernel's own id for it changes whenever those run
 * out, so this is made from the process's start, its id, and how often it has called `exec`. */
INLINE u64 id_of_space(struct task_struct *task) {
    u64 start = ((struct task_struct___born *)task->group_leader)->start_time;
    return (start * HASH_FACTOR + task->tgid) * HASH_FACTOR + ((struct task_struct___born *)task)->self_exec_id;
}

INLINE enum memory_call memory_call_of(u32 syscall) {
#define IS(native, compat) \
    (syscall == (FIRST_SYSCALL | (native)) || syscall == (FIRST_SYSCALL | SYSCALL_COMPAT | (compat)))
    if (IS(222, 192)) return MMAP;
    if (IS(215, 91)) return MUNMAP;
    if (IS(216, 163)) return MREMAP;
    if (IS(233, 220)) return MADVISE;
    if (IS(214, 45)) return BRK;
    if (IS(228, 150) || IS(284, 390)) return MLOCK;
    if (IS(63, 3) || IS(67, 180)) return READ_INTO;
    return IS(221, 11) || IS(281, 387) ? EXECVE : OTHER_CALL;
#undef IS
}
