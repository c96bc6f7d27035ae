/* The beginnings and ends of spans. Each hit is one small record, and the recorder pairs them up. */
#pragma once
#include "uprobes.h"
#include "x86_64_spans.h"

/* How many records have found the ring full, for each thread and those that share its place. */
MAP(span_losses, MAP_ARRAY, u32, u32, 1, 0);

INLINE bool is_on_own_stack(u64 sp, struct task *target, struct task_struct *task) {
    struct span rest;
    return sp - task->sas_ss_sp >= task->sas_ss_size && !find_span(&rest, sp, target);
}

INLINE u32 take_span_stack(struct task *target, struct task_struct *task) {
    u32 index = claim_area();
    u64 *busy = entry_at(&busy_areas, index);
    if (!busy) return STACK_DROPPED;
    u32 stack = take_stack_as(target, user_registers(task), SLOT_FIRST_PROBE + index, PIECE_REPEATS | PIECE_AT_PROBE);
    *busy = 0;
    return stack;
}

INLINE void report_span(struct task *target, struct task_struct *task, u64 cookie, u64 sp, u16 flags) {
    u32 *losses = entry_at(&span_losses, target->tid % SPAN_LOSS_PLACES);
    if (!losses) return;
    u32 stack = cookie & SPAN_BEGINS ? take_span_stack(target, task) : STACK_NONE;
    struct span_event record = {.sp = sp, .site = cookie % MOST_SPAN_SITES, .losses = *losses, .flags = flags};
    if (is_on_own_stack(sp, target, task)) record.flags |= SPAN_ON_OWN_STACK;
    fill_head(&record.head, target, SPAN_EVENT, now(), stack);
    if (send(target, &record, sizeof(record))) return;
    __sync_fetch_and_add(losses, 1);
    if (cookie & SPAN_BEGINS) count_loss(LOST_SPAN);
}

INLINE int see_span(struct pt_regs *registers, bool may_write_registers) {
    struct task_struct *task = current_task();
    struct task *target = find_target(task);
    if (!target) return 0;
    u64 cookie = attach_cookie(registers), sp = registers->sp;
    u32 pid = target->pid, *serial = map_lookup(&probed_programs, &pid);
    if (!serial || ((u64)*serial << SPAN_SERIAL_SHIFT ^ cookie) >> SPAN_SERIAL_SHIFT) return 0;
    u64 detail = (cookie >> SPAN_DETAIL_SHIFT) % PAGE_SIZE;
    bool has_returned = cookie & SPAN_RETURNS && registers->ip % PAGE_SIZE != detail;
    if (has_returned) sp -= sizeof(u64);
    u16 flags = 0;
    if (cookie & SPAN_IS_CONDITIONAL && !is_taken(detail, registers->flags)) flags = SPAN_STAYS;
    else if (cookie & SPAN_LEAVES && (u8)user_word(user_word(sp)) == BREAKPOINT) flags = SPAN_RETURN_IS_PROBED;
    if (cookie & SPAN_LONG_JUMPS) sp = jump_destination(registers, task);
    if (!(mode & PAUSED)) report_span(target, task, cookie, sp, flags);
    if (may_write_registers && cookie & SPAN_RETURNS && !has_returned) do_return(registers, task, detail);
    return 0;
}

SECTION("uprobe/span") int wallprof_span(struct pt_regs *context) { return see_span(context, false); }

/* From Linux 6.18 on, a probe may move the instruction pointer, and the kernel then skips the probed instruction. */
SECTION("uprobe/quick_span") int wallprof_quick_span(struct pt_regs *context) { return see_span(context, true); }
