/* The beginnings and ends of spans. Each hit is one small record, and the recorder pairs them up. */
#pragma once
#include "uprobes.h"
#include OF_PROCESSOR(_spans.h)

/* How many records have found the ring full, for each thread and those that share its place. */
MAP(span_losses, MAP_ARRAY, u32, u64, 1, MAP_MMAPABLE);
/* The return addresses without probes that the recorder has been woken for. */
MAP(span_returns, MAP_ARRAY, u32, u64, 1, 0);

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

/* Notes where a tail call will come back to, unless a probe waits there. Returns whether the recorder should hear of it
 * at once, so that the next call finds one. */
INLINE bool note_return(struct span_event *record, u32 pid) {
    u64 address = return_address_at_entry(user_registers(current_task())), key = address ^ (u64)pid << 40;
    if (has_breakpoint(address)) {
        record->flags |= SPAN_RETURN_IS_PROBED;
        return false;
    }
    record->return_address = address;
    u64 *last = entry_at(&span_returns, (key * HASH_FACTOR >> HASH_SHIFT) % SPAN_PLACES);
    if (!last || *last == key) return false;
    *last = key;
    return true;
}

INLINE void report_span(struct task *target, struct task_struct *task, u64 cookie, u64 sp, bool stays) {
    u64 *losses = entry_at(&span_losses, target->tid % SPAN_PLACES);
    if (!losses) return;
    u32 stack = cookie & SPAN_BEGINS ? take_span_stack(target, task) : STACK_NONE;
    struct span_event record = {.sp = sp, .site = cookie % MOST_SPAN_SITES, .losses = *losses};
    record.flags = (stays ? SPAN_STAYS : 0) | (is_on_own_stack(sp, target, task) ? SPAN_ON_OWN_STACK : 0);
    bool is_urgent = cookie & SPAN_LEAVES && !stays && note_return(&record, target->pid);
    fill_head(&record.head, target, SPAN_EVENT, now(), stack);
    if (is_urgent ? !ring_output(&bulk, &record, sizeof(record), RING_WAKEUP) : send(target, &record, sizeof(record)))
        return;
    __sync_fetch_and_add(losses, 1);
    if (cookie & SPAN_BEGINS) count_loss(LOST_SPAN);
}

SECTION("uprobe/span") int wallprof_span(struct pt_regs *registers) {
    struct task_struct *task = current_task();
    u64 cookie = attach_cookie(registers);
    struct task *target = mode & PAUSED ? NULL : probed_target(cookie);
    if (!target) return 0;
    bool stays = cookie & SPAN_IS_CONDITIONAL && !is_taken((u32)cookie >> SPAN_CONDITION_SHIFT, registers);
    u64 sp = cookie & SPAN_LONG_JUMPS ? jump_destination(registers, task) : registers->sp;
    report_span(target, task, cookie, sp, stays);
    return 0;
}
