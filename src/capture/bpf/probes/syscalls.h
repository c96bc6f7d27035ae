/* System calls: the stack and arguments on the way in, the result on the way out. */
#pragma once
#include "items.h"
#include "scope.h"
#include "stacks.h"

MAP(plans, MAP_ARRAY, u32, struct plan, 2 * PLANS_PER_ABI, MAP_MMAPABLE);

/* The last plan of each table serves for all higher numbers. */
INLINE struct plan *plan_for(u32 syscall) {
    u32 number = syscall % SYSCALL_COMPAT < PLANS_PER_ABI ? syscall % SYSCALL_COMPAT : PLANS_PER_ABI - 1;
    return entry_at(&plans, syscall & SYSCALL_COMPAT ? number + PLANS_PER_ABI : number);
}

MAP(held_syscalls, MAP_ARRAY, u32, struct held_syscall, HELD_SYSCALLS, MAP_MMAPABLE);

INLINE struct held_syscall *held_syscall_of(struct task *target) {
    return entry_at(&held_syscalls, target->kernel_tid % HELD_SYSCALLS);
}

/* The thread is in no recorded system call from now on. */
INLINE void forget_syscall(struct task *target) {
    struct held_syscall *held = target->in_syscall == IN_HELD_SYSCALL ? held_syscall_of(target) : NULL;
    target->in_syscall = NOT_IN_SYSCALL;
    if (held) __sync_val_compare_and_swap(&held->holder, target->kernel_tid, 0);
}

/* Reads a system call's arguments, and holds or sends them. Then it notes the start, so that the duration leaves out
 * our own work. Returns the thread's new `in_syscall`. */
INLINE u8 take_arguments(struct task *target, struct pt_regs *registers, struct plan *plan, u32 slot) {
    struct enter *enter = entry_at(&areas, slot);
    if (!enter) return IN_SYSCALL;
    struct items items = {
        .end = sizeof(*enter), .slot = slot, .pointer_size = target->syscall & SYSCALL_COMPAT ? 4 : 8};
    copy_arguments(items.values, registers, target->syscall);
    target->unread_items = add_items(&items, plan, plan->entry_reads, target);
    struct held_syscall *held = held_syscall_of(target);
    u64 size = items.end;
    /* `exec` can change the thread's id. */
    bool may_hold = !announces_syscalls && !(plan->flags & PLAN_REPLACES_PROGRAM);
    if (may_hold && held && size - sizeof(*enter) <= sizeof(held->items) &&
        !__sync_val_compare_and_swap(&held->holder, 0, target->kernel_tid)) {
        held->item_bytes = size - sizeof(*enter);
        __builtin_memcpy(held->arguments, items.values, sizeof(held->arguments));
        __builtin_memcpy(held->items, (u64 *)(enter + 1), sizeof(held->items));
        target->syscall_start = now();
        return IN_HELD_SYSCALL;
    }
    __builtin_memcpy(enter->arguments, items.values, sizeof(enter->arguments));
    fill_head(&enter->head, target, ENTER, target->syscall_start = now(), target->syscall);
    if (has_room_for_stack(&bulk, size)) send(target, enter, size);
    return IN_SYSCALL;
}

/* Notes the start of a system call, and takes its stack and its arguments. Returns false if it is not wanted. */
INLINE bool begin_syscall(struct task *target, u32 syscall, u32 slot) {
    struct plan *plan = plan_for(syscall);
    if (!plan || plan->flags & PLAN_SKIP) return false;
    target->syscall = syscall, target->syscall_switches = 0, target->unread_items = 0;
    struct pt_regs *registers = user_registers(current_task());
    /* The first `exec` of our own child has our stack, which is of no interest. No other `exec` may use a known stack:
     * that is looked up when the system call returns, by which time its meaning has changed. */
    bool is_ours = target->phase == DORMANT;
    target->syscall_stack =
        is_ours ? STACK_NONE : take_stack(target, registers, slot, !(plan->flags & PLAN_REPLACES_PROGRAM));
    u8 progress = IN_SYSCALL;
    if (plan->arguments) progress = take_arguments(target, registers, plan, slot);
    else target->syscall_start = now();
    barrier();
    target->in_syscall = progress;
    /* Our child wakes from DORMANT only now. Any earlier, and a sample would take our own stack. */
    if (is_ours) {
        target->since = target->syscall_start;
        barrier();
        target->phase = RUNNING;
    }
    return true;
}

#define EXECVE_PATH_READ 1

/* What `execve` read is gone when it returns, but the new stack has a copy: the path lies above the environment, and
 * the argv above its count. */
INLINE void point_at_new_stack(struct items *items) {
    struct mm_struct *mm = current_task()->mm;
    u64 count_at = mm->start_stack;
    items->values[0] = mm->env_end;
    items->values[1] = items->pointer_size == 8 && count_at >> 32 ? count_at + 8 : 0;
}

#define WHOLE_SYSCALL_SIZE (offsetof(struct held_syscall, items) - offsetof(struct held_syscall, record))

