/* What uprobes do to a thread on arm64. A return probe puts the address of the kernel's trampoline into the link
 * register. The probed function may then sign that, and save it anywhere in its frame. This is part of displaced.h. */
#pragma once

#define INSTRUCTION_SIZE 4
/* How far below its caller's frame a probed function is taken to save the link register. */
#define SEARCHED_FRAME_WORDS 128

/* Zero if the process has none yet. */
INLINE u64 trampoline_of(struct task_struct *task) {
    struct xol_area *page = fetch(task->mm->uprobes_state.xol_area);
    return page ? fetch(page->vaddr) : 0;
}

VERIFIED_ONCE int restore_registers(struct piece *piece) {
    struct task_struct *task = current_task();
    struct uprobe_task *state = fetch(task->utask);
    if (!piece || !state) return 0;
    u64 *registers = piece->registers, trampoline = trampoline_of(task);
    if (!trampoline) return 0;
    u64 stepped = registers[REGISTER_IP] - fetch(state->xol_vaddr), owner = piece->owner;
    if (stepped <= INSTRUCTION_SIZE) registers[REGISTER_IP] = fetch(state->vaddr) + stepped;
    struct return_instance *pending = fetch(state->return_instances);
    struct probed_thread *thread = map_lookup(&probed_threads, &owner);
    /* The kernel lists an address only after it has replaced it. */
    u64 original = pending ? fetch(pending->orig_ret_vaddr) : thread && thread->role ? thread->return_address : 0;
    if (!original) return 0;
    if (registers[REGISTER_IP] == trampoline) registers[REGISTER_IP] = original;
    if (without_signature(registers[REGISTER_LINK]) == trampoline) registers[REGISTER_LINK] = original;
    return 0;
}

/* It lies in the scratch area, past the longest piece, because a probe's calls may use only 512 bytes of stack. */
struct saved_link_search {
    /* `top` is the offset of the probed function's caller's frame among the `length` bytes that were copied. */
    u64 top, length, trampoline, original;
};

INLINE struct saved_link_search *search_in(struct area *area) { return (void *)area->bytes + AREA_SIZE - 1024; }

/* It goes on after a find, since that may be a stale word above the live one. */
static long restore_saved_link(u32 step, struct area **area) {
    struct saved_link_search *search = search_in(*area);
    u64 *word = copied_word(*area, search->top - sizeof(u64) * (step + 1), search->length);
    if (word && without_signature(*word) == search->trampoline) *word = search->original;
    return 0;
}

/* The innermost call comes first, so that no word of its frame is left for an outer one to take. */
VERIFIED_ONCE int restore_return_addresses(u32 slot, u64 start, u64 length) {
    struct area *area = entry_at(&areas, slot);
    if (!area) return 0;
    struct saved_link_search *search = search_in(area);
    search->length = length;
    struct uprobe_task *state = fetch(current_task()->utask);
    struct return_instance *pending = state ? fetch(state->return_instances) : NULL;
    if (!pending) return 0;
    search->trampoline = trampoline_of(current_task());
#pragma nounroll
    for (u32 depth = 0; depth < DEEPEST_RETURN_PROBES && pending; depth++, pending = fetch(pending->next)) {
        search->top = fetch(pending->stack) - start, search->original = fetch(pending->orig_ret_vaddr);
        repeat(SEARCHED_FRAME_WORDS, restore_saved_link, &area, 0);
    }
    return 0;
}
