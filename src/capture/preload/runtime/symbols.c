/* Looks symbols up in the loader's list of objects. Preloaded only.
 *
 * `dlsym` will not do: it allocates, it clears `dlerror`, and before glibc 2.34 it is in a library that the program
 * may not have. */
#define _GNU_SOURCE
#include "symbols.h"
#include <sys/auxv.h>

#define OLD_VERSION 0x8000

/* glibc has the first and musl the second. */
#pragma weak _r_debug
extern struct r_debug *_dl_debug_addr __attribute__((weak));

const struct link_map *wallprof_own_object, *wallprof_c_library;
int (*wallprof_visit_objects)(object_visitor *, void *);

struct search {
    const struct link_map *object;
    ElfW(Sym) *symbols;
    const char *strings, *name;
    const ElfW(Half) *versions;
    const u32 *gnu_hash, *classic_hash;
    u64 relocations;
    ElfW(Sym) *found;
};

/* glibc has usually turned these offsets into addresses, and musl never. */
OWN static void find_tables(struct search *search) {
    u64 base = search->object->l_addr;
    for (const ElfW(Dyn) *entry = search->object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        void *table = (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < base ? base : 0));
        if (entry->d_tag == DT_SYMTAB) search->symbols = table;
        if (entry->d_tag == DT_STRTAB) search->strings = table;
        if (entry->d_tag == DT_VERSYM) search->versions = table;
        if (entry->d_tag == DT_GNU_HASH) search->gnu_hash = table;
        if (entry->d_tag == DT_HASH) search->classic_hash = table;
        if (entry->d_tag == DT_JMPREL) search->relocations = (u64)table;
    }
}

u64 wallprof_last_table(const struct link_map *object) {
    struct search search = {.object = object};
    find_tables(&search);
    return search.relocations ? search.relocations : (u64)search.strings;
}

/* An old version of a symbol counts only if there is no other. */
OWN static void consider(struct search *search, u32 index) {
    ElfW(Sym) *symbol = &search->symbols[index];
    const char *name = search->strings + symbol->st_name, *wanted = search->name;
    while (*wanted && *wanted == *name) wanted++, name++;
    if (*wanted != *name || symbol->st_shndx == SHN_UNDEF || ELF64_ST_BIND(symbol->st_info) == STB_LOCAL) return;
    if (!search->found || !search->versions || !(search->versions[index] & OLD_VERSION)) search->found = symbol;
}

/* The table has: bucket count, first hashed symbol, filter words, a shift, the filter, the buckets, the hashes. */
OWN static void search_gnu_hash(struct search *search) {
    const u32 *table = search->gnu_hash, *buckets = table + 4 + 2 * table[2], *hashes = buckets + table[0] - table[1];
    u32 hash = 5381;
    for (const char *letter = search->name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
    for (u32 index = table[0] ? buckets[hash % table[0]] : 0; index; index = hashes[index] & 1 ? 0 : index + 1)
        if ((hashes[index] | 1) == (hash | 1)) consider(search, index);
}

/* The table has: bucket count, symbol count, the buckets, the chains. */
OWN static void search_classic_hash(struct search *search) {
    const u32 *table = search->classic_hash, *buckets = table + 2, *chains = buckets + table[0];
    u32 hash = 0;
    for (const char *letter = search->name; *letter; letter++) {
        hash = (hash << 4) + (unsigned char)*letter;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    for (u32 index = table[0] ? buckets[hash % table[0]] : 0; index; index = chains[index]) consider(search, index);
}

struct symbol wallprof_find_in(const struct link_map *object, const char *name) {
    struct search search = {.object = object, .name = name};
    find_tables(&search);
    if (search.gnu_hash) search_gnu_hash(&search);
    else if (search.classic_hash) search_classic_hash(&search);
    if (!search.found) return (struct symbol){NULL, NULL, NULL};
    void *address = (void *)(object->l_addr + search.found->st_value);
    /* On arm64 a resolver is told what the processor can do. */
    if (ELF64_ST_TYPE(search.found->st_info) == STT_GNU_IFUNC)
        address = ((void *(*)(u64, void *))address)(getauxval(AT_HWCAP), NULL);
    return (struct symbol){address, object, search.found};
}

struct symbol wallprof_find_from(const struct link_map *object, const char *name) {
    struct symbol symbol = {NULL, NULL, NULL};
    for (; object && !symbol.address; object = object->l_next) symbol = wallprof_find_in(object, name);
    return symbol;
}

struct symbol wallprof_find_next(const char *name) {
    return wallprof_find_from(wallprof_own_object->l_next, name);
}

struct late_search {
    const char *name;
    void *address;
};

OWN static int search_while_locked(struct dl_phdr_info *object, size_t size, void *data) {
    struct late_search *search = data;
    search->address = wallprof_find_next(search->name).address;
    return true;
}

/* While `dl_iterate_phdr` calls back, no object can leave the list. */
void *wallprof_find_next_late(const char *name) {
    struct late_search search = {name, NULL};
    wallprof_visit_objects(search_while_locked, &search);
    return search.address;
}

void wallprof_look_up(void) {
    static bool has_looked;
    if (likely(load(has_looked))) return;
    const struct link_map *first = (&_r_debug ? &_r_debug : _dl_debug_addr)->r_map, *own = first;
    while (own->l_ld != _DYNAMIC) own = own->l_next;
    wallprof_own_object = own;
    /* No other library has a reason to define this. */
    wallprof_c_library = wallprof_find_next("__cxa_finalize").object;
    wallprof_visit_objects = wallprof_find_next("dl_iterate_phdr").address;
    wallprof_find_sanitizer(first), wallprof_find_python(first);
    wallprof_find_allocator(), wallprof_find_replacements(), wallprof_find_loading();
    store(has_looked, true);
}

/* Looks everything up ahead of time, since `exec` is often called where little is safe. */
OWN __attribute__((constructor)) static void construct(void) { wallprof_look_up(); }
