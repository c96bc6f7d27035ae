/* Context switches. Each record is a whole interval, so a lost one can be added to a total and spoils no other. */
#pragma once
#include "faults.h"
#include "syscalls.h"
#include "timers.h"

#define CHAIN_BYTES (127 * 8)
#define KERNEL_COPY_BYTES 4096

INLINE void add_slice_to_total(struct task *target, u64 time) {
    struct total total = {.amount = time - target->since, .last = time};
    add_to_total(target, TOTAL_CPU, &total);
}

/* Reports the thread's CPU time up to `time`, where its next slice begins. */
INLINE void send_slice(struct task *target, u64 time) {
    struct ran ran = {.since = target->since};
    fill_head(&ran.head, target, RAN, time,
              records_syscalls && target->in_syscall ? target->syscall_stack : STACK_NONE);
    if (!(mode & PAUSED) && !send(target, &ran, sizeof(ran))) add_slice_to_total(target, time);
    target->since = time;
}

/* Smaller differences between a slice and the scheduler's count are noise: the two clocks are not read at once. */
#define LEAST_WITHHELD 20000

/* Ends the slice at `time`, and books the last `withheld` of it as time on the run queue. */
VERIFIED_ONCE int send_withheld(struct task *target, u64 time, u64 withheld) {
    if (!target) return 0;
    send_slice(target, time - withheld);
    struct arrive record = {.since = time - withheld, .woken = time - withheld, .flags = ARRIVE_PREEMPTED};
    fill_head(&record.head, target, ARRIVE, time, STACK_NONE);
    struct total total = {.extra = withheld, .last = time};
    if (wants_waits() && !send(target, &record, sizeof(record))) add_to_total(target, TOTAL_PREEMPTED, &total);
    target->since = time;
    return 0;
}

/* Books as time on the run queue what a hypervisor stole from the slice. The scheduler does not count that as CPU time,
 * and neither does rusage. */
INLINE void settle_runtime(struct task_struct *task, struct task *target, u64 time) {
    u64 runtime = task->se.sum_exec_runtime, slice = time - target->since;
    s64 withheld = slice - (runtime - target->runtime);
    target->runtime = runtime;
    if (withheld > LEAST_WITHHELD && (s64)slice > 0)
        send_withheld(target, time, (u64)withheld < slice ? withheld : slice);
}

/* Puts into a record that has its `syscall` which file or lock the thread waits for. `faulted` is the address of a
 * page fault's file, or zero. Only the current thread's memory can be read. */
INLINE void add_awaited(struct leave *record, struct task *target, struct task_struct *task, u64 faulted, u32 slot) {
    struct plan *plan = record->syscall == NO_SYSCALL ? NULL : plan_for(record->syscall);
    struct pt_regs *registers = user_registers(task);
    u64 first = first_argument(registers, record->syscall), second = second_argument(registers, record->syscall);
    record->lock = without_tag(first), record->lock_operation = second, record->lock_value = third_argument(registers);
    if (plan && plan->flags & PLAN_WAITS_ON_SEMAPHORE) {
        /* A `sembuf` begins with the number, in 16 bits. */
        record->lock_value = 0;
        if (slot != SLOT_WAIT || read_user(&record->lock_value, sizeof(u16), second)) record->lock_value = -1;
    } else if (faulted || (plan && plan->flags & PLAN_WAITS_ON_DESCRIPTOR)) {
        record->file = file_key(target, task, faulted, first, slot);
    }
}

/* Where the kernel's unwinder costs more than all the rest of a switch, its results are remembered too. */
INLINE u32 recognise_kernel_stack(u64 base, u32 syscall, u32 flags) {
    struct stack_key key = {.ip = (u64)flags << 32 | syscall, .base = base};
    return REMEMBERS_KERNEL_STACKS ? recognise(&key, entry_at(&areas, SLOT_WAIT)) : 0;
}

/* The thread leaves its CPU. Reports its slice, with the stacks and the file of the wait that begins. */
INLINE void leave(u64 *context, struct task_struct *task, struct task *target, u64 time, bool preempted) {
    if (!wants_waits()) {
        send_slice(target, time);
        target->phase = preempted ? PREEMPTED : BLOCKED;
        target->switched = !(mode & PAUSED), target->syscall_switches++;
        return;
    }
    struct pt_regs *registers = user_registers(task);
    u32 syscall = syscall_in(task, registers);
    u32 flags = preempted ? LEAVE_PREEMPTED : task->__state & TASK_STOPPED_OR_TRACED ? LEAVE_STOPPED : 0;
    u32 stack = take_stack(target, registers, SLOT_WAIT, !preempted || syscall != NO_SYSCALL);
    /* The context lies on the kernel stack. Through memory, the verifier forgets that it is a pointer. */
    volatile u64 *laundered = entry_at(&areas, SLOT_WAIT);
    if (!laundered) return;
    *laundered = (u64)context;
    u64 base = *laundered;
    u32 known_chain = recognise_kernel_stack(base, syscall, flags);
    u64 faulted = !flags && syscall == NO_SYSCALL ? faulted_file(base) : 0;

    struct leave *record = (void *)laundered;
    *record = (struct leave){.since = target->since, .syscall = syscall, .flags = flags, .known_chain = known_chain};
    if (!preempted) add_awaited(record, target, task, faulted, SLOT_WAIT);
    record->syscall_start = records_syscalls && target->in_syscall ? target->syscall_start : 0;
    fill_head(&record->head, target, LEAVE, time, stack);
    u64 size = sizeof(*record);
    if (!known_chain && !has_room_for_stack(&bulk, CHAIN_BYTES)) {
        record->flags |= LEAVE_NO_ROOM;
    } else if (!known_chain) {
        u64 chain_bytes = kernel_chain(context, record + 1, CHAIN_BYTES, 0), copy_bytes = (u64)registers;
        opaque(chain_bytes);
        if (chain_bytes <= CHAIN_BYTES) {
            record->chain_bytes = chain_bytes, size += chain_bytes;
            volatile u64 *copy = (void *)record + size;
            *copy = copy_bytes;
            copy_bytes = *copy - base;
            if (REMEMBERS_KERNEL_STACKS && copy_bytes <= KERNEL_COPY_BYTES &&
                !read_kernel((void *)copy, copy_bytes, base))
                size += copy_bytes;
        }
    }
    if (!send(target, record, size)) add_slice_to_total(target, time);
    target->since = time, target->phase = preempted ? PREEMPTED : BLOCKED;
    target->switched = true, target->syscall_switches++;
}

