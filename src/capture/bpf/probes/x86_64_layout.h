/* What the probes share with Rust about x86-64. Like layout.h, any C compiler must accept it. */
#pragma once

#define PAGE_SIZE 4096

/* The registers that a record carries, by DWARF number. */
#define REGISTER_COUNT 17
#define REGISTER_SP 7
#define REGISTER_IP 16
