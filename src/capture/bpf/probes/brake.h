/* Slows the system calls whose stacks are filling the ring, so that a recorder that is late for a moment loses none.
 * Copies flow at gigabytes a second until it has learnt a stack, and a virtual CPU can stand still for tens of
 * milliseconds. The delay goes by bytes and ends when the ring is full, so a recorder that has stopped for good costs a
 * target under a second. */
#pragma once
#include "output.h"

#define BRAKE_NS_PER_BYTE 16
/* A probe cannot sleep, and nothing else runs on its CPU meanwhile. */
#define LONGEST_BRAKE_NS 1000000

INLINE bool is_filling(void) { return unread_bytes(&bulk) > room_for_stacks / 8; }

static long brake_step(u32 step, u64 *deadline) { return !is_filling() || now() >= *deadline; }

/* Only for probes that hold no lock of the kernel's. */
VERIFIED_ONCE int brake(u64 bytes) {
    struct shared *shared = entry_at(&shared_state, 0);
    if (!shared || !is_filling()) return 0;
    u64 start = now(), delay = bytes * BRAKE_NS_PER_BYTE;
    u64 deadline = start + (delay < LONGEST_BRAKE_NS ? delay : LONGEST_BRAKE_NS);
    repeat(LONGEST_BRAKE_NS, brake_step, &deadline, 0);
    __sync_fetch_and_add(&shared->braked_ns, now() - start);
    return 0;
}
