/* Catches calls that go straight to glibc, past any preloaded library. Preloaded only.
 *
 * A library opened with RTLD_DEEPBIND looks in glibc before it looks at us, and one opened with `dlmopen` gets a
 * second glibc and never sees us. So we point the entries in each glibc's own symbol table at hooks, before the loader
 * reads them. Each hook calls the function that it replaced, so every block stays with its own allocator. */
#define _GNU_SOURCE
#include "allocators.h"
#include "kernel.h"
#include "symbols.h"
#include <dlfcn.h>
#include <sys/auxv.h>

/* A symbol table within so many bytes of its library's start is in the first segment. */
#define FIRST_SEGMENT (1 << 20)
/* Since this version of glibc, the loader lists the objects of every namespace. */
#define LISTS_NAMESPACES 35

/* As `r_debug_extended`, which older headers lack. `next` exists only if `r_version` is 2 or more. */
struct namespace {
    struct r_debug objects;
    struct namespace *next;
};

struct range wallprof_loader;
static const struct namespace *first_namespace;

#define NAME_OF(name, index) #name,
static const char *const names[] = {ALLOCATOR_FUNCTIONS(NAME_OF) "mcount", "_mcount", "__fentry__"};
#define NAME_COUNT (sizeof names / sizeof *names)

OWN static void count_unhooked(void) {
    __atomic_fetch_add(&wallprof_connection.shared->header.unhooked_libraries, 1, __ATOMIC_RELAXED);
}

/* NULL if the function is to stay as it is. */
OWN static void *hook_for(unsigned index, unsigned allocator) {
    if (index < ALLOCATOR_FUNCTION_COUNT)
        return wallprof_connection.heap && !wallprof_sanitizer_has_heap ? wallprof_allocator_stub(index, allocator) : 0;
    return wallprof_connection.counts_calls ? wallprof_find_in(wallprof_own_object, names[index]).address : NULL;
}

/* Whether a page before `end` may hold code. On arm64 the first segment has the code too, after the loader's tables.
 */
OWN static bool reaches_code(const struct link_map *library, u64 end) {
    const ElfW(Ehdr) *header = (const void *)library->l_addr;
    const ElfW(Phdr) *segment = (const void *)(library->l_addr + header->e_phoff);
    while (segment->p_type != PT_LOAD) segment++;
    return segment->p_flags & PF_X && end > wallprof_last_table(library);
}

OWN static void hook_library(const struct link_map *library, unsigned allocator) {
    struct symbol symbols[NAME_COUNT];
    u64 start = -1, end = 0;
    for (unsigned index = 0; index < NAME_COUNT; index++) {
        symbols[index] = wallprof_find_in(library, names[index]);
        void *hook = hook_for(index, allocator);
        if (!hook || hook == symbols[index].address) symbols[index].entry = NULL;
        if (!symbols[index].entry) continue;
        /* The loader would call the hook to ask it for the function. */
        if (ELF64_ST_TYPE(symbols[index].entry->st_info) == STT_GNU_IFUNC) return count_unhooked();
        if ((u64)symbols[index].entry < start) start = (u64)symbols[index].entry;
        if ((u64)(symbols[index].entry + 1) > end) end = (u64)(symbols[index].entry + 1);
    }
    if (!end) return;
    if (end - library->l_addr > FIRST_SEGMENT) return count_unhooked();
    u64 page = getauxval(AT_PAGESZ);
    start &= -page, end = (end + page - 1) & -page;
    int protection = PROT_READ | (reaches_code(library, end) ? PROT_EXEC : 0);
    if (protect(start, end, protection | PROT_WRITE)) return count_unhooked();
    for (unsigned index = 0; index < NAME_COUNT; index++) {
        if (!symbols[index].entry) continue;
        if (index < ALLOCATOR_FUNCTION_COUNT) wallprof_allocators[allocator].functions[index] = symbols[index].address;
        store(symbols[index].entry->st_value, (u64)hook_for(index, allocator) - library->l_addr);
    }
    protect(start, end, protection);
}

void wallprof_hook_c_library(void) {
    /* With musl, no call can go past a preloaded library in either way. */
    if (!wallprof_glibc_version()) return;
    hook_library(wallprof_c_library, 1);
    struct symbol list = wallprof_find_next("_r_debug");
    if (!list.address || wallprof_glibc_version() < LISTS_NAMESPACES) return;
    first_namespace = list.address;
    /* Its code lies between its start and its dynamic section. */
    wallprof_loader.start = list.object->l_addr;
    store(wallprof_loader.size, (u64)list.object->l_ld - list.object->l_addr);
}

OWN static int hook_while_locked(struct dl_phdr_info *object, size_t size, void *unused) {
    unsigned allocator = 2;
    for (const struct namespace *space = first_namespace->next; space && allocator <= NAMESPACES; allocator++) {
        if (space->objects.r_state == RT_ADD) {
            const struct link_map *library = wallprof_find_from(space->objects.r_map, "gnu_get_libc_version").object;
            if (library) hook_library(library, allocator);
        }
        space = space->next;
    }
    return true;
}

void wallprof_hook_new_namespaces(void) {
    if (first_namespace->objects.r_version >= 2) wallprof_visit_objects(hook_while_locked, NULL);
}

/* `dlmopen` is hooked only to say what is missed. The real one searches the paths of its caller, so it must not be
 * called from here. */
FORWARDING_STUB("dlmopen", wallprof_before_dlmopen);
INTERNAL void *wallprof_before_dlmopen(Lmid_t space) {
    wallprof_look_up(), wallprof_connect();
    bool sees_loader = first_namespace && !wallprof_sanitizer_has_heap;
    if (space == LM_ID_NEWLM && wallprof_connection.shared && !sees_loader) count_unhooked();
    return wallprof_find_next_late("dlmopen");
}
