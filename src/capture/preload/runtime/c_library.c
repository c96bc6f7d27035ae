/* What differs between glibc and musl. Asking them about a thread takes system calls, so we read their own notes. */
#include "kernel.h"
#include <sys/auxv.h>

#define LARGEST_MAIN_STACK (1ul << 30)
#define LARGEST_THREAD_STACK (1ul << 36)
/* The size of musl's control block for a thread, rounded down. */
#define MUSL_BLOCK_WORDS 20

/* Only glibc has these. */
extern void *__libc_stack_end __attribute__((weak));
extern const char *gnu_get_libc_version(void) __attribute__((weak));

ALWAYS_INLINE bool is_glibc(void) { return &__libc_stack_end; }

unsigned wallprof_glibc_version(void) {
    const char *version = gnu_get_libc_version ? gnu_get_libc_version() : "2.00";
    return (version[2] - '0') * 10 + version[3] - '0';
}

/* The kernel puts some random bytes above the arguments, on the stack that it makes. */
void wallprof_find_main_stack(void) {
    u64 limit = stack_limit();
    wallprof_connection.main_stack_size = limit < LARGEST_MAIN_STACK ? limit : LARGEST_MAIN_STACK;
    wallprof_connection.main_stack_top = is_glibc() ? (u64)__libc_stack_end + 16 : getauxval(AT_RANDOM) & -8;
}

/* Both keep a thread's control block just above its stack, and in it the stack's place and size side by side. For
 * the place, glibc has the bottom of the whole mapping, and musl the top of the stack. */
void wallprof_find_stack(struct thread *thread) {
    u64 sp = (u64)__builtin_frame_address(0), main_top = wallprof_connection.main_stack_top;
    if (main_top - sp < wallprof_connection.main_stack_size) {
        thread->stack_bottom = main_top - wallprof_connection.main_stack_size, thread->stack_top = main_top;
        return;
    }
    u64 block = thread_block(), words = !block ? 0 : is_glibc() ? GLIBC_BLOCK_WORDS : MUSL_BLOCK_WORDS;
    for (const u64 *word = (const u64 *)block; word + 1 < (const u64 *)block + words; word++) {
        u64 bottom = is_glibc() ? word[0] : word[0] - word[1], top = is_glibc() ? block : word[0];
        /* A small number beside a pointer into the block, as the thread's id is, adds up to the same end. */
        bool fits = is_glibc() ? bottom + word[1] - block - words * sizeof(u64) < MOST_ABOVE_BLOCK && word[1] < block &&
                                     word[1] < LARGEST_THREAD_STACK
                               : top < block && word[1] < LARGEST_MAIN_STACK;
        if (fits && bottom && bottom < sp && sp < top) {
            thread->stack_bottom = bottom, thread->stack_top = top;
            return;
        }
    }
}

/* If it is wrong, the recorder finds no such thread, and its events are counted as lost. */
u64 wallprof_own_tid(void) {
    u64 block = thread_block();
    return block ? *(const u32 *)(block + (is_glibc() ? GLIBC_TID_OFFSET : MUSL_TID_OFFSET)) : 0;
}
