/* Takes the current thread's user stack: by id if it is known, else as a copy in pieces. */
#pragma once
#include "brake.h"
#include "displaced.h"
#include "known_stacks.h"
#include "python.h"

#define PIECE_BYTES (28 << 10)
#define LARGEST_COPY (8 << 20)
/* For a stack whose top we do not know, such as a coroutine's. The recorder reads on from the live process. */
#define BLIND_COPY (64 << 10)
/* A burst of very large stacks would fill any ring before the recorder has learnt what to leave out of them.
 * So only this much of each end is sent then, which is all of the frames if one large frame lies between. */
#define COPY_UNDER_PRESSURE (2 * PIECE_BYTES)
#define LARGEST_MAIN_STACK (1 << 30)
/* A 32-bit program's other memory may begin 120 MiB below the top of that stack, and `mmap_base` does not say so. */
#define LARGEST_LOW_MAIN_STACK (96 << 20)
/* The return address of a thread's first function may lie a little above the stack pointer that it began with. */
#define ABOVE_TOP 64
#define LARGEST_SIGNAL_FRAME (16 << 10)

MAP(skipped_ranges, MAP_ARRAY, u32, struct skipped_ranges, SKIP_OWNERS, MAP_MMAPABLE);

/* A copy in progress: the span that is `left` to send, and the `next` one. A blind span's end is only a guess. */
struct copy {
    struct span left, next;
    u64 flags;
    u32 slot, bytes_sent;
    bool by_page, is_blind, next_is_blind, failed;
    /* How many spans in the slot's `go_scratch` come after `next`. */
    u8 go_spans;
};

/* Finds the part of the stack to copy, from `sp` up. Returns whether its end is only a guess. */
INLINE bool find_span(struct span *span, u64 sp, struct task *target) {
    struct mm_struct *mm = current_task()->mm;
    u64 main_top = mm->start_stack + ABOVE_TOP, top = target->stack_top + ABOVE_TOP;
    /* Other stacks lie below `mmap_base`, which is near on arm64, and wherever addresses are not random. */
    u64 largest = main_top >> 32 ? LARGEST_MAIN_STACK : LARGEST_LOW_MAIN_STACK;
    bool on_main_stack = main_top - sp <= largest && main_top - sp <= main_top - mm->mmap_base;
    bool is_blind = !on_main_stack && top - sp > LARGEST_COPY;
    u64 size = on_main_stack ? main_top - sp : is_blind ? BLIND_COPY : top - sp;
    *span = (struct span){sp, sp + (size < LARGEST_COPY ? size : LARGEST_COPY)};
    return is_blind;
}

struct context_search {
    u64 base, size, position, found;
};

/* One step down the alternate stack, in search of the `ucontext_t` that describes this very stack. */
static long look_for_context(u32 step, struct context_search *search) {
    u64 context = search->position - step * 16ull, word = 0;
    read_user(&word, sizeof(word), context + CONTEXT_STACK_BASE);
    if (word != search->base) return 0;
    read_user(&word, sizeof(word), context + CONTEXT_STACK_SIZE);
    if (word != search->size) return 0;
    read_user(&search->found, sizeof(word), context + CONTEXT_SP);
    return 1;
}

/* The same for a 32-bit program. It has two kinds of signal frame, whose contexts are aligned differently. */
static long look_for_compat_context(u32 step, struct context_search *search) {
    u64 context = search->position - step * 16ull;
    search->found = sp_in_compat_context(context) ?: sp_in_compat_context(context + sizeof(u32));
    return search->found != 0;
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
    if (runs_32_bit_code(user_registers(task))) repeat(LARGEST_SIGNAL_FRAME / 16, look_for_compat_context, &search, 0);
    else repeat(LARGEST_SIGNAL_FRAME / 16, look_for_context, &search, 0);
    copy->left = (struct span){sp, base + size};
    if (search.found) copy->next_is_blind = find_span(&copy->next, search.found, target);
    return 0;
}

INLINE void take_go_span(struct copy *copy, struct go_scratch *go) {
    copy->next = go->spans[--copy->go_spans & (MOST_GO_SPANS - 1)], copy->next_is_blind = false;
}

/* Corrects the spans of a thread that runs Go. */
VERIFIED_ONCE int add_go_spans(struct copy *copy, struct task *target, struct go_scratch *go) {
    if (!copy || !target || !go) return 0;
    bool is_in_handler = copy->next.start;
    u64 thread_top = top_of_thread(target, current_task()) + ABOVE_TOP;
    int count = find_go_spans(go, is_in_handler ? &copy->next : &copy->left, thread_top, target->owner);
    if (count < 0) return 0;
    copy->go_spans = count, copy->is_blind = copy->next_is_blind = false;
    if (!is_in_handler && count) take_go_span(copy, go);
    return 0;
}

