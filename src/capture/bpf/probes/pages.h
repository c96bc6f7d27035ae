/* Resident memory. The kernel's counts say how many pages came or went, and the fault or the system call that the
 * thread is in says where. Each change is one small record, or a word in one. Only some have a stack. */
#pragma once
#include "page_counts.h"
#include "scope.h"
#include "stacks.h"

enum memory_call { OTHER_CALL, MMAP, MUNMAP, MREMAP, MADVISE, BRK, MLOCK, READ_INTO, EXECVE };
#include OF_PROCESSOR(_pages.h)

/* A stack serves for the faults that follow at the same instruction and depth and at nearby addresses, with no system
 * call between, and within these limits. */
#define NEARBY(kind) ((kind) == ANONYMOUS_PAGES ? 4 * PAGE_SIZE : 32 * PAGE_SIZE)
#define PLACE_PAGES (256 << 10 >> PAGE_SHIFT)
#define PLACE_NS 4000000
/* Each CPU earns one stack for a new place in this time, and can save up so many. */
#define STACK_EARNED_NS 10000000
#define MOST_SAVED_STACKS 512
/* Beyond that, one page in this many is a sample, and gets a stack. Those of files come 64 KiB at a time. */
#define SAMPLE_PAGES(kind) ((kind) == ANONYMOUS_PAGES ? 1 << 20 >> PAGE_SHIFT : 4 << 20 >> PAGE_SHIFT)

#define PF_FORKNOEXEC 0x40
#define MAP_FIXED 0x10
/* MADV_DONTNEED, MADV_REMOVE, MADV_PAGEOUT and MADV_DONTNEED_LOCKED. After MADV_FREE the pages stay for now. */
#define RELEASING_ADVICE (1 << 4 | 1 << 9 | 1 << 21 | 1 << 24)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct___paging {
    int pagefault_disabled;
    void *vfork_done;
};
struct mm_struct___paging {
    unsigned long brk;
    struct {
        int counter;
    } mm_users;
};
#pragma clang attribute pop

struct paged_space {
    /* The kernel's counts when they were last read, and the resident pages of each kind. */
    s64 counts[MM_COUNTS], resident[PAGE_KINDS];
    /* The end of the heap when the last `brk` returned. */
    u64 heap_end;
    /* The address of its `mm_struct`. */
    u64 address;
};

struct paging_thread {
    /* Its instruction and depth, and its system call, as the running probe has found them. */
    u64 here;
    u32 syscall;
    /* Its last fault, the system call which that was in, and whether it has had a record. */
    u64 fault_address;
    u32 fault_syscall, is_fault_reported;
    /* Changes that are not yet in `resident`, and a bit for each kind whose count the kernel has touched. */
    s64 unsettled[PAGE_KINDS];
    u32 touched_kinds;
    /* Its current system call has reported the range that it gives back. */
    u32 has_released;
    /* The pages that this system call has brought in without faults. */
    u64 populated[PAGE_KINDS];
    s32 held[PAGE_KINDS];
    /* Where and when it last took a stack, how many pages that has served for, and the address of the last. */
    u64 place, place_time, place_pages, place_address;
    u64 arguments[6];
    /* A record that is still filling up. */
    u64 pooled_count;
    struct pooled_faults pooled;
    u64 pooled_words[MOST_POOLED_FAULTS];
};

/* Neither key is ever used again, so old entries just age out. */
MAP(paged_spaces, MAP_LRU_HASH, u64, struct paged_space, 1, 0);
MAP(paging_threads, MAP_LRU_HASH, u64, struct paging_thread, 1, 0);
/* All zeroes. It is too large for a probe's stack. */
MAP(blank_paging_thread, MAP_ARRAY, u32, struct paging_thread, 1, 0);
/* The time up to which a CPU has spent the stacks that it earned. */
MAP(stacks_spent_until, MAP_PER_CPU_ARRAY, u32, u64, 1, 0);

INLINE enum page_kind kind_of_count(u32 member) { return member == MM_ANONPAGES ? ANONYMOUS_PAGES : FILE_PAGES; }

INLINE u64 heap_end_of(struct mm_struct *mm) { return ((struct mm_struct___paging *)mm)->brk; }