/* Builds a record in the slot's area, from what is held and what is read now. Returns its size. */
VERIFIED_ONCE int read_at_return(struct task *target, struct plan *plan, u32 reads, s64 result, u32 slot) {
    struct returned *record = entry_at(&areas, slot);
    if (!target || !plan || !record) return 0;
    struct items items = {
        .end = sizeof(*record), .slot = slot, .pointer_size = target->syscall & SYSCALL_COMPAT ? 4 : 8};
    struct held_syscall *held = target->in_syscall == IN_HELD_SYSCALL ? held_syscall_of(target) : NULL;
    if (held) {
        __builtin_memcpy((u64 *)(record + 1), held->arguments, sizeof(held->arguments) + sizeof(held->items));
        items.end = WHOLE_SYSCALL_SIZE + held->item_bytes;
    }
    copy_arguments(items.values, user_registers(current_task()), target->syscall);
    items.values[ARGUMENT_RESULT] = result;
    if (plan->flags & PLAN_REPLACES_PROGRAM && !result && plan->reads[0].kind == READ_TEXT) point_at_new_stack(&items);
    add_items(&items, plan, reads, target);
    return items.end;
}

INLINE bool send_return(struct task *target, struct returned *record, u64 size, u64 most, u64 time, s64 result,
                        bool never_returned) {
    enum kind kind = target->in_syscall == IN_HELD_SYSCALL ? WHOLE_SYSCALL : RETURN;
    fill_head(&record->head, target, kind, time, target->syscall_stack);
    record->start = target->syscall_start, record->result = result, record->syscall = target->syscall;
    record->switches = target->syscall_switches | (never_returned ? NEVER_RETURNED : 0);
    return send_at_most(&bulk, target, record, size, most);
}

INLINE void end_syscall(struct task *target, s64 result, bool never_returned, u32 slot) {
    u64 time = now();
    struct returned *record = entry_at(&areas, slot);
    struct held_syscall *held = held_syscall_of(target);
    struct plan *plan = plan_for(target->syscall);
    if (!plan || !record || !held) return;
    bool failed = result < 0 && result >= -4095, is_sent;
    u32 reads = never_returned ? 0 : target->unread_items | (failed ? 0 : plan->return_reads);
    if (!reads && target->in_syscall == IN_HELD_SYSCALL) {
        is_sent = send_return(target, &held->record, WHOLE_SYSCALL_SIZE + held->item_bytes,
                              WHOLE_SYSCALL_SIZE + sizeof(held->items), time, result, never_returned);
    } else {
        u64 size = reads ? (u32)read_at_return(target, plan, reads, result, slot) : sizeof(*record);
        is_sent = send_return(target, record, size, AREA_SIZE, time, result, never_returned);
    }
    forget_syscall(target);
    if (!is_sent) {
        struct total total = {1, failed, time - target->syscall_start, target->syscall_switches, time};
        add_to_total(target, target->syscall, &total);
    }
}

SECTION("raw_tp/sys_enter") int wallprof_enter(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *target = current_target(task);
    if (!target || is_recorder(target)) return 0;
    u32 syscall = syscall_number(task, arguments[1]);
    target->skip_return = false;
    forget_syscall(target);
    if (target->phase == DORMANT) {
        struct plan *plan = plan_for(syscall);
        if (!plan || !(plan->flags & PLAN_REPLACES_PROGRAM)) return 0;
    }
    target->skip_return = mode & PAUSED || !begin_syscall(target, syscall, SLOT_SYSCALL);
    return 0;
}

/* A return without an entry still counts, unless it is to be skipped: seccomp answered the system call before it began,
 * or the entry's probe was kept from running. Returns whether it is wanted. */
VERIFIED_ONCE int begin_late(struct task *target) {
    if (!target) return false;
    bool skip = target->skip_return;
    target->skip_return = false;
    u32 syscall = current_syscall(current_task());
    return !skip && syscall != NO_SYSCALL && begin_syscall(target, syscall, SLOT_RETURN);
}

SECTION("raw_tp/sys_exit") int wallprof_return(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *target = current_target(task);
    if (!target || is_recorder(target) || target->phase == DORMANT) return 0;
    if (mode & PAUSED) return forget_syscall(target), 0;
    if (target->in_syscall || begin_late(target)) end_syscall(target, arguments[1], false, SLOT_RETURN);
    return 0;
}

SECTION("raw_tp/signal_deliver") int wallprof_signal(u64 *arguments) {
    struct task *target = current_target(current_task());
    if (!target || target->phase == DORMANT) return 0;
    struct {
        s32 number, error, code;
    } info = {};
    if (arguments[1]) read_kernel(&info, sizeof(info), arguments[1]);
    struct signal signal = {.number = arguments[0], .code = info.code};
    fill_head(&signal.head, target, SIGNAL, now(), STACK_NONE);
    struct shared *shared = entry_at(&shared_state, 0);
    if (!send(target, &signal, sizeof(signal)) && shared) __sync_fetch_and_add(&shared->lost_totals, 1);
    return 0;
}
