/* C++'s `new` and `delete`, and the other functions that an allocator such as jemalloc replaces outright.
 * The C and C++ libraries' own versions call `malloc`, and are left to do so. Preloaded only. */
#define _GNU_SOURCE
#include "heap.h"
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

enum behaviour { NEW, NEW_ALIGNED, DELETE, RESIZE_ARRAY };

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

#define STUB(index, name, behaviour) ENTRY_STUB(#name, wallprof_replacement, index);
#define DESCRIBE(index, name, behaviour) [index] = {#name, behaviour},
FUNCTIONS(STUB)

typedef void *function(size_t, size_t, size_t);

static struct replaced {
    const char *name;
    enum behaviour behaviour;
    function *next;
    bool is_allocators;
} replaced[] = {FUNCTIONS(DESCRIBE)};

static bool has_looked;

OWN static void *object_of(void *address) {
    Dl_info place;
    return address && dladdr(address, &place) ? place.dli_fbase : NULL;
}

/* It runs before `main`, since looking takes the loader's lock and clears `dlerror`. */
OWN __attribute__((constructor)) static void look_up(void) {
    if (has_looked) return;
    int saved_errno = errno;
    wallprof_thread.in_allocator = true;
    void *allocator = object_of(dlsym(RTLD_NEXT, "malloc")), *c_library = object_of(dlsym(RTLD_NEXT, "getenv"));
    for (size_t index = 0; index < sizeof replaced / sizeof *replaced; index++) {
        replaced[index].next = dlsym(RTLD_NEXT, replaced[index].name);
        replaced[index].is_allocators = allocator != c_library && object_of(replaced[index].next) == allocator;
    }
    /* The second call frees the message of the first. */
    dlerror(), dlerror();
    wallprof_thread.in_allocator = false, has_looked = true, errno = saved_errno;
}

/* In a C program that loaded a C++ library later, only the real `new` knows how to fail. */
OWN static void *fail_as_the_callers_library(struct replaced *function, size_t a, size_t b, size_t c, void *caller) {
    Dl_info place;
    void *library = dladdr(caller, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *(*real)(size_t, size_t, size_t) = library ? dlsym(library, function->name) : NULL;
    if (!real || object_of(real) == object_of(look_up)) abort();
    return real(a, b, c);
}

/* An exception can pass through here, so nothing is left to undo after a call. */
INTERNAL void *wallprof_replacement(size_t a, size_t b, size_t c, const struct caller *caller, unsigned index) {
    struct replaced *function = &replaced[index];
    if (!likely(has_looked)) look_up(), wallprof_connect();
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
        return block ? block : fail_as_the_callers_library(function, a, b, c, (void *)caller->return_address);
    }
    wallprof_thread.last_allocation = 0;
    void *block = function->next(a, b, c);
    /* Even the allocator's own may have gone through `malloc`. */
    return (u64)block == wallprof_thread.last_allocation ? block : log_allocation(block, a, caller);
}
