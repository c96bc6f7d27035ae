/* Conditional branches and `longjmp` on arm64. */
#pragma once
#include "aarch64.h"

/* The first byte of `brk #5`. */
#define BREAKPOINT 0xa0
/* The offset of the stack pointer in a `jmp_buf`. */
#define JUMP_BUFFER_SP 104

/* `condition` is that of a `b.cond`. Each odd one is the opposite of the one before. */
INLINE bool is_taken(u32 condition, u64 flags) {
    u32 sign = flags >> 31 & 1, zero = flags >> 30 & 1, carry = flags >> 29 & 1, overflow = flags >> 28 & 1;
    u32 not_less = sign ^ overflow ^ 1;
    u32 truths =
        zero | carry << 1 | sign << 2 | overflow << 3 | (carry & ~zero) << 4 | not_less << 5 | (not_less & ~zero) << 6;
    return (truths >> (condition >> 1 & 7) ^ condition) & 1;
}

/* The stack pointer that `longjmp` is about to set, as musl keeps it. */
INLINE u64 jump_destination(struct pt_regs *registers, struct task_struct *task) {
    return user_word(registers->x[0] + JUMP_BUFFER_SP);
}
