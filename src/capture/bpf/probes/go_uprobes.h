/* Allocations and waits of goroutines, seen from breakpoints in Go's runtime. Its stacks move, and it crashes on a
 * return address that it does not know, so all of these are at the entries of functions. */
#pragma once
#include "uprobes.h"

VERIFIED_ONCE int report_goroutine(struct task *target, u32 what, u32 table, u32 stack) {
    if (!target) return 0;
    struct pt_regs *registers = user_registers(current_task());
    struct report report = {.owner = target->owner, .what = what, .bytes = table};
    u64 running = goroutine_register(registers), next = first_go_argument(registers);
    opaque(running);
    opaque(next);
    report.address = what == PARKED ? running : next, report.count = (u8)third_go_argument(registers);
    fill_head(&report.head, target, REPORT, now(), stack);
    if (!send(target, &report, sizeof(report))) count_loss(LOST_GOROUTINE);
    return 0;
}

INLINE int enter_go_runtime(struct task *target, u32 cookie) {
    struct pt_regs *registers = user_registers(current_task());
    if (fails_stack_check(registers)) return 0;
    u8 role = cookie >> GO_ROLE_SHIFT;
    if (role == GO_RESUMES) return report_goroutine(target, RESUMED, 0, STACK_NONE);
    u64 size = first_go_argument(registers), largest_ignored = role == GO_ALLOCATES ? 0 : GO_LARGEST_SMALL;
    if (role != GO_PARKS && (size <= largest_ignored || !is_sampled(size))) return 0;
    u32 stack = take_probed_stack(target);
    if (role == GO_PARKS) return report_goroutine(target, PARKED, cookie >> GO_TABLE_SHIFT, stack);
    return report_block(target, COLLECTABLE, 0, size, stack);
}
