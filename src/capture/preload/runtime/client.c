/* Maps the shared memory, and gives each thread a slot in it. */
#define _GNU_SOURCE
#include "client.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE 4096
#define DROPPABLE 0x08 /* MAP_DROPPABLE, since Linux 6.11. */
#define LARGEST_MAIN_STACK (1ul << 30)
#define THREAD_CONTROL_WORDS 280

struct connection wallprof_connection;
__thread struct thread wallprof_thread;

extern void *__libc_stack_end __attribute__((weak));
extern HIDDEN char __start_wallprof_text[], __stop_wallprof_text[];

/* The descriptor that we inherited, or if the program has closed that, the recorder's own. */
OWN static struct shared *map_shared(int inherited, int recorder_pid, u64 inode) {
    struct stat status;
    int opened = -1;
    if (fstat(inherited, &status) || status.st_ino != inode) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", recorder_pid, inherited);
        if (stat(path, &status) || status.st_ino != inode || (opened = open(path, O_RDWR | O_CLOEXEC)) < 0) return NULL;
    }
    void *memory = MAP_FAILED;
    int descriptor = opened < 0 ? inherited : opened;
    if ((u64)status.st_size == sizeof(struct shared))
        memory = mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (opened >= 0) close(opened);
    return memory == MAP_FAILED ? NULL : memory;
}

/* Every sandbox lets the loader call `mmap`, and some kill for `madvise`. If the kernel drops the page, threads only
 * greet again. */
OWN static u64 *page_wiped_on_fork(void) {
    void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, DROPPABLE | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED) return page;
    page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return page == MAP_FAILED || madvise(page, PAGE, MADV_WIPEONFORK) ? NULL : page;
}

