/* The malloc family. Each hook calls the allocator that the program would have used. */
#define _GNU_SOURCE
#include "allocators.h"
#include "heap.h"
#include "symbols.h"

HIDDEN struct allocator wallprof_allocators[1 + NAMESPACES], wallprof_bypass;

#ifdef PRELOADED

#define HOOK_NAME(name) #name
#define REAL(name) wallprof_allocators[allocator].functions[INDEX_##name]
#define EXTRA_STUBS(name) STUB_ARRAY(wallprof_##name##_stubs, wallprof_##name, 16);
_Static_assert(NAMESPACES == 16, "each C library needs a stub");

/* Tells a copy of us that is linked into the program to stand back. */
const char wallprof_is_preloaded = true;

void wallprof_find_allocator(void) {
#define FIND(name, index) wallprof_allocators[0].functions[index] = wallprof_find_next(#name).address;
    ALLOCATOR_FUNCTIONS(FIND)
    if (wallprof_sanitizer_has_heap) wallprof_bypass = wallprof_allocators[0];
    if (wallprof_sanitizer_hides_realloc) wallprof_bypass.functions[INDEX_realloc] = NULL;
}

void *wallprof_allocator_stub(unsigned function, unsigned allocator) {
#define STUBS(name, index) extern HIDDEN char wallprof_##name##_stubs[];
#define FIRST_STUB(name, index) [index] = wallprof_##name##_stubs,
    ALLOCATOR_FUNCTIONS(STUBS)
    char *const first[] = {ALLOCATOR_FUNCTIONS(FIRST_STUB)};
    return first[function] + (allocator - 1) * STUB_BYTES;
}

void *malloc(size_t size);
void free(void *block);

/* An executable with its own `malloc` comes before us. */
static volatile bool hook_ran;
bool wallprof_hooks_heap(void) {
    wallprof_look_up();
    if (wallprof_sanitizer_has_heap) return true;
    hook_ran = false;
    free(malloc(1));
    return hook_ran;
}

/* Other libraries' constructors can allocate before ours has run. */
ALWAYS_INLINE void prepare(void) {
    if (likely(wallprof_connection.shared)) return;
    hook_ran = true;
    wallprof_look_up();
    if (!wallprof_sanitizer_has_heap) wallprof_connect();
}

#else

#define HOOK_NAME(name) "__wrap_" #name
#define REAL(name) real_##name
#define EXTRA_STUBS(name)
#define DECLARE(name, index) extern allocator_function real_##name __asm__("__real_" #name);
ALLOCATOR_FUNCTIONS(DECLARE)
/* It is weak, since musl has no `pvalloc`. */
extern allocator_function real_pvalloc __attribute__((weak));

extern const char wallprof_is_preloaded __attribute__((weak));

bool wallprof_hooks_heap(void) { return !&wallprof_is_preloaded; }

ALWAYS_INLINE void prepare(void) {}

#endif

/* `allocator` is an index in `wallprof_allocators`. */
#define HOOK(name) \
    INTERNAL void *wallprof_##name(size_t a, size_t b, size_t c, const struct caller *caller, unsigned allocator)

#define STUBS_OF(name, index)                                                     \
    ENTRY_STUB(HOOK_NAME(name), wallprof_##name, 0, "wallprof_bypass+8*" #index); \
    EXTRA_STUBS(name)
ALLOCATOR_FUNCTIONS(STUBS_OF)

#define PLAIN_HOOK(name, size)                                               \
    HOOK(name) {                                                             \
        prepare();                                                           \
        return log_allocation(call_real(REAL(name), a, b, c), size, caller); \
    }

PLAIN_HOOK(malloc, a)
PLAIN_HOOK(memalign, b)
PLAIN_HOOK(aligned_alloc, b)
PLAIN_HOOK(valloc, a)
PLAIN_HOOK(pvalloc, a)

HOOK(calloc) {
    prepare();
#ifdef PRELOADED
    if (is_loader(caller->return_address)) wallprof_hook_new_namespaces();
#endif
    return log_allocation(call_real(REAL(calloc), a, b, c), a * b, caller);
}

HOOK(posix_memalign) {
    prepare();
    void *error = call_real(REAL(posix_memalign), a, b, c);
    if (!(int)(intptr_t)error) log_allocation(*(void **)a, c, caller);
    return error;
}

HOOK(free) {
    prepare();
    log_release(FREED, (void *)a);
    return call_real(REAL(free), a, b, c);
}

/* glibc builds `reallocarray` on this. */
HOOK(realloc) {
    prepare();
    bool is_known = log_release(MOVING, (void *)a);
    void *block = call_real(REAL(realloc), a, b, c);
    if (is_known) log_end_of_move((void *)a, block || !b);
    return log_allocation(block, b, caller);
}
