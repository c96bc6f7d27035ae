/* Recognises a stack that the recorder has unwound before, by the words that its unwinding read. */
#pragma once
#include "go_stacks.h"

MAP(known_stacks, MAP_ARRAY, u32, struct known_stack, KNOWN_WAYS *KNOWN_SETS, MAP_MMAPABLE);
/* For each set, 16 bits of the hash of each entry's key. This is small enough to stay in the CPU's cache. */
MAP(known_tags, MAP_ARRAY, u32, u64, KNOWN_SETS, MAP_MMAPABLE);

/* A kernel stack has no `program` and no `depth`, and its `ip` says which system call it is in. */
struct stack_key {
    u64 program, ip, depth;
    /* The address that the offsets of ranges count from. */
    u64 base;
};

/* A number that the processes of one program share. */
INLINE u64 program_of(struct task_struct *task) {
    struct file *file = task->mm->exe_file;
    return (u64)fetch(file->f_inode) | 1;
}

INLINE u64 top_of_thread(struct task *target, struct task_struct *task) {
    u64 top = target->stack_top;
    opaque(top);
    return top ?: task->mm->start_stack;
}

INLINE u64 top_of_stack(struct task *target, struct task_struct *task) {
    u64 top = may_run_go(task) ? top_of_go_stack(target->owner) : 0;
    return top ?: top_of_thread(target, task);
}

INLINE u64 *word_at(struct area *area, u64 offset) { return (u64 *)(area->bytes + (offset & (MATCH_SIZE - 4))); }

INLINE struct moved_stack *moved_record(struct area *area) { return (void *)area->bytes + MATCH_SIZE; }

INLINE bool read_range(struct range *range, struct stack_key *key, struct area *area) {
    u64 from = key->base + range->from, length = range->length & (MATCH_SIZE - 4);
    void *to = word_at(area, range->to);
    return !(key->program ? read_user(to, length, from) : read_kernel(to, length, from));
}

VERIFIED_ONCE int read_further_ranges(struct known_stack *known, struct stack_key *key, struct area *area) {
    if (!known || !key || !area) return false;
#pragma nounroll
    for (u32 index = 1; index < MAX_RANGES && index < known->range_count; index++)
        if (!read_range(&known->ranges[index], key, area)) return false;
    return true;
}

enum likeness { UNLIKE, SAME, SAME_BUT_MOVED };

/* Compares the stack with one entry. `is_read` says that the area holds the entry's ranges already. Returns a likeness,
 * or -1 if the stack cannot be read. */
VERIFIED_ONCE int compare(struct known_stack *known, struct stack_key *key, struct area *area, u32 is_read) {
    if (!known || !key || !area) return -1;
    if (!is_read) {
        if (!read_range(known->ranges, key, area)) return -1;
        if (known->range_count > 1 && !read_further_ranges(known, key, area)) return -1;
    }
    if (known->uses_registers) copy_in_dwarf_order(word_at(area, MATCH_REGISTERS), user_registers(current_task()));
    u64 moved = 0;
#pragma unroll
    for (u32 index = 0; index < MAX_ANCHORS; index++) {
        u64 anchor = without_signature(*word_at(area, known->anchor_offsets[index])) & known->word_mask;
        moved_record(area)->anchors[index] = anchor, moved |= anchor ^ known->anchors[index];
    }
    if (moved % PAGE_SIZE) return UNLIKE;
    /* The recorder pads the words to a multiple of four. A signature differs with the process and the thread, and says
     * nothing about the stack. It lies above the address, so it cannot change the lower bits of a difference. */
    u32 count = known->word_count;
#define DIFFERS(index) \
    ((*word_at(area, known->offsets[index]) - *word_at(area, known->references[index])) ^ known->differences[index])
#pragma nounroll
    for (u64 index = 0; index < MAX_WORDS && index < count; index += 4)
        if (without_signature(DIFFERS(index) | DIFFERS(index + 1) | DIFFERS(index + 2) | DIFFERS(index + 3)) &
            known->word_mask)
            return UNLIKE;
    return moved ? SAME_BUT_MOVED : SAME;
}

/* The id of the known stack that `key` leads to, or zero. It overwrites the area. If the id has KNOWN_MOVED set, the
 * area's `moved_record` has the anchors.
 *
 * A stack that holds only where its code is mapped now is filed under its whole `ip`. One that can move is filed under
 * the part of `ip` that stays the same, and is looked for second. */
VERIFIED_ONCE int recognise(struct stack_key *key, struct area *area) {
    if (!key || !area || copies_every_stack) return 0;
    u64 *registers = word_at(area, MATCH_REGISTERS);
    *word_at(area, 0) = 0, registers[REGISTER_SP] = key->base, registers[REGISTER_IP] = key->ip;
    u32 shape_in_area = 0;
    u64 ip = key->ip;
#pragma nounroll
    for (u32 round = 0; round < 2 && (!round || key->program); round++, ip %= PAGE_SIZE) {
        u64 hash = (key->program ^ ip ^ key->depth << 17) * HASH_FACTOR;
        u32 set = (hash >> HASH_SHIFT) % KNOWN_SETS;
        u16 *tags = entry_at(&known_tags, set);
        if (!tags) return 0;
#pragma nounroll
        for (u32 way = 0; way < KNOWN_WAYS; way++) {
            if (tags[way] != (u16)(hash >> TAG_SHIFT)) continue;
            struct known_stack *known = entry_at(&known_stacks, set * KNOWN_WAYS + way);
            if (!known) return 0;
            u32 id = *(volatile u32 *)&known->id;
            order_reads(word_at(area, 0));
            if (!id || (known->program ^ key->program) | (known->ip ^ ip) | (known->depth ^ key->depth)) continue;
            u32 shape = known->shape;
            int likeness = compare(known, key, area, shape == shape_in_area);
            /* The recorder may have replaced the entry while we compared. */
            order_reads(word_at(area, 0));
            if (likeness < 0 || *(volatile u32 *)&known->id != id) return 0;
            if (likeness != UNLIKE) return likeness == SAME ? id : id | KNOWN_MOVED;
            shape_in_area = shape;
        }
    }
    return 0;
}

/* Sends what `recognise` has found in place of a copy, and returns the `stack` by which a record can refer to it. */
VERIFIED_ONCE int send_moved(struct task *target, u32 slot, u32 id) {
    struct area *area = entry_at(&areas, slot);
    if (!target || !area) return STACK_DROPPED;
    struct moved_stack *record = moved_record(area);
    fill_head(&record->head, target, MOVED_STACK, now(), STACK_FIRST_SLOT + slot);
    record->id = id;
    bool is_sent = send_at_most(ring_of(slot), target, record, sizeof(*record), sizeof(*record));
    return is_sent ? STACK_FIRST_SLOT + slot : STACK_DROPPED;
}
