/* The system calls that change mappings, and what tells address spaces apart, on x86-64. */
#pragma once
#include "x86_64.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
typedef struct {
    u64 ctx_id;
} mm_context_t;
struct mm_struct___x86 {
    mm_context_t context;
};
#pragma clang attribute pop

/* A number that no other address space has had since the boot. */
INLINE u64 id_of_space(struct task_struct *task) { return ((struct mm_struct___x86 *)task->mm)->context.ctx_id; }

INLINE enum memory_call memory_call_of(u32 syscall) {
#define IS(native, compat) (syscall == (native) || syscall == (SYSCALL_COMPAT | (compat)))
    if (IS(9, 192)) return MMAP;
    if (IS(11, 91)) return MUNMAP;
    if (IS(25, 163)) return MREMAP;
    if (IS(28, 219)) return MADVISE;
    if (IS(12, 45)) return BRK;
    if (IS(149, 150) || IS(325, 376)) return MLOCK;
    if (IS(0, 3) || IS(17, 180)) return READ_INTO;
    return IS(59, 11) || IS(322, 358) ? EXECVE : OTHER_CALL;
#undef IS
}
