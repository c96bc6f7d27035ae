/* The records, tables and numbers that the probes share with the recorder.
 *
 * The build reads this file with the host's C compiler, gives its numbers to ../layout.rs, and checks the structs there
 * against it. So keep to plain C: one struct at a time, no bit fields, and no kernel types. */
#pragma once
#include "integers.h"
#include "processor.h"
#include OF_PROCESSOR(_layout.h)

#include "../../python.h"

/* The size of a scratch area, in which a probe builds its records. */
#define AREA_SIZE (32 << 10)
/* The size of the ring for command lines and deaths. */
#define NEWS_SIZE (4 << 20)

/* A key's place in a table is `(key * HASH_FACTOR >> HASH_SHIFT) % length`. */
#define HASH_FACTOR 0x9e3779b97f4a7c15
#define HASH_SHIFT 40
/* The 16 bits from here up serve as a tag, which tells most keys of one place apart. */
#define TAG_SHIFT 24

/* The number of a helper that does not exist. The loader turns its calls into calls of `bpf_rdonly_cast`. */
#define CAST_PLACEHOLDER 0x7ead

/* A bit in a system call's number, which says that it is one of the 32-bit table. */
#define SYSCALL_COMPAT (1 << 16)
#define NO_SYSCALL 0xffffffffu

/* A record's `stack` is one of these, a slot, or the id of a known stack. */
#define STACK_NONE 0
#define STACK_DROPPED 1
#define STACK_FIRST_SLOT 2

/* Probes can interrupt each other, so each kind has its own scratch area and its own last copy of a stack. */
enum slot {
    SLOT_SYSCALL,
    SLOT_WAIT,
    SLOT_WAKE,
    SLOT_SAMPLE,
    SLOT_COUNTER,
    SLOT_RETURN,
    SLOT_TASK,
    SLOT_ADOPT,
    SLOT_FIRST_PROBE
};
#define PROBE_SLOTS 16

/* The kinds of records. Each has a struct below. */
enum kind {
    PIECE,
    SAMPLE,
    RAN,
    LEAVE,
    ARRIVE,
    WAKE,
    ENTER,
    RETURN,
    WHOLE_SYSCALL,
    MOVED_STACK,
    FILE,
    SIGNAL,
    COMMAND,
    DEATH,
    PAGES,
    POOLED_FAULTS,
    REPORT,
    SPAN_EVENT,
    ENTERED_SCOPE,
    LEFT_SCOPE,
    SCRIPT,
    SCRIPT_CODE
};

/* Every record starts with this. */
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
#define PIECE_PARTIAL 16
/* A uprobe took it at the instruction that the stack should show, and not after a call. */
#define PIECE_AT_PROBE 32

/* PIECE: one part of a copy of a stack. The bytes at `address` follow. */
struct piece {
    struct head head;
    u64 address, owner, flags;
    /* With the registers, these two make the stack's key. With PIECE_READ_LIVE, `top` is the thread pointer. */
    u64 program, top;
    u64 registers[REGISTER_COUNT];
};

/* SCRIPT: the script frames that go with the head's stack. The two together become the stack of that slot. A chain
 * begins at `flags`. A SCRIPT_CODE record is a head, and the description of a code object. */
struct script {
    struct head head;
    u64 slot, flags;
};

/* SAMPLE: the kernel's call chain follows. */
struct sample {
    struct head head;
    u64 weight, metric;
};

/* RAN: the thread was on a CPU from `since` until the head's time. It has a stack only if it ends inside a system call.
 */
struct ran {
    struct head head;
    u64 since;
};

#define LEAVE_PREEMPTED 1
#define LEAVE_STOPPED 2
/* The ring had no room for the thread's kernel stack. */
#define LEAVE_NO_ROOM 4

/* LEAVE: a time slice that began at `since` has ended, and a wait begins. Unless `known_chain` names it, the kernel's
 * call chain follows, and then the kernel stack that it came from. */
struct leave {
    struct head head;
    u64 since, file, syscall_start;
    u32 syscall, flags, known_chain, chain_bytes;
    /* The first three arguments of a system call that waits for a lock. For a System V semaphore, the last is its
     * number within the set. */
    u64 lock;
    u32 lock_operation, lock_value;
};