OWN static void connect_to(const char *address) {
    struct connection *connection = &wallprof_connection;
    char *rest;
    connection->descriptor = strtoul(address, &rest, 10);
    connection->recorder_pid = *rest ? strtoul(rest + 1, &rest, 10) : 0;
    connection->library_inode = *rest ? strtoul(rest + 1, &rest, 10) : 0;
    if (!*rest) return;
    u64 memory_inode = strtoul(rest + 1, NULL, 10);
    struct shared *shared = map_shared(connection->descriptor + 1, connection->recorder_pid, memory_inode);
    if (!shared || shared->header.magic != SHARED_MAGIC) return;
    connection->recorder = load(shared->header.recorder);
    bool is_recording = connection->recorder > 0 && connection->recorder < 1 << 30;
    connection->epoch = is_recording ? page_wiped_on_fork() : NULL;
    u64 frames_size = sizeof(struct frame[SLOTS][DEEPEST_WALK]);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    connection->frames = mmap(NULL, frames_size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (!connection->epoch || connection->frames == MAP_FAILED) return;
    struct rlimit limit = {0, 0};
    getrlimit(RLIMIT_STACK, &limit);
    connection->main_stack_size = limit.rlim_cur < LARGEST_MAIN_STACK ? limit.rlim_cur : LARGEST_MAIN_STACK;
    if (wallprof_hooks_heap && wallprof_hooks_heap() && shared->header.heap)
        connection->flags = SEES_HEAP, connection->heap = shared->header.heap;
    connection->counts_calls = shared->header.counts_calls;
    store(connection->shared, shared);
}

/* Runs before `main`: from the first allocation, from the start-up of `-pg`, or as a constructor. */
void wallprof_connect(void) {
    if (wallprof_connection.has_tried || !environ) return;
    wallprof_connection.has_tried = true;
    int saved_errno = errno;
    const char *address = secure_getenv(RUNTIME_VARIABLE);
    if (address) connect_to(address);
    struct thread *thread = begin_writing();
    if (thread) end_writing(thread);
    errno = saved_errno;
}

/* In a static program, the program's own constructors would otherwise allocate first. */
OWN __attribute__((constructor(101))) static void construct(void) { wallprof_connect(); }

OWN static bool recorder_lives(void) {
    return load(wallprof_connection.shared->header.recorder) == wallprof_connection.recorder;
}

void wallprof_count_lost(void) {
    if (recorder_lives()) __atomic_fetch_add(&wallprof_connection.shared->header.lost, 1, __ATOMIC_RELAXED);
}

/* Asking glibc takes system calls. But it keeps a thread's control block at the top of its stack, and in that block
 * the stack's address and size stand side by side. */
OWN static void find_stack(struct thread *thread) {
    u64 sp = (u64)__builtin_frame_address(0), main_top = &__libc_stack_end ? (u64)__libc_stack_end : 0;
    const u64 *block = (const u64 *)thread_pointer();
    if (main_top - sp < wallprof_connection.main_stack_size) {
        thread->stack_bottom = main_top - wallprof_connection.main_stack_size, thread->stack_top = main_top + 16;
        return;
    }
    for (u64 index = 0; index < THREAD_CONTROL_WORDS && !thread->stack_top; index++) {
        u64 bottom = block[index], end = bottom + block[index + 1];
        if (bottom && bottom < sp && sp < (u64)block && end - (u64)block - sizeof(u64[THREAD_CONTROL_WORDS]) < 2 * PAGE)
            thread->stack_bottom = bottom, thread->stack_top = (u64)block;
    }
}

/* glibc makes this clock's id from the thread's, without a system call. */
OWN static u64 own_tid(void) {
    clockid_t clock = -1;
    pthread_getcpuclockid(pthread_self(), &clock);
    return ~(clock >> 3);
}

OWN static void join(struct thread *thread, u64 index) {
    struct shared *shared = wallprof_connection.shared;
    struct slot *slot = thread->slot = &shared->slots[index];
    slot->tid = own_tid(), slot->cookie_address = (u64)&thread->cookie, slot->flags = wallprof_connection.flags;
    slot->code_start = (u64)__start_wallprof_text, slot->code_end = (u64)__stop_wallprof_text;
    thread->cookie = slot->cookie = __atomic_load_n(&shared->header.greetings, __ATOMIC_RELAXED) * SLOTS + index + 1;
    store(slot->state, GREETING);
    __atomic_fetch_add(&shared->header.greetings, 1, __ATOMIC_RELEASE);
    /* The recorder finds out which thread we are, which we cannot know in a pid namespace. */
    while (load(slot->state) == GREETING && recorder_lives()) relax();
    if (load(slot->state) != ACTIVE) thread->slot = NULL;
    thread->program = &shared->programs[slot->program % SLOTS];
    thread->arcs = shared->arcs[index];
    thread->ring = index < LARGE_SLOTS ? shared->large_rings[index] : shared->small_rings[index - LARGE_SLOTS];
    thread->room_until = thread->ring_words = index < LARGE_SLOTS ? LARGE_RING_WORDS : SMALL_RING_WORDS;
    thread->frames = wallprof_connection.frames + index * DEEPEST_WALK;
    thread->head = thread->frame_count = thread->random = 0;
}

/* For a new thread, or the one thread of a forked child, whose slot is still its parent's. */
void wallprof_greet(struct thread *thread) {
    struct connection *connection = &wallprof_connection;
    u64 wiped = 0, next_epoch = __atomic_add_fetch(&connection->last_epoch, 1, __ATOMIC_RELAXED);
    __atomic_compare_exchange_n(connection->epoch, &wiped, next_epoch, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    thread->epoch = load(*connection->epoch), thread->slot = NULL;
    if (!thread->stack_top) find_stack(thread);
    for (u64 index = 0; index < SLOTS && recorder_lives(); index++) {
        u64 *state = &connection->shared->slots[index].state, expected = FREE;
        if (load(*state) != FREE) continue;
        if (__atomic_compare_exchange_n(state, &expected, CLAIMED, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            return join(thread, index);
    }
}

/* Sleeping would take a system call, so all waits spin. */
bool wallprof_await_room(struct thread *thread, u64 words) {
    while (recorder_lives()) {
        u64 tail = load(thread->slot->tail);
        if (tail <= thread->head && thread->head + words <= tail + thread->ring_words) {
            thread->room_until = tail + thread->ring_words;
            return true;
        }
        store(thread->slot->head, thread->head);
        for (int spins = 0; spins < 32; spins++) relax();
    }
    thread->slot = NULL;
    return false;
}

void wallprof_await_handling(struct thread *thread) {
    __atomic_fetch_add(&wallprof_connection.shared->header.waits, 1, __ATOMIC_RELAXED);
    while (load(thread->slot->handled) != thread->head && recorder_lives()) {
        store(thread->slot->head, thread->head);
        for (int spins = 0; spins < 32; spins++) relax();
    }
}
