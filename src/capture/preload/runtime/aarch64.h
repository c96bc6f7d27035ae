/* What the library does in arm64 assembly. */
#pragma once
#include "shared.h"

/* Pages may also have 16 or 64 KiB. */
#define SMALLEST_PAGE 4096
/* Where each C library keeps the thread's id, in bytes from the start of its control block. */
#define GLIBC_TID_OFFSET 208
#define MUSL_TID_OFFSET 32
/* Where glibc keeps a thread's flags for cancellation. */
#define GLIBC_CANCELLATION_OFFSET 264
/* The size of glibc's control block, rounded down. What follows a block may not be mapped. */
#define GLIBC_BLOCK_WORDS 200
/* The most bytes that follow it in a thread's mapping. The thread-local variables are there. */
#define MOST_ABOVE_BLOCK (64 << 20)

/* The caller's registers as an entry stub saved them. Its stack pointer is the address just past this. */
struct caller {
    u64 x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, bp, return_address;
};

/* These macros are assembly, which the formatter would scatter. */
/* clang-format off */
#define OWN_SECTION ".pushsection wallprof_text,\"ax\",%progbits\n"
/* `bti c`, in a form that every assembler knows. Where branch targets are checked, it lets a call through a pointer
 * land here, and a jump through x16. */
#define LANDING_PAD ".cfi_startproc\nhint #34\n"
#define BEGIN_FUNCTION(name) ".globl " name "\n.type " name ",%function\n.p2align 4\n" name ":\n" LANDING_PAD
#define END_FUNCTION(name) ".cfi_endproc\n.size " name ",.-" name "\n"
/* Every stub has a frame of 96 bytes, with the frame pointer and the return address at its top. */
#define ENTER() "sub sp,sp,#96\n.cfi_def_cfa_offset 96\nstp x29,x30,[sp,#80]\n.cfi_offset 29,-16\n.cfi_offset 30,-8\n" \
              "add x29,sp,#80\n"
#define LEAVE() "ldp x29,x30,[sp,#80]\n.cfi_restore 29\n.cfi_restore 30\nadd sp,sp,#96\n.cfi_def_cfa_offset 0\n"
/* x8 holds the address for a large result. */
#define EACH_ARGUMENT(move) \
    move " x0,x1,[sp]\n" move " x2,x3,[sp,#16]\n" move " x4,x5,[sp,#32]\n" move " x6,x7,[sp,#48]\n" \
    move " x8,x9,[sp,#64]\n"

#define CALL_WITH_CALLER(body, tag)                                                                  \
    ENTER() "stp x19,x20,[sp]\nstp x21,x22,[sp,#16]\nstp x23,x24,[sp,#32]\nstp x25,x26,[sp,#48]\n"     \
    "stp x27,x28,[sp,#64]\nmov x3,sp\nmov w4,#" tag "\nbl " #body "\n" LEAVE() "ret\n"

/* Defines `name` to call `body(a, b, c, struct caller *, tag)`, where a, b and c are its own arguments. If the pointer
 * at `bypass` is set, it jumps there instead, and leaves no frame of ours on the stack. */
#define ENTRY_STUB(name, body, tag, bypass)                                                          \
    __asm__(OWN_SECTION BEGIN_FUNCTION(name) "adrp x16," bypass "\nldr x16,[x16,#:lo12:" bypass "]\n" \
            "cbz x16,1f\nbr x16\n1:" CALL_WITH_CALLER(body, #tag) END_FUNCTION(name) ".popsection")

/* Defines `count` hidden stubs, STUB_BYTES apart, that call `body` as above with the tags 1 to `count`. */
#define STUB_BYTES 64
#define STUB_ARRAY(name, body, count)                                                                \
    __asm__(OWN_SECTION ".p2align 6\n.globl " #name "\n.hidden " #name "\n" #name ":\n.set .Ltag,1\n" \
            ".rept " #count "\n.p2align 6\n" LANDING_PAD CALL_WITH_CALLER(body, ".Ltag")             \
            ".cfi_endproc\n.set .Ltag,.Ltag+1\n.endr\n.popsection");                                 \
    extern HIDDEN char name[]

/* Defines `name` to jump to the function that `body(a, b, c)` returns, which so sees the true caller. */
#define FORWARDING_STUB(name, body)                                                                  \
    __asm__(OWN_SECTION BEGIN_FUNCTION(name) ENTER() EACH_ARGUMENT("stp") "bl " #body "\nmov x16,x0\n" \
            EACH_ARGUMENT("ldp") LEAVE() "br x16\n" END_FUNCTION(name) ".popsection")

/* Defines `name` to call `body(caller, callee)` with every argument register kept. GCC passes the caller in x0, but
 * older Clang passes nothing. So it is read from the callee's frame record, unless x29 points to no such thing. It
 * may be signed, and `hint #7` strips that from x30. */
#define MCOUNT_STUB(name, body)                                                                      \
    __asm__(OWN_SECTION BEGIN_FUNCTION(name) "mov x16,x29\n" ENTER() EACH_ARGUMENT("stp") "mov x1,x30\nmov x30,x0\n" \
            "sub x17,x16,x29\nlsr x17,x17,#28\ncbnz x17,1f\nldr x30,[x16,#8]\n1:hint #7\nmov x0,x30\n" \
            "bl " #body "\n" EACH_ARGUMENT("ldp") LEAVE() "ret\n" END_FUNCTION(name) ".popsection")
/* clang-format on */

/* `yield` does nothing on most processors, and this takes about as long as x86's `pause`. */
ALWAYS_INLINE void relax(void) { __asm__ volatile("isb" ::: "memory"); }

/* Returns the error negated. Unlike the C library's wrappers it leaves `errno` alone, and no sanitizer replaces it. */
ALWAYS_INLINE long system_call(long number, long a, long b, long c, long d, long e, long f) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
    __asm__ volatile("svc #0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}

/* The C library's control block for this thread. It ends at the thread pointer, and only the library knows its size.
 * Before 2.27, glibc gives zero to a program without libpthread. */
extern u64 thread_block(void) __asm__("pthread_self");

/* Where a frame keeps its return address: just above the frame pointer, if it saves that. */
ALWAYS_INLINE u64 return_address_in(u64 rule, u64 frame_top) {
    const u64 *saved = (const u64 *)(frame_top - (saved_field(rule) & ~ONLY_RETURN_ADDRESS));
    register u64 x30 __asm__("x30") = saved[!(saved_field(rule) & ONLY_RETURN_ADDRESS)];
    __asm__("hint #7" : "+r"(x30));
    return x30;
}

/* How far below a frame's top its caller's frame pointer is saved, or zero if it is not. */
ALWAYS_INLINE u64 saved_bp_distance(u64 rule) {
    return saved_field(rule) & ONLY_RETURN_ADDRESS ? 0 : saved_field(rule);
}

/* Unlike `memcpy`, it leaves the vector registers alone, and no sanitizer replaces it. */
ALWAYS_INLINE void copy_words(u64 *to, const u64 *from, u64 count) {
    for (const volatile u64 *word = from; count; count--) *to++ = *word++;
}

/* A signal cannot split it. */
ALWAYS_INLINE void increment(u64 *counter) { __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }
