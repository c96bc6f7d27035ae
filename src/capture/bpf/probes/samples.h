/* Samples of CPU time, of counters and of tracepoints. */
#pragma once
#include "switches.h"

/* A thread that never leaves its CPU still has its time stored this often. */
#define LONGEST_SLICE 100000000
#define LONGEST_TICK 10000000

struct sample_context {
    struct sampled_registers registers;
    u64 period;
};

/* What a `sample_context` is inside the kernel. */
struct real_sample_context {
    void *registers, *data;
    struct perf_event *event;
};

/* Stands for a CPU's idle thread, which has samples and nothing else. */
MAP(idle_tasks, MAP_PER_CPU_ARRAY, u32, struct task, 1, 0);

/* How often each metric's tracepoint has been hit by a target. */
MAP(tracepoint_hits, MAP_ARRAY, u32, u64, 1, MAP_MMAPABLE);

/* What the kernel stores in an event's count of interrupts when it stops the event until the next tick. */
#define THROTTLED (~0ull)

/* An event's label holds its metric, and its period unless the kernel adapts that. */
INLINE u64 metric_of(u64 label) { return label & 0xffff; }
INLINE u64 period_of(u64 label) { return label >> 16; }

INLINE bool is_idle(struct task_struct *task) { return scope == SCOPE_MACHINE && !task->pid; }

INLINE struct task *sampled_target(struct task_struct *task) {
    struct task *target = !is_idle(task)          ? find_in_scope(task)
                          : stage == STAGE_ADMITS ? entry_at(&idle_tasks, 0)
                                                  : NULL;
    return target && target->phase != DORMANT ? target : NULL;
}

/* Returns the event's label. The kernel tells of throttling only through a perf buffer, which these events lack. */
INLINE u64 inspect_event(struct sample_context *context) {
    struct real_sample_context real = {};
    read_kernel(&real, sizeof(real), (u64)context);
    struct shared *shared = fetch(real.event->hw.interrupts) == THROTTLED ? entry_at(&shared_state, 0) : NULL;
    if (shared) __sync_fetch_and_add(&shared->throttles, 1);
    /* The one field of an event that children inherit and that the kernel has no use for. */
    return fetch(real.event->attr.sig_data);
}

INLINE void take_sample(void *context, struct task *target, u32 slot, u64 time, u64 metric, u64 weight,
                        bool in_kernel) {
    struct pt_regs *registers = user_registers(current_task());
    /* Faults and interrupts come anywhere, so their stacks would only push better ones out of the table. */
    bool repeats = weight == 1 || (in_kernel && syscall_in(current_task(), registers) != NO_SYSCALL);
    u32 stack = take_stack(target, registers, slot, repeats);
    struct sample *sample = entry_at(&areas, slot);
    if (!sample) return;
    fill_head(&sample->head, target, SAMPLE, time, stack);
    sample->weight = weight, sample->metric = metric;
    u64 chain_bytes = in_kernel ? kernel_chain(context, sample + 1, CHAIN_BYTES, 0) : 0;
    opaque(chain_bytes);
    if (send_at_most(ring_of(slot), target, sample, sizeof(*sample) + (chain_bytes <= CHAIN_BYTES ? chain_bytes : 0),
                     AREA_SIZE))
        return;
    struct total total = {.count = 1, .amount = weight, .last = time};
    add_to_table(slot == SLOT_COUNTER ? (void *)&counter_totals : (void *)&totals, target, TOTAL_FIRST_METRIC + metric,
                 &total);
}

/* This may run in an NMI, so it must take no lock that another probe takes. It leaves the table of targets alone. */
SECTION("perf_event") int wallprof_counter(struct sample_context *context) {
    struct task *target = sampled_target(current_task());
    if (!target) return 0;
    u64 label = inspect_event(context), weight = period_of(label) ?: context->period;
    take_sample(context, target, SLOT_COUNTER, now(), metric_of(label), weight,
                is_kernel_address(context->registers.ip));
    return 0;
}

/* The kernel runs this for every task, and a result of zero would hide the event from every other tool. */
SECTION("tracepoint") int wallprof_tracepoint(void *context) {
    struct task *target = mode & PAUSED ? NULL : sampled_target(current_task());
    u64 label = attach_cookie(context), *hits = entry_at(&tracepoint_hits, metric_of(label));
    if (target && hits && (__sync_fetch_and_add(hits, 1) + 1) % period_of(label) == 0)
        take_sample(context, target, SLOT_COUNTER, now(), metric_of(label), period_of(label), true);
    return 1;
}

/* The clock is an ordinary interrupt, so it cannot fall inside a switch, or where a ring is locked. */
SECTION("perf_event") int wallprof_sample(struct sample_context *context) {
    struct task_struct *task = current_task();
    bool in_kernel = is_kernel_address(context->registers.ip);
    /* In the kernel it may have interrupted a probe that holds the thread's entry. */
    if (scope != SCOPE_TREE && (!in_kernel || !find_target(task))) reconcile(current_task_address(), RUNNING);
    struct task *target = sampled_target(task);
    if (!target) return 0;
    u64 time = now();
    take_sample(context, target, SLOT_SAMPLE, time, 0, period_of(inspect_event(context)), in_kernel);
    if (is_idle(task) || !sees_switches) return 0;
    need_timer(time);
    if (target->phase != RUNNING) arrive_unseen(target, time);
    if (target->phase == RUNNING && time > target->since + LONGEST_SLICE) {
        /* Between switches the scheduler's count lags by up to a tick, or far more on a CPU without ticks. */
        u64 slice = time - target->since;
        s64 counted = task->se.sum_exec_runtime + LONGEST_TICK - target->runtime;
        u64 withheld = counted > (s64)(slice / 4) && counted < (s64)slice ? slice - counted : 0;
        target->runtime += slice - withheld;
        if (withheld) send_withheld(target, time, withheld);
        else send_slice(target, time);
    }
    return 0;
}
