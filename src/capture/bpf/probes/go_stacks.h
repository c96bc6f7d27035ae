/* Finds what to copy of a thread that runs Go.
 *
 * Such a thread has a stack of its own, for the scheduler, C and the vDSO, and the stack of its goroutine. One chain of
 * calls can cross between the two, by way of a few words in the runtime's structs: a `g` for each stack, and an `m` for
 * the thread. Only the first fields of those are read, which hardly change between releases, and the pointers between
 * them are checked. So the probes need not be told of a program, and its first stack is whole too. */
#pragma once
#include "output.h"
#include OF_PROCESSOR(_go.h)

/* The runtime gives each thread a signal stack of this size, which rules out most other threads at no cost. */
#define GO_SIGNAL_STACK (32 << 10)
/* How many of a thread's local words may be the one that points to its `g`. Without C code, it is the first. */
#define GO_LOCAL_WORDS 256
#define NOT_GO 0xffff
#define GO_THREADS 4096
/* The offset in an `m` of the goroutine that it runs, from Go 1.25 on. Before, it is the next word. */
#define GO_CURRENT 184
/* Where no C library is used, any local words of a thread are in its `m`. */
#define GO_THREAD_BYTES 512
#define VDSO_FRAME_WORDS 64
#define LARGEST_GO_COPY (8 << 20)
#define MOST_GO_SPANS 4

/* The start of a `g`. `sp` and `pc` are where it goes on when it next runs. */
struct goroutine {
    u64 low, high, unused[4], thread, sp, pc;
};

/* It lies at the end of a scratch area, past the longest piece. */
struct go_scratch {
    /* The `g` of the thread's own stack, and that of its goroutine. */
    struct goroutine system, user;
    /* Their addresses, and that of the one which it runs as. `user_at` is zero if it has no goroutine. */
    u64 system_at, user_at, running_at;
    /* The address of the word that holds `user_at`. */
    u64 current;
    struct span spans[MOST_GO_SPANS];
};

/* Each entry is the low bits of an owner, and then 16 bits for the number of its local word, or NOT_GO. */
MAP(go_threads, MAP_ARRAY, u32, u64, GO_THREADS, 0);

INLINE bool may_run_go(struct task_struct *task) { return task->sas_ss_size == GO_SIGNAL_STACK; }

INLINE struct go_scratch *go_scratch_in(void *area) { return area + AREA_SIZE - sizeof(struct go_scratch); }

INLINE u64 thread_of(u64 goroutine) {
    return goroutine >= PAGE_SIZE ? user_word(goroutine + offsetof(struct goroutine, thread)) : 0;
}

INLINE bool is_on(struct goroutine *stack, u64 address) { return address - stack->low < stack->high - stack->low; }

/* An `m` starts with the `g` of its own stack, which points back to it. */
static long look_for_goroutine(u32 step, u64 *found) {
    u64 thread = thread_of(user_word(thread_local_word(current_task(), step)));
    if (thread < PAGE_SIZE || thread_of(user_word(thread)) != thread) return 0;
    *found = step;
    return 1;
}

INLINE u64 *go_thread_entry(u64 owner) {
    return entry_at(&go_threads, (owner * HASH_FACTOR >> HASH_SHIFT) % GO_THREADS);
}

/* The address of the `g` that the current thread runs as, or zero. */
VERIFIED_ONCE u64 running_goroutine(u64 owner) {
    u64 *entry = go_thread_entry(owner);
    if (!entry) return 0;
    u64 known = *(volatile u64 *)entry, number = known ^ owner << 16;
    /* It may still get local storage, so nothing is remembered. */
    if (MAY_LACK_LOCAL_GOROUTINE && !thread_pointer(current_task())) number = NOT_GO;
    if (number > NOT_GO) {
        number = NOT_GO;
        repeat(GO_LOCAL_WORDS, look_for_goroutine, &number, 0);
        *entry = owner << 16 | number;
    }
    if (number != NOT_GO) return user_word(thread_local_word(current_task(), number));
    return MAY_LACK_LOCAL_GOROUTINE ? goroutine_register(user_registers(current_task())) : 0;
}

/* Whether a C library made the current thread, for which `running_goroutine` has been called. */
INLINE bool is_thread_from_c(struct go_scratch *go, u64 owner) {
    if (!MAY_LACK_LOCAL_GOROUTINE) return thread_pointer(current_task()) - go->system.thread > GO_THREAD_BYTES;
    u64 *entry = go_thread_entry(owner);
    return entry && (*entry ^ owner << 16) < NOT_GO;
}

