/* What uprobes do to a thread on x86-64, where a return probe replaces a word of the stack. This is part of
 * displaced.h. */
#pragma once

#define STEP_SLOT_SIZE 64

VERIFIED_ONCE int restore_registers(struct piece *piece) {
    struct task_struct *task = current_task();
    struct uprobe_task *state = fetch(task->utask);
    if (!piece || !state) return 0;
    struct xol_area *page = fetch(task->mm->uprobes_state.xol_area);
    u64 ip = piece->registers[REGISTER_IP], stepped = ip - fetch(state->xol_vaddr), owner = piece->owner;
    struct probed_thread *thread = map_lookup(&probed_threads, &owner);
    if (thread && thread->role && ip == thread->entry) {
        /* The kernel may be halfway through emulating a push. */
        piece->registers[REGISTER_SP] = thread->sp;
    } else if (stepped < STEP_SLOT_SIZE) {
        piece->registers[REGISTER_IP] = fetch(state->vaddr) + stepped;
    } else if (page && ip - fetch(page->vaddr) < STEP_SLOT_SIZE) {
        if (thread)
            piece->registers[REGISTER_IP] = thread->return_address,
            piece->registers[REGISTER_SP] = thread->sp + pointer_size();
    } else if (piece->head.stack < STACK_FIRST_SLOT + SLOT_FIRST_PROBE && has_just_trapped(piece->registers)) {
        piece->registers[REGISTER_IP] = ip - 1;
    }
    return 0;
}

INLINE void restore_word(struct area *area, u64 offset, u64 length, u64 original) {
    bool is_whole = pointer_size() == sizeof(u64);
    u32 *halves = (u32 *)copied_word(area, offset, length);
    if (halves) halves[0] = original;
    if (halves && is_whole) halves[1] = original >> 32;
}

VERIFIED_ONCE int restore_return_addresses(u32 slot, u64 start, u64 length) {
    struct area *area = entry_at(&areas, slot);
    struct uprobe_task *state = fetch(current_task()->utask);
    if (!area || !state) return 0;
    /* The kernel lists an address only after it has replaced it. */
    struct probed_thread *thread = map_lookup(&probed_threads, &((struct piece *)area)->owner);
    if (thread && thread->role) restore_word(area, thread->sp - start, length, thread->return_address);
    struct return_instance *pending = fetch(state->return_instances);
    for (u32 depth = 0; depth < DEEPEST_RETURN_PROBES && pending; depth++, pending = fetch(pending->next)) {
        u64 original = fetch(pending->orig_ret_vaddr);
        restore_word(area, fetch(pending->stack) - start, length, original);
    }
    return 0;
}
