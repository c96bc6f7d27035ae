/* A thread's connection to the recorder. Once the shared memory is mapped, only waiting.c makes a system call.
 *
 * The library must work with any glibc since 2.17 and with musl, whatever built it. So it asks for no symbol version,
 * and uses only functions that all of them have in the C library proper. */
#pragma once
#ifdef __aarch64__
#include "aarch64.h"
#else
#include "x86_64.h"
#endif

/* All our code is in one section, so that the recorder can leave it out of stacks even in a static program. */
#define OWN __attribute__((section("wallprof_text")))
#define INTERNAL OWN __attribute__((visibility("hidden")))
#define HIDDEN __attribute__((visibility("hidden")))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define load(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define store(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
/* Enough against a signal handler, which runs on the same processor. */
#define barrier() __asm__ volatile("" ::: "memory")
/* Keep later plain writes behind all earlier accesses, and all later accesses behind earlier plain reads. */
#define release_fence() __atomic_thread_fence(__ATOMIC_RELEASE)
#define acquire_fence() __atomic_thread_fence(__ATOMIC_ACQUIRE)

#define DEEPEST_WALK 1024

/* One frame of a walked stack. `bp` is zero unless the frame's top was found from it. */
struct frame {
    u64 sp, return_address, bp, rule;
};

/* Whatever decides where we read or write is kept here, and not in memory that the program might scribble on. */
struct thread {
    u64 epoch;
    /* NULL if the thread is not recorded. */
    struct slot *slot;
    struct program *program;
    /* NULL if its slot has no table. */
    struct edge *edges;
    /* The ring that it had last, or NULL. It may use that, and `frames`, only while it holds the lease. */
    u64 *ring, ring_words, head, room_until;
    struct ring_ends *ends;
    /* What it puts in a lease, and the ticket of its last record. */
    u64 holder, ticket;
    /* Its own stack, or zeroes if that is unknown. */
    u64 stack_bottom, stack_top;
    /* Its last stack, outermost first. */
    struct frame *frames;
    u64 frame_count, frames_layout;
    u64 tid, cookie, random;
    /* The last block that it allocated, with its bits flipped so that a leak checker does not take it for a
     * reference. */
    u64 last_allocation;
    int64_t until_sample;
    /* What it has to do once it has a ring: write its first record, with the files, and wait for the answer. */
    bool is_new, is_founder, must_wait;
    /* It is writing a record, so a signal handler must not. */
    bool busy;
    /* It is inside the real allocator, whose own allocations are not the program's. */
    bool in_allocator;
};

/* The index of a word beside the epoch, which is set in a child of the C library's `fork`. */
#define CAME_FROM_FORK 1

/* What the threads of one process share. */
struct connection {
    struct shared *shared;
    /* A number in memory that the kernel zeroes in a forked child. A thread whose own `epoch` differs must greet
     * again. The low bits are the founder's slot. */
    u64 *epoch;
    u64 shared_size, last_epoch, recorder, heap, flags;
    struct frame *frames;
    u64 main_stack_size, main_stack_top;
    u64 library_inode;
    int descriptor, recorder_pid;
    bool counts_calls, has_tried, is_connecting, in_constructor;
    /* The recorder has the same ids for our threads as we do, and will have for those of a child that we fork. */
    bool shares_ids, child_shares_ids;
    /* The recorder has all our files open, so it needs nothing from us while we live. */
    bool is_known;
    /* In the order of their addresses. */
    u64 file_count;
    struct file files[MOST_FILES];
};

/* How a wait for the recorder ended. */
enum outcome { ANSWERED, STALLED, ABANDONED };

extern HIDDEN struct connection wallprof_connection;
extern HIDDEN __thread struct thread wallprof_thread __attribute__((tls_model("initial-exec")));

INTERNAL void wallprof_connect(void);
INTERNAL void wallprof_greet(struct thread *thread);
INTERNAL bool wallprof_take_ring(struct thread *thread);
INTERNAL bool wallprof_await_idle_ring(struct thread *thread, u64 idle_rounds);
INTERNAL void wallprof_await_answer(struct thread *thread);
INTERNAL bool wallprof_await_room(struct thread *thread, u64 words);
INTERNAL bool wallprof_await_handling(struct thread *thread, bool may_sleep);
INTERNAL void wallprof_count_lost(void);
INTERNAL void wallprof_find_main_stack(void);
INTERNAL void wallprof_find_stack(struct thread *thread);
INTERNAL u64 wallprof_own_tid(void);
/* The N of 2.N, or zero for musl and for a static program that never asks itself. */
INTERNAL unsigned wallprof_glibc_version(void);
INTERNAL void wallprof_log_allocation(struct thread *thread, u64 address, u64 size, const struct caller *caller);
/* Defined with the allocator's hooks, which a static program may lack. Returns whether they are in effect. */
INTERNAL bool wallprof_hooks_heap(void) __attribute__((weak));
/* Preloaded only. Hooks the C library for those who call it without looking at other libraries first. */
INTERNAL void wallprof_hook_c_library(void) __attribute__((weak));
/* Preloaded only. Fills in `files` and `is_known`. */
INTERNAL void wallprof_find_files(void) __attribute__((weak));
/* Preloaded only. Logs the thread's Python frames, if it has any. False if the recorder is gone or stalled. */
INTERNAL bool wallprof_log_python(struct thread *thread, const struct caller *caller) __attribute__((weak));
/* Preloaded only. These go around `dlclose`, since the library that is closed may be Python itself. */
INTERNAL void wallprof_pause_python(void);
INTERNAL void wallprof_resume_python(void);
INTERNAL void wallprof_python_after_fork(void);
/* Preloaded only. While Python is due to start, every allocation calls this, sampled or not, so that its own allocators
 * are hooked from their first use. */
