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

/* In a program without C code, only its register points to a thread's `g`. */
#define MAY_LACK_LOCAL_GOROUTINE true
/* How much of a `g` the unwinder needs after the address at which it goes on: up to its link register. */
#define REST_OF_GO_CONTEXT 32
/* Where in its frame `cgocallback` saves the stack pointer of the thread's context. */
#define SAVED_GO_CONTEXT 16
