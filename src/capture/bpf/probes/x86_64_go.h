/* Go's calling convention on x86-64. */
#pragma once
#include "x86_64.h"

#define CARRY_FLAG 0x1
#define ZERO_FLAG 0x40

/* Whether the `jbe` of a stack check is about to be taken. */
INLINE bool fails_stack_check(struct pt_regs *registers) { return registers->flags & (CARRY_FLAG | ZERO_FLAG); }

INLINE u64 goroutine_register(struct pt_regs *registers) { return registers->r14; }

INLINE u64 first_go_argument(struct pt_regs *registers) { return registers->ax; }

INLINE u64 third_go_argument(struct pt_regs *registers) { return registers->cx; }

/* A thread's local storage always points to its `g`. */
#define MAY_LACK_LOCAL_GOROUTINE false
/* How much of a `g` the unwinder needs after the address at which it goes on. */
#define REST_OF_GO_CONTEXT 0
/* Where in its frame `cgocallback` saves the stack pointer of the thread's context. */
#define SAVED_GO_CONTEXT 0
