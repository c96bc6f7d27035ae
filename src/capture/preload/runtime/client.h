/* A thread's connection to the recorder. Once the shared memory is mapped, none of this makes a system call. */
#pragma once
#include "x86_64.h"

/* All our code is in one section, so that the recorder can leave it out of stacks even in a static program. */
#define OWN __attribute__((section("wallprof_text")))
#define INTERNAL OWN __attribute__((visibility("hidden")))
#define HIDDEN __attribute__((visibility("hidden")))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define load(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define store(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define barrier() __asm__ volatile("" ::: "memory")

#define DEEPEST_WALK 1024

/* `bp` is zero unless the frame's top was found from it. */
struct frame { u64 sp, return_address, bp, rule; };

/* Whatever decides where we read or write is kept here, and not in memory that the program might scribble on. */
struct thread {
    u64 epoch;
    /* NULL if the thread is not recorded. */
    struct slot *slot;
    struct program *program;
    struct arc *arcs;
    u64 *ring, ring_words, head, room_until;
    /* Its own stack, or zeroes if that is unknown. */
    u64 stack_bottom, stack_top;
    /* Its last stack, outermost first. */
    struct frame *frames;
    u64 frame_count, frames_layout;
    u64 cookie, last_allocation, random;
    int64_t until_sample;
    /* It is writing a record, so a signal handler must not. */
    bool busy;
    /* It is inside the real allocator, whose own allocations are not the program's. */
    bool in_allocator;
};

struct connection {
    struct shared *shared;
    /* In memory that the kernel zeroes in a forked child. */
    u64 *epoch;
    u64 last_epoch, recorder, heap, flags;
    struct frame *frames;
    u64 main_stack_size;
    u64 library_inode;
    int descriptor, recorder_pid;
    bool counts_calls, has_tried;
};

extern HIDDEN struct connection wallprof_connection;
extern HIDDEN __thread struct thread wallprof_thread __attribute__((tls_model("initial-exec")));

INTERNAL void wallprof_connect(void);
INTERNAL void wallprof_greet(struct thread *thread);
INTERNAL bool wallprof_await_room(struct thread *thread, u64 words);
INTERNAL void wallprof_await_handling(struct thread *thread);
INTERNAL void wallprof_count_lost(void);
INTERNAL void wallprof_log_allocation(struct thread *thread, u64 address, u64 size, const struct caller *caller);
/* Defined with the allocator's hooks, which a static program may lack. Returns whether they are in effect. */
INTERNAL bool wallprof_hooks_heap(void) __attribute__((weak));

/* The calling thread, marked busy, if it is recorded. */
ALWAYS_INLINE struct thread *begin_writing(void) {
    struct thread *thread = &wallprof_thread;
    if (!wallprof_connection.shared) return NULL;
    if (thread->busy) return wallprof_count_lost(), NULL;
    thread->busy = true;
    barrier();
    if (!likely(thread->epoch == *wallprof_connection.epoch && thread->epoch)) wallprof_greet(thread);
    if (likely(thread->slot)) return thread;
    thread->busy = false;
    return wallprof_count_lost(), NULL;
}

ALWAYS_INLINE void end_writing(struct thread *thread) {
    barrier();
    thread->busy = false;
}

ALWAYS_INLINE void put(struct thread *thread, u64 word) {
    thread->ring[thread->head++ & (thread->ring_words - 1)] = word;
}

/* `words` counts what follows the header. False if the recorder is gone. */
ALWAYS_INLINE bool begin_record(struct thread *thread, enum record_kind kind, u64 words) {
    store(thread->slot->begun, thread->head + 1);
    if (!likely(thread->head + words < thread->room_until) && !wallprof_await_room(thread, words + 1)) return false;
    u64 sequence = __atomic_fetch_add(&thread->program->sequence, 1, __ATOMIC_RELAXED);
    put(thread, kind | (words + 1) << 4 | (thread->head & 1023) << 22 | sequence << 32);
    return true;
}

/* The recorder sees a record whole or not at all, wherever the thread is killed. */
ALWAYS_INLINE void end_record(struct thread *thread) { store(thread->slot->head, thread->head); }
