/* What the probes share with Rust about x86-64. Like layout.h, any C compiler must accept it. */
#pragma once

/* The id of system call 0. Those of 32-bit programs follow. */
#define FIRST_SYSCALL 0

/* The registers that a record carries, by DWARF number. */
#define REGISTER_COUNT 17
#define REGISTER_SP 7
#define REGISTER_IP 16

/* How many bits say when a conditional jump is taken. */
#define CONDITION_BITS 4
