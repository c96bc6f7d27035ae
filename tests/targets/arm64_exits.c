/* Functions for arm64 that are hard to probe. Each call of a `timed_` one that is not cut short sleeps for 2 ms. */
#include "common.h"

KEEP void nap(void) { usleep(2000), sink++; }

#define FUNCTION(name, body)                                                                                     \
    long name(long, long);                                                                                       \
    asm(".text\n.arch armv8.3-a\n.globl " #name "\n.type " #name ", %function\n" #name ": .cfi_startproc\n" body \
        "\n.cfi_endproc\n.size " #name ", . - " #name)
#define NAP_IN_FRAME                                                                 \
    "stp x29, x30, [sp, -16]!\n.cfi_def_cfa_offset 16\n.cfi_offset 30, -8\nbl nap\n" \
    "ldp x29, x30, [sp], 16\n.cfi_def_cfa_offset 0\n.cfi_restore 30\n"

/* No table says where this code ends, so a branch to it cannot be followed. */
asm(".text\n.Lelsewhere: ret");

/* Each has a branch, the arguments with which that is taken, and those with which it is not. */
#define BRANCHES(X)                              \
    X(cbz_half, "cbz w0,", 1L << 32, 0, 1, 0)    \
    X(cbz, "cbz x1,", 1, 0, 0, 1L << 32)         \
    X(cbnz, "cbnz x0,", 1L << 63, 0, 0, 1)       \
    X(tbz, "tbz x0, 3,", ~8L, 0, 8, 0)           \
    X(tbnz, "tbnz x1, 63,", 0, -1, -1, 1L << 31) \
    X(eq, "cmp x0, x1\nb.eq", 5, 5, 5, 6)        \
    X(lo, "cmp x0, x1\nb.lo", 1, -1, -1, 1)      \
    X(mi, "cmp x0, x1\nb.mi", 1, 2, 2, 1)        \
    X(vs, "cmp x0, x1\nb.vs", 1L << 63, 1, 0, 1) \
    X(ls, "cmp x0, x1\nb.ls", 4, 4, -1, 4)       \
    X(lt, "cmp x0, x1\nb.lt", 1L << 63, 1, 1, 1) \
    X(gt, "cmp x0, x1\nb.gt", 1, -1, 1, 1)

#define DEFINE(name, branch, ...) FUNCTION(timed_##name, branch " .Lelsewhere\n" NAP_IN_FRAME "ret");
BRANCHES(DEFINE)

/* The kernel can probe neither the last instruction of the first of these, nor the first of the others. */
FUNCTION(timed_signed, "paciasp\n" NAP_IN_FRAME "retaa");
FUNCTION(timed_literal, "ldr x2, 1f\nstr x2, [x0]\n" NAP_IN_FRAME "ret\n1: .quad 0xd65f03c0d65f03c0");
FUNCTION(timed_exclusive, "ldxr x2, [x0]\nstxr w3, x1, [x0]\n" NAP_IN_FRAME "ret");

/* A probe on the branch would make the store fail for ever. */
FUNCTION(refused_exclusive, "nop\n1: ldxr x2, [x0]\ncbz x2, .Lelsewhere\nstxr w3, x1, [x0]\ncbnz w3, 1b\nret");
/* The word that looks like a return is data, since the call never returns. */
FUNCTION(refused_data, "ldr w0, 1f\ncbz w0, 2f\nret\n2: bl abort\n1: .word 0xd65f03c0");

int main(void) {
    /* Each call goes through a pointer and from a place of its own, so no probe waits where it returns. */
    long (*volatile function)(long, long);
#define CALL(name, branch, a, b, c, d) function = timed_##name, function(c, d), function(a, b);
    BRANCHES(CALL)
    long word = 0;
    timed_signed(0, 0), timed_literal((long)&word, 0);
    if (word != (long)0xd65f03c0d65f03c0) return 1;
    timed_exclusive((long)&word, 1), refused_exclusive((long)&word, 7);
    if (word != 7 || refused_data(0, 0) != 0xd65f03c0) return 2;
    usleep(300000);
    puts("unharmed");
}
