/* Samples of CPU time and of counters. */
#pragma once
#include "switches.h"

/* A thread that never leaves its CPU still has its time stored this often. */
#define LONGEST_SLICE 100000000
#define LONGEST_TICK 10000000

struct sample_context {
    struct pt_regs registers;
    u64 period;
};

/* What a `sample_context` is inside the kernel. */
struct real_sample_context { void *registers, *data; struct perf_event *event; };

/* Stands for a CPU's idle thread, which has samples and nothing else. */
MAP(idle_tasks, MAP_PER_CPU_ARRAY, u32, struct task, 1, 0);

SECTION("perf_event") int wallprof_sample(struct sample_context *context) {
    struct task_struct *task = current_task();
    bool in_kernel = is_kernel_address(context->registers.ip), is_idle = scope == SCOPE_MACHINE && !task->pid;
    /* In the kernel it may have interrupted a probe that holds the thread's entry. */
    if (scope != SCOPE_TREE && (!in_kernel || !find_target(task))) reconcile(current_task_address(), RUNNING);
    struct task *target = !is_idle ? find_member(task) : stage == STAGE_ADMITS ? entry_at(&idle_tasks, 0) : NULL;
    if (!target || target->phase == DORMANT) return 0;
    u64 time = now();
    struct real_sample_context real = {};
    read_kernel(&real, sizeof(real), (u64)context);
    /* The one field of an event that children inherit and that the kernel has no use for. It holds the period too,
     * since a software event reports none. */
    u64 label = fetch(real.event->attr.sig_data), metric = label & 0xffff, weight = label >> 16 ?: context->period;
    u32 stack = take_stack(target, SLOT_SAMPLE, in_kernel || weight == 1);
    struct sample *sample = entry_at(&areas, SLOT_SAMPLE);
    if (!sample) return 0;
    fill_head(&sample->head, target, SAMPLE, time, stack);
    sample->weight = weight, sample->metric = metric;
    u64 chain_bytes = in_kernel ? kernel_chain(context, sample + 1, CHAIN_BYTES, 0) : 0;
    opaque(chain_bytes);
    if (!send(target, sample, sizeof(*sample) + (chain_bytes <= CHAIN_BYTES ? chain_bytes : 0))) {
        struct total total = {.count = 1, .amount = weight, .last = time};
        fold(target, TOTAL_FIRST_METRIC + metric, &total);
    }
    if (is_idle) return 0;
    /* The clock is an ordinary interrupt, so it cannot fall inside a switch. Counters can. */
    if (metric == 0 && target->phase != RUNNING) arrive_unseen(target, time);
    if (metric == 0 && target->phase == RUNNING && time > target->since + LONGEST_SLICE) {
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
