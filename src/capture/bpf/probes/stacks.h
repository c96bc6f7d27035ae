/* Takes the current thread's user stack: by id if it is known, else as a copy in pieces. */
#pragma once
#include "brake.h"
#include "displaced.h"
#include "known_stacks.h"

#define PIECE_BYTES (7 * PAGE_SIZE)
#define LARGEST_COPY (8 << 20)
/* For a stack whose top we do not know, such as a coroutine's. The recorder reads on from the live process. */
#define BLIND_COPY (64 << 10)
/* A burst of very large stacks would fill any ring before the recorder has learnt what to leave out of them.
 * So only this much of each end is sent then, which is all of the frames if one large frame lies between. */
#define COPY_UNDER_PRESSURE (2 * PIECE_BYTES)
#define LARGEST_MAIN_STACK (1 << 30)
/* The return address of a thread's first function may lie a little above the stack pointer that it began with. */
#define ABOVE_TOP 64
#define LARGEST_SIGNAL_FRAME (16 << 10)

MAP(stack_gaps, MAP_ARRAY, u32, struct gaps, GAP_OWNERS, MAP_MMAPABLE);

struct span { u64 start, end; };

struct copy {
    struct span left, next;
    u64 flags;
    u32 slot, bytes_sent;
    bool by_page, is_blind, next_is_blind, failed;
};

/* Returns whether the end is only a guess. */
INLINE bool find_span(struct span *span, u64 sp, struct task *target) {
    u64 main_top = current_task()->mm->start_stack + ABOVE_TOP, top = target->stack_top + ABOVE_TOP;
    bool on_main_stack = main_top - sp <= LARGEST_MAIN_STACK, is_blind = !on_main_stack && top - sp > LARGEST_COPY;
    u64 size = on_main_stack ? main_top - sp : is_blind ? BLIND_COPY : top - sp;
    *span = (struct span){sp, sp + (size < LARGEST_COPY ? size : LARGEST_COPY)};
    return is_blind;
}

struct context_search { u64 base, size, position, found; };

static long look_for_context(u32 step, struct context_search *search) {
    u64 context = search->position - step * 16ull, word = 0;
    read_user(&word, sizeof(word), context + CONTEXT_STACK_BASE);
    if (word != search->base) return 0;
    read_user(&word, sizeof(word), context + CONTEXT_STACK_SIZE);
    if (word != search->size) return 0;
    read_user(&search->found, sizeof(word), context + CONTEXT_SP);
    return 1;
}

/* On an alternate signal stack there are two spans. The signal frame at its top says where the second starts. */
VERIFIED_ONCE int find_spans(struct copy *copy, struct task *target) {
    if (!copy || !target) return 0;
    struct task_struct *task = current_task();
    u64 sp = user_registers(task)->sp, base = task->sas_ss_sp, size = task->sas_ss_size;
    if (sp - base >= size) {
        copy->is_blind = find_span(&copy->left, sp, target);
        return 0;
    }
    struct context_search search = {base, size, (base + size - 512) & ~15ull, 0};
    repeat(LARGEST_SIGNAL_FRAME / 16, look_for_context, &search, 0);
    copy->left = (struct span){sp, base + size};
    if (search.found) copy->next_is_blind = find_span(&copy->next, search.found, target);
    return 0;
}

/* Steps over a gap that the span starts with, and returns how much may be copied before the next one. */
VERIFIED_ONCE int length_before_gap(struct span *span, u64 owner) {
    struct gaps *known = entry_at(&stack_gaps, (owner * 0x9e3779b97f4a7c15 >> 40) % GAP_OWNERS);
    if (!span || !known || known->owner != owner) return PIECE_BYTES;
    for (u32 index = 0; index < MAX_GAPS; index++) {
        struct gap *gap = &known->gaps[index];
        /* A stack pointer inside a gap shows that its frame is gone, whatever the guard says. */
        if (gap->start < span->start || gap->end > span->end || gap->start >= span->start + PIECE_BYTES) continue;
        u64 guard = 0;
        if (read_user(&guard, sizeof(guard), gap->guard_address) || guard != gap->guard) continue;
        if (gap->start > span->start) return gap->start - span->start;
        span->start = gap->end;
    }
    return PIECE_BYTES;
}

