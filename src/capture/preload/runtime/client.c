/* Maps the shared memory.
 *
 * This can run inside the first allocation of a process, where little of the C library is safe to call. */
#include "client.h"
#include "kernel.h"
#include <sys/auxv.h>

#define DROPPABLE 0x08 /* MAP_DROPPABLE, since Linux 6.11. */

struct connection wallprof_connection;
__thread struct thread wallprof_thread;

extern char **environ;

/* Writes `text` and `number` so that they end at `end`, and returns their start. */
OWN static char *prepend(char *end, const char *text, size_t length, unsigned number) {
    do *--end = '0' + number % 10;
    while (number /= 10);
    while (length) *--end = text[--length];
    return end;
}

/* Maps the memory through the descriptor that we inherited, or if the program has closed that, through the recorder's
 * own. */
OWN static struct shared *map_shared(int inherited, int recorder_pid, u64 inode) {
    struct stat status;
    int opened = -1;
    if (stat_file(inherited, &status) || status.st_ino != inode) {
        char buffer[32];
        buffer[31] = 0;
        char *path = prepend(prepend(buffer + 31, "/fd/", 4, inherited), "/proc/", 6, recorder_pid);
        if (stat_path(path, &status) || status.st_ino != inode || (opened = open_path(path, O_RDWR)) < 0) return NULL;
    }
    void *memory = NULL;
    u64 size = wallprof_connection.shared_size = status.st_size;
    if (size == sizeof(struct shared) || size == offsetof(struct shared, edges))
        memory = map_memory(size, MAP_SHARED, opened < 0 ? inherited : opened);
    if (opened >= 0) close_file(opened);
    return memory;
}

/* A page that is zero in a forked child. We try `mmap` alone first: every sandbox lets the loader call that, and some
 * kill for `madvise`. If the kernel drops the page, threads only greet again. */
OWN static u64 *page_wiped_on_fork(void) {
    void *page = map_memory(SMALLEST_PAGE, DROPPABLE | MAP_ANONYMOUS, -1);
    if (page) return page;
    page = map_memory(SMALLEST_PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    return page && !wipe_on_fork(page, SMALLEST_PAGE) ? page : NULL;
}

/* Reads a decimal number, and steps over the colon after it. */
OWN static u64 take_number(const char **text) {
    u64 number = 0;
    while (**text >= '0' && **text <= '9') number = number * 10 + (*(*text)++ - '0');
    *text += **text == ':';
    return number;
}

OWN static bool is_in_namespace(const char *path, u64 inode) {
    struct stat status;
    return inode && !stat_as_loader(path, &status) && status.st_ino == inode;
}

OWN static void connect_to(const char *address) {
    struct connection *connection = &wallprof_connection;
    connection->descriptor = take_number(&address);
    connection->recorder_pid = take_number(&address);
    connection->library_inode = take_number(&address);
    u64 memory_inode = take_number(&address);
    if (!memory_inode) return;
    struct shared *shared = map_shared(connection->descriptor + 1, connection->recorder_pid, memory_inode);
    if (!shared || shared->header.magic != SHARED_MAGIC) return;
    connection->recorder = load(shared->header.recorder);
    bool is_recording = connection->recorder > 0 && connection->recorder < 1 << 30;
    connection->epoch = is_recording ? page_wiped_on_fork() : NULL;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    connection->frames = map_memory(sizeof(struct frame[RINGS][DEEPEST_WALK]), flags, -1);
    if (!connection->epoch || !connection->frames) return;
    wallprof_find_main_stack();
    if (wallprof_hooks_heap && wallprof_hooks_heap() && shared->header.heap)
        connection->flags = SEES_HEAP, connection->heap = shared->header.heap;
    connection->counts_calls = shared->header.counts_calls && connection->shared_size == sizeof(struct shared);
    /* A static program has no loader, so its sandbox may forbid these calls. Nor would it hear of `unshare`. */
    u64 namespace = wallprof_find_files ? shared->header.pid_namespace : 0;
    connection->shares_ids = is_in_namespace("/proc/self/ns/pid", namespace);
    connection->child_shares_ids =
        connection->shares_ids && is_in_namespace("/proc/self/ns/pid_for_children", namespace);
    store(connection->shared, shared);
    if (wallprof_hook_c_library) wallprof_hook_c_library();
    if (wallprof_find_files) wallprof_find_files();
    if (wallprof_open_shortcuts) wallprof_open_shortcuts();
}

/* The value of our variable in the environment, unless this is a set-id program, which must not trust that. */
OWN static const char *find_address(void) {
    for (char **variable = environ; *variable; variable++) {
        const char *wanted = RUNTIME_VARIABLE "=", *text = *variable;
        while (*wanted && *wanted == *text) wanted++, text++;
        if (!*wanted) return getauxval(AT_SECURE) ? NULL : text;
    }
    return NULL;
}

/* Runs before `main`: from the first allocation, from the start-up of `-pg`, or as a constructor. */
void wallprof_connect(void) {
    if (wallprof_connection.has_tried || !environ) return;
    wallprof_connection.has_tried = true;
    const char *address = find_address();
    if (address) connect_to(address);
    wallprof_connection.is_connecting = true;
    struct thread *thread = begin_writing();
    if (thread) end_writing(thread);
    wallprof_connection.is_connecting = false;
}

/* In a static program, the program's own constructors would otherwise allocate first. */
OWN __attribute__((constructor(101))) static void construct(void) {
    wallprof_connection.in_constructor = true;
    wallprof_connect();
}

void wallprof_count_lost(void) {
    if (!recorder_lives()) return;
    struct header *header = &wallprof_connection.shared->header;
    __atomic_fetch_add(recorder_is_stalled() ? &header->dropped : &header->lost, 1, __ATOMIC_RELAXED);
}
