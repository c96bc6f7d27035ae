/* The memory that the runtime library shares with the recorder. ../layout.rs mirrors it. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint32_t u32;
typedef uint64_t u64;

/* "FD:PID:INODE:INODE". The library is the recorder's descriptor FD and this memory the next, with these inodes. */
#define RUNTIME_VARIABLE "WALLPROF_RUNTIME"
#define SHARED_MAGIC 0x31666f72706c6177 /* Its last digit changes with the layout. */

#define SLOTS 1024
#define LARGE_SLOTS 32
#define LARGE_RING_WORDS (256 << 10)
#define SMALL_RING_WORDS (16 << 10)
#define RULE_BUCKETS (32 << 10)
#define RULE_WAYS 4
#define ARCS 4096

struct header {
    u64 magic;
    /* A robust futex. The kernel changes it when the recorder dies. */
    u64 recorder;
    /* One more than the mean bytes between sampled allocations; 1 for all of them; 0 for none. */
    u64 heap;
    u64 counts_calls;
    u64 greetings, lost;
    /* The recorder can put uprobes on a program that this library will not reach. */
    u64 can_escort;
    /* How often a thread has had to wait for the recorder, which then looks more often. */
    u64 waits;
    u64 unused[504];
};

enum slot_state { FREE, CLAIMED, GREETING, ACTIVE, REFUSED };

#define SEES_HEAP 1

/* One thread's. Its writer and its reader each have a cache line. */
struct slot {
    u64 state;
    /* The thread's id as it knows it, and an address at which only its process has `cookie`. */
    u64 tid, cookie_address, cookie;
    u64 code_start, code_end, flags;
    u64 program;
    /* `begun` is past `head` while a record is being written. */
    u64 head, has_arcs, begun, unused[5];
    /* The recorder has copied the ring up to `tail`, and dealt with it up to `handled`. */
    u64 tail, handled, unused_too[14];
};

/* One process's, until `exec`. */
struct program {
    /* Numbers the events of all its threads. */
    u64 sequence, unused[7];
    /* Changes whenever a code address may have changed its meaning. */
    u64 layout, unused_too[7];
};

/* `check` is the key xor the rule, so that an entry which is half written matches nothing. */
struct rule_entry { u64 check, rule; };

/* A rule has its kind in the low byte, then 24 bits for how far below the frame's top the frame pointer is saved,
 * then 32 for how far that top is above the register. */
enum rule_kind { NO_RULE, ROOT, DEAD_END, FROM_SP, FROM_BP, GUESS_FROM_BP };

struct arc { u64 caller, callee, layout, count; };

struct shared {
    struct header header;
    struct slot slots[SLOTS];
    struct program programs[SLOTS];
    struct rule_entry rules[RULE_BUCKETS][RULE_WAYS];
    struct arc arcs[SLOTS][ARCS];
    u64 large_rings[LARGE_SLOTS][LARGE_RING_WORDS];
    u64 small_rings[SLOTS - LARGE_SLOTS][SMALL_RING_WORDS];
};

/* A record starts with a word of: 4 bits of kind, 18 of length in words, 10 of its position, 32 of sequence. */
enum record_kind {
    /* Address, size, how many outer frames are as last time, then the other return addresses, outermost first. */
    ALLOCATED = 1,
    ALLOCATED_AT_DEAD_END,
    /* Address, size, the stack pointer, a `struct caller`, then stack bytes. */
    ALLOCATED_WITH_COPY,
    /* These have an address. */
    FREED,
    FREED_TEMPORARY,
    /* `realloc` begins, and then it has either freed the block or failed. */
    MOVING,
    MOVED,
    KEPT,
    /* Caller and callee of a call that found no room among the arcs. */
    CALLED,
    UNLOADED,
    /* The id, as it knows it, of a thread that is about to start a program which this library will not reach. */
    ESCAPING,
    /* As MOVED, of the last block that the thread allocated. */
    MOVED_TEMPORARY,
};
