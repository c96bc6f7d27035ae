/* C++'s `new` and `delete`, and the other functions that an allocator such as jemalloc replaces outright.
 * The C and C++ libraries' own versions call `malloc`, and are left to do so. Preloaded only. */
#define _GNU_SOURCE
#include "heap.h"
#include "symbols.h"
#include <errno.h>
#include <stdlib.h>

enum behaviour { NEW, NEW_ALIGNED, DELETE, RESIZE_ARRAY };

/* clang-format off */
#define FUNCTIONS(each)                                                                                     \
    each(0, _Znwm, NEW) each(1, _Znam, NEW) each(2, _ZnwmRKSt9nothrow_t, NEW) each(3, _ZnamRKSt9nothrow_t, NEW) \
    each(4, _ZnwmSt11align_val_t, NEW_ALIGNED) each(5, _ZnamSt11align_val_t, NEW_ALIGNED)                   \
    each(6, _ZnwmSt11align_val_tRKSt9nothrow_t, NEW_ALIGNED)                                                \
    each(7, _ZnamSt11align_val_tRKSt9nothrow_t, NEW_ALIGNED)                                                \
    each(8, _ZdlPv, DELETE) each(9, _ZdaPv, DELETE) each(10, _ZdlPvm, DELETE) each(11, _ZdaPvm, DELETE)     \
    each(12, _ZdlPvRKSt9nothrow_t, DELETE) each(13, _ZdaPvRKSt9nothrow_t, DELETE)                           \
    each(14, _ZdlPvSt11align_val_t, DELETE) each(15, _ZdaPvSt11align_val_t, DELETE)                         \
    each(16, _ZdlPvmSt11align_val_t, DELETE) each(17, _ZdaPvmSt11align_val_t, DELETE)                       \
    each(18, _ZdlPvSt11align_val_tRKSt9nothrow_t, DELETE) each(19, _ZdaPvSt11align_val_tRKSt9nothrow_t, DELETE) \
    each(20, reallocarray, RESIZE_ARRAY)
/* clang-format on */

#define STUB(index, name, behaviour) ENTRY_STUB(#name, wallprof_replacement, index, "wallprof_new_bypass+8*" #index);
#define DESCRIBE(index, name, behaviour) [index] = {#name, behaviour},
FUNCTIONS(STUB)

typedef void *function(size_t, size_t, size_t);

static struct replaced {
    const char *name;
    enum behaviour behaviour;
    function *next;
    bool is_allocators;
} replaced[] = {FUNCTIONS(DESCRIBE)};

#define COUNT (sizeof replaced / sizeof *replaced)

HIDDEN function *wallprof_new_bypass[COUNT];

void wallprof_find_replacements(void) {
    const struct link_map *allocator = wallprof_find_next("malloc").object;
    for (size_t index = 0; index < COUNT; index++) {
        struct symbol next = wallprof_find_next(replaced[index].name);
        replaced[index].next = next.address;
        replaced[index].is_allocators = allocator != wallprof_c_library && next.object == allocator;
        if (!wallprof_sanitizer_has_heap) continue;
        if (replaced[index].behaviour == RESIZE_ARRAY && wallprof_sanitizer_hides_realloc) continue;
        wallprof_new_bypass[index] = next.address, replaced[index].is_allocators = false;
    }
}

/* In a C program that loaded a C++ library later, only the real `new` knows how to fail. */
OWN static void *fail_as_the_real_one(const char *name, size_t a, size_t b, size_t c) {
    function *real = wallprof_find_next_late(name);
    if (!real) abort();
    return real(a, b, c);
}

/* An exception can pass through here, so nothing is left to undo after a call. */
INTERNAL void *wallprof_replacement(size_t a, size_t b, size_t c, const struct caller *caller, unsigned index) {
    struct replaced *function = &replaced[index];
    if (!likely(wallprof_connection.has_tried)) wallprof_look_up(), wallprof_connect();
    if (function->next && !function->is_allocators) return function->next(a, b, c);
    if (function->behaviour == RESIZE_ARRAY) {
        size_t size;
        return __builtin_mul_overflow(b, c, &size) ? (errno = ENOMEM, NULL) : realloc((void *)a, size);
    }
    if (function->behaviour == DELETE) {
        if (!function->next) return free((void *)a), NULL;
        log_release(FREED, (void *)a);
        return function->next(a, b, c);
    }
    if (!function->next) {
        void *block = function->behaviour == NEW ? malloc(a ? a : 1) : aligned_alloc(b, a ? a : 1);
        return block ? block : fail_as_the_real_one(function->name, a, b, c);
    }
    wallprof_thread.last_allocation = 0;
    void *block = function->next(a, b, c);
    /* Even the allocator's own may have gone through `malloc`. */
    return ~(u64)block == wallprof_thread.last_allocation ? block : log_allocation(block, a, caller);
}
