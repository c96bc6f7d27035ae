/* Conditional jumps and `longjmp` on x86-64. */
#pragma once
#include "x86_64.h"

#define BREAKPOINT 0xcc
/* Offsets of the stack pointer in a `jmp_buf`, and of glibc's secret from the thread pointer. */
#define JUMP_BUFFER_SP 48
#define POINTER_GUARD 0x30
#define USER_ADDRESS_BITS 47

INLINE bool has_breakpoint(u64 address) { return (u8)user_word(address) == BREAKPOINT; }

/* `condition` is the low half of the jump's opcode. Each odd one is the opposite of the one before. */
INLINE bool is_taken(u32 condition, struct pt_regs *registers) {
    u64 flags = registers->flags;
    u32 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1, sign = flags >> 7 & 1;
    u32 overflow = flags >> 11 & 1, less = sign ^ overflow;
    u32 truths = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 | less << 6 |
                 (less | zero) << 7;
    return (truths >> (condition >> 1 & 7) ^ condition) & 1;
}

/* The stack pointer that `longjmp` is about to set. musl keeps it as it is, and glibc scrambles it. */
INLINE u64 jump_destination(struct pt_regs *registers, struct task_struct *task) {
    u64 kept = user_word(registers->di + JUMP_BUFFER_SP);
    if (!((kept - registers->sp) >> 30)) return kept;
    u64 unscrambled = (kept >> 17 | kept << 47) ^ user_word(thread_pointer(task) + POINTER_GUARD);
    return unscrambled >> USER_ADDRESS_BITS ? kept : unscrambled;
}
