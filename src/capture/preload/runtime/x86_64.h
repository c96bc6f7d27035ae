/* What the library does in x86-64 assembly. */
#pragma once
#include "shared.h"

/* The caller's registers as an entry stub pushed them. Its stack pointer is the address just past this. */
struct caller { u64 r15, r14, r13, r12, bx, bp, return_address; };

#define OWN_SECTION ".pushsection wallprof_text,\"ax\",@progbits\n"
#define BEGIN_FUNCTION(name) \
    ".globl " name "\n.type " name ",@function\n.p2align 4\n" name ":\n.cfi_startproc\nendbr64\n"
#define END_FUNCTION(name) ".cfi_endproc\n.size " name ",.-" name "\n"
#define SAVE(register) "push %" register "\n.cfi_adjust_cfa_offset 8\n"
#define RESTORE(register) "pop %" register "\n.cfi_adjust_cfa_offset -8\n"
#define ADJUST_SP(bytes) "lea " #bytes "(%rsp),%rsp\n.cfi_adjust_cfa_offset -(" #bytes ")\n"

/* Defines `name` to call `body(a, b, c, struct caller *, tag)`, where a, b and c are its own arguments. */
#define ENTRY_STUB(name, body, tag)                                                             \
    __asm__(OWN_SECTION BEGIN_FUNCTION(name)                                                    \
            SAVE("rbp") SAVE("rbx") SAVE("r12") SAVE("r13") SAVE("r14") SAVE("r15")             \
            "mov %rsp,%rcx\nmov $" #tag ",%r8d\n" ADJUST_SP(-8) "call " #body "\n" ADJUST_SP(56) \
            "ret\n" END_FUNCTION(name) ".popsection")

/* Defines `name` to call `body(caller, callee)` with every argument register kept. `caller_slot` is an operand. */
#define PROFILING_STUB(name, body, caller_slot, before, after)                                              \
    __asm__(OWN_SECTION BEGIN_FUNCTION(name)                                                                \
            SAVE("rax") SAVE("rcx") SAVE("rdx") SAVE("rsi") SAVE("rdi") SAVE("r8") SAVE("r9") SAVE("r10")   \
            SAVE("r11") "mov " caller_slot ",%rdi\nmov 72(%rsp),%rsi\n" before "call " #body "\n" after      \
            RESTORE("r11") RESTORE("r10") RESTORE("r9") RESTORE("r8") RESTORE("rdi") RESTORE("rsi")         \
            RESTORE("rdx") RESTORE("rcx") RESTORE("rax") "ret\n" END_FUNCTION(name) ".popsection")
/* `mcount` is called after a function's prologue, and `__fentry__` before it. */
#define MCOUNT_STUB(name, body) PROFILING_STUB(name, body, "8(%rbp)", "", "")
#define FENTRY_STUB(name, body) PROFILING_STUB(name, body, "80(%rsp)", ADJUST_SP(-8), ADJUST_SP(8))

#define ALWAYS_INLINE static inline __attribute__((always_inline))

ALWAYS_INLINE void relax(void) { __asm__ volatile("pause" ::: "memory"); }

ALWAYS_INLINE u64 thread_pointer(void) {
    u64 pointer;
    __asm__("mov %%fs:0,%0" : "=r"(pointer));
    return pointer;
}

/* Unlike `memcpy`, it leaves the vector registers alone, and no sanitizer replaces it. */
ALWAYS_INLINE void copy_words(u64 *to, const u64 *from, u64 count) {
    __asm__ volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(count)::"memory");
}

/* A signal cannot split it. */
ALWAYS_INLINE void increment(u64 *counter) { __asm__ volatile("incq %0" : "+m"(*counter)); }
