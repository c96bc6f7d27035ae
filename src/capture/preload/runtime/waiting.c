/* Waits for the recorder: for it to answer a greeting, to make room in a ring, or to handle a record.
 *
 * A sandbox may kill for any system call, and only the kernel knows whether the thread is in one by now. So a wait
 * spins until the recorder's watchdog (../watchdog.rs) has looked, and sleeps only if that allows it. The watchdog
 * also keeps the time, since a strict sandbox forbids even reading the processor's clock. */
#include "kernel.h"

/* The longest sleep, the most that one step of the clock counts for, and the time of one spin, in nanoseconds. */
#define NAP 200000000
#define LARGEST_CLOCK_STEP (2 * NAP)
#define ROUGH_SPIN_TIME 500

/* A recorder that made this many rounds during a wait is not stalled, but has forgotten the thread. */
#define MANY_ROUNDS 1000

/* The kernel maps an aligned run of this many bytes when a shared page is first read, but one page when it is written.
 */
#define MAPPED_AT_ONCE (64 << 10)

/* The recorder knows this section, and shows it as [waiting for wallprof]. */
#define WAITING __attribute__((section("wallprof_wait"), noinline, noclone))

struct stopwatch {
    u64 last_clock, measured;
    /* Our own estimate of the time since the clock last moved, in case the watchdog has stopped too. */
    u64 unmeasured;
};

/* A large step of the clock means that we were stopped ourselves, which is not the recorder's fault. */
ALWAYS_INLINE bool is_time_up(struct stopwatch *watch, u64 clock, u64 estimate) {
    u64 step = clock - watch->last_clock;
    watch->measured += step < LARGEST_CLOCK_STEP ? step : LARGEST_CLOCK_STEP;
    watch->unmeasured = step ? 0 : watch->unmeasured + estimate;
    watch->last_clock = clock;
    return watch->measured + watch->unmeasured >= LONGEST_WAIT;
}

/* The watchdog allows one sleep for each number, since another thread can put this one in a sandbox meanwhile. */
ALWAYS_INLINE u64 ask_to_sleep(struct slot *slot) {
    u64 number = __atomic_add_fetch(&wallprof_connection.shared->header.waits, 1, __ATOMIC_RELAXED) << 1 | 1;
    store(slot->wait, number);
    return number;
}

ALWAYS_INLINE bool is_wanted(struct slot *slot) { return recorder_lives() && load(slot->state) != REFUSED; }

/* Waits until a word of the shared memory no longer has that value. */
WAITING static enum outcome await_change(struct thread *thread, const u64 *word, u64 value, bool may_sleep) {
    struct slot *slot = thread->slot;
    struct header *header = &wallprof_connection.shared->header;
    if (!is_wanted(slot)) return ABANDONED;
    if (recorder_is_stalled()) return STALLED;
    u64 wait = ask_to_sleep(slot), first_round = load(header->rounds);
    struct stopwatch watch = {.last_clock = load(header->clock)};
    bool is_forgotten = false;
    while (load(*word) == value && is_wanted(slot) && !recorder_is_stalled()) {
        /* We publish our head again, in case the program has written over it. */
        if (thread->ring) publish_head(thread);
        bool slept_long = false;
        if (may_sleep && load(slot->may_sleep_in) == wait) {
            store(slot->sleeps_on, word - (const u64 *)header);
            slept_long = sleep_on(word, value, NAP);
            wait = ask_to_sleep(slot);
        } else {
            for (int spins = 0; spins < 32; spins++) relax();
        }
        if (!is_time_up(&watch, load(header->clock), slept_long ? NAP : ROUGH_SPIN_TIME)) continue;
        is_forgotten = load(header->rounds) - first_round >= MANY_ROUNDS;
        if (!is_forgotten) store(header->stalled_round, load(header->rounds));
        break;
    }
    store(slot->wait, 0), store(slot->sleeps_on, 0);
    __atomic_fetch_add(&header->waited, watch.measured + watch.unmeasured, __ATOMIC_RELAXED);
    return load(*word) != value ? ANSWERED : is_forgotten || !is_wanted(slot) ? ABANDONED : STALLED;
}

/* Nobody will ever read the thread's ring. */
OWN static void leave(struct thread *thread) {
    if (thread->ring) let_go_of_ring(thread);
    thread->slot = NULL;
}

/* Counts the event as lost. After a stall the thread will try again. */
OWN static bool give_up(struct thread *thread, enum outcome outcome) {
    wallprof_count_lost();
    if (outcome == ABANDONED) leave(thread);
    return false;
}

/* `idle_rounds` is that of the header, from before the thread found all rings held. */
bool wallprof_await_idle_ring(struct thread *thread, u64 idle_rounds) {
    enum outcome outcome = await_change(thread, &wallprof_connection.shared->header.idle_rounds, idle_rounds, true);
    if (outcome == ABANDONED) leave(thread);
    return outcome == ANSWERED;
}

OWN static enum outcome await_ticket(struct thread *thread, bool may_sleep) {
    enum outcome outcome = ANSWERED;
    for (u64 handled;
         outcome == ANSWERED && (handled = load(thread->slot->handled)) != thread->ticket && handled != IGNORED;)
        outcome = await_change(thread, &thread->slot->handled, handled, may_sleep);
    return outcome;
}

/* After a stall the thread goes on, since the recorder may yet find out who it is. */
void wallprof_await_answer(struct thread *thread) {
    if (await_ticket(thread, true) == ABANDONED) leave(thread);
}

bool wallprof_await_handling(struct thread *thread, bool may_sleep) {
    enum outcome outcome = await_ticket(thread, may_sleep);
    return outcome == ANSWERED || give_up(thread, outcome);
}

/* Reads the ring at `position`, to save page faults. Returns the position up to which that has mapped it. */
ALWAYS_INLINE u64 map_ahead(struct thread *thread, u64 position) {
    const volatile u64 *word = &thread->ring[position & (thread->ring_words - 1)];
    (void)*word;
    return position + (MAPPED_AT_ONCE - (u64)word % MAPPED_AT_ONCE) / sizeof(u64);
}

bool wallprof_await_room(struct thread *thread, u64 words) {
    struct slot *slot = thread->slot;
    for (;;) {
        u64 tail = load(thread->ends->tail), end = tail + thread->ring_words;
        if (tail <= thread->head && thread->head + words <= end) {
            u64 mapped = map_ahead(thread, thread->head + words - 1);
            thread->room_until = mapped < end ? mapped : end;
            return true;
        }
        enum outcome outcome = await_change(thread, &thread->ends->tail, tail, true);
        if (outcome != ANSWERED) return store(slot->begun, 0), give_up(thread, outcome);
    }
}
