/* The malloc family. Each hook calls the allocator that the program would have used. */
#define _GNU_SOURCE
#include "heap.h"
#include <dlfcn.h>
#include <errno.h>

typedef void *allocator_function(size_t, size_t, size_t);

#define FUNCTIONS(each) \
    each(malloc) each(free) each(calloc) each(realloc) each(memalign) each(aligned_alloc) each(posix_memalign) \
    each(valloc) each(pvalloc)

#ifdef PRELOADED

#define HOOK_NAME(name) #name
#define DECLARE(name) static allocator_function *real_##name;
#define FIND(name) real_##name = dlsym(RTLD_NEXT, #name);
FUNCTIONS(DECLARE)

/* Tells a copy of us that is linked into the program to stand back. */
const char wallprof_is_preloaded = true;

/* Old versions of `dlsym` allocate, and cope when that fails. */
OWN static void *nothing(size_t a, size_t b, size_t c) { return NULL; }

void wallprof_find_allocator(void) {
    if (real_malloc) return;
    int saved_errno = errno;
    real_malloc = real_calloc = real_free = nothing;
    FUNCTIONS(FIND)
    errno = saved_errno;
}

/* An executable with its own `malloc` comes before us. */
static bool hook_ran;
bool wallprof_hooks_heap(void) {
    wallprof_find_allocator();
    void *(*volatile allocate)(size_t) = dlsym(RTLD_DEFAULT, "malloc");
    void (*volatile release)(void *) = dlsym(RTLD_DEFAULT, "free");
    hook_ran = false;
    release(allocate(1));
    return hook_ran;
}

#else

#define HOOK_NAME(name) "__wrap_" #name
#define DECLARE(name) extern allocator_function real_##name __asm__("__real_" #name);
FUNCTIONS(DECLARE)

extern const char wallprof_is_preloaded __attribute__((weak));
static bool hook_ran;

void wallprof_find_allocator(void) {}
bool wallprof_hooks_heap(void) { return !&wallprof_is_preloaded; }

#endif

/* Other libraries' constructors can allocate before ours has run. */
ALWAYS_INLINE void prepare(void) {
    if (likely(wallprof_connection.shared)) return;
    hook_ran = true;
    wallprof_find_allocator();
#ifdef PRELOADED
    wallprof_connect();
#endif
}

/* Some allocators build one function from another. */
ALWAYS_INLINE void *call_real(allocator_function *function, size_t a, size_t b, size_t c) {
    bool was_inside = wallprof_thread.in_allocator;
    wallprof_thread.in_allocator = true;
    void *result = function(a, b, c);
    wallprof_thread.in_allocator = was_inside;
    return result;
}

#define HOOK(name)                                      \
    ENTRY_STUB(HOOK_NAME(name), wallprof_##name, 0);    \
    INTERNAL void *wallprof_##name(size_t a, size_t b, size_t c, const struct caller *caller)

#define PLAIN_HOOK(name, size)                                                 \
    HOOK(name) {                                                               \
        prepare();                                                             \
        return log_allocation(call_real(real_##name, a, b, c), size, caller);  \
    }

PLAIN_HOOK(malloc, a)
PLAIN_HOOK(calloc, a * b)
PLAIN_HOOK(memalign, b)
PLAIN_HOOK(aligned_alloc, b)
PLAIN_HOOK(valloc, a)
PLAIN_HOOK(pvalloc, a)

HOOK(posix_memalign) {
    prepare();
    void *error = call_real(real_posix_memalign, a, b, c);
    if (!(int)(intptr_t)error) log_allocation(*(void **)a, c, caller);
    return error;
}

HOOK(free) {
    prepare();
    log_release(FREED, (void *)a);
    return call_real(real_free, a, b, c);
}

/* glibc builds `reallocarray` on this. */
HOOK(realloc) {
    prepare();
    bool is_known = log_release(MOVING, (void *)a);
    void *block = call_real(real_realloc, a, b, c);
    if (is_known) log_end_of_move((void *)a, block || !b);
    return log_allocation(block, b, caller);
}
