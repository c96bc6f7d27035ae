/* Who woke a target. An interrupt borrows whichever task is running, and must not be taken for that task. */
#pragma once
#include "scope.h"
#include "stacks.h"

/* What a CPU is in the middle of. */
struct cpu_state {
    u32 in_timer;
    /* One more than the running softirq's number. */
    u32 softirq;
    /* The task that sent the loopback packets that are waiting for this CPU's softirq. */
    u64 sender;
    /* A pointer that is stored here and read back is only a number to the verifier, so it can be compared. */
    volatile u64 laundered;
};

MAP(cpu_states, MAP_PER_CPU_ARRAY, u32, struct cpu_state, 1, 0);

/* A probe's context lies on the kernel stack that it runs on, and interrupts of the kernel have their own. */
INLINE bool on_task_stack(struct cpu_state *cpu, void *context, struct task_struct *task, struct pt_regs *registers) {
    cpu->laundered = (u64)task->stack;
    u64 bottom = cpu->laundered;
    cpu->laundered = (u64)registers;
    u64 top = cpu->laundered;
    cpu->laundered = (u64)context;
    return cpu->laundered - bottom < top - bottom;
}

SECTION("raw_tp/sched_waking") int wallprof_waking(u64 *arguments) {
    struct task *woken = find_in_scope((void *)arguments[0]);
    struct cpu_state *cpu = woken ? entry_at(&cpu_states, 0) : NULL;
    if (!cpu || woken->phase == DORMANT) return 0;
    struct task_struct *task = current_task();
    u64 time = now();
    woken->woken = time;
    bool delivers_own_packet = cpu->softirq == NET_RX_SOFTIRQ + 1 && cpu->sender == (u64)task;
    if (cpu->in_timer || cpu->softirq == TIMER_SOFTIRQ + 1) {
        woken->waker = BY_TIMER;
        return 0;
    }
    struct pt_regs *registers = user_registers(task);
    if (!delivers_own_packet && (cpu->softirq || !task->pid || !on_task_stack(cpu, arguments, task, registers))) {
        woken->waker = BY_INTERRUPT;
        return 0;
    }
    struct task *waker = wants_waits() ? find_in_scope(task) : NULL;
    bool in_syscall = syscall_in(task, registers) != NO_SYSCALL || task->flags & PF_EXITING;
    if (!waker || waker->phase == DORMANT) {
        woken->waker = in_syscall || !task->mm ? BY_OUTSIDER : BY_INTERRUPT;
        return 0;
    }
    woken->waker = BY_TARGET;
    struct wake wake = {.woken_pid = woken->pid, .woken_tid = woken->tid};
    /* Where interrupts of user code run on the task's stack, the first return address tells them from faults. */
    if (!in_syscall && !INTERRUPTS_HAVE_OWN_STACK)
        read_kernel(&wake.entry, sizeof(wake.entry), (u64)registers - sizeof(u64));
    fill_head(&wake.head, waker, WAKE, time, take_stack(waker, registers, SLOT_WAKE, in_syscall));
    send(waker, &wake, sizeof(wake));
    return 0;
}

SECTION("raw_tp/hrtimer_expire_entry") int wallprof_timer_entry(u64 *arguments) {
    struct cpu_state *cpu = entry_at(&cpu_states, 0);
    if (cpu) cpu->in_timer = true;
    return 0;
}

SECTION("raw_tp/hrtimer_expire_exit") int wallprof_timer_exit(u64 *arguments) {
    struct cpu_state *cpu = entry_at(&cpu_states, 0);
    if (cpu) cpu->in_timer = false;
    return 0;
}

SECTION("raw_tp/softirq_raise") int wallprof_softirq_raise(u64 *arguments) {
    struct cpu_state *cpu = arguments[0] == NET_RX_SOFTIRQ ? entry_at(&cpu_states, 0) : NULL;
    struct task_struct *task = current_task();
    if (cpu && !cpu->softirq)
        cpu->sender =
            task->mm && on_task_stack(cpu, arguments, task, user_registers(task)) && current_syscall(task) != NO_SYSCALL
                ? (u64)task
                : 0;
    return 0;
}

SECTION("raw_tp/softirq_entry") int wallprof_softirq_entry(u64 *arguments) {
    struct cpu_state *cpu = entry_at(&cpu_states, 0);
    if (cpu) cpu->softirq = arguments[0] + 1;
    return 0;
}

SECTION("raw_tp/softirq_exit") int wallprof_softirq_exit(u64 *arguments) {
    struct cpu_state *cpu = entry_at(&cpu_states, 0);
    if (cpu) cpu->softirq = 0;
    return 0;
}
