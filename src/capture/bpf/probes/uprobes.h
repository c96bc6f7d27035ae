/* Calls and allocations, seen from breakpoints in the target. Unlike the others, these probes can be preempted. */
#pragma once
#include "stacks.h"

/* The serial of each process's program, by pid. The upper half of a probe's cookie must match it, since an ended
 * program's probes take a while to go. */
MAP(probed_programs, MAP_HASH, u32, u32, 1, 0);
/* The threads that have been sent HOLD_SIGNAL. */
MAP(held_threads, MAP_HASH, u32, u32, 1024, 0);
MAP(edges, MAP_HASH, struct edge, u64, 1, 0);
MAP(probe_losses, MAP_ARRAY, u32, u64, LOSS_COUNT, MAP_MMAPABLE);
MAP(busy_areas, MAP_PER_CPU_ARRAY, u32, u64, PROBE_SLOTS, 0);

INLINE void count_loss(enum loss loss) {
    u64 *count = entry_at(&probe_losses, loss);
    if (count) __sync_fetch_and_add(count, 1);
}

INLINE struct task *probed_target(u64 cookie) {
    struct task *target = find_target(current_task());
    if (!target) return NULL;
    u32 pid = target->pid, *program = map_lookup(&probed_programs, &pid);
    return program && *program == cookie >> 32 ? target : NULL;
}

INLINE struct probed_thread *probed_thread(struct task *target) {
    u64 owner = target->owner;
    struct probed_thread *thread = map_lookup(&probed_threads, &owner), fresh = {};
    if (thread) return thread;
    map_update(&probed_threads, &owner, &fresh, ONLY_IF_NEW);
    return map_lookup(&probed_threads, &owner);
}

INLINE void count_call(struct task *target, struct pt_regs *registers) {
    struct edge edge = {target->owner, return_address_at_entry(registers), registers->ip};
    u64 *count = map_lookup(&edges, &edge), one = 1;
    if (count) {
        ++*count;
        return;
    }
    /* The recorder must meet the thread while it lives, to know what these addresses mean. */
    struct probed_thread *thread = probed_thread(target);
    if (thread && !thread->has_joined) {
        struct report report = {.owner = edge.owner, .what = JOINED};
        fill_head(&report.head, target, REPORT, now(), STACK_NONE);
        thread->has_joined = ring_output(&news, &report, sizeof(report), RING_NO_WAKEUP) == 0;
    }
    if (!thread || !thread->has_joined || map_update(&edges, &edge, &one, ONLY_IF_NEW)) count_loss(LOST_CALL);
}

/* The loader has changed the list of libraries. The recorder traces the thread, so a signal stops it. */
INLINE void hold(struct task *target) {
    u32 tid = target->tid;
    bool is_blocked = current_task()->blocked.sig[0] >> (HOLD_SIGNAL - 1) & 1;
    if (is_blocked || map_update(&held_threads, &tid, &tid, 0) || signal_thread(HOLD_SIGNAL)) count_loss(LOST_HOLD);
}

VERIFIED_ONCE int report_block(struct task *target, u32 what, u64 address, u64 size, u32 stack) {
    if (!target) return 0;
    struct report report = {.owner = target->owner, .address = address, .bytes = size, .what = what, .count = 1};
    /* It was taken with a chance of size / mean, so it stands for mean / size blocks, rounded at random. */
    if ((what == ALLOCATED || what == COLLECTABLE) && size < sampled_bytes) {
        u32 weighed = size ?: 1;
        report.count = (sampled_bytes + random_word() % weighed) / weighed, report.bytes = size ? sampled_bytes : 0;
    }
    fill_head(&report.head, target, REPORT, now(), stack);
    if (!send(target, &report, sizeof(report))) count_loss(LOST_BLOCK);
    return 0;
}

INLINE void enter_allocator(struct task *target, struct pt_regs *registers, u32 role) {
    struct probed_thread *thread = probed_thread(target);
    if (!thread) return count_loss(LOST_BLOCK);
    u64 sp = registers->sp, arguments[3];
    copy_function_arguments(arguments, registers);
    /* A call from the allocator to itself is part of the outer call. */
    if (thread->role && sp <= thread->sp) return;
    if (role == FREE) {
        if (arguments[0])
            report_block(target, arguments[0] == thread->last_block ? FREED_TEMPORARY : FREED, arguments[0], 0,
                         STACK_NONE);
        thread->role = 0;
        return;
    }
    thread->entry = registers->ip, thread->sp = sp, thread->return_address = return_address_at_entry(registers);
    barrier();
    thread->role = role;
    thread->pointer = arguments[0];
    thread->size = role == MALLOC           ? arguments[0]
                   : role == CALLOC         ? arguments[0] * arguments[1]
                   : role == POSIX_MEMALIGN ? arguments[2]
                                            : arguments[1];
    if (role == REALLOC && arguments[0]) report_block(target, MOVING, arguments[0], 0, STACK_NONE);
}

SECTION("uprobe") int wallprof_called(struct pt_regs *context) {
    u64 cookie = attach_cookie(context);
    struct task *target = probed_target(cookie);
    if (!target) return 0;
    struct pt_regs *registers = user_registers(current_task());
    if (cookie & AT_STACK_CHECK && fails_stack_check(registers)) return 0;
    if (cookie & COUNTED) count_call(target, registers);
    if (cookie & HOLDS) hold(target);
    if (cookie & ROLE_MASK) enter_allocator(target, registers, cookie & ROLE_MASK);
    return 0;
}

/* Claims a scratch area, since a probe that preempts us needs another. Returns PROBE_SLOTS if none is free. */
VERIFIED_ONCE int claim_area(void) {
#pragma nounroll
    for (u32 index = 0; index < PROBE_SLOTS; index++) {
        u64 *busy = entry_at(&busy_areas, index);
        if (busy && !__sync_lock_test_and_set(busy, 1)) return index;
    }
    return PROBE_SLOTS;
}

INLINE u32 take_probed_stack(struct task *target) {
    u32 index = claim_area();
    u64 *busy = entry_at(&busy_areas, index);
    u32 stack =
        busy ? take_stack(target, user_registers(current_task()), SLOT_FIRST_PROBE + index, true) : STACK_DROPPED;
    if (busy) *busy = 0;
    return stack;
}

INLINE bool is_sampled(u64 size) {
    return size >= sampled_bytes || (random_word() * sampled_bytes) >> 32 < (size ?: 1);
}

INLINE int enter_go_runtime(struct task *target, u32 cookie);

/* It also serves the entries of Go's runtime, so that the verifier need not check the taking of stacks once more. */
SECTION("uretprobe") int wallprof_allocated(struct pt_regs *context) {
    u64 cookie = attach_cookie(context);
    struct task *target = probed_target(cookie);
    if (!target) return 0;
    if ((u32)cookie) return enter_go_runtime(target, cookie);
    u64 owner = target->owner;
    struct probed_thread *thread = map_lookup(&probed_threads, &owner);
    if (!thread || !thread->role || context->sp < thread->sp + PUSHED_BY_CALL) return 0;
    u64 block = function_result(context), role = thread->role;
    thread->role = 0;
    if (role == POSIX_MEMALIGN && ((u32)block || read_user(&block, pointer_size(), thread->pointer))) return 0;
    if (role == REALLOC && thread->pointer)
        report_block(target, block || !thread->size ? MOVED : KEPT, 0, 0, STACK_NONE);
    if (!block) return 0;
    thread->last_block = block;
    if (!is_sampled(thread->size)) return 0;
    u32 stack = take_probed_stack(target);
    report_block(target, ALLOCATED, block, thread->size, stack);
    return 0;
}
