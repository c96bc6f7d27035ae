/* Reads the kernel's counts of a process's resident pages, exactly.
 *
 * From Linux 6.2 on, each count is a shared number plus a part for each CPU. Before that it is a shared number plus a
 * part for each thread, which changes without a tracepoint. */
#pragma once
#include "output.h"

/* The kernel's indexes of its counts. */
enum { MM_FILEPAGES, MM_ANONPAGES, MM_SWAPENTS, MM_SHMEMPAGES, MM_COUNTS };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct percpu_counter {
    s64 count;
    s32 *counters;
};
struct mm_struct___by_cpu {
    struct percpu_counter rss_stat[MM_COUNTS];
};
struct mm_rss_stat {
    int unused;
};
struct mm_struct___by_thread {
    struct mm_rss_stat rss_stat;
};
struct task_rss_stat {
    int count[MM_COUNTS];
};
struct task_struct___by_thread {
    struct task_rss_stat rss_stat;
};
struct bpf_array {
    void *pptrs[1];
};
#pragma clang attribute pop

INLINE bool counts_by_cpu(void) { return field_exists(struct mm_struct___by_cpu, rss_stat[0].counters); }
INLINE bool counts_by_thread(void) { return field_exists(struct task_struct___by_thread, rss_stat); }

static void *(*const map_lookup_on_cpu)(void *map, const void *key, u32 cpu) = (void *)195;

#define MOST_CPUS 1024

/* What to add to a per-CPU pointer for each CPU's copy. `count` is zero until the offsets are known. */
struct cpu_offsets {
    u64 count, offsets[MOST_CPUS];
};
MAP(cpu_offsets, MAP_ARRAY, u32, struct cpu_offsets, 1, 0);
MAP(cpu_landmark, MAP_PER_CPU_ARRAY, u32, u64, 1, 0);

/* The kernel's own table has no symbol in most builds. So the offsets come from a per-CPU map of ours: its entry's
 * address on each CPU, less the pointer that the map holds. */
VERIFIED_ONCE int find_cpu_offsets(struct cpu_offsets *table) {
    /* Through memory, the verifier forgets that a value is a pointer. */
    volatile u64 *laundered = entry_at(&cpu_landmark, 0);
    if (!table || !laundered || !counts_by_cpu()) return 0;
    u64 pointer = 0, count = 0;
    u32 first = 0;
    *laundered = (u64)&cpu_landmark;
    read_kernel(&pointer, sizeof(pointer), *laundered + field_offset(struct bpf_array, pptrs));
#pragma nounroll
    for (; count < MOST_CPUS; count++) {
        void *entry = map_lookup_on_cpu(&cpu_landmark, &first, count);
        if (!entry) break;
        *laundered = (u64)entry;
        table->offsets[count] = *laundered - pointer;
    }
    __sync_lock_test_and_set(&table->count, count);
    return 0;
}

/* One count of an address space, without the parts that threads hold. */
VERIFIED_ONCE int read_page_count(u64 mm, u32 member, s64 *count) {
    if (!count) return 0;
    if (!counts_by_cpu()) {
        read_kernel(count, sizeof(*count), mm + field_offset(struct mm_struct___by_thread, rss_stat) + member * 8);
        return 0;
    }
    struct cpu_offsets *table = entry_at(&cpu_offsets, 0);
    if (!table) return 0;
    if (!table->count) find_cpu_offsets(table);
    u64 size = __builtin_preserve_type_info(*(struct percpu_counter *)0, 1);
    struct percpu_counter *counter = (void *)(mm + field_offset(struct mm_struct___by_cpu, rss_stat) + member * size);
    u64 parts = (u64)fetch(counter->counters), cpus = table->count;
    /* Another CPU may only just have filled the table. */
    order_reads((u64 *)count);
    s64 sum = fetch(counter->count);
#pragma nounroll
    for (u64 cpu = 0; cpu < MOST_CPUS && cpu < cpus; cpu++) sum += fetch(*(s32 *)(parts + table->offsets[cpu]));
    *count = sum;
    return 0;
}

/* The part of a count that the thread holds. */
INLINE s32 pages_held_by(struct task_struct *task, enum page_kind kind) {
    struct task_struct___by_thread *holder = (void *)task;
    if (!counts_by_thread()) return 0;
    if (kind == ANONYMOUS_PAGES) return holder->rss_stat.count[MM_ANONPAGES];
    return holder->rss_stat.count[MM_FILEPAGES] + holder->rss_stat.count[MM_SHMEMPAGES];
}