/* Steps over a skipped range that the span starts with, and returns how much may be copied before the next one. */
VERIFIED_ONCE int length_before_skipping(struct span *span, u64 owner) {
    struct skipped_ranges *known = entry_at(&skipped_ranges, (owner * HASH_FACTOR >> HASH_SHIFT) % SKIP_OWNERS);
    if (!span || !known || known->owner != owner) return PIECE_BYTES;
    for (u32 index = 0; index < MAX_SKIPPED; index++) {
        struct skipped_range *range = &known->ranges[index];
        /* A stack pointer inside a skipped range shows that its frame is gone, whatever the guard says. */
        if (range->start < span->start || range->end > span->end || range->start >= span->start + PIECE_BYTES) continue;
        u64 guard = 0;
        if (read_user(&guard, sizeof(guard), range->guard_address) || guard != range->guard) continue;
        if (range->start > span->start) return range->start - span->start;
        span->start = range->end;
    }
    return PIECE_BYTES;
}

/* Sends the next piece, and returns whether the copy is over. One untouched page fails a whole read, so after that we
 * go page by page. */
VERIFIED_ONCE int send_piece(struct copy *copy) {
    struct piece *piece = copy ? entry_at(&areas, copy->slot) : NULL;
    struct task *target = find_target(current_task());
    if (!piece || !target) return true;
    u64 length = (u32)length_before_skipping(&copy->left, piece->owner);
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
        if (copy->go_spans) take_go_span(copy, go_scratch_in(piece));
    }
    copy->bytes_sent += is_read ? length : 0;
    bool is_last = copy->left.start >= copy->left.end;
    if (!is_last && copy->bytes_sent >= COPY_UNDER_PRESSURE &&
        copy->left.end - copy->left.start > COPY_UNDER_PRESSURE &&
        unread_bytes(ring_of(copy->slot)) > room_for_stacks / 2)
        copy->left.start = (copy->left.end - COPY_UNDER_PRESSURE) & -8ull, copy->flags |= PIECE_PARTIAL,
        copy->bytes_sent = 0;
    if (!is_read && !is_last) return false;
    if (has_uprobes && is_read) restore_return_addresses(copy->slot, start, length);
    piece->address = start;
    piece->flags = copy->flags | (is_last ? PIECE_LAST : 0);
    copy->flags &= ~PIECE_FIRST;
    length = is_read ? length : 0;
    void *ring = ring_of(copy->slot);
    bool is_sent =
        has_room_for_stack(ring, length) && send_at_most(ring, target, piece, sizeof(*piece) + length, AREA_SIZE);
    copy->failed = !is_sent || !is_last;
    return !is_sent || is_last;
}

static long copy_step(u32 step, struct copy *copy) { return send_piece(copy) != 0; }

/* Sends the current thread's stack, and returns the `stack` by which a record can refer to it. */
VERIFIED_ONCE int send_copy(struct task *target, u32 slot, u64 flags) {
    struct piece *piece = entry_at(&areas, slot);
    if (!target || !piece || !has_room_for_stack(ring_of(slot), 0)) return STACK_DROPPED;
    struct copy copy = {.flags = flags | PIECE_FIRST, .slot = slot, .failed = true};
    find_spans(&copy, target);
    if (may_run_go(current_task()) && read_go_thread(go_scratch_in(piece), target->owner))
        add_go_spans(&copy, target, go_scratch_in(piece));
    if (slot == SLOT_SYSCALL) brake(sizeof(*piece) + copy.left.end - copy.left.start);
    fill_head(&piece->head, target, PIECE, now(), STACK_FIRST_SLOT + slot);
    piece->owner = target->owner;
    piece->program = program_of(current_task()), piece->top = top_of_stack(target, current_task());
    copy_in_dwarf_order(piece->registers, user_registers(current_task()));
    if (has_uprobes) restore_registers(piece);
    repeat(2 * LARGEST_COPY / SMALLEST_PAGE, copy_step, &copy, 0);
    return copy.failed ? STACK_DROPPED : STACK_FIRST_SLOT + slot;
}

INLINE u32 skip_foreign_stack(void) {
    struct shared *shared = entry_at(&shared_state, 0);
    if (shared) __sync_fetch_and_add(&shared->foreign_stacks, 1);
    return STACK_NONE;
}

/* The `stack` for a record of the current thread. It overwrites the slot's area. `flags` are for a copy. */
INLINE u32 take_stack_as(struct task *target, struct pt_regs *registers, u32 slot, u64 flags) {
    if (takes_no_stack) return STACK_NONE;
    if (records_syscalls && target->in_syscall) return target->syscall_stack;
    struct task_struct *task = current_task();
    /* A thread that the kernel made for a process, as for io_uring, has a zero instruction pointer. */
    if (!task->mm || !registers->ip) return STACK_NONE;
    if (has_foreign_stack(registers)) return skip_foreign_stack();
    struct stack_key key = {program_of(task), registers->ip, top_of_stack(target, task) - registers->sp, registers->sp};
    u32 stack = flags & PIECE_REPEATS ? recognise(&key, entry_at(&areas, slot)) : 0;
    if (stack & KNOWN_MOVED) stack = send_moved(target, slot, stack & ~KNOWN_MOVED);
    else if (!stack) stack = send_copy(target, slot, flags);
    return takes_scripts && mode & HAS_SCRIPTS && stack != STACK_DROPPED ? add_python_frames(target, slot, stack)
                                                                         : stack;
}

INLINE u32 take_stack(struct task *target, struct pt_regs *registers, u32 slot, bool repeats) {
    return take_stack_as(target, registers, slot, repeats ? PIECE_REPEATS : 0);
}
