/* Conditional branches and `longjmp` on arm64. */
#pragma once
#include "aarch64.h"

/* `brk #5` */
#define BREAKPOINT 0xd42000a0
/* What a conditional branch tests, if not the bit with that number. `aarch64/code/boundaries.rs` has the same numbers.
 */
#define TESTS_LOW_HALF 64
#define TESTS_WHOLE_REGISTER 65
#define TESTS_FLAGS 66
/* The offset of the stack pointer in a `jmp_buf`. */
#define JUMP_BUFFER_SP 104
#define USER_ADDRESS_BITS 48
/* The entry of the auxiliary vector that points to random bytes, and how many entries may come before it. */
#define AT_RANDOM 25
#define AUXILIARY_ENTRIES 24

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct mm_struct___arm64 {
    unsigned long saved_auxv[2];
};
#pragma clang attribute pop

INLINE bool has_breakpoint(u64 address) {
    u32 instruction = 0;
    read_user(&instruction, sizeof(instruction), address);
    return instruction == BREAKPOINT;
}

/* The even conditions of `b.cond`, as a mask of those that hold. */
INLINE u32 true_conditions(u64 flags) {
    u32 sign = flags >> 31 & 1, zero = flags >> 30 & 1, carry = flags >> 29 & 1, overflow = flags >> 28 & 1;
    u32 not_less = sign ^ overflow ^ 1;
    return zero | carry << 1 | sign << 2 | overflow << 3 | (carry & ~zero) << 4 | not_less << 5 |
           (not_less & ~zero) << 6;
}

/* From its lowest bit, `condition` has whether the test is reversed, five bits for its operand, and what is tested. */
INLINE bool is_taken(u32 condition, struct pt_regs *registers) {
    u32 operand = condition >> 1 & 31, tested = condition >> 6, is_reversed = condition & 1;
    if (tested == TESTS_FLAGS) return (true_conditions(registers->flags) >> operand & 1) != is_reversed;
    /* The last operand is the zero register. */
    u64 value = 0;
    if (operand < REGISTER_SP) read_kernel(&value, sizeof(value), (u64)user_registers(current_task()) + 8 * operand);
    u64 bits = tested == TESTS_WHOLE_REGISTER ? value : tested == TESTS_LOW_HALF ? (u32)value : value >> tested & 1;
    return (bits == 0) != is_reversed;
}

struct random_search {
    u64 vector, found;
};

static long look_for_random_bytes(u32 step, struct random_search *search) {
    u64 entry[2] = {};
    read_kernel(entry, sizeof(entry), search->vector + step * sizeof(entry));
    if (entry[0] != AT_RANDOM) return !entry[0];
    search->found = entry[1];
    return 1;
}

/* glibc's secret for pointers is a hidden variable here, which it fills with the second half of the random bytes that
 * the kernel gives each program. */
VERIFIED_ONCE u64 pointer_guard(void) {
    struct random_search search = {(u64)current_task()->mm + field_offset(struct mm_struct___arm64, saved_auxv), 0};
    repeat(AUXILIARY_ENTRIES, look_for_random_bytes, &search, 0);
    return user_word(search.found + sizeof(u64));
}

/* The stack pointer that `longjmp` is about to set. musl keeps it as it is, and glibc scrambles it. */
INLINE u64 jump_destination(struct pt_regs *registers, struct task_struct *task) {
    u64 kept = user_word(registers->x[0] + JUMP_BUFFER_SP);
    if (!(kept >> USER_ADDRESS_BITS)) return kept;
    u64 unscrambled = kept ^ pointer_guard();
    return unscrambled >> USER_ADDRESS_BITS ? kept : unscrambled;
}
