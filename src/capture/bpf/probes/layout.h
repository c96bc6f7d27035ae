/* What the probes and the recorder share. ../layout.rs mirrors it field for field. */
#pragma once
#include "x86_64.h"

/* A record's `stack` is one of these, a slot, or the id of a known stack. */
#define STACK_NONE 0
#define STACK_DROPPED 1
#define STACK_FIRST_SLOT 2

/* Probes can interrupt each other, so each kind has its own scratch area and its own last copy of a stack. */
enum slot { SLOT_CALL, SLOT_WAIT, SLOT_WAKE, SLOT_SAMPLE, SLOT_RETURN, SLOT_TASK, SLOT_ADOPT, SLOT_FIRST_PROBE };
#define PROBE_SLOTS 16

enum kind { PIECE, SAMPLE, RAN, LEAVE, ARRIVE, WAKE, ENTER, RETURN, FILE, SIGNAL, COMMAND, DEATH, REPORT,
            ENTERED_SCOPE, LEFT_SCOPE };

struct head {
    u64 time;
    u32 pid, tid;
    u16 kind, cpu;
    u32 stack;
};

#define PIECE_FIRST 1
#define PIECE_LAST 2
/* The thread is likely to come here again, so the stack is worth remembering. */
#define PIECE_REPEATS 4
/* The thread is asleep, and the recorder reads its stack itself. */
#define PIECE_READ_LIVE 8
/* The middle was left out to spare the ring. If that matters, the recorder reads it from the live process. */
#define PIECE_CUT 16

/* Stack bytes follow. */
struct piece {
    struct head head;
    u64 address, owner, flags;
    u64 registers[REGISTER_COUNT];
};

/* The kernel's call chain follows. */
struct sample {
    struct head head;
    u64 weight, metric;
};

struct ran {
    struct head head;
    u64 since;
};

#define LEAVE_PREEMPTED 1
#define LEAVE_STOPPED 2
/* For its kernel stack. */
#define LEAVE_NO_ROOM 4

/* Unless `known_chain` names it, the kernel's call chain follows, and then the kernel stack that it came from. */
struct leave {
    struct head head;
    u64 since, file, call_start;
    u32 call, flags, known_chain, chain_bytes;
};

enum waker { BY_NOBODY, BY_TIMER, BY_INTERRUPT, BY_OUTSIDER, BY_TARGET };

struct arrive {
    struct head head;
    u64 since, woken;
    u32 waker, flags;
};
#define ARRIVE_SWITCHED 1
#define ARRIVE_PREEMPTED 2
#define ARRIVE_NEW 4

/* The head is the waker's. */
struct wake {
    struct head head;
    u32 woken_pid, woken_tid;
    /* Outside a system call: the code through which the waker entered the kernel. */
    u64 entry;
};

/* The head has the call's number for `stack`. Items follow. */
struct enter {
    struct head head;
    u64 arguments[6];
};

/* Items follow. */
struct returned {
    struct head head;
    /* The first is the time of its `enter` record. */
    u64 entered, start;
    s64 result;
    u32 call, switches;
};
/* A flag in `switches`. */
#define NEVER_RETURNED (1u << 31)

enum read_kind { READ_TEXT, READ_TEXT_LIST, READ_DESCRIPTOR, READ_BYTES, READ_COUNTED, READ_VECTORS, READ_MESSAGE };
#define ARGUMENT_RESULT 6

/* `length` bytes follow. For a descriptor they are its file's key. */
struct item {
    u8 read, kind;
    u16 length;
};

/* For a socket `names` is a Unix address, else the parts of a path from the last to the first, each ending in NUL. */
struct described_file {
    struct head head;
    u64 key, inode, peer_inode;
    u16 mode, family, socket_type, is_whole;
    u64 addresses;
    u32 ports, unused;
    u8 remote6[16], local6[16];
};

struct signal {
    struct head head;
    u32 number;
    s32 code;
};

/* For COMMAND the command line follows. */
struct death {
    struct head head;
    s64 status;
};

#define MAX_READS 6
#define PLANS_PER_ABI 1024