enum waker { BY_NOBODY, BY_TIMER, BY_INTERRUPT, BY_OUTSIDER, BY_TARGET };

/* ARRIVE: a wait has ended. The thread was blocked from `since` to `woken`, and on a run queue after that. */
struct arrive {
    struct head head;
    /* When its current slice or wait began, and when it was last woken. */
    u64 since, woken;
    u32 waker, flags;
};
#define ARRIVE_SWITCHED 1
#define ARRIVE_PREEMPTED 2
#define ARRIVE_NEW 4

/* WAKE: one target has woken another. The head is the waker's. */
struct wake {
    struct head head;
    u32 woken_pid, woken_tid;
    /* Outside a system call: the code through which the waker entered the kernel. */
    u64 entry;
};

/* ENTER: a system call begins, and its arguments cannot be held until it returns.
 * The head has its number in place of `stack`. Items follow. */
struct enter {
    struct head head;
    u64 arguments[6];
};

/* RETURN: a system call has ended. Items follow. In a WHOLE_SYSCALL, which had no ENTER, its arguments come first. */
struct returned {
    struct head head;
    /* It is also the time of the ENTER record, which joins the two. */
    u64 start;
    s64 result;
    u32 syscall, switches;
};
/* A flag in `switches`. */
#define NEVER_RETURNED (1u << 31)

#define HELD_SYSCALLS 1024
#define HELD_ITEM_WORDS 19

/* A system call's arguments wait here for its result, so that one record carries both. A thread has one place that it
 * may use, and sends an ENTER if that is taken or too small. */
struct held_syscall {
    /* The kernel's id of the thread that is using it, or zero. */
    u32 holder;
    u32 item_bytes;
    struct returned record;
    u64 arguments[6];
    u64 items[HELD_ITEM_WORDS];
};

enum read_kind {
    READ_TEXT,
    READ_TEXT_LIST,
    READ_DESCRIPTOR,
    READ_BYTES,
    READ_COUNTED,
    READ_VECTORS,
    READ_MESSAGE,
    READ_MESSAGE_LENGTHS
};
#define ARGUMENT_RESULT 6

/* What one read of a plan found. `length` bytes follow, which for a descriptor are its file's key. */
struct item {
    u8 read, kind;
    u16 length;
};

/* FILE: says what `key` stands for. For a socket its Unix address follows, and otherwise the parts of a path from the
 * last to the first, each ending in NUL. */
struct described_file {
    struct head head;
    u64 key, inode, peer_inode;
    u16 mode, family, socket_type, is_whole;
    u64 addresses;
    u32 ports, is_deleted;
    u8 remote6[16], local6[16];
};

struct signal {
    struct head head;
    u32 number;
    s32 code;
};

/* DEATH: a thread has ended. A COMMAND record is only a head, which the command line follows. In place of
 * `stack`, both have the most pages that any finished program of the process had resident. */
struct death {
    struct head head;
    s64 status;
};

/* Shared memory counts as pages of files. */
enum page_kind { ANONYMOUS_PAGES, FILE_PAGES, PAGE_KINDS };
/* FAULTED_MORE follows FAULTED, if the kernel counts one fault's pages in several steps. A write copies an inherited
 * page, or displaces that of a file. */
enum paging { FAULTED, FAULTED_MORE, COPIED, DISPLACED, POPULATED, RELEASED, REMAPPED };
/* Whose new pages are. Those in the pool are shared out among the stacks of its samples. */
enum charge { TO_OWN_STACK, TO_LAST_STACK, TO_POOL, TO_POOL_AS_SAMPLE };

/* PAGES: `count` pages became resident at `start`, or `length` bytes there were given back. For REMAPPED, `count` is
 * their new address. `resident` has the process's pages afterwards. */
struct pages {
    struct head head;
    u64 start, length, count;
    s64 resident[PAGE_KINDS];
    u16 what, page_kind;
    u32 charge;
};

/* POOLED_FAULTS: up to this many faults whose pages get no stack. Each word is the address of a page, plus twice the
 * number of pages that came in, plus their kind. */
#define MOST_POOLED_FAULTS 16
struct pooled_faults {
    struct head head;
    s64 resident[PAGE_KINDS];
};

