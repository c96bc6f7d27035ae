/* Asks the recorder to start a CPU's sampling timer when a target comes to run there. See ../timers.rs. */
#pragma once
#include "scope.h"

MAP(cpu_timers, MAP_ARRAY, u32, struct cpu_timer, 1, MAP_MMAPABLE);
/* Its records only wake the recorder, which then looks at every CPU's state. */
RING(timer_requests, SMALLEST_PAGE);

/* Notes that a target is on this CPU, and asks for the timer if that is off. */
INLINE void need_timer(u64 time) {
    struct cpu_timer *timer = entry_at(&cpu_timers, this_cpu());
    if (!timer) return;
    timer->used_at = time;
    if (timer->state != TIMER_OFF) return;
    timer->state = time;
    ring_output(&timer_requests, &time, sizeof(time), RING_WAKEUP);
}

/* For a target that came without a switch that we saw. The scheduler's tick is one of the kernel's timers. */
SECTION("raw_tp/hrtimer_expire_entry") int wallprof_tick(u64 *arguments) {
    struct cpu_timer *timer = entry_at(&cpu_timers, this_cpu());
    if (!timer || timer->state != TIMER_OFF) return 0;
    struct task_struct *task = current_task();
    if (scope == SCOPE_CGROUP ? is_in_scope(task) : find_target(task) != NULL) need_timer(now());
    return 0;
}