INLINE struct paged_space *space_of(struct task_struct *task) {
    u64 key = id_of_space(task);
    return map_lookup(&paged_spaces, &key);
}

VERIFIED_ONCE int add_space(void) {
    struct mm_struct *mm = current_task()->mm;
    struct paged_space space = {.heap_end = heap_end_of(mm)};
    read_kernel(&space.address, sizeof(u64), current_task_address() + field_offset(struct task_struct, mm));
    read_page_count(space.address, MM_FILEPAGES, &space.counts[MM_FILEPAGES]);
    read_page_count(space.address, MM_ANONPAGES, &space.counts[MM_ANONPAGES]);
    read_page_count(space.address, MM_SHMEMPAGES, &space.counts[MM_SHMEMPAGES]);
    space.resident[ANONYMOUS_PAGES] = space.counts[MM_ANONPAGES];
    space.resident[FILE_PAGES] = space.counts[MM_FILEPAGES] + space.counts[MM_SHMEMPAGES];
    u64 key = id_of_space(current_task());
    map_update(&paged_spaces, &key, &space, ONLY_IF_NEW);
    return 0;
}

VERIFIED_ONCE int add_paging_thread(u64 owner) {
    if (!space_of(current_task())) add_space();
    struct paged_space *space = space_of(current_task());
    struct paging_thread *blank = entry_at(&blank_paging_thread, 0);
    if (!space || !blank) return 0;
    map_update(&paging_threads, &owner, blank, ONLY_IF_NEW);
    struct paging_thread *thread = map_lookup(&paging_threads, &owner);
    if (!thread) return 0;
#pragma unroll
    for (u32 kind = 0; kind < PAGE_KINDS; kind++)
        __sync_fetch_and_add(&space->resident[kind], thread->held[kind] = pages_held_by(current_task(), kind));
    return 0;
}

/* The current thread, if it is a target with an address space of its own. A child of `vfork` has only borrowed one. */
INLINE struct task *paging_target(struct task_struct *task) {
    struct task *target = task->mm ? find_in_scope(task) : NULL;
    if (!target || target->phase == DORMANT || task->flags & PF_KTHREAD) return NULL;
    return ((struct task_struct___paging *)task)->vfork_done || is_recorder(target) ? NULL : target;
}

INLINE struct paging_thread *paging_thread_of(struct task *target) {
    u64 owner = target->owner;
    struct paging_thread *thread = map_lookup(&paging_threads, &owner);
    if (thread) return thread;
    add_paging_thread(owner);
    return map_lookup(&paging_threads, &owner);
}

/* Notes where the thread has entered the kernel. NULL in `execve`, where it is not clear whose the pages are. */
INLINE struct paging_thread *locate_thread(struct task_struct *task, struct task *target) {
    struct pt_regs *registers = user_registers(task);
    u32 syscall = syscall_in(task, registers);
    struct paging_thread *thread = memory_call_of(syscall) == EXECVE ? NULL : paging_thread_of(target);
    if (thread) thread->syscall = syscall, thread->here = registers->ip ^ registers->sp << 17;
    return thread;
}

INLINE bool spend_stack(u64 time) {
    u64 *spent_until = entry_at(&stacks_spent_until, 0), most_saved = (u64)MOST_SAVED_STACKS * STACK_EARNED_NS;
    if (!spent_until || *spent_until + STACK_EARNED_NS > time) return false;
    *spent_until = (time - *spent_until > most_saved ? time - most_saved : *spent_until) + STACK_EARNED_NS;
    return true;
}

/* Decides which stack new pages are charged to. */
INLINE enum charge choose_charge(struct paging_thread *thread, struct pages *change) {
    u64 time = change->head.time, count = change->count, nearby = NEARBY(change->page_kind);
    bool goes_on = thread->here == thread->place && time - thread->place_time < PLACE_NS &&
                   change->start - thread->place_address + nearby <= 2 * nearby;
    thread->place_address = change->start;
    if (goes_on && thread->place_pages + count <= PLACE_PAGES) return thread->place_pages += count, TO_LAST_STACK;
    bool is_due = goes_on || count >= PLACE_PAGES || spend_stack(time);
    /* Each draw stands alone. A countdown would pass over what always comes just after a sample. */
    if (!is_due && (random_word() & (SAMPLE_PAGES(change->page_kind) - 1)) >= count) return thread->place = 0, TO_POOL;
    thread->place = thread->here, thread->place_time = time, thread->place_pages = count;
    return is_due ? TO_OWN_STACK : TO_POOL_AS_SAMPLE;
}

