/* Registers, system calls and signal frames on arm64. */
#pragma once
#include "kernel.h"
#include "layout.h"

/* The kernel calls `ip` and `flags` pc and pstate. */
struct pt_regs {
    u64 x[31], sp, ip, flags, orig_x0;
    s32 syscallno;
};

/* What the context of a perf event begins with. */
struct sampled_registers {
    u64 x[31], sp, ip, flags;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct thread_struct___arm64 {
    struct {
        unsigned long tp_value;
    } uw;
};
struct task_struct___arm64 {
    struct thread_struct___arm64 thread;
    int *clear_child_tid;
};
#pragma clang attribute pop

/* Set before loading. Pages have 4, 16 or 64 KiB, and a signed return address has its signature outside the mask. */
const volatile u64 page_shift = 12, address_mask = -1;
#define PAGE_SHIFT page_shift
#define PAGE_SIZE (1ull << page_shift)

/* A call leaves the return address in a register. */
#define PUSHED_BY_CALL 0
/* The kernel's unwinder only follows frame pointers, and several frames of each system call lie at random places. */
#define REMEMBERS_KERNEL_STACKS false
/* Those of user code too. */
#define INTERRUPTS_HAVE_OWN_STACK true

#define IN_32_BIT_MODE 0x10

/* Offsets in the `ucontext_t` of a signal frame. */
#define CONTEXT_STACK_BASE 16
#define CONTEXT_STACK_SIZE 32
#define CONTEXT_SP 432

INLINE u64 without_signature(u64 address) { return address & address_mask; }

/* The processor ignores the top byte of a user's pointer, and some allocators keep a tag there. */
INLINE u64 without_tag(u64 address) { return address << 8 >> 8; }

/* Keeps the reads before it ahead of those after it. BPF has no fence, but an exchange is one. It zeroes `spare`. */
INLINE void order_reads(u64 *spare) { __sync_lock_test_and_set(spare, 0); }

/* A 32-bit Arm program has its stack pointer and its frames elsewhere. */
INLINE bool has_foreign_stack(struct pt_regs *registers) { return registers->flags & IN_32_BIT_MODE; }

/* These two are asked only about a thread whose stack is taken or whose code is probed. */
INLINE bool runs_32_bit_code(struct pt_regs *registers) { return false; }

INLINE u64 sp_in_compat_context(u64 context) { return 0; }

INLINE void copy_in_dwarf_order(u64 *to, struct pt_regs *from) {
#pragma unroll
    for (u32 number = 0; number < REGISTER_SP; number++) to[number] = from->x[number];
    to[REGISTER_SP] = from->sp, to[REGISTER_IP] = from->ip;
}

INLINE u32 syscall_id(struct pt_regs *registers, u32 raw) {
    u32 number = raw < SYSCALL_COMPAT ? raw : SYSCALL_COMPAT - 1;
    return FIRST_SYSCALL | number | (u32)(registers->flags & IN_32_BIT_MODE) * (SYSCALL_COMPAT / IN_32_BIT_MODE);
}

INLINE u32 syscall_number(struct task_struct *task, u64 raw) { return syscall_id(user_registers(task), raw); }

/* The system call that the task is in, or NO_SYSCALL if an interrupt or a fault brought it into the kernel. A thread
 * that the kernel made has only zeroes for registers. */
INLINE u32 syscall_in(struct task_struct *task, struct pt_regs *registers) {
    u32 raw = registers->syscallno;
    return raw == NO_SYSCALL || !registers->ip || task->flags & PF_KTHREAD ? NO_SYSCALL : syscall_id(registers, raw);
}

INLINE u32 current_syscall(struct task_struct *task) { return syscall_in(task, user_registers(task)); }

/* The result replaces the first argument in x0. The upper halves of a 32-bit program's registers mean nothing. */
INLINE void copy_arguments(u64 *to, struct pt_regs *from, u32 syscall) {
    u64 mask = -1ull >> (syscall & SYSCALL_COMPAT) / (SYSCALL_COMPAT / 32);
    to[0] = from->orig_x0 & mask;
#pragma unroll
    for (u32 number = 1; number < 6; number++) to[number] = from->x[number] & mask;
}

INLINE u64 first_argument(struct pt_regs *registers, u32 syscall) { return registers->orig_x0; }

INLINE u64 second_argument(struct pt_regs *registers, u32 syscall) { return registers->x[1]; }

INLINE u64 third_argument(struct pt_regs *registers) { return registers->x[2]; }

#define FUTEX_SYSCALL 98

INLINE bool is_in_futex(struct pt_regs *registers) { return registers->syscallno == FUTEX_SYSCALL; }

/* A program sets this register without the kernel, which saves it at each switch. So it is stale from `exec` until the
 * thread has first left its CPU. */
INLINE u64 thread_pointer(struct task_struct *task) { return ((struct task_struct___arm64 *)task)->thread.uw.tp_value; }

/* The same for a task that the verifier knows only as a number. */
INLINE u64 fetch_thread_pointer(struct task_struct *task) {
    return fetch(((struct task_struct___arm64 *)task)->thread.uw.tp_value);
}

/* A C library's descriptor of a thread is smaller than this, and ends at the thread pointer. */
#define LARGEST_THREAD_DESCRIPTOR 4096

/* Whether `id` is what `pthread_self` gives the current task. Where the thread pointer is stale, glibc still shows it:
 * the word that the kernel is to clear at the thread's end lies in the descriptor. */
INLINE bool is_current_pthread(u64 id) {
    u64 cleared = 0;
    if (thread_pointer(current_task()) - id < LARGEST_THREAD_DESCRIPTOR) return id != 0;
    read_kernel(&cleared, sizeof(cleared),
                current_task_address() + field_offset(struct task_struct___arm64, clear_child_tid));
    return id && cleared - id < LARGEST_THREAD_DESCRIPTOR;
}

/* The address of a word of thread-local storage. The program's own come first, after two words of the C library's. */
INLINE u64 thread_local_word(struct task_struct *task, u64 number) { return thread_pointer(task) + 8 * (number + 2); }

INLINE u64 frame_pointer(struct pt_regs *registers) { return registers->x[29]; }

/* Bit 55 chooses between the kernel's half and the user's. Those above it may be a user's tag. */
INLINE bool is_kernel_address(u64 address) { return (s64)address >> 55 == -1; }

INLINE void copy_function_arguments(u64 *to, struct pt_regs *from) {
    to[0] = from->x[0], to[1] = from->x[1], to[2] = from->x[2];
}

INLINE u64 function_result(struct pt_regs *registers) { return registers->x[0]; }

INLINE u64 return_address_at_entry(struct pt_regs *registers) { return without_signature(registers->x[REGISTER_LINK]); }