/* How much of a system call's arguments is copied. */
#define LONGEST_ITEM 4096
#define LONGEST_LISTED_TEXT 512
#define MOST_LISTED_TEXTS 256
#define MOST_ELEMENTS 16
#define MOST_MESSAGES 1024
#define MAX_READS 6
#define PLANS_PER_ABI 1024

/* One thing to copy from the memory that a system call's argument points to. */
struct read {
    u8 argument, kind, at_return, count_argument;
    u16 size, unit;
};

#define PLAN_SKIP 1
#define PLAN_WAITS_ON_DESCRIPTOR 2
#define PLAN_REPLACES_PROGRAM 4
#define PLAN_WAITS_ON_SEMAPHORE 8

/* What to do about the system calls of one number. `entry_reads` and `return_reads` are masks of `reads`. */
struct plan {
    u8 flags, arguments, entry_reads, return_reads;
    u32 unused;
    struct read reads[MAX_READS];
};

#define MAX_RANGES 16
#define MAX_WORDS 256
#define MAX_ANCHORS 8
#define KNOWN_WAYS 4
#define KNOWN_SETS 512
/* Ids of known stacks stay below this bit. */
#define KNOWN_MOVED (1 << 30)

/* A stack is compared in half of a scratch area, so that a masked offset plus a masked length is in bounds. That half
 * begins with a word of zero and the registers, and the ranges follow. */
#define MATCH_SIZE (AREA_SIZE / 2)
#define MATCH_REGISTERS 8
#define MATCH_RANGES (MATCH_REGISTERS + 8 * REGISTER_COUNT)

/* Stack bytes to read. `from` is relative to the stack pointer, and `to` is an offset in the scratch area. */
struct range {
    s64 from;
    u32 to, length;
};

/* A stack is the known one if each word at `offsets` exceeds the one at `references` by `differences`. A reference is
 * the word of zero, the stack pointer, or an anchor: the first address in the same file's code. So the stack is known
 * on any thread, and wherever the files are mapped. */
struct known_stack {
    /* Zero while the entry is empty or being written. */
    u32 id;
    /* The same for entries of one key that read the same ranges. */
    u32 shape;
    u64 program, ip, depth;
    u16 range_count, word_count;
    /* Whether it depends on any register but the stack and instruction pointers. */
    u32 uses_registers;
    /* The bits of each word that count. A 32-bit program's words are read eight bytes at a time too. */
    u64 word_mask;
    /* An anchor may have moved by whole pages from the value that it had here. Unused ones are the word of zero. */
    u16 anchor_offsets[MAX_ANCHORS];
    u64 anchors[MAX_ANCHORS];
    struct range ranges[MAX_RANGES];
    u16 offsets[MAX_WORDS], references[MAX_WORDS];
    u64 differences[MAX_WORDS];
};

/* MOVED_STACK: stands in for a copy. The stack is the known one, but with its anchors at these addresses. */
struct moved_stack {
    struct head head;
    u64 id;
    u64 anchors[MAX_ANCHORS];
};

#define SKIP_OWNERS 256
#define MAX_SKIPPED 4

/* The inside of a large frame, which copies leave out for as long as the word at `guard_address` equals `guard`. */
struct skipped_range {
    u64 start, end, guard_address, guard;
};

/* One thread's skipped ranges, in rising order. */
struct skipped_ranges {
    u64 owner;
    struct skipped_range ranges[MAX_SKIPPED];
};

#define ANNOUNCED_FILES 4096

/* As `reader_sleeps`: wake the recorder for each new stack. The names of a virtual machine go when its process does. */
#define SLEEPS_LIGHTLY 2

/* Flags and counters that the recorder reads and writes in place. */
struct shared {
    u64 reader_sleeps, pid_level;
    u64 overflows, lost_totals, lost_tasks, braked_ns, lost_pages, throttles, foreign_stacks;
    /* The keys of the files that have been described, each at its key modulo the length. */
    u64 announced_files[ANNOUNCED_FILES];
};

#define TIMER_ON 0
#define TIMER_OFF 1

/* One CPU's sampling timer, on a cache line of its own. */
struct cpu_timer {
    /* When a target was last seen on the CPU. */
    u64 used_at;
    /* TIMER_ON, TIMER_OFF, or the time at which a target arrived and found it off. */
    u64 state;
    u64 unused[6];
};