/* The thread gets a CPU. Reports the wait that ends, with the time of its wake-up kept inside that wait. */
INLINE void arrive(struct task *target, u64 time) {
    /* A thread can fall asleep while it is being adopted as a running one. */
    bool was_blocked = target->phase == BLOCKED || (target->phase == RUNNING && target->waker != BY_NOBODY);
    bool was_woken = was_blocked && target->waker != BY_NOBODY;
    u64 since = target->since < time ? target->since : time, woken = target->woken;
    woken = !was_blocked || (was_woken && woken < since) ? since : was_woken && woken < time ? woken : time;
    struct arrive record = {.since = since, .woken = woken, .waker = was_woken ? target->waker : BY_NOBODY};
    record.flags = target->switched | (target->phase == STARTING ? ARRIVE_NEW : was_blocked ? 0 : ARRIVE_PREEMPTED);
    fill_head(&record.head, target, ARRIVE, time, STACK_NONE);
    if (wants_waits() && !send(target, &record, sizeof(record))) {
        struct total total = {target->switched, 0, woken - since, time - woken, time};
        add_to_total(target, record.flags & ARRIVE_PREEMPTED ? TOTAL_PREEMPTED : TOTAL_BLOCKED, &total);
    }
    target->since = time, target->phase = RUNNING, target->waker = BY_NOBODY, target->switched = false;
}

/* Some kernels do not report every switch. For a thread that we find running, the scheduler's count says since when. */
VERIFIED_ONCE int arrive_unseen(struct task *target, u64 time) {
    if (!target) return 0;
    u64 ran = current_task()->se.sum_exec_runtime - target->runtime, away = time - target->since;
    if ((s64)away > 0) arrive(target, time - (ran < away ? ran : away));
    return 0;
}

/* Tells of a thread's end, and takes it out of the table. */
INLINE void bury(struct task_struct *task, struct task *target) {
    /* A main thread whose id went to another thread's `exec` has been succeeded already. */
    if (target->phase != DORMANT && task->pid == target->kernel_tid) {
        struct death death = {.status = task->exit_code};
        fill_head(&death.head, target, DEATH, now(), task->signal->maxrss);
        /* The recorder hears of its own child's end as a parent. A wake-up for each process would slow a build. */
        bool is_urgent = attaches || has_uprobes || unread_bytes(&news) >= wake_after_bytes;
        send_news(&death, sizeof(death), is_urgent ? RING_WAKEUP : RING_NO_WAKEUP);
    }
    u64 key = (u64)task;
    map_delete(&tasks, &key);
}

/* A thread's last switch comes after it has freed its memory, which can be much of its CPU time. */
INLINE void die(struct task_struct *task, struct task *target, u64 time) {
    if (target->phase != DORMANT) {
        if (records_syscalls && target->in_syscall) end_syscall(target, 0, true, SLOT_WAIT);
        send_slice(target, time);
    }
    bury(task, target);
}

SECTION("raw_tp/sched_switch") int wallprof_switch(u64 *arguments) {
    struct task_struct *task = current_task();
    if (scope != SCOPE_TREE) reconcile(arguments[2], STARTING), reconcile(current_task_address(), RUNNING);
    struct task *arriving = find_target((void *)arguments[2]);
    u64 time = arriving ? now() : 0;
    if (arriving) need_timer(time);
    if (arriving && arriving->phase != DORMANT) arrive(arriving, time);
    struct task *leaving = find_target(task);
    if (!leaving) return 0;
    if (!time) time = now();
    if (leaving->phase != RUNNING && leaving->phase != DORMANT) {
        /* A waker that came after it began to run is for the wait that begins now. */
        u8 waker = leaving->waker;
        arrive_unseen(leaving, time);
        leaving->waker = waker;
    }
    /* A waker on another CPU can come before the switch, but not before the slice. */
    if (leaving->woken < leaving->since) leaving->waker = BY_NOBODY;
    if (leaving->phase == RUNNING) settle_runtime(task, leaving, time);
    u32 state = task->__state;
    if (state & TASK_DEAD) die(task, leaving, time);
    else if (leaving->phase != DORMANT) leave(arguments, task, leaving, time, (u8)arguments[0] || !state);
    return 0;
}