INLINE void count_lost_pages(struct paging_thread *thread) {
    /* The recorder may have missed a stack that later records would refer to. */
    thread->place = 0;
    struct shared *shared = entry_at(&shared_state, 0);
    if (shared) __sync_fetch_and_add(&shared->lost_pages, 1);
}

INLINE void send_pooled(struct task *target, struct paging_thread *thread, u64 time) {
    u64 size = sizeof(thread->pooled) + thread->pooled_count * sizeof(u64);
    thread->pooled_count = 0;
    fill_head(&thread->pooled.head, target, POOLED_FAULTS, time, STACK_NONE);
    if (!send_at_most(&bulk, target, &thread->pooled, size, sizeof(thread->pooled) + sizeof(thread->pooled_words)))
        count_lost_pages(thread);
}

/* Most faults of a busy build get no stack, and one record for each would be most of their cost. Returns false for a
 * process with other threads, whose records could overtake these. */
VERIFIED_ONCE int pool_fault(struct task *target, struct paging_thread *thread, struct paged_space *space,
                             struct pages *change) {
    if (!target || !thread || !change || !space) return false;
    if (((struct mm_struct___paging *)current_task()->mm)->mm_users.counter != 1) return false;
    thread->pooled_words[thread->pooled_count++ % MOST_POOLED_FAULTS] =
        change->start / PAGE_SIZE * PAGE_SIZE + change->count * PAGE_KINDS + change->page_kind;
    thread->pooled.resident[ANONYMOUS_PAGES] = space->resident[ANONYMOUS_PAGES];
    thread->pooled.resident[FILE_PAGES] = space->resident[FILE_PAGES];
    if (thread->pooled_count == MOST_POOLED_FAULTS) send_pooled(target, thread, change->head.time);
    return true;
}

/* Sends the faults that wait, so that a process that ends or makes a system call has none left. */
VERIFIED_ONCE int flush_pooled(struct task *target, struct paging_thread *thread) {
    if (target && thread && thread->pooled_count) send_pooled(target, thread, now());
    return 0;
}

/* Completes a record, and sends it. */
VERIFIED_ONCE int send_pages(struct task *target, struct paging_thread *thread, struct paged_space *space,
                             struct pages *change) {
    if (!target || !thread || !change || !space) return 0;
    fill_head(&change->head, target, PAGES, change->head.time ?: now(), change->head.stack);
    change->resident[ANONYMOUS_PAGES] = space->resident[ANONYMOUS_PAGES];
    change->resident[FILE_PAGES] = space->resident[FILE_PAGES];
    if (thread->pooled_count) send_pooled(target, thread, change->head.time);
    if (!send(target, change, sizeof(*change))) count_lost_pages(thread);
    return 0;
}

/* Where a record is built. It is not on the probe's stack, which taking the user's stack nearly fills. */
MAP(page_records, MAP_PER_CPU_ARRAY, u32, struct pages, 1, 0);

INLINE struct pages *new_change(enum paging what, u32 kind, u64 start, u64 length, u64 count) {
    struct pages *change = entry_at(&page_records, 0);
    if (change)
        *change = (struct pages){.what = what, .page_kind = kind, .start = start, .length = length, .count = count};
    return change;
}

/* Sends a record of new pages, with a stack if it is due one. The probe of `exec` leaves its slot free meanwhile. */
INLINE void charge_pages(struct task *target, struct paging_thread *thread, struct paged_space *space,
                         struct pages *change) {
    if (!change) return;
    change->head.time = now();
    change->charge = choose_charge(thread, change);
    if (change->charge == TO_POOL && change->what == FAULTED && pool_fault(target, thread, space, change)) return;
    if (change->charge == TO_OWN_STACK || change->charge == TO_POOL_AS_SAMPLE) {
        change->head.stack = take_stack(target, user_registers(current_task()), SLOT_TASK, false);
        /* A record must not be older than its stack. */
        change->head.time = 0;
    }
    send_pages(target, thread, space, change);
}

