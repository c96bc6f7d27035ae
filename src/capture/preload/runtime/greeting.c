/* Gives each thread a slot, and a ring whenever it has something to write.
 *
 * A new thread greets the recorder and goes on, if the recorder can tell from its id and the kernel's events who it
 * was. Otherwise it waits, while the recorder looks for it among the live threads. */
#include "client.h"

extern HIDDEN char __start_wallprof_text[], __stop_wallprof_text[];

OWN static void raise_to(u64 *word, u64 value) {
    for (u64 seen; (seen = load(*word)) < value;) replace(word, seen, value);
}

/* Returns SLOTS if none is free. */
OWN static u64 claim_slot(struct shared *shared) {
    for (u64 *bits = shared->claimed; bits < shared->claimed + SLOTS / 64; bits++)
        for (u64 seen; ~(seen = load(*bits));) {
            u64 bit = __builtin_ctzl(~seen), index = (bits - shared->claimed) * 64 + bit;
            if (!replace(bits, seen, seen | 1ul << bit) || !replace(&shared->slots[index].state, FREE, CLAIMED))
                continue;
            raise_to(&shared->header.slots_used, index + 1);
            return index;
        }
    return SLOTS;
}

/* How a thread that is now `tid` came to be, as a flag. Zero if that id may mean nothing to the recorder. */
OWN static u64 find_origin(struct thread *thread, u64 tid) {
    struct connection *connection = &wallprof_connection;
    if (!thread->is_founder) return connection->shares_ids ? IN_PROGRAM : 0;
    /* The recorder tells the programs of one process apart by where each has mapped the preloaded library. */
    if (connection->is_connecting) return connection->shares_ids ? AFTER_EXEC : 0;
    /* A child of the raw `clone` call still has its parent's id here, and the first process of a namespace has 1. */
    connection->child_shares_ids &= connection->epoch[CAME_FROM_FORK] && thread->tid && tid != thread->tid && tid != 1;
    connection->shares_ids = connection->child_shares_ids;
    return connection->shares_ids ? AFTER_FORK : 0;
}

/* For a new thread, or the one thread of a forked child, whose slot is still its parent's. While the recorder is
 * stalled, the thread's epoch stays zero, so that it comes here again. */
void wallprof_greet(struct thread *thread) {
    struct connection *connection = &wallprof_connection;
    struct shared *shared = connection->shared;
    thread->epoch = 0, thread->slot = NULL, thread->ring = NULL;
    if (recorder_is_stalled()) return;
    u64 index = recorder_lives() ? claim_slot(shared) : SLOTS;
    if (index == SLOTS) {
        /* The thread stays without a slot. A program that has no founder yet tries again. */
        thread->epoch = load(*connection->epoch);
        return;
    }
    u64 next_epoch = __atomic_add_fetch(&connection->last_epoch, 1, __ATOMIC_RELAXED) * SLOTS + index;
    thread->is_founder = replace(connection->epoch, 0, next_epoch);
    u64 epoch = load(*connection->epoch), tid = wallprof_own_tid(), origin = find_origin(thread, tid);
    if (!thread->stack_top) wallprof_find_stack(thread);

    struct slot *slot = &shared->slots[index];
    thread->tid = slot->tid = tid;
    slot->flags = connection->flags | origin, slot->founder = epoch % SLOTS;
    slot->code_start = (u64)__start_wallprof_text, slot->code_end = (u64)__stop_wallprof_text;
    slot->cookie_address = (u64)&thread->cookie;
    u64 number = __atomic_add_fetch(&shared->header.greetings, 1, __ATOMIC_RELEASE);
    thread->cookie = slot->cookie = number * SLOTS + index;
    store(slot->state, GREETING);

    thread->is_new = true, thread->must_wait = !origin || (origin == AFTER_EXEC && !connection->is_known);
    thread->program = &shared->programs[epoch % SLOTS];
    thread->edges = connection->counts_calls && index < EDGE_TABLES ? shared->edges[index] : NULL;
    thread->holder = index + 1, thread->random = 0;
    thread->slot = slot, thread->epoch = epoch;
}

