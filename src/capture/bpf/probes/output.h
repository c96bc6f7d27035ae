/* The maps, and the ways in which a record reaches the recorder. */
#pragma once
#include "layout.h"

/* Set before loading, so the verifier drops what they rule out. */
const volatile u64 wake_after_bytes = 0, room_for_stacks = 0;
const volatile u32 records_calls = 0, attaches = 0, copies_every_stack = 0, takes_no_stack = 0;
const volatile u32 has_uprobes = 0, records_waits = 0;
/* The mean bytes between the allocations that uprobes report; zero for all of them. */
const volatile u64 sampled_bytes = 0;
const volatile u32 scope = SCOPE_TREE, recorder_pid = 0;
const volatile u64 cgroup_id = 0;

#define AREA_SIZE (32 << 10)
struct area { u8 bytes[AREA_SIZE]; };

RING(bulk, PAGE_SIZE);
/* Command lines and deaths, which bulk events must not crowd out. */
RING(news, 4 << 20);
MAP(shared_state, MAP_ARRAY, u32, struct shared, 1, MAP_MMAPABLE);
MAP(areas, MAP_PER_CPU_ARRAY, u32, struct area, SLOT_FIRST_PROBE, 0);
MAP(totals, MAP_HASH, struct total_key, struct total, 8192, 0);
/* The targets, by the address of their `task_struct`. Every probe looks here before it reads anything else. */
MAP(tasks, MAP_HASH, u64, struct task, 32768, 0);

/* Stops all probes at one moment, which detaching them one by one cannot. */
volatile u32 stage;

/* Targets and their states are followed, and nothing else is reported. */
#define PAUSED 1
/* The adopter only describes the targets that are asleep. */
#define RESUMING 2
SECTION(".data") volatile u32 mode = 0;

INLINE bool wants_waits(void) { return records_waits && !(mode & PAUSED); }

INLINE struct task *find_target(struct task_struct *task) {
    u64 key = (u64)task;
    return stage == STAGE_STOPPED ? NULL : map_lookup(&tasks, &key);
}

INLINE void fill_head(struct head *head, struct task *task, enum kind kind, u64 time, u32 stack) {
    *head = (struct head){.time = time, .pid = task->pid, .tid = task->tid, .kind = kind, .cpu = this_cpu(), .stack = stack};
}

#define LOOK_AT_RING_EVERY 1024

/* Waking the recorder costs far more than a record, so it is done once for many. Even looking costs something. */
INLINE bool send_at_most(struct task *target, void *record, u64 size, u64 most) {
    u64 flags = RING_NO_WAKEUP, unchecked = target->unchecked_bytes + size;
    target->unchecked_bytes = unchecked < LOOK_AT_RING_EVERY ? unchecked : 0;
    struct shared *shared = unchecked < LOOK_AT_RING_EVERY ? NULL : entry_at(&shared_state, 0);
    if (shared && shared->reader_sleeps && ring_query(&bulk, RING_UNREAD_BYTES) >= wake_after_bytes) {
        shared->reader_sleeps = false;
        flags = RING_WAKEUP;
    }
    /* Older verifiers forget a bound when the value goes to the stack and back, so it is checked last. */
    if (!__builtin_constant_p(size)) opaque(size);
    return size <= most && ring_output(&bulk, record, size, flags) == 0;
}

INLINE bool send(struct task *target, void *record, u64 size) { return send_at_most(target, record, size, AREA_SIZE); }

/* Stacks are large and events are small, so stacks give way first. */
INLINE bool has_room_for_stack(u64 size) { return ring_query(&bulk, RING_UNREAD_BYTES) + size <= room_for_stacks; }

/* Keeps the count and duration of an event that found the ring full. */
VERIFIED_ONCE int fold(struct task *task, u32 what, struct total *more) {
    struct shared *shared = entry_at(&shared_state, 0);
    if (!task || !more || !shared) return 0;
    struct total_key key = {task->pid, task->tid, what};
    /* Linux 6.1 takes a map's value only from the stack or from another map. */
    struct total *total = map_lookup(&totals, &key), first = *more;
    if (total) {
        total->count += more->count, total->errors += more->errors;
        total->amount += more->amount, total->extra += more->extra;
        total->last = more->last;
    } else if (map_update(&totals, &key, &first, ONLY_IF_NEW)) {
        __sync_fetch_and_add(&shared->lost_totals, 1);
    }
    __sync_fetch_and_add(&shared->folds, 1);
    return 0;
}
