/* Hooks Python's own allocators, for the objects that never reach `malloc`.
 *
 * Those are the small ones, and in a free-threaded build all of them. Python has a call for this, which `tracemalloc`
 * uses too. */
#include "allocators.h"
#include "heap.h"

/* An ordinary build passes larger requests on to `malloc`. */
#define LARGEST_SMALL_OBJECT 512

/* `PyMemAllocatorEx`. Each function takes the context first. */
struct python_allocator {
    void *context;
    allocator_function *malloc, *calloc, *realloc, *free;
};

/* By Python's number for the domain: 1 for buffers, and 2 for objects. */
static struct python_allocator real[3];
static bool skips_small;

/* Python reads the address of a hook with a plain load, while another thread may still be putting the hooks in. */
ALWAYS_INLINE const struct python_allocator *real_of(unsigned domain) { return acquire_fence(), &real[domain]; }

/* Where small objects are skipped, so are their frees. The table of sampled blocks tells which those are. */
ALWAYS_INLINE bool keeps_table(void) { return skips_small && wallprof_connection.heap == 1; }

ALWAYS_INLINE void *log_object(void *block, size_t size, const struct caller *caller) {
    if (!block || (skips_small && size <= LARGEST_SMALL_OBJECT)) return block;
    if (keeps_table()) remember_sampled((u64)block);
    return log_allocation(block, size, caller);
}

ALWAYS_INLINE bool log_end_of_object(enum record_kind kind, size_t block) {
    return block && (!keeps_table() || forget_sampled(block)) && log_release(kind, (void *)block);
}

#define HOOK(name)                                                                                         \
    STUB_ARRAY(wallprof_python_##name##_stubs, wallprof_python_##name, 2);                                 \
    INTERNAL void *wallprof_python_##name(size_t context, size_t a, size_t b, const struct caller *caller, \
                                          unsigned domain)

HOOK(malloc) { return log_object(call_real(real_of(domain)->malloc, context, a, b), a, caller); }

HOOK(calloc) { return log_object(call_real(real_of(domain)->calloc, context, a, b), a * b, caller); }

HOOK(free) {
    allocator_function *release = real_of(domain)->free;
    log_end_of_object(FREED, a);
    return call_real(release, context, a, b);
}

/* Unlike C's, it never frees a block for a size of zero. */
HOOK(realloc) {
    allocator_function *resize = real_of(domain)->realloc;
    bool is_known = log_end_of_object(MOVING, a);
    void *block = call_real(resize, context, a, b);
    if (is_known) log_end_of_move((void *)a, block);
    if (is_known && !block && keeps_table()) remember_sampled(a);
    return log_object(block, b, caller);
}

/* The context stays the same, so a thread that allocates meanwhile may see any mix of old and new functions. */
void wallprof_hook_python_objects(const struct python_layout *layout) {
    skips_small = !load(wallprof_connection.shared->header.small_objects);
    if (skips_small && !layout->is_free_threaded) return;
    for (unsigned domain = 1; domain <= 2; domain++) {
#define STUB(name) (allocator_function *)(wallprof_python_##name##_stubs + (domain - 1) * STUB_BYTES)
        struct python_allocator present;
        ((void (*)(int, void *))layout->get_allocator)(domain, &present);
        struct python_allocator ours = {present.context, STUB(malloc), STUB(calloc), STUB(realloc), STUB(free)};
        copy_words((u64 *)&real[domain], (u64 *)&present, sizeof present / sizeof(u64));
        release_fence();
        ((void (*)(int, void *))layout->set_allocator)(domain, &ours);
    }
}