extern HIDDEN bool wallprof_python_is_due;
INTERNAL void wallprof_await_python(const struct caller *caller) __attribute__((weak));
INTERNAL void wallprof_hook_python_objects(const struct python_layout *layout);
/* Preloaded only. Lets allocations that are not sampled go straight to the allocator. */
INTERNAL void wallprof_open_shortcuts(void) __attribute__((weak));

ALWAYS_INLINE bool recorder_lives(void) {
    return load(wallprof_connection.shared->header.recorder) == wallprof_connection.recorder;
}

/* A wait has timed out, and the recorder has done nothing since. */
ALWAYS_INLINE bool recorder_is_stalled(void) {
    struct header *header = &wallprof_connection.shared->header;
    return load(header->stalled_round) == load(header->rounds);
}

ALWAYS_INLINE u64 find_rule(u64 key) {
    struct shared *shared = wallprof_connection.shared;
    u64 mask = (load(shared->rule_table_size) - 1) % LARGEST_RULE_TABLE, first = key * HASH_FACTOR >> HASH_SHIFT;
    for (u64 place = first; place < first + RULE_PROBES; place++) {
        struct rule_entry *entry = &shared->rules[mask + 1 + (place & mask)];
        u64 rule = load(entry->rule), check = load(entry->check);
        if (likely((check ^ rule) == key)) return rule;
        if (!check) break;
    }
    return NO_RULE;
}

/* Changes a word only if it has the `old` value, and returns whether it had. */
ALWAYS_INLINE bool replace(u64 *word, u64 old, u64 new) {
    return __atomic_compare_exchange_n(word, &old, new, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

/* False if the thread has no ring, or another has taken it over. */
ALWAYS_INLINE bool hold_ring(struct thread *thread) {
    u64 idle = thread->head << HEAD_SHIFT;
    return thread->ring && replace(&thread->ends->lease, idle, idle | thread->holder);
}

ALWAYS_INLINE void publish_head(struct thread *thread) {
    store(thread->ends->lease, thread->head << HEAD_SHIFT | thread->holder);
}

ALWAYS_INLINE void let_go_of_ring(struct thread *thread) { store(thread->ends->lease, thread->head << HEAD_SHIFT); }

/* The calling thread, marked busy, if it is recorded. */
ALWAYS_INLINE struct thread *begin_writing(void) {
    struct thread *thread = &wallprof_thread;
    if (!wallprof_connection.shared) return NULL;
    if (thread->busy) return wallprof_count_lost(), NULL;
    thread->busy = true;
    barrier();
    if (!likely(thread->epoch == *wallprof_connection.epoch && thread->epoch)) wallprof_greet(thread);
    if (likely(thread->slot) && (likely(hold_ring(thread)) || wallprof_take_ring(thread))) return thread;
    thread->busy = false;
    return wallprof_count_lost(), NULL;
}

ALWAYS_INLINE void end_writing(struct thread *thread) {
    if (likely(thread->slot)) let_go_of_ring(thread);
    barrier();
    thread->busy = false;
}

ALWAYS_INLINE void put(struct thread *thread, u64 word) {
    thread->ring[thread->head++ & (thread->ring_words - 1)] = word;
}

/* `words` counts what follows the header. False if the recorder is gone or stalled. */
ALWAYS_INLINE bool begin_record(struct thread *thread, enum record_kind kind, u64 words) {
    store(thread->slot->begun, true);
    if (!likely(thread->head + words < thread->room_until) && !wallprof_await_room(thread, words + 1)) return false;
    /* Whoever sees this record must also see all that was published before any lower number was drawn. */
    u64 sequence = __atomic_fetch_add(&thread->program->sequence, 1, __ATOMIC_ACQ_REL);
    thread->ticket = (u64)(u32)sequence + 1;
    put(thread, kind | (words + 1) << RECORD_LENGTH_SHIFT |
                    (thread->head & RECORD_POSITION_MASK) << RECORD_POSITION_SHIFT | sequence << RECORD_SEQUENCE_SHIFT);
    return true;
}

/* The recorder sees a record whole or not at all, wherever the thread is killed. */
ALWAYS_INLINE void end_record(struct thread *thread) { publish_head(thread), store(thread->slot->begun, false); }