/* Reports the counts alone, or with the range that the current system call gives back. Doing so now, and not at the
 * return, keeps it ahead of another thread's faults at the same addresses. */
VERIFIED_ONCE int send_release(struct task *target, struct paging_thread *thread, struct paged_space *space) {
    if (!thread || !space) return 0;
    u32 syscall = thread->syscall;
    u64 *arguments = thread->arguments, length = 0;
    copy_arguments(arguments, user_registers(current_task()), syscall);
    u64 start = without_tag(arguments[0]);
    enum memory_call call = thread->has_released ? OTHER_CALL : memory_call_of(syscall);
    if (call == MUNMAP || (call == MMAP && arguments[3] & MAP_FIXED)) length = arguments[1];
    if (call == MADVISE && (u32)arguments[2] < 32 && RELEASING_ADVICE >> arguments[2] & 1) length = arguments[1];
    if (call == MREMAP && arguments[2] < arguments[1]) start += arguments[2], length = arguments[1] - arguments[2];
    if (call == BRK && start < space->heap_end) length = space->heap_end - start;
    if (length) thread->has_released = true;
    return send_pages(target, thread, space, new_change(RELEASED, 0, start, length, 0));
}

/* Adds the thread's changes of one kind to the process's count. Returns how many pages its fault has brought in. */
INLINE u32 settle(struct task *target, struct paging_thread *thread, struct paged_space *space, u32 kind) {
    kind &= 1;
    s64 change = thread->unsettled[kind];
    thread->unsettled[kind] = 0;
    __sync_fetch_and_add(&space->resident[kind], change);
    u32 syscall = thread->syscall;
    bool is_in_fault = thread->fault_address && thread->fault_syscall == syscall;
    if (is_in_fault && change == -1 && kind == FILE_PAGES) {
        send_pages(target, thread, space, new_change(DISPLACED, kind, thread->fault_address, 0, 1));
        return 0;
    }
    if (is_in_fault && change >= 0) {
        /* Threads that fault at once can see each other's pages. No fault maps just two or three anonymous ones. */
        return kind == ANONYMOUS_PAGES && change < 4 && !counts_by_thread() ? 1 : change;
    }
    if (change > 0 && syscall != NO_SYSCALL) thread->populated[kind] += change;
    else send_release(target, thread, space);
    return 0;
}

INLINE void settle_and_charge(struct task *target, struct paging_thread *thread, struct paged_space *space, u32 kind) {
    u32 count = settle(target, thread, space, kind);
    if (!count) return;
    enum paging what = thread->is_fault_reported ? FAULTED_MORE : FAULTED;
    thread->is_fault_reported = true;
    charge_pages(target, thread, space, new_change(what, kind, thread->fault_address, 0, count));
}

INLINE void note_fault(struct paging_thread *thread, u64 address, u32 syscall) {
    thread->fault_address = address, thread->fault_syscall = syscall, thread->is_fault_reported = false;
}

/* For a write to a page that is present. A forked child that inherited it gets a copy, which changes no count. */
INLINE void charge_if_inherited(struct task_struct *task, struct task *target, struct paging_thread *thread,
                                u64 address) {
    if (task->group_leader->flags & PF_FORKNOEXEC && locate_thread(task, target))
        charge_pages(target, thread, space_of(task), new_change(COPIED, ANONYMOUS_PAGES, address, 0, 1));
}