/* Overflow totals sum the events that found a ring full. Below these values, `what` is a system call's number. */
#define TOTAL_CPU 0x1000000
#define TOTAL_BLOCKED 0x1000001
#define TOTAL_PREEMPTED 0x1000002
#define TOTAL_FIRST_METRIC 0x1000003

struct total_key {
    u32 pid, tid, what;
};
/* `extra` is a system call's context switches, or a wait's time on the run queue. */
struct total {
    u64 count, errors, amount, extra, last;
};

/* The phases of a target thread. Each change ends the interval that began at `since`, and a record reports it whole.
 * A dash is a thread that is not in the table of targets.
 *
 *   from       to         when                                              where            record
 *   ---------  ---------  ------------------------------------------------  ---------------  -------------------
 *   -          DORMANT    our own child is adopted, before its `exec`       wallprof_adopt
 *   -          RUNNING    it is adopted, and is runnable                    wallprof_adopt
 *   -          BLOCKED    it is adopted, and is asleep                      wallprof_adopt   LEAVE
 *   -          STARTING   it is adopted while its parent is starting it     wallprof_adopt
 *   -          STARTING   a target starts it                                wallprof_fork
 *   -          STARTING   it is new in the cgroup, and about to get a CPU   admit            ENTERED_SCOPE
 *   -          RUNNING    it is new in the cgroup, and on a CPU             admit            ENTERED_SCOPE
 *   DORMANT    RUNNING    it enters `execve`, if that is recorded           begin_syscall    ENTER
 *   DORMANT    RUNNING    its `exec` has succeeded                          wallprof_exec    COMMAND
 *   RUNNING    BLOCKED    it leaves its CPU to sleep, or is stopped         leave            LEAVE
 *   RUNNING    PREEMPTED  it leaves its CPU, and is still runnable          leave            LEAVE
 *   RUNNING    RUNNING    a sample finds its slice over LONGEST_SLICE       wallprof_sample  RAN
 *   BLOCKED    BLOCKED    it is woken, which only sets `woken` and `waker`  wallprof_waking  WAKE, from a target
 *   waiting    RUNNING    it gets a CPU                                     arrive           ARRIVE
 *   waiting    RUNNING    it is found on a CPU, with no switch seen         arrive_unseen    ARRIVE
 *   DORMANT    -          it has its last switch                            die
 *   any other  -          it has its last switch                            die              RAN, DEATH
 *   any        -          it is found outside the cgroup                    dismiss          LEFT_SCOPE
 *
 * "Waiting" is BLOCKED, PREEMPTED or STARTING. When the whole machine is recorded, "the cgroup" holds every thread.
 * Where waits are not recorded, `leave` sends RAN in place of LEAVE, and no ARRIVE or WAKE is sent. In a pause the
 * phases still change, but `leave` and `arrive` send nothing. Where only samples are taken, switches are not
 * followed: a phase changes only at `exec`, and `wallprof_exit` removes the thread. */
enum phase { RUNNING, BLOCKED, PREEMPTED, STARTING, DORMANT };

/* The values of `in_syscall`. */
enum progress { NOT_IN_SYSCALL, IN_SYSCALL, IN_HELD_SYSCALL };

/* The state of one target thread. */
struct task {
    /* The ids in the recorder's pid namespace. */
    u32 pid, tid;
    /* A number that stands for this thread and its program. It changes at `exec`, so nothing learnt before applies. */
    u64 owner;
    /* The top of its stack, or zero if that is the main thread's or is unknown. */
    u64 stack_top;
    /* Where its Python thread state was last found. */
    u64 python_thread;
    u64 since, woken;
    /* The scheduler's count of its CPU time, at `since`. */
    u64 runtime;
    /* These four describe its last system call, and `in_syscall` says whether that is still under way. */
    u64 syscall_start;
    u32 syscall, syscall_stack, syscall_switches;
    u32 kernel_tid;
    /* `switched` says that we saw the switch that began its wait. `unread_items` is a mask of the reads to try again at
     * the return, and `skip_return` that the next return belongs to no recorded entry. */
    u8 phase, waker, switched, in_syscall, unread_items, skip_return;
    /* What it has sent since a probe last looked whether to wake the recorder. */
    u16 unchecked_bytes;
};

