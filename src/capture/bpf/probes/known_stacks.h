/* Recognises a stack that the recorder has unwound before, by the words that its unwinding read. */
#pragma once
#include "output.h"

/* Half of the area, so that a masked offset plus a masked length is in bounds. */
#define MATCH_SIZE (AREA_SIZE / 2)

MAP(known_stacks, MAP_ARRAY, u32, struct known_stack, KNOWN_WAYS * KNOWN_SETS, MAP_MMAPABLE);

struct stack_key {
    /* A kernel stack has no owner and no `sp`, and its `ip` says which call it is in. */
    u64 owner, ip, sp;
    u64 base;
};

INLINE bool read_range(struct range *range, struct stack_key *key, struct area *area) {
    u64 from = key->base + range->from;
    u64 to = range->to & (MATCH_SIZE - 8), length = range->length & (MATCH_SIZE - 8);
    return !(key->owner ? read_user(area->bytes + to, length, from) : read_kernel(area->bytes + to, length, from));
}

VERIFIED_ONCE int read_further_ranges(struct known_stack *known, struct stack_key *key, struct area *area) {
    if (!known || !key || !area) return false;
    for (u32 index = 1; index < MAX_RANGES && index < known->range_count; index++)
        if (!read_range(&known->ranges[index], key, area)) return false;
    return true;
}

/* The recorder repeats the last word until the count is a multiple of four. */
VERIFIED_ONCE int has_same_words(struct known_stack *known, struct area *area) {
    if (!known || !area) return false;
    u32 count = known->word_count;
#define DIFFERS(index) (*(u64 *)(area->bytes + (known->offsets[index] & (MATCH_SIZE - 8))) ^ known->words[index])
#pragma nounroll
    for (u64 index = 0; index < MAX_WORDS && index < count; index += 4)
        if (DIFFERS(index) | DIFFERS(index + 1) | DIFFERS(index + 2) | DIFFERS(index + 3)) return false;
    return true;
}

VERIFIED_ONCE int has_same_registers(struct known_stack *known) {
    if (!known) return false;
    u64 registers[REGISTER_COUNT];
    copy_in_dwarf_order(registers, user_registers(current_task()));
    u64 differences = 0, mask = known->register_mask;
#pragma nounroll
    for (u64 number = 0; number < REGISTER_COUNT; number++)
        differences |= (known->registers[number] ^ registers[number]) & -(mask >> number & 1);
    return !differences;
}

/* The id of the known stack that `key` leads to, or zero. It overwrites the area. */
VERIFIED_ONCE int recognise(struct stack_key *key, struct area *area) {
    if (!key || !area || copies_every_stack) return 0;
    u64 set = ((key->owner ^ key->ip ^ key->sp << 17) * 0x9e3779b97f4a7c15 >> 40) % KNOWN_SETS;
    u32 shape_in_area = 0;
    for (u32 way = 0; way < KNOWN_WAYS; way++) {
        struct known_stack *known = entry_at(&known_stacks, set * KNOWN_WAYS + way);
        if (!known) return 0;
        u32 id = *(volatile u32 *)&known->id;
        barrier();
        if (!id || known->owner != key->owner || known->ip != key->ip || known->sp != key->sp) continue;
        if (known->register_mask && !has_same_registers(known)) continue;
        u32 shape = known->shape;
        if (shape != shape_in_area) {
            if (!read_range(known->ranges, key, area)) return 0;
            if (known->range_count > 1 && !read_further_ranges(known, key, area)) return 0;
        }
        bool is_same = has_same_words(known, area);
        /* The recorder may have replaced the entry while we compared. */
        barrier();
        if (*(volatile u32 *)&known->id != id) return 0;
        if (is_same) return id;
        shape_in_area = shape;
    }
    return 0;
}
