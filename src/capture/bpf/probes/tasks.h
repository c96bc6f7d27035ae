/* Keeps the set of targets: adopts the first ones, and follows them through fork and exec. */
#pragma once
#include "switches.h"

#define LONGEST_COMMAND (AREA_SIZE - sizeof(struct head))

/* The processes to adopt, by their ids in the recorder's namespace. */
MAP(wanted, MAP_HASH, u32, u32, 1, 0);

SECTION("tp_btf/sched_process_fork") int wallprof_fork(u64 *arguments) {
    struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
    struct task *forker = current_target(parent);
    if (!forker || !is_in_scope(child)) return 0;
    u64 time = now(), sp = user_registers(child)->sp;
    /* The child returns from a system call that it never entered. */
    struct task state = {.since = time, .phase = STARTING, .skip_return = true};
    state.stack_top = sp == user_registers(parent)->sp ? forker->stack_top : sp;
    identify(&state, child, time);
    add_target(child, &state, 0);
    return 0;
}

SECTION("raw_tp/sched_process_exec") int wallprof_exec(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *target = current_target(task);
    struct head *record = target ? entry_at(&areas, SLOT_TASK) : NULL;
    if (!record) return 0;
    u64 time = now();
    /* It is left over from before a pause, and could not be found once the id has changed. */
    if (target->in_syscall == IN_HELD_SYSCALL) forget_syscall(target);
    identify(target, task, time);
    target->stack_top = target->python_thread = 0;
    /* An interpreter gets another argv than the caller gave. */
    struct linux_binprm *program = (void *)arguments[2];
    if (fetch(program->interp) != fetch(program->filename)) target->unread_items &= EXECVE_PATH_READ;
    if (target->phase == DORMANT) {
        target->since = time, target->skip_return = true;
        barrier();
        target->phase = RUNNING;
    }
    u64 start = task->mm->arg_start, length = task->mm->arg_end - start;
    opaque(length);
    if (length > LONGEST_COMMAND) length = LONGEST_COMMAND;
    fill_head(record, target, COMMAND, time, task->signal->maxrss);
    /* The command line is left out if the ring is half full. Deaths matter more, and the recorder can still ask
     * /proc. It wakes the recorder, which need not listen for every fork and mapping then. */
    if (ring_query(&news, RING_UNREAD_BYTES) < (2 << 20) && !read_user(record + 1, length, start))
        ring_output(&news, record, sizeof(*record) + length, RING_WAKEUP);
    return 0;
}

/* Stands in for `wallprof_switch` where only samples are taken. The kernel's tracepoint for exits would cost even less,
 * but it comes before a process has freed its memory, and the samples of that would be missed. */
SECTION("raw_tp/sched_switch") int wallprof_exit(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *target = task->__state & TASK_DEAD ? find_target(task) : NULL;
    if (target) bury(task, target);
    return 0;
}

/* Takes on the system call that a thread was in when we came. Its arguments are read when it returns, as if they had
 * not been in memory before. */
INLINE void adopt_syscall(struct task_struct *task, struct task *target, u32 syscall, u32 stack, u64 time) {
    struct enter *enter = entry_at(&areas, SLOT_ADOPT);
    struct plan *plan = records_syscalls && syscall != NO_SYSCALL ? plan_for(syscall) : NULL;
    if (!enter || !plan || plan->flags & PLAN_SKIP || is_recorder(target)) return;
    copy_arguments(enter->arguments, user_registers(task), syscall);
    fill_head(&enter->head, target, ENTER, time, syscall);
    send(target, enter, sizeof(*enter));
    target->syscall = syscall, target->syscall_start = time, target->syscall_stack = stack,
    target->syscall_switches = 0;
    target->unread_items = plan->entry_reads, target->in_syscall = IN_SYSCALL;
}