/* Fails if another thread holds the ring, or if `wants_room` and it is over half full. */
OWN static bool try_ring(struct thread *thread, u64 index, bool wants_room) {
    struct shared *shared = wallprof_connection.shared;
    struct ring_ends *ends = &shared->ring_ends[index];
    u64 lease = load(ends->lease), head = lease >> HEAD_SHIFT;
    u64 words = index < LARGE_RINGS ? LARGE_RING_WORDS : SMALL_RING_WORDS;
    raise_to(&shared->header.rings_used, index + 1);
    if (lease != head << HEAD_SHIFT || (wants_room && head - load(ends->tail) > words / 2)) return false;
    store(thread->slot->ring, index);
    if (!replace(&ends->lease, lease, lease | thread->holder)) return false;
    store(shared->writers[index], thread->holder);
    thread->ring = index < LARGE_RINGS ? shared->large_rings[index] : shared->small_rings[index - LARGE_RINGS];
    thread->ends = ends, thread->ring_words = words, thread->head = head;
    thread->frames = wallprof_connection.frames + index * DEEPEST_WALK;
    thread->room_until = thread->frame_count = 0, thread->frames_layout = -1;
    return true;
}

/* Takes the first ring that no live thread has, since the first are the largest. Failing that, it goes on where another
 * thread has paused. That needs nothing of the recorder, which gets little CPU beside thousands of busy threads. */
OWN static bool find_ring(struct thread *thread) {
    struct shared *shared = wallprof_connection.shared;
    for (u64 index = 0; index < RINGS; index++)
        if (!load(shared->writers[index]) && try_ring(thread, index, true)) return true;
    u64 first = __atomic_fetch_add(&shared->header.takeovers, 1, __ATOMIC_RELAXED);
    for (u64 step = 0; step < 2 * RINGS; step++)
        if (try_ring(thread, (first + step) % RINGS, step < RINGS)) return true;
    return false;
}

OWN static void log_beginning(struct thread *thread) {
    const struct file *files = wallprof_connection.files;
    u64 count = thread->is_founder ? load(wallprof_connection.file_count) : 0;
    if (!begin_record(thread, BEGAN, count * sizeof(struct file) / sizeof(u64))) return;
    for (const struct file *file = files; file < files + count; file++)
        put(thread, file->start), put(thread, file->end), put(thread, file->key);
    end_record(thread);
}

/* It lets go of its ring meanwhile. If it were killed before the recorder has found it, nobody could free that. */
OWN static bool await_answer_without_ring(struct thread *thread) {
    u64 *ring = thread->ring;
    let_go_of_ring(thread);
    thread->ring = NULL, thread->must_wait = false;
    wallprof_await_answer(thread);
    thread->ring = ring;
    return thread->slot && (hold_ring(thread) || wallprof_take_ring(thread));
}

/* The recorder learns of a greeting through this. Returns whether the thread now holds a ring. */
bool wallprof_take_ring(struct thread *thread) {
    thread->ring = NULL;
    if (load(thread->slot->state) == REFUSED) return thread->slot = NULL, false;
    for (;;) {
        u64 idle_rounds = load(wallprof_connection.shared->header.idle_rounds);
        if (find_ring(thread)) break;
        if (!wallprof_await_idle_ring(thread, idle_rounds)) return false;
    }
    if (!begin_record(thread, TAKEN, 1)) {
        if (thread->slot) let_go_of_ring(thread);
        return thread->ring = NULL, false;
    }
    put(thread, thread->holder - 1), end_record(thread);
    if (thread->is_new) thread->is_new = false, log_beginning(thread);
    return thread->slot && (!thread->must_wait || await_answer_without_ring(thread));
}