/* The lower half of a uprobe's cookie: flags, and the function's role in the allocator, if it has one. */
enum role { MALLOC = 1, CALLOC, REALLOC, MEMALIGN, POSIX_MEMALIGN, FREE };
#define ROLE_MASK 7
#define COUNTED 8
#define HOLDS 16
/* The probe is on the branch of a Go function's stack check. If that is taken, the function starts again. */
#define AT_STACK_CHECK 32

/* A probe in Go's runtime has one of these roles. Above that is the number of its file's table of wait reasons. */
enum go_role { GO_ALLOCATES = 1, GO_ALLOCATES_UNLESS_SMALL, GO_PARKS, GO_RESUMES };
#define GO_ROLE_SHIFT 8
#define GO_TABLE_SHIFT 16
/* Up to this size, `mallocgc` passes its call on to a function for that size, if there are such. */
#define GO_LARGEST_SMALL 512

/* SIGURG. It stops a traced thread, and is ignored if the recorder dies before it can take it away. */
#define HOLD_SIGNAL 23

enum reported { JOINED, ALLOCATED, FREED, FREED_TEMPORARY, MOVING, MOVED, KEPT, COLLECTABLE, PARKED, RESUMED };

/* REPORT: from a uprobe. A sampled block stands for `count` blocks, of `bytes` in all. For a goroutine, `address` is
 * its descriptor's, `count` the number of its wait reason, and `bytes` that of the table which names the reason. */
struct report {
    struct head head;
    u64 owner, address, bytes;
    u32 what, count;
};

/* An edge from a caller to a callee, as the key under which its calls are counted. */
struct edge {
    u64 owner, return_address, callee;
};

/* The lower half of the cookie of a span's probe: the number of its site, these flags, and a jump's condition. */
#define SPAN_CONDITION_SHIFT (32 - CONDITION_BITS)
#define MOST_SPAN_SITES (1 << (SPAN_CONDITION_SHIFT - 4))
#define SPAN_BEGINS (MOST_SPAN_SITES << 0)
#define SPAN_LEAVES (MOST_SPAN_SITES << 1)
#define SPAN_IS_CONDITIONAL (MOST_SPAN_SITES << 2)
#define SPAN_LONG_JUMPS (MOST_SPAN_SITES << 3)
/* The length of the small tables in spans.h. */
#define SPAN_PLACES 4096

#define SPAN_ON_OWN_STACK 1
#define SPAN_RETURN_IS_PROBED 2
/* The conditional jump that would leave the function is not taken. */
#define SPAN_STAYS 4

/* SPAN_EVENT: a thread has come to a span's probe. `losses` counts its records that found the ring full. A tail
 * call has a `return_address` if no probe waits there. */
struct span_event {
    struct head head;
    u64 sp, return_address;
    u32 site;
    u16 losses, flags;
};

enum loss { LOST_CALL, LOST_BLOCK, LOST_HOLD, LOST_GOROUTINE, LOST_SPAN, LOSS_COUNT };

/* A thread's state inside the allocator, which only the probes use. `role` is zero outside it, and the next five
 * describe the outermost call. */
struct probed_thread {
    u64 role, entry, sp, return_address, pointer, size, last_block, has_joined;
};

/* ENTERED_SCOPE: a thread has entered the cgroup, or its fork was not seen. */
struct joined {
    struct head head;
    char name[16];
};

/* LEFT_SCOPE: a thread has left the cgroup, in this state. */
struct departed {
    struct head head;
    struct task task;
};

enum scope { SCOPE_TREE, SCOPE_CGROUP, SCOPE_MACHINE };

/* Probes add newcomers only once the first targets have been adopted. */
enum stage { STAGE_RUNS, STAGE_STOPPED, STAGE_ADMITS };

/* A bit of `mode`: targets and their states are followed, and nothing else is reported. */
#define PAUSED 1
/* A bit of `mode`: a pause is ending, and `wallprof_resume` describes the targets that are asleep. */
#define RESUMING 2
/* A bit of `mode`: some target has an interpreter. */
#define HAS_SCRIPTS 4
