/* What the probes share with Rust about arm64. Like layout.h, any C compiler must accept it. */
#pragma once

/* The id of system call 0. Those of 32-bit Arm programs follow, and have no names. */
#define FIRST_SYSCALL (2 << 16)

/* The registers that a record carries, by DWARF number. */
#define REGISTER_COUNT 33
#define REGISTER_LINK 30
#define REGISTER_SP 31
#define REGISTER_IP 32

/* How many bits say when a conditional jump is taken. */
#define CONDITION_BITS 13
