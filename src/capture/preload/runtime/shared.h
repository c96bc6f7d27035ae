/* The memory that the runtime library shares with the recorder.
 *
 * The build gives the numbers and offsets in this file to ../layout.rs, which reads every member as 64-bit words.
 *
 * arm64 reorders plain accesses, and no test here would show it. So both sides keep to these rules, which cost x86-64
 * nothing. A word that announces other words (a head, a tail, a state, a count of calls, a ticket) is written with
 * release after them, and read with acquire before them. A word that disowns plain memory, as `left_early` does, needs
 * a fence on each side instead. Only statistics and unique numbers are relaxed. A store is not ordered before a later
 * load, so a wake-up can be missed, and every sleep has a timeout. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#include "../../python.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* "FD:PID:INODE:INODE". The library is the recorder's descriptor FD and this memory the next, with these inodes. */
#define RUNTIME_VARIABLE "WALLPROF_RUNTIME"
#define SHARED_MAGIC 0x33666f72706c6177 /* Its last digit changes with the layout. */

/* Each live thread has a slot. Rings are large, so there are fewer, and threads take them over from each other. */
#define SLOTS 65536
#define RINGS 1024
#define LARGE_RINGS 32
#define LARGE_RING_WORDS (256 << 10)
#define SMALL_RING_WORDS (16 << 10)
#define LARGEST_RULE_TABLE (256 << 10)
/* A rule is in the first free entry from its key's place on, and within this many. */
#define RULE_PROBES 32
#define EDGE_TABLES 1024
#define EDGES 4096
#define MOST_FILES 256
#define PYTHON_LAYOUTS 256
/* A key's place in a table is `(key * HASH_FACTOR >> HASH_SHIFT) % length`. */
#define HASH_FACTOR 0x9e3779b97f4a7c15
#define HASH_SHIFT 40
/* In nanoseconds. After so long a thread stops waiting for the recorder. */
#define LONGEST_WAIT 5000000000

/* Settings and counters for all processes. */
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
    /* The watchdog's time in nanoseconds, and how often the recorder has read the rings. */
    u64 clock, rounds;
    /* A wait has timed out, and nobody waits again while `rounds` still equals this. */
    u64 stalled_round;
    /* Events that were dropped for that reason, and the nanoseconds of all waits. */
    u64 dropped, waited;
    /* Copies of the C library whose allocator we could not hook. */
    u64 unhooked_libraries;
    /* The inode of the pid namespace in which a thread's own id is enough to know it by, even after it has ended. Zero
     * if there is none. */
    u64 pid_namespace;
    /* No slot or ring from this one on was ever used. */
    u64 slots_used, rings_used;
    /* Counts takeovers, so that they go round all rings. */
    u64 takeovers;
    /* Changes in each round in which a ring is idle. */
    u64 idle_rounds;
    /* Python's small objects count as allocations. */
    u64 small_objects;
    u64 unused[492];
};

enum slot_state { FREE, CLAIMED, GREETING, ACTIVE, REFUSED };

/* A slot's flags. The last three say how the thread came to be, and are left out unless its id is the recorder's too.
 */
#define SEES_HEAP 1
#define AFTER_EXEC 2
#define AFTER_FORK 4
#define IN_PROGRAM 8

/* One thread's part of the memory. Its writer and its reader each have cache lines of their own. */
struct slot {
    u64 state;
    /* The thread's id as it knows it, and an address at which only its process has `cookie`. */
    u64 tid, cookie_address, cookie;
    u64 code_start, code_end, flags;
    /* The slot of its program's first thread, which stays claimed until the program ends. */
    u64 founder;
    /* `begun` is set while a record is being written. `ring` is the last that the thread tried to take. */
    u64 has_edges, begun, ring;
    /* While the thread waits: a number for that wait, and the index of the word that it sleeps on. */
    u64 wait, sleeps_on;
    /* The ticket of a record for which the thread should have held still, and did not. */
    u64 left_early, unused[2];
    /* The ticket of the last record that the recorder has dealt with, or IGNORED. */
    u64 handled;
    /* The thread's id as the recorder knows it, and the wait in which it may make system calls. */
    u64 outer_tid, may_sleep_in, unused_too[13];
};

/* A record's ticket is one more than its sequence. A thread whose records have made no sense need wait for none. */
#define IGNORED 0x200000000

/* How far a ring is written and read, in words since the start. */
struct ring_ends {
    /* The head, shifted. While a thread holds the ring, the bits below are one more than its slot. Between records it
     * lets go, and another may take over, which the first then sees from the head. */
    u64 lease, unused[15];
    u64 tail, unused_too[15];
};
#define HEAD_SHIFT 17

