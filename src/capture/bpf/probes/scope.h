/* Decides which threads are targets. A tree of processes grows by fork alone. Whether a thread is in a cgroup is
 * checked anew by each probe, before it reads anything. */
#pragma once
#include "output.h"

#define DEEPEST_CGROUP 64

INLINE u32 id_in_our_namespace(struct task_struct *task) {
    struct shared *shared = entry_at(&shared_state, 0);
    struct pid *pid = fetch(task->thread_pid);
    if (!shared || fetch(pid->level) < shared->pid_level) return 0;
    u64 numbers = (u64)pid + field_offset(struct pid, numbers);
    struct upid *upid = (void *)numbers + shared->pid_level * __builtin_preserve_type_info(*(struct upid *)0, 1);
    return fetch(upid->nr);
}

/* Fills in a thread's ids, and gives it a new owner number. */
INLINE void identify(struct task *target, struct task_struct *task, u64 time) {
    target->pid = id_in_our_namespace(fetch(task->group_leader)), target->tid = id_in_our_namespace(task);
    target->kernel_tid = fetch(task->pid);
    target->owner = time << 22 | target->kernel_tid;
}

/* A fork and an adoption can race for one thread, which may be running by the time that the loser comes. */
INLINE bool add_target(struct task_struct *task, struct task *state, u64 flags) {
    u64 key = (u64)task;
    struct shared *shared = entry_at(&shared_state, 0);
    if (!map_update(&tasks, &key, state, flags)) return true;
    if (!find_target(task) && shared) __sync_fetch_and_add(&shared->lost_tasks, 1);
    return false;
}

INLINE bool is_in_scope(struct task_struct *task) {
    if (scope != SCOPE_CGROUP) return true;
    struct css_set *set = fetch(task->cgroups);
    struct cgroup *cgroup = fetch(set->dfl_cgrp);
    for (u32 depth = 0; cgroup && depth < DEEPEST_CGROUP; depth++) {
        struct kernfs_node *node = fetch(cgroup->kn);
        if (fetch(node->id) == cgroup_id) return true;
        /* A cgroup starts with `self`. */
        cgroup = (void *)fetch(cgroup->self.parent);
    }
    return false;
}

/* The target's state, if it is still in scope. This is for a probe that may have interrupted another, and so must leave
 * the table as it is. */
INLINE struct task *find_in_scope(struct task_struct *task) {
    struct task *target = find_target(task);
    return target && is_in_scope(task) ? target : NULL;
}

INLINE void send_news(void *record, u64 size, u64 flags) {
    struct shared *shared = entry_at(&shared_state, 0);
    if (ring_output(&news, record, size, flags) && shared) __sync_fetch_and_add(&shared->lost_tasks, 1);
}

INLINE void admit(struct task_struct *task, u32 phase) {
    if (fetch(task->flags) & PF_EXITING) return;
    u64 time = now();
    struct task state = {.since = time, .phase = phase, .skip_return = true};
    state.runtime = fetch(task->se.sum_exec_runtime);
    identify(&state, task, time);
    if (state.pid != state.tid) state.stack_top = fetch_thread_pointer(task);
    if (!state.tid || !add_target(task, &state, ONLY_IF_NEW)) return;
    struct joined record = {};
    fill_head(&record.head, &state, ENTERED_SCOPE, time, STACK_NONE);
    read_kernel(record.name, sizeof(record.name), (u64)task + field_offset(struct task_struct, comm));
    send_news(&record, sizeof(record), RING_WAKEUP);
}

INLINE void dismiss(u64 key, struct task *target) {
    struct departed record = {.task = *target};
    /* Without switches its phase means nothing, and it has no interval to end. */
    if (!sees_switches) record.task.phase = DORMANT;
    fill_head(&record.head, target, LEFT_SCOPE, now(), STACK_NONE);
    if (!map_delete(&tasks, &key)) send_news(&record, sizeof(record), RING_WAKEUP);
}

/* Adds a thread that has entered the cgroup, in that phase, or removes one that has left. */
VERIFIED_ONCE int reconcile(u64 key, u32 phase) {
    struct task_struct *task = (void *)key;
    if (scope == SCOPE_TREE || stage != STAGE_ADMITS || !fetch(task->pid)) return 0;
    struct task *target = map_lookup(&tasks, &key);
    bool belongs = is_in_scope(task);
    if (target && !belongs) dismiss(key, target);
    else if (!target && belongs) admit(task, phase);
    return 0;
}

/* Like `find_target` for the running task, but it notices one that has entered or left. */
INLINE struct task *current_target(struct task_struct *task) {
    if (scope == SCOPE_TREE) return find_target(task);
    reconcile(current_task_address(), RUNNING);
    return find_target(task);
}

/* Recording the recorder's own system calls would cause more of them without end. */
INLINE bool is_recorder(struct task *target) { return scope != SCOPE_TREE && target->pid == recorder_pid; }
