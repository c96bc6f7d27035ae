/* Undoes, in a copy of a stack, what uprobes have done to the thread's registers and return addresses. The kernel runs
 * a displaced instruction, and the return from a probed function, in a page of its own. */
#pragma once
#include "output.h"

#define DEEPEST_RETURN_PROBES 4

/* The state of each thread that has hit a uprobe, by owner. */
MAP(probed_threads, MAP_LRU_HASH, u64, struct probed_thread, 1, 0);

INLINE u32 pointer_size(void) { return runs_32_bit_code(user_registers(current_task())) ? sizeof(u32) : sizeof(u64); }

/* The word at this offset of the stack bytes in an area that holds a piece. NULL unless it is below `length`. */
INLINE u64 *copied_word(struct area *area, u64 offset, u64 length) {
    if (offset >= length) return NULL;
    opaque(offset);
    if (offset > AREA_SIZE - sizeof(struct piece) - sizeof(u64)) return NULL;
    return (u64 *)(area->bytes + sizeof(struct piece) + offset);
}

/* It defines `restore_registers` and `restore_return_addresses`. */
#include OF_PROCESSOR(_displaced.h)
