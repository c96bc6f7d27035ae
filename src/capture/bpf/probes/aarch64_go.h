/* Go's calling convention on arm64. */
#pragma once
#include "aarch64.h"

#define CARRY_FLAG (1 << 29)
#define ZERO_FLAG (1 << 30)

/* Whether the `b.ls` of a stack check is about to be taken. */
INLINE bool fails_stack_check(struct pt_regs *registers) {
    return (registers->flags & (CARRY_FLAG | ZERO_FLAG)) != CARRY_FLAG;
}

INLINE u64 goroutine_register(struct pt_regs *registers) { return registers->x[28]; }

INLINE u64 first_go_argument(struct pt_regs *registers) { return registers->x[0]; }

INLINE u64 third_go_argument(struct pt_regs *registers) { return registers->x[2]; }