struct read {
    u8 argument, kind, at_return, count_argument;
    u16 size, unit;
};

#define PLAN_SKIP 1
#define PLAN_WAITS_ON_DESCRIPTOR 2
#define PLAN_REPLACES_PROGRAM 4

struct plan {
    u8 flags, arguments, entry_reads, return_reads;
    u32 unused;
    struct read reads[MAX_READS];
};

#define MAX_RANGES 16
#define MAX_WORDS 256
#define KNOWN_WAYS 4
#define KNOWN_SETS 512

/* A stack is the known one if these registers and words are the same. */
struct known_stack {
    /* Zero while the entry is empty or being written. */
    u32 id;
    u32 register_mask;
    u64 owner, ip, sp;
    u16 range_count, word_count;
    /* The same for entries of one key that read the same ranges. */
    u32 shape;
    /* Each is read to `to` in the scratch area. `from` is relative to the stack pointer. */
    struct range { s64 from; u32 to, length; } ranges[MAX_RANGES];
    u64 registers[REGISTER_COUNT];
    u16 offsets[MAX_WORDS];
    u64 words[MAX_WORDS];
};

#define GAP_OWNERS 256
#define MAX_GAPS 4

/* The insides of a thread's large frames, in rising order. One is not copied while its guard word is in place. */
struct gaps {
    u64 owner;
    struct gap { u64 start, end, guard_address, guard; } gaps[MAX_GAPS];
};

#define ANNOUNCED_FILES 4096

struct shared {
    u64 reader_sleeps, pid_level;
    u64 folds, lost_totals, lost_tasks, braked_ns;
    u64 announced_files[ANNOUNCED_FILES];
};

/* Below these, `what` is a call number. */
#define TOTAL_CPU 0x1000000
#define TOTAL_BLOCKED 0x1000001
#define TOTAL_PREEMPTED 0x1000002
#define TOTAL_FIRST_METRIC 0x1000003

struct total_key { u32 pid, tid, what; };
/* `extra` is a call's context switches, or a wait's time on the run queue. */
struct total { u64 count, errors, amount, extra, last; };

enum phase { RUNNING, BLOCKED, PREEMPTED, STARTING, DORMANT };

struct task {
    /* In the recorder's namespace. */
    u32 pid, tid;
    /* Unique to a thread and its program. */
    u64 owner;
    u64 stack_top;
    u64 since, woken;
    /* The scheduler's count of its CPU time, at `since`. */
    u64 runtime;
    u64 call_entered, call_start;
    u32 call, call_stack, call_switches;
    u32 kernel_tid;
    u8 phase, waker, switched, in_call, unread_items, skip_return;
    u16 unchecked_bytes;
};

/* The lower half of a uprobe's cookie: flags, and the function's role in the allocator, if it has one. */
enum role { MALLOC = 1, CALLOC, REALLOC, MEMALIGN, POSIX_MEMALIGN, FREE };
#define ROLE_MASK 7
#define COUNTED 8
#define HOLDS 16

enum reported { JOINED, ALLOCATED, FREED, FREED_TEMPORARY, MOVING, MOVED, KEPT };

/* From a uprobe. A sampled block stands for `count` blocks, of `bytes` in all. */
struct report {
    struct head head;
    u64 owner, address, bytes;
    u32 what, count;
};

struct arc { u64 owner, return_address, callee; };

enum loss { LOST_CALL, LOST_BLOCK, LOST_HOLD, LOSS_COUNT };

/* Only the probes use this. `role` is zero outside the allocator, and the next five describe the outermost call. */
struct probed_thread { u64 role, entry, sp, return_address, pointer, size, last_block, has_joined; };

/* A thread has entered the cgroup, or its fork was not seen. */
struct joined {
    struct head head;
    char name[16];
};

/* A thread has left the cgroup. */
struct departed {
    struct head head;
    struct task task;
};

enum scope { SCOPE_TREE, SCOPE_CGROUP, SCOPE_MACHINE };

/* Probes add newcomers only once the first targets have been adopted. */
enum stage { STAGE_RUNS, STAGE_STOPPED, STAGE_ADMITS };
