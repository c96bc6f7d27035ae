/* Gets along with AddressSanitizer and its kin. Preloaded only.
 *
 * A sanitizer is the allocator, and decides by the caller of `malloc` what to report. So our hooks jump straight to
 * it, and it calls us back through its own interface for that purpose. */
#define _GNU_SOURCE
#include "heap.h"
#include "symbols.h"

bool wallprof_sanitizer_has_heap, wallprof_sanitizer_hides_realloc;
static bool has_address_sanitizer;

HIDDEN void *const wallprof_no_bypass = NULL;
ENTRY_STUB("wallprof_sanitizer_allocated", wallprof_log_sanitized, 0, "wallprof_no_bypass");
extern HIDDEN void wallprof_sanitizer_allocated(void *block, size_t size);

INTERNAL void wallprof_log_sanitized(void *block, size_t size, size_t unused, const struct caller *caller) {
    wallprof_connect();
    log_allocation(block, size, caller);
}

OWN static void freed(void *block) { log_release(FREED, block); }

void wallprof_find_sanitizer(const struct link_map *first_object) {
    struct symbol installer = wallprof_find_from(first_object, "__sanitizer_install_malloc_and_free_hooks");
    /* UndefinedBehaviorSanitizer has the interface, and no allocator. */
    if (!installer.address || !wallprof_find_in(installer.object, "malloc").address) return;
    has_address_sanitizer = wallprof_find_in(installer.object, "__asan_init").address;
    wallprof_sanitizer_hides_realloc =
        !has_address_sanitizer && wallprof_find_in(installer.object, "__lsan_disable").address;
    int (*install)(void (*)(void *, size_t), void (*)(void *)) = installer.address;
    wallprof_sanitizer_has_heap = install(wallprof_sanitizer_allocated, freed);
}

struct pass {
    object_visitor *visit;
    void *data;
    bool wants_ours;
};

OWN static int visit_if_wanted(struct dl_phdr_info *object, size_t size, void *data) {
    struct pass *pass = data;
    bool is_ours = object->dlpi_addr == wallprof_own_object->l_addr;
    return is_ours == pass->wants_ours ? pass->visit(object, size, pass->data) : 0;
}

/* AddressSanitizer ends the program unless it is the first library here, lest another takes its `malloc` away. We do
 * not, so we go last. Its option for that is no use: scripts set ASAN_OPTIONS, or test whether it is set. */
OWN int dl_iterate_phdr(object_visitor *visit, void *data) {
    wallprof_look_up();
    if (!has_address_sanitizer) return wallprof_visit_objects(visit, data);
    int result = wallprof_visit_objects(visit_if_wanted, &(struct pass){visit, data, false});
    return result ? result : wallprof_visit_objects(visit_if_wanted, &(struct pass){visit, data, true});
}
