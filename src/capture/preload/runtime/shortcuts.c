/* While sampling, passes nearly every call straight to the allocator, with no frame of ours. Preloaded only.
 *
 * This is only for glibc's allocator. Another may build one function from another, and a block would then get two
 * chances of being sampled. */
#define _GNU_SOURCE
#include "allocators.h"
#include "heap.h"
#include "symbols.h"

#define REAL(name) wallprof_allocators[0].functions[INDEX_##name]
#define FUNCTIONS(each) each(malloc) each(calloc) each(realloc) each(free)

#define FULL_HOOK(name)                                                           \
    ENTRY_STUB("wallprof_full_" #name, wallprof_##name, 0, "wallprof_no_bypass"); \
    extern HIDDEN allocator_function wallprof_full_##name;
FUNCTIONS(FULL_HOOK)

/* Counts the bytes if none of them is to be sampled. Otherwise that is left to the full hook. */
ALWAYS_INLINE bool passes(size_t size) {
    struct thread *thread = &wallprof_thread;
    int64_t left = thread->until_sample - size;
    if (!likely((int64_t)(left | (size - 1)) >= 0 && thread->epoch == *wallprof_connection.epoch)) return false;
    thread->until_sample = left, thread->last_allocation = 0;
    return true;
}

#define SHORTCUT(name, is_unseen)                                                       \
    OWN static void *short_##name(size_t a, size_t b, size_t c) {                       \
        return likely(is_unseen) ? REAL(name)(a, b, c) : wallprof_full_##name(a, b, c); \
    }

SHORTCUT(malloc, passes(a))
SHORTCUT(calloc, !is_loader((u64)__builtin_return_address(0)) && passes(a * b))
SHORTCUT(realloc, is_surely_unsampled(a) && passes(b))
SHORTCUT(free, is_surely_unsampled(a))

void wallprof_open_shortcuts(void) {
    if (wallprof_connection.heap <= 1 || wallprof_sanitizer_has_heap || !wallprof_glibc_version()) return;
    /* The first call comes before the program has threads, and may look symbols up. */
    static bool is_glibcs, has_looked;
#define IS_GLIBCS(name) wallprof_find_next(#name).object == wallprof_c_library &&
#define OPEN(name) store(wallprof_bypass.functions[INDEX_##name], short_##name);
    if (!has_looked) is_glibcs = FUNCTIONS(IS_GLIBCS) true, has_looked = true;
    if (!is_glibcs || wallprof_python_is_due) return;
    FUNCTIONS(OPEN)
}