/* One process's part of the memory, until it calls `exec`. */
struct program {
    /* Numbers the events of all its threads. */
    u64 sequence, unused[7];
    /* Changes whenever a code address may have changed its meaning. */
    u64 layout;
    /* Its `struct file`s have proved wrong, so all its rules are keyed by `layout`. */
    u64 ignores_files;
    /* Zero, or the seed mixed with each word of its layout in `python_layouts`, once it has been seen to run Python. */
    u64 python_check, python_seed, unused_too[4];
};

/* The code of a file that was loaded at the start, and so stays. `key` is the same in each process that has this
 * version of the file. A rule's key is that plus its return address's distance from `start`. For other code, it is the
 * return address plus the program's `layout`. */
struct file {
    u64 start, end, key;
};

/* `check` is the key xor the rule, so that an entry which is half written matches nothing. */
struct rule_entry {
    u64 check, rule;
};

/* A rule has its kind in the low byte, then 24 bits for how far below the frame's top the frame pointer is saved,
 * then 32 for how far that top is above the register. */
#define RULE_SAVED_SHIFT 8
#define RULE_SIZE_SHIFT 32
ALWAYS_INLINE u64 saved_field(u64 rule) { return (u32)rule >> RULE_SAVED_SHIFT; }
/* On arm64 that distance also finds the return address, which is in the next word. This bit in it says that the frame
 * pointer is not saved, and that the distance is that of the return address itself. */
#define ONLY_RETURN_ADDRESS 1ul
enum rule_kind { NO_RULE, ROOT, DEAD_END, FROM_SP, FROM_BP, GUESS_FROM_BP };
/* In place of a rule, under a file's own key: the recorder has that file open. */
#define KNOWN_FILE 256

/* An edge from a caller to a callee, with its count of calls. `layout` is the program's when it was made. */
struct edge {
    u64 caller, callee, layout, count;
};

/* The whole memory. Slot N has `edges[N]` if it is among the first, and `programs[N]` if it is a founder. */
struct shared {
    struct header header;
    /* A bit for each slot that is not free. */
    u64 claimed[SLOTS / 64];
    /* For each ring, one more than the slot of the live thread that wrote to it last, or zero. */
    u64 writers[RINGS];
    struct ring_ends ring_ends[RINGS];
    struct slot slots[SLOTS];
    struct program programs[SLOTS];
    /* A program has that of its founder's slot, modulo the length. */
    struct python_layout python_layouts[PYTHON_LAYOUTS];
    /* The table is no larger than it must be, to stay in the cache. One of N entries begins at `rules[N]`, so the next
     * can be filled while this one is in use. N is a power of two. */
    u64 rule_table_size, unused[7];
    struct rule_entry rules[2 * LARGEST_RULE_TABLE];
    u64 large_rings[LARGE_RINGS][LARGE_RING_WORDS];
    u64 small_rings[RINGS - LARGE_RINGS][SMALL_RING_WORDS];
    /* The memory ends before this unless calls are counted. */
    struct edge edges[EDGE_TABLES][EDGES];
};

/* A record starts with a word of: 4 bits of kind, 18 of length in words, 10 of its position, 32 of sequence. */
#define RECORD_LENGTH_SHIFT 4
#define RECORD_POSITION_SHIFT 22
#define RECORD_POSITION_MASK 1023
#define RECORD_SEQUENCE_SHIFT 32

enum record_kind {
    /* Address, size, how many outer frames are as last time, then the other return addresses, outermost first. */
    ALLOCATED = 1,
    ALLOCATED_AT_DEAD_END,
    /* Address, size, the stack pointer, a `struct caller`, then stack bytes. */
    ALLOCATED_WITH_COPY,
    /* This and the next four have only an address. */
    FREED,
    FREED_TEMPORARY,
    /* `realloc` begins, and then it has either freed the block or failed. */
    MOVING,
    MOVED,
    KEPT,
    /* Caller and callee of a call that found no room among the edges. */
    CALLED,
    UNLOADED,
    /* The id, as it knows it, of a thread that is about to start a program which this library will not reach. */
    ESCAPING,
    /* As MOVED, of the last block that the thread allocated. */
    MOVED_TEMPORARY,
    /* A thread's first record. That of a founder has each `struct file` of its program. */
    BEGAN,
    /* The slot of the thread that writes to this ring from here on. */
    TAKEN,
    /* A `script_part`, and then its bytes. A chain belongs to the thread's next allocation. */
    SCRIPT,
};

/* SCRIPT_IS_LINKED has no bytes. It says that the program was started with Python in it. */
enum script_part { SCRIPT_CHAIN, SCRIPT_CODE, SCRIPT_IS_LINKED };