/* What others do to a target's pages, such as reclaiming them, shows at the target's own next change. */
SECTION("raw_tp/rss_stat") int wallprof_page_count(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *exiting = !task->mm && task->flags & PF_EXITING ? find_in_scope(task) : NULL;
    if (exiting) {
        u64 owner = exiting->owner;
        return flush_pooled(exiting, map_lookup(&paging_threads, &owner));
    }
    struct task *target = paging_target(task);
    u64 member = arguments[1] & (MM_COUNTS - 1);
    if (!target || arguments[0] != (u64)task->mm || member == MM_SWAPENTS) return 0;
    struct paging_thread *thread = locate_thread(task, target);
    if (!thread) return 0;
    struct paged_space *space = space_of(task);
    if (!space) return add_space(), 0;
    s64 count = 0;
    read_page_count(space->address, member, &count);
    u64 kind = kind_of_count(member);
    opaque(kind);
    opaque(member);
    thread->unsettled[kind & 1] += count - __sync_lock_test_and_set(&space->counts[member & (MM_COUNTS - 1)], count);
    if (counts_by_thread()) thread->touched_kinds |= 1 << kind;
    else settle_and_charge(target, thread, space, kind);
    return 0;
}

/* Before Linux 6.2 most faults change only the thread's own part of a count. But each ends by unlocking the mappings.
 */
SECTION("raw_tp/mmap_lock_released") int wallprof_mappings_unlocked(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *target = counts_by_thread() ? paging_target(task) : NULL;
    struct paging_thread *thread = target && arguments[0] == (u64)task->mm ? locate_thread(task, target) : NULL;
    struct paged_space *space = thread ? space_of(task) : NULL;
    if (!thread || !space) return 0;
#pragma unroll
    for (u32 kind = 0; kind < PAGE_KINDS; kind++) {
        s32 held = pages_held_by(current_task(), kind);
        thread->unsettled[kind] += held - thread->held[kind], thread->held[kind] = held;
        if (thread->unsettled[kind] || thread->touched_kinds >> kind & 1)
            settle_and_charge(target, thread, space, kind);
    }
    thread->touched_kinds = 0;
    return 0;
}

/* Prepares the record of the pages that a system call has brought in without faults. Returns false if there are none,
 * or if their addresses are unknown. */
VERIFIED_ONCE int describe_populated(struct paging_thread *thread, struct paged_space *space, u32 call, u64 result,
                                     u32 kind) {
    if (!thread || !space) return false;
    u64 count = thread->populated[kind & 1], *arguments = thread->arguments, start = arguments[0], length = 0;
    thread->populated[kind & 1] = 0;
    if (call == MADVISE || call == MLOCK) length = arguments[1];
    if (call == READ_INTO) start = without_tag(arguments[1]), length = arguments[2];
    if (call == MMAP && (s64)result > 0) start = result, length = arguments[1];
    if (call == MREMAP && (s64)result > 0 && arguments[2] > arguments[1])
        start = result + arguments[1], length = arguments[2] - arguments[1];
    if (call == BRK && result > space->heap_end) start = space->heap_end, length = result - start;
    return new_change(length ? POPULATED : RELEASED, kind, start, length, count) && length;
}

SECTION("raw_tp/sys_exit") int wallprof_pages_return(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *target = paging_target(task);
    struct paging_thread *thread = target ? locate_thread(task, target) : NULL;
    if (!thread) return 0;
    u32 syscall = thread->syscall, call = memory_call_of(syscall);
    thread->fault_address = thread->place = thread->has_released = 0;
    if (thread->pooled_count) flush_pooled(target, thread);
    if (call != MREMAP && call != BRK && !(thread->populated[ANONYMOUS_PAGES] | thread->populated[FILE_PAGES]))
        return 0;
    struct paged_space *space = space_of(task);
    if (!space) return 0;
    copy_arguments(thread->arguments, user_registers(task), syscall);
    thread->arguments[0] = without_tag(thread->arguments[0]);
    if (call == MREMAP && (s64)arguments[1] > 0 && arguments[1] != thread->arguments[0]) {
        u64 kept = thread->arguments[1] < thread->arguments[2] ? thread->arguments[1] : thread->arguments[2];
        send_pages(target, thread, space, new_change(REMAPPED, 0, thread->arguments[0], kept, arguments[1]));
    }
#pragma unroll
    for (u32 kind = 0; kind < PAGE_KINDS; kind++) {
        if (!thread->populated[kind]) continue;
        if (describe_populated(thread, space, call, arguments[1], kind))
            charge_pages(target, thread, space, entry_at(&page_records, 0));
        else send_pages(target, thread, space, entry_at(&page_records, 0));
    }
    if (call == BRK) space->heap_end = heap_end_of(current_task()->mm);
    return 0;
}