/* Returns whether the copy is over. One untouched page fails a whole read, so after that we go page by page. */
VERIFIED_ONCE int send_piece(struct copy *copy) {
    struct piece *piece = copy ? entry_at(&areas, copy->slot) : NULL;
    struct task *target = find_target(current_task());
    if (!piece || !target) return true;
    u64 length = (u32)length_before_gap(&copy->left, piece->owner);
    u64 start = copy->left.start, in_page = PAGE_SIZE - start % PAGE_SIZE;
    if (length > copy->left.end - start) length = copy->left.end - start;
    if (copy->by_page && length > in_page) length = in_page;
    opaque(length);
    if (length > PIECE_BYTES) return true;
    bool is_read = read_user(piece + 1, length, start) == 0;
    if (!is_read && length > in_page) {
        copy->by_page = true;
        return false;
    }
    copy->left.start = !is_read && copy->is_blind ? copy->left.end : start + length;
    if (copy->left.start >= copy->left.end) {
        copy->left = copy->next, copy->is_blind = copy->next_is_blind, copy->by_page = false;
        copy->next = (struct span){0, 0};
    }
    copy->bytes_sent += is_read ? length : 0;
    bool is_last = copy->left.start >= copy->left.end;
    if (!is_last && copy->bytes_sent >= COPY_UNDER_PRESSURE && copy->left.end - copy->left.start > COPY_UNDER_PRESSURE &&
        ring_query(&bulk, RING_UNREAD_BYTES) > room_for_stacks / 2)
        copy->left.start = (copy->left.end - COPY_UNDER_PRESSURE) & -8ull, copy->flags |= PIECE_CUT, copy->bytes_sent = 0;
    if (!is_read && !is_last) return false;
    if (has_uprobes && is_read) restore_return_addresses(copy->slot, start, length);
    piece->address = start;
    piece->flags = copy->flags | (is_last ? PIECE_LAST : 0);
    copy->flags &= ~PIECE_FIRST;
    length = is_read ? length : 0;
    opaque(length);
    bool is_sent = length <= PIECE_BYTES && has_room_for_stack(length) && send(target, piece, sizeof(*piece) + length);
    copy->failed = !is_sent || !is_last;
    return !is_sent || is_last;
}

static long copy_step(u32 step, struct copy *copy) { return send_piece(copy) != 0; }

VERIFIED_ONCE int send_copy(struct task *target, u32 slot, u64 flags) {
    struct piece *piece = entry_at(&areas, slot);
    if (!target || !piece || !has_room_for_stack(0)) return STACK_DROPPED;
    struct copy copy = {.flags = flags | PIECE_FIRST, .slot = slot, .failed = true};
    find_spans(&copy, target);
    if (slot == SLOT_CALL) brake(sizeof(*piece) + copy.left.end - copy.left.start);
    fill_head(&piece->head, target, PIECE, now(), STACK_FIRST_SLOT + slot);
    piece->owner = target->owner;
    copy_in_dwarf_order(piece->registers, user_registers(current_task()));
    if (has_uprobes) restore_registers(piece);
    repeat(2 * LARGEST_COPY / PAGE_SIZE, copy_step, &copy, 0);
    return copy.failed ? STACK_DROPPED : STACK_FIRST_SLOT + slot;
}

/* The `stack` for a record of the current thread. It overwrites the slot's area. */
INLINE u32 take_stack(struct task *target, u32 slot, bool repeats) {
    if (takes_no_stack) return STACK_NONE;
    if (records_calls && target->in_call) return target->call_stack;
    struct task_struct *task = current_task();
    struct pt_regs *registers = user_registers(task);
    struct stack_key key = {target->owner, registers->ip, registers->sp, registers->sp};
    /* A thread that the kernel made for a process, as for io_uring, has a zero instruction pointer. */
    if (!task->mm || !key.ip) return STACK_NONE;
    int known = repeats ? recognise(&key, entry_at(&areas, slot)) : 0;
    return known ? known : send_copy(target, slot, repeats ? PIECE_REPEATS : 0);
}
