/* The maps, and the ways in which a record reaches the recorder. */
#pragma once
#include "processor.h"
#include PROCESSOR_H

/* Set before loading, so the verifier drops what they rule out. */
const volatile u64 wake_after_bytes = 0, room_for_stacks = 0;
const volatile u32 records_syscalls = 0, attaches = 0, copies_every_stack = 0, takes_no_stack = 0;
const volatile u32 takes_scripts = 0, has_uprobes = 0, records_waits = 0, sees_switches = 0;
/* Each system call is announced as it begins, for a reader that shows those that block. */
const volatile u32 announces_syscalls = 0;
/* The mean bytes between the allocations that uprobes report; zero for all of them. */
const volatile u64 sampled_bytes = 0;
const volatile u32 scope = SCOPE_TREE, recorder_pid = 0;
const volatile u64 cgroup_id = 0;

struct area {
    u8 bytes[AREA_SIZE];
};

struct span {
    u64 start, end;
};

RING(bulk, SMALLEST_PAGE);
/* Samples of `-e` events. A hardware counter's come in an NMI, which can interrupt a probe that holds a ring's lock.
 * On a shared ring, that freezes the CPU on Linux 6.15 to 6.17, and loses the sample on earlier kernels. */
RING(counter_samples, SMALLEST_PAGE);
/* Command lines and deaths, which bulk events must not crowd out. */
RING(news, NEWS_SIZE);
MAP(shared_state, MAP_ARRAY, u32, struct shared, 1, MAP_MMAPABLE);
MAP(areas, MAP_PER_CPU_ARRAY, u32, struct area, SLOT_FIRST_PROBE, 0);
MAP(totals, MAP_HASH, struct total_key, struct total, 8192, 0);
/* The overflow totals of `counter_samples`. They are apart for the same reason, since adding an entry takes a lock. */
MAP(counter_totals, MAP_HASH, struct total_key, struct total, 1, 0);
/* The targets, by the address of their `task_struct`. Every probe looks here before it reads anything else. */
MAP(tasks, MAP_HASH, u64, struct task, 32768, 0);

/* Stops all probes at one moment, which detaching them one by one cannot. */
volatile u32 stage;

/* The bits PAUSED, RESUMING and HAS_SCRIPTS. */
SECTION(".data") volatile u32 mode = 0;

INLINE bool wants_waits(void) { return records_waits && !(mode & PAUSED); }

INLINE struct task *find_target(struct task_struct *task) {
    u64 key = (u64)task;
    return stage == STAGE_STOPPED ? NULL : map_lookup(&tasks, &key);
}

INLINE void fill_head(struct head *head, struct task *task, enum kind kind, u64 time, u32 stack) {
    *head = (struct head){
        .time = time, .pid = task->pid, .tid = task->tid, .kind = kind, .cpu = this_cpu(), .stack = stack};
}

INLINE void *ring_of(u32 slot) { return slot == SLOT_COUNTER ? (void *)&counter_samples : (void *)&bulk; }

INLINE u64 unread_bytes(void *ring) { return ring_query(ring, RING_UNREAD_BYTES); }

#define LOOK_AT_RING_EVERY 1024

/* Sends a record of at most `most` bytes, and returns whether it found room. Waking the recorder costs far more than a
 * record, so it is done once for many. Even looking whether to do it costs something. */
INLINE bool send_at_most(void *ring, struct task *target, void *record, u64 size, u64 most) {
    u64 flags = RING_NO_WAKEUP, unchecked = target->unchecked_bytes + size;
    target->unchecked_bytes = unchecked < LOOK_AT_RING_EVERY ? unchecked : 0;
    struct shared *shared = unchecked < LOOK_AT_RING_EVERY ? NULL : entry_at(&shared_state, 0);
    /* Only a copy of a stack is this large. */
    bool is_urgent =
        records_syscalls && size >= LOOK_AT_RING_EVERY && shared && shared->reader_sleeps == SLEEPS_LIGHTLY;
    if (shared && shared->reader_sleeps && (is_urgent || unread_bytes(ring) >= wake_after_bytes)) {
        shared->reader_sleeps = false;
        flags = RING_WAKEUP;
    }
    /* Older verifiers forget a bound when the value goes to the stack and back, so it is checked last. */
    if (!__builtin_constant_p(size)) opaque(size);
    return size <= most && ring_output(ring, record, size, flags) == 0;
}

INLINE bool send(struct task *target, void *record, u64 size) {
    return send_at_most(&bulk, target, record, size, AREA_SIZE);
}

/* Stacks are large and events are small, so stacks give way first. */
INLINE bool has_room_for_stack(void *ring, u64 size) { return unread_bytes(ring) + size <= room_for_stacks; }

/* Adds the count and duration of an event that found the ring full to its overflow total. */
INLINE int add_to_table(void *table, struct task *task, u32 what, struct total *more) {
    struct shared *shared = entry_at(&shared_state, 0);
    if (!task || !more || !shared) return 0;
    struct total_key key = {task->pid, task->tid, what};
    /* Linux 6.1 takes a map's value only from the stack or from another map. */
    struct total *total = map_lookup(table, &key), first = *more;
    if (total) {
        total->count += more->count, total->errors += more->errors;
        total->amount += more->amount, total->extra += more->extra;
        total->last = more->last;
    } else if (map_update(table, &key, &first, ONLY_IF_NEW)) {
        __sync_fetch_and_add(&shared->lost_totals, 1);
    }
    __sync_fetch_and_add(&shared->overflows, 1);
    return 0;
}

VERIFIED_ONCE int add_to_total(struct task *task, u32 what, struct total *more) {
    return add_to_table(&totals, task, what, more);
}
