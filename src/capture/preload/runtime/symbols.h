/* Finds the functions that our hooks stand in for. Preloaded only. */
#pragma once
#include "client.h"
#include <link.h>

/* A symbol that was looked up. All members are NULL if it was not found. */
struct symbol {
    void *address;
    const struct link_map *object;
    ElfW(Sym) *entry;
};

typedef int object_visitor(struct dl_phdr_info *, size_t, void *);

extern HIDDEN const struct link_map *wallprof_own_object, *wallprof_c_library;
extern HIDDEN int (*wallprof_visit_objects)(object_visitor *, void *);
/* A sanitizer is the allocator, and tells us what it does. Our own hooks then stand aside. */
extern HIDDEN bool wallprof_sanitizer_has_heap;
/* Some versions of the stand-alone LeakSanitizer do not tell of `realloc`, so that hook stays. */
extern HIDDEN bool wallprof_sanitizer_hides_realloc;

/* Every hook calls this first. The first call comes before the program has threads, and calls the five below. */
INTERNAL void wallprof_look_up(void);
INTERNAL void wallprof_find_sanitizer(const struct link_map *first_object);
INTERNAL void wallprof_find_python(const struct link_map *first_object);
INTERNAL void wallprof_find_allocator(void);
INTERNAL void wallprof_find_replacements(void);
INTERNAL void wallprof_find_loading(void);

/* The address of the last of the tables that an object has for the loader. */
INTERNAL u64 wallprof_last_table(const struct link_map *object);
INTERNAL struct symbol wallprof_find_in(const struct link_map *object, const char *name);
INTERNAL struct symbol wallprof_find_from(const struct link_map *first_object, const char *name);
/* Looks a symbol up among the objects that were loaded after ours. */
INTERNAL struct symbol wallprof_find_next(const char *name);
/* The same, for when other threads may be loading and unloading. */
INTERNAL void *wallprof_find_next_late(const char *name);
