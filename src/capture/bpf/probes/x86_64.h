/* Registers, system calls and signal frames on x86-64. */
#pragma once
#include "kernel.h"
#include "layout.h"

struct pt_regs {
    u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip;
    u16 cs;
    u64 flags, sp, ss;
};

/* What the context of a perf event begins with. */
#define sampled_registers pt_regs

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct thread_info {
    u32 status;
};
struct thread_struct {
    unsigned long fsbase, gsbase;
};
struct task_struct___x86 {
    struct thread_info thread_info;
    struct thread_struct thread;
};
#pragma clang attribute pop

#define PAGE_SHIFT 12
#define PAGE_SIZE 4096

/* The least size of a return address on the stack. */
#define PUSHED_BY_CALL 4
#define REMEMBERS_KERNEL_STACKS true
/* Those of user code begin on the task's. */
#define INTERRUPTS_HAVE_OWN_STACK false

#define TS_COMPAT 0x2

/* Offsets in the `ucontext_t` of a signal frame. */
#define CONTEXT_STACK_BASE 16
#define CONTEXT_STACK_SIZE 32
#define CONTEXT_SP 160

INLINE u64 without_signature(u64 address) { return address; }

INLINE u64 without_tag(u64 address) { return address; }

/* The processor keeps reads in order by itself. */
INLINE void order_reads(u64 *spare) { barrier(); }

INLINE bool has_foreign_stack(struct pt_regs *registers) { return false; }

/* The segments of a 32-bit program, and offsets in its `sigcontext`. There `ss` follows a second copy of `sp`. */
#define COMPAT_CODE_SEGMENT 0x23
#define COMPAT_STACK_SEGMENT 0x2b
#define COMPAT_CONTEXT_SP 28
#define COMPAT_CONTEXT_SP_AND_SS 68

INLINE bool runs_32_bit_code(struct pt_regs *registers) { return registers->cs == COMPAT_CODE_SEGMENT; }

/* The stack pointer in the 32-bit `sigcontext` at this address, or zero if there is none. */
INLINE u64 sp_in_compat_context(u64 context) {
    u64 word = 0;
    read_user(&word, sizeof(word), context + COMPAT_CONTEXT_SP_AND_SS);
    u32 sp = word;
    if (word >> 32 != COMPAT_STACK_SEGMENT) return 0;
    read_user(&word, sizeof(word), context + COMPAT_CONTEXT_SP);
    return (u32)word == sp ? sp : 0;
}

INLINE void copy_in_dwarf_order(u64 *to, struct pt_regs *from) {
    to[0] = from->ax, to[1] = from->dx, to[2] = from->cx, to[3] = from->bx;
    to[4] = from->si, to[5] = from->di, to[6] = from->bp, to[7] = from->sp;
    to[8] = from->r8, to[9] = from->r9, to[10] = from->r10, to[11] = from->r11;
    to[12] = from->r12, to[13] = from->r13, to[14] = from->r14, to[15] = from->r15;
    to[16] = from->ip;
}

INLINE u32 syscall_number(struct task_struct *task, u64 raw) {
    u32 number = (u32)raw < SYSCALL_COMPAT ? raw : SYSCALL_COMPAT - 1;
    return ((struct task_struct___x86 *)task)->thread_info.status & TS_COMPAT ? number | SYSCALL_COMPAT : number;
}

/* The system call that the task is in, or NO_SYSCALL if an interrupt or a fault brought it into the kernel. */
INLINE u32 syscall_in(struct task_struct *task, struct pt_regs *registers) {
    u64 raw = registers->orig_ax;
    return (s64)raw < 0 || task->flags & PF_KTHREAD ? NO_SYSCALL : syscall_number(task, raw);
}

INLINE u32 current_syscall(struct task_struct *task) { return syscall_in(task, user_registers(task)); }

INLINE void copy_arguments(u64 *to, struct pt_regs *from, u32 syscall) {
    if (syscall & SYSCALL_COMPAT) {
        to[0] = (u32)from->bx, to[1] = (u32)from->cx, to[2] = (u32)from->dx;
        to[3] = (u32)from->si, to[4] = (u32)from->di, to[5] = (u32)from->bp;
        barrier();
    } else {
        to[0] = from->di, to[1] = from->si, to[2] = from->dx;
        to[3] = from->r10, to[4] = from->r8, to[5] = from->r9;
    }
}

INLINE u64 first_argument(struct pt_regs *registers, u32 syscall) {
    u64 native = registers->di, compat = registers->bx;
    opaque(native);
    opaque(compat);
    return syscall & SYSCALL_COMPAT ? compat : native;
}

INLINE u64 second_argument(struct pt_regs *registers, u32 syscall) {
    u64 native = registers->si, compat = registers->cx;
    opaque(native);
    opaque(compat);
    return syscall & SYSCALL_COMPAT ? (u32)compat : native;
}

INLINE u64 third_argument(struct pt_regs *registers) { return registers->dx; }

#define FUTEX_SYSCALL 202

INLINE bool is_in_futex(struct pt_regs *registers) { return registers->orig_ax == FUTEX_SYSCALL; }

/* A 32-bit program keeps it in the other segment. */
INLINE u64 thread_pointer(struct task_struct *task) {
    struct task_struct___x86 *own = (void *)task;
    return own->thread.fsbase ?: own->thread.gsbase;
}

/* The same for a task that the verifier knows only as a number. */
INLINE u64 fetch_thread_pointer(struct task_struct *task) {
    return fetch(((struct task_struct___x86 *)task)->thread.fsbase);
}

/* Whether `id` is what `pthread_self` gives the current task. */
INLINE bool is_current_pthread(u64 id) { return id == thread_pointer(current_task()); }

/* The address of a word of thread-local storage. The program's own come first. */
INLINE u64 thread_local_word(struct task_struct *task, u64 number) { return thread_pointer(task) - 8 * (number + 1); }

INLINE u64 frame_pointer(struct pt_regs *registers) { return registers->bp; }

INLINE bool is_kernel_address(u64 address) { return (s64)address < 0; }

INLINE void copy_function_arguments(u64 *to, struct pt_regs *from) {
    to[0] = from->di, to[1] = from->si, to[2] = from->dx;
    if (!runs_32_bit_code(from)) return;
    /* They are on the stack, above the return address. */
    read_user(to, 2 * sizeof(u64), from->sp + sizeof(u32));
    to[2] = (u32)to[1], to[1] = to[0] >> 32, to[0] = (u32)to[0];
}

INLINE u64 function_result(struct pt_regs *registers) { return registers->ax; }

INLINE u64 return_address_at_entry(struct pt_regs *registers) {
    u64 address = 0;
    read_user(&address, sizeof(address), registers->sp);
    return runs_32_bit_code(registers) ? (u32)address : address;
}

/* Whether the thread has trapped, and is not yet back at its breakpoint. It is at the same place after a one-byte push,
 * whose register is then on the stack. An instruction that merely ends in that byte does not move the stack pointer.
 * Go and lld pad with that byte up to the next function, so an aligned address is taken for a function's start. */
INLINE bool has_just_trapped(u64 *registers) {
    if (registers[REGISTER_IP] % 16 == 0) return false;
    u64 word = 0;
    read_user(&word, 1, registers[REGISTER_IP] - 1);
    if (word != 0xcc) return false;
    read_user(&word, sizeof(word), registers[REGISTER_SP]);
    if (runs_32_bit_code(user_registers(current_task()))) word = (u32)word;
    for (u32 number = 0; number < REGISTER_SP; number++)
        if (registers[number] == word) return false;
    return true;
}
