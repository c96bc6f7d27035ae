/* Logs what the allocator's hooks see. */
#pragma once
#include "sampled_blocks.h"

INTERNAL bool wallprof_takes_sample(struct thread *thread, u64 size);

ALWAYS_INLINE void *log_allocation(void *block, size_t size, const struct caller *caller) {
    struct thread *thread = &wallprof_thread;
    if (!block || !wallprof_connection.heap || thread->in_allocator) return block;
    if (wallprof_python_is_due) wallprof_await_python(caller);
    thread->last_allocation = ~(u64)block;
    bool is_sampling = wallprof_connection.heap > 1;
    u64 weight = size ? size : 1;
    if (is_sampling && (thread->until_sample -= weight) >= 0 && thread->epoch == *wallprof_connection.epoch)
        return block;
    if (!begin_writing()) return block;
    if (!is_sampling || wallprof_takes_sample(thread, weight)) {
        if (is_sampling) remember_sampled((u64)block);
        wallprof_log_allocation(thread, (u64)block, size, caller);
    }
    end_writing(thread);
    return block;
}

ALWAYS_INLINE void log_address(enum record_kind kind, void *block) {
    struct thread *thread = begin_writing();
    if (!thread) return;
    if (thread->last_allocation == ~(u64)block && (kind == FREED || kind == MOVED))
        kind = kind == FREED ? FREED_TEMPORARY : MOVED_TEMPORARY;
    if (begin_record(thread, kind, 1)) put(thread, (u64)block), end_record(thread);
    end_writing(thread);
}

/* Logs a free or the start of a move. Call it before the real function: afterwards another thread could get the same
 * address, and log that first. Returns whether the recorder may know the block. */
ALWAYS_INLINE bool log_release(enum record_kind kind, void *block) {
    if (!block || !wallprof_connection.heap || wallprof_thread.in_allocator) return false;
    if (wallprof_connection.heap > 1 && !forget_sampled((u64)block)) return false;
    log_address(kind, block);
    return true;
}

/* Follows a `log_release(MOVING, block)` that returned true. */
ALWAYS_INLINE void log_end_of_move(void *block, bool was_freed) {
    if (!was_freed && wallprof_connection.heap > 1) remember_sampled((u64)block);
    log_address(was_freed ? MOVED : KEPT, block);
}