/* Reports the wait that a thread was in when we came. */
INLINE void describe_sleeper(struct task_struct *task, struct task *target, u64 time) {
    struct piece *piece = entry_at(&areas, SLOT_ADOPT);
    if (!piece) return;
    fill_head(&piece->head, target, PIECE, time, STACK_FIRST_SLOT + SLOT_ADOPT);
    piece->flags = PIECE_FIRST | PIECE_LAST | PIECE_READ_LIVE, piece->owner = target->owner;
    piece->top = thread_pointer(task);
    copy_in_dwarf_order(piece->registers, user_registers(task));
    u32 stack = STACK_NONE, syscall = current_syscall(task);
    if (has_foreign_stack(user_registers(task))) skip_foreign_stack();
    else if (!(task->flags & PF_KTHREAD))
        stack = send(target, piece, sizeof(*piece)) ? STACK_FIRST_SLOT + SLOT_ADOPT : STACK_DROPPED;
    if (!(mode & RESUMING)) adopt_syscall(task, target, syscall, stack, time);
    struct leave *record = (void *)piece;
    *record = (struct leave){.since = time, .syscall_start = target->syscall_start, .syscall = syscall};
    add_awaited(record, target, task, 0, SLOT_ADOPT);
    record->flags = task->__state & TASK_STOPPED_OR_TRACED ? LEAVE_STOPPED : 0;
    fill_head(&record->head, target, LEAVE, time, stack);
    u64 chain_bytes = kernel_chain_of(task, record + 1, CHAIN_BYTES, 0);
    opaque(chain_bytes);
    if (chain_bytes > CHAIN_BYTES) chain_bytes = 0;
    record->chain_bytes = chain_bytes;
    send(target, record, sizeof(*record) + chain_bytes);
}

struct task_iteration {
    void *meta;
    struct task_struct *task;
};

/* Adopts the threads that exist already. It runs in the recorder, once for each task that the recorder can see. */
SECTION("iter/task") int wallprof_adopt(struct task_iteration *iteration) {
    struct task_struct *task = iteration->task, *recorder = current_task();
    struct shared *shared = entry_at(&shared_state, 0);
    if (!task || !shared || (scope == SCOPE_TREE && task->tgid == recorder->tgid)) return 0;
    shared->pid_level = recorder->thread_pid->level;
    u32 pid = id_in_our_namespace(task->group_leader);
    if (scope == SCOPE_TREE && !map_lookup(&wanted, &pid) && !(attaches && find_target(task->real_parent))) return 0;
    if (!is_in_scope(task)) return 0;
    /* One that is exiting may have had its last switch, and nothing would remove it. */
    if (task->flags & PF_EXITING || find_target(task)) return 0;
    u64 time = now();
    struct task state = {.since = time, .phase = !attaches ? DORMANT : task->__state ? BLOCKED : RUNNING};
    state.runtime = task->se.sum_exec_runtime;
    /* Its parent is still in the middle of starting it. */
    if (attaches && task->__state & TASK_NEW) state.phase = STARTING, state.skip_return = true;
    /* glibc and musl put a thread's own data just above its stack. */
    state.stack_top = task->pid != task->tgid ? thread_pointer(task) : 0;
    identify(&state, task, time);
    if (attaches && sees_switches && state.phase == BLOCKED) describe_sleeper(task, &state, time);
    add_target(task, &state, ONLY_IF_NEW);
    return 0;
}

/* Runs for each task as a pause ends. If system calls are recorded, it runs while `mode` is still PAUSED. If waits are,
 * it runs in RESUMING. */
SECTION("iter/task") int wallprof_resume(struct task_iteration *iteration) {
    struct task_struct *task = iteration->task;
    struct task *target = task ? find_in_scope(task) : NULL;
    if (!target) return 0;
    bool slept_through = target->phase == BLOCKED && target->switched;
    if (mode & PAUSED) {
        /* Any other thread may have left its system call, and entered another, while those probes were detached. */
        if (!slept_through || !target->in_syscall) forget_syscall(target), target->skip_return = true;
    } else if (target->phase == BLOCKED && !slept_through) {
        /* We work on a copy, since the thread may wake meanwhile. */
        struct task sleeper = *target;
        if (!sleeper.in_syscall) sleeper.syscall_start = 0;
        describe_sleeper(task, &sleeper, sleeper.since);
    }
    return 0;
}
