/* The allocators that the hooks pass calls on to. */
#pragma once
#include "client.h"

typedef void *allocator_function(size_t, size_t, size_t);

/* clang-format off */
#define ALLOCATOR_FUNCTIONS(each)                                                                           \
    each(malloc, 0) each(free, 1) each(calloc, 2) each(realloc, 3) each(memalign, 4) each(aligned_alloc, 5) \
    each(posix_memalign, 6) each(valloc, 7) each(pvalloc, 8)
/* clang-format on */

#define ENUMERATE(name, index) INDEX_##name = index,
enum { ALLOCATOR_FUNCTIONS(ENUMERATE) ALLOCATOR_FUNCTION_COUNT };

struct allocator {
    allocator_function *functions[ALLOCATOR_FUNCTION_COUNT];
};

/* glibc's limit. Each namespace of `dlmopen` has a C library of its own. */
#define NAMESPACES 16

/* First the one that the program would have used, and then the C library of each namespace. */
extern HIDDEN struct allocator wallprof_allocators[1 + NAMESPACES];
/* Where a hook jumps at once, if anywhere. */
extern HIDDEN struct allocator wallprof_bypass;

/* A hook for a function of any of those but the first. */
INTERNAL void *wallprof_allocator_stub(unsigned function, unsigned allocator);

/* The loader's code. While it runs, it calls `calloc` between mapping new libraries and binding their symbols. */
extern HIDDEN struct range { u64 start, size; } wallprof_loader;
ALWAYS_INLINE bool is_loader(u64 address) { return address - wallprof_loader.start < wallprof_loader.size; }
INTERNAL void wallprof_hook_new_namespaces(void);

/* Calls the real allocator with our hooks off, since some allocators build one function from another. */
ALWAYS_INLINE void *call_real(allocator_function *function, size_t a, size_t b, size_t c) {
    bool was_inside = wallprof_thread.in_allocator;
    wallprof_thread.in_allocator = true;
    void *result = function(a, b, c);
    wallprof_thread.in_allocator = was_inside;
    return result;
}