/* The top of the stack that the current thread is on, or zero if its `g` does not say. */
VERIFIED_ONCE u64 top_of_go_stack(u64 owner) {
    u64 running = running_goroutine(owner), sp = user_registers(current_task())->sp, bounds[2] = {};
    if (!running || read_user(bounds, sizeof(bounds), running)) return 0;
    return bounds[0] <= sp && sp < bounds[1] ? bounds[1] : 0;
}

struct frame_search {
    u64 from, to, low, lowest;
};

static long look_for_frame(u32 step, struct frame_search *search) {
    u64 address = search->from + 8ull * step;
    if (address >= search->to) return 1;
    u64 word = user_word(address);
    if (word >= search->low && word < search->lowest) search->lowest = word;
    return 0;
}

/* Where the goroutine's frames begin, while its thread is at `sp` on its own stack. A call of the vDSO saves no
 * context, but leaves a frame pointer, in its register or in the vDSO's frames. A stale word only makes the copy
 * longer. */
VERIFIED_ONCE u64 lowest_go_frame(struct go_scratch *go, u64 sp) {
    if (!go) return 0;
    struct frame_search search = {sp, go->system.sp, go->user.low, go->user.high};
    if (is_on(&go->user, go->user.sp)) search.lowest = go->user.sp;
    if (go->running_at == go->system_at) return search.lowest;
    u64 frame = frame_pointer(user_registers(current_task()));
    if (is_on(&go->user, frame)) return frame < search.lowest ? frame : search.lowest;
    repeat(VDSO_FRAME_WORDS, look_for_frame, &search, 0);
    return search.lowest;
}

INLINE struct span go_span(u64 start, u64 end) {
    return (struct span){start, end - start < LARGEST_GO_COPY ? end : start + LARGEST_GO_COPY};
}

/* Fills in all but the spans, and returns whether the current thread runs Go. */
VERIFIED_ONCE int read_go_thread(struct go_scratch *go, u64 owner) {
    if (!go) return false;
    go->running_at = running_goroutine(owner);
    u64 thread = thread_of(go->running_at);
    go->system_at = thread ? user_word(thread) : 0;
    if (!go->system_at || read_user(&go->system, sizeof(go->system), go->system_at)) return false;
    go->user_at = user_word(go->current = thread + GO_CURRENT);
    if (thread_of(go->user_at) != thread) go->user_at = user_word(go->current += 8);
    if (!go->user_at || read_user(&go->user, sizeof(go->user), go->user_at) || go->user.thread != thread)
        go->user_at = 0;
    return go->system.thread == thread;
}

/* `own` starts at the stack pointer, or at the one that a signal interrupted. This sets its end, fills in the other
 * spans, and returns their number, or -1 if it is on neither stack. `thread_top` is the top of the thread's own stack,
 * if a C library made that. */
INLINE int find_go_spans(struct go_scratch *go, struct span *own, u64 thread_top, u64 owner) {
    /* Of a stack that a C library made, the runtime knows only a part. */
    bool is_from_c = is_thread_from_c(go, owner);
    u64 system_top = is_from_c ? thread_top : go->system.high, sp = own->start;
    go->spans[0] = (struct span){go->user_at, go->user_at + sizeof(go->user) + REST_OF_GO_CONTEXT};
    if (go->user_at && is_on(&go->user, sp)) {
        *own = go_span(sp, go->user.high);
        /* When C calls Go, the thread's context points to a frame in which its former stack pointer is saved. */
        u64 start = go->system.sp;
        if (!is_from_c || system_top - start > LARGEST_GO_COPY) return 0;
        go->spans[1] = (struct span){start, system_top};
        return user_word(start + SAVED_GO_CONTEXT) - start + LARGEST_GO_COPY <= 2 * LARGEST_GO_COPY ? 2 : 0;
    }
    if (system_top - sp > LARGEST_GO_COPY) return -1;
    own->end = system_top;
    if (!go->user_at) return 0;
    u64 link = go->system_at + offsetof(struct goroutine, thread);
    go->spans[3] = (struct span){link, link + 8};
    go->spans[2] = (struct span){go->current, go->current + 8};
    u64 start = lowest_go_frame(go, sp);
    go->spans[1] = go_span(start, go->user.high);
    return start < go->user.high ? MOST_GO_SPANS : 0;
}
