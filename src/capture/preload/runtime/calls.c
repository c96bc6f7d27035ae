/* Stands in for the C library's `-pg` support: counts calls in shared memory, and writes no gmon.out. */
#include "client.h"

#define PROBES 8

static bool is_off;

OWN __attribute__((noinline)) static void count_new_edge(u64 caller, u64 callee, u64 first) {
    struct thread *thread = begin_writing();
    if (!thread) return;
    u64 layout = load(thread->program->layout);
    for (u64 index = first; thread->edges && index < first + PROBES; index++) {
        struct edge *edge = &thread->edges[index % EDGES];
        if (edge->count) continue;
        edge->caller = caller, edge->callee = callee, edge->layout = layout;
        store(edge->count, 1);
        store(thread->slot->has_edges, true);
        return end_writing(thread);
    }
    if (begin_record(thread, CALLED, 2)) put(thread, caller), put(thread, callee), end_record(thread);
    end_writing(thread);
}

INTERNAL void wallprof_count_call(u64 caller, u64 callee) {
    struct thread *thread = &wallprof_thread;
    if (!wallprof_connection.counts_calls || is_off) return;
    u64 first = (caller ^ callee << 21) * HASH_FACTOR >> HASH_SHIFT;
    if (likely(thread->slot && thread->edges && thread->epoch == *wallprof_connection.epoch)) {
        u64 layout = __atomic_load_n(&thread->program->layout, __ATOMIC_RELAXED);
        for (u64 index = first; index < first + PROBES; index++) {
            struct edge *edge = &thread->edges[index % EDGES];
            if (edge->caller == caller && edge->callee == callee && edge->layout == layout)
                return increment(&edge->count);
            if (!edge->count) break;
        }
    }
    count_new_edge(caller, callee, first);
}

MCOUNT_STUB("mcount", wallprof_count_call);
MCOUNT_STUB("_mcount", wallprof_count_call);
#ifdef FENTRY_STUB
FENTRY_STUB("__fentry__", wallprof_count_call);
#endif

OWN void moncontrol(int mode) { is_off = !mode; }

OWN void __monstartup(unsigned long low, unsigned long high) { wallprof_connect(); }
OWN void monstartup(unsigned long low, unsigned long high) { wallprof_connect(); }

/* gprof's counts end here too. */
OWN void _mcleanup(void) { is_off = true; }
