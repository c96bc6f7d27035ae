/* What the library does in x86-64 assembly. */
#pragma once
#include "shared.h"

#define SMALLEST_PAGE 4096
/* Where each C library keeps the thread's id, in bytes from the start of its control block. */
#define GLIBC_TID_OFFSET 720
#define MUSL_TID_OFFSET 48
/* Where glibc keeps a thread's flags for cancellation. */
#define GLIBC_CANCELLATION_OFFSET 776
/* The size of glibc's control block, rounded down. What follows a block may not be mapped. */
#define GLIBC_BLOCK_WORDS 280
/* The most bytes that follow it in a thread's mapping. */
#define MOST_ABOVE_BLOCK (2 * SMALLEST_PAGE)

/* The caller's registers as an entry stub pushed them. Its stack pointer is the address just past this. */
struct caller {
    u64 r15, r14, r13, r12, bx, bp, return_address;
};

/* These macros are assembly, which the formatter would scatter. */
/* clang-format off */
#define OWN_SECTION ".pushsection wallprof_text,\"ax\",@progbits\n"
#define BEGIN_FUNCTION(name) \
    ".globl " name "\n.type " name ",@function\n.p2align 4\n" name ":\n.cfi_startproc\nendbr64\n"
#define END_FUNCTION(name) ".cfi_endproc\n.size " name ",.-" name "\n"
#define SAVE(register) "push %" register "\n.cfi_adjust_cfa_offset 8\n"
#define RESTORE(register) "pop %" register "\n.cfi_adjust_cfa_offset -8\n"
#define ADJUST_SP(bytes) "lea " #bytes "(%rsp),%rsp\n.cfi_adjust_cfa_offset -(" #bytes ")\n"

#define CALL_WITH_CALLER(body, tag)                                             \
    SAVE("rbp") SAVE("rbx") SAVE("r12") SAVE("r13") SAVE("r14") SAVE("r15")     \
    "mov %rsp,%rcx\nmov $" tag ",%r8d\n" ADJUST_SP(-8) "call " #body "\n" ADJUST_SP(56) "ret\n"

/* Defines `name` to call `body(a, b, c, struct caller *, tag)`, where a, b and c are its own arguments. If the pointer
 * at `bypass` is set, it jumps there instead, and leaves no frame of ours on the stack. */
#define ENTRY_STUB(name, body, tag, bypass)                                                               \
    __asm__(OWN_SECTION BEGIN_FUNCTION(name) "mov " bypass "(%rip),%rax\ntest %rax,%rax\njz 1f\njmp *%rax\n1:" \
            CALL_WITH_CALLER(body, #tag) END_FUNCTION(name) ".popsection")

/* Defines `count` hidden stubs, STUB_BYTES apart, that call `body` as above with the tags 1 to `count`. */
#define STUB_BYTES 64
#define STUB_ARRAY(name, body, count)                                                                          \
    __asm__(OWN_SECTION ".p2align 6\n.globl " #name "\n.hidden " #name "\n" #name ":\n.set .Ltag,1\n"          \
            ".rept " #count "\n.p2align 6\n.cfi_startproc\nendbr64\n" CALL_WITH_CALLER(body, ".Ltag")          \
            ".cfi_endproc\n.set .Ltag,.Ltag+1\n.endr\n.popsection");                                           \
    extern HIDDEN char name[]

/* Defines `name` to jump to the function that `body(a, b, c)` returns, which so sees the true caller. */
#define FORWARDING_STUB(name, body)                                                            \
    __asm__(OWN_SECTION BEGIN_FUNCTION(name) SAVE("rdi") SAVE("rsi") SAVE("rdx") "call " #body "\n" \
            RESTORE("rdx") RESTORE("rsi") RESTORE("rdi") "jmp *%rax\n" END_FUNCTION(name) ".popsection")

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
/* clang-format on */

ALWAYS_INLINE void relax(void) { __asm__ volatile("pause" ::: "memory"); }

/* Returns the error negated. Unlike the C library's wrappers it leaves `errno` alone, and no sanitizer replaces it. */
ALWAYS_INLINE long system_call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

/* The C library's control block for this thread. */
ALWAYS_INLINE u64 thread_block(void) {
    u64 pointer;
    __asm__("mov %%fs:0,%0" : "=r"(pointer));
    return pointer;
}

/* A frame has its return address at its top. */
ALWAYS_INLINE u64 return_address_in(u64 rule, u64 frame_top) { return ((const u64 *)frame_top)[-1]; }

/* How far below a frame's top its caller's frame pointer is saved, or zero if it is not. */
ALWAYS_INLINE u64 saved_bp_distance(u64 rule) { return saved_field(rule); }

/* Unlike `memcpy`, it leaves the vector registers alone, and no sanitizer replaces it. */
ALWAYS_INLINE void copy_words(u64 *to, const u64 *from, u64 count) {
    __asm__ volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(count)::"memory");
}

/* A signal cannot split it. */
ALWAYS_INLINE void increment(u64 *counter) { __asm__ volatile("incq %0" : "+m"(*counter)); }
