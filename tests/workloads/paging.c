/* paging: gains and loses resident pages in each way that the kernel has. Each function says how many MiB it keeps.
 * Prints its pid, that of a forked child, and its VmRSS and VmHWM in KiB. */
#include "common.h"
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define MIB (1ul << 20)

static char *map(void *at, size_t size, int flags) {
    return mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static inline __attribute__((always_inline)) char *touch(char *memory, size_t size) {
    for (size_t at = 0; at < size; at += 4096) ((volatile char *)memory)[at] = 1;
    return memory;
}

static inline __attribute__((always_inline)) void look_at(volatile char *memory, size_t size) {
    for (size_t at = 0; at < size; at += 4096) sink += memory[at];
}

/* 8 */
KEEP char *by_populating(void) { return map(NULL, 8 * MIB, MAP_POPULATE); }

/* 6 */
KEEP char *by_reading(void) {
    char *memory = map(NULL, 6 * MIB, 0);
    sink += read(open("/dev/zero", O_RDONLY), memory, 6 * MIB);
    return memory;
}

/* 8 */
KEEP void by_huge_pages(void) {
    char *memory = (char *)(((size_t)map(NULL, 10 * MIB, 0) + 2 * MIB - 1) & -(2 * MIB));
    madvise(memory, 8 * MIB, MADV_HUGEPAGE);
    touch(memory, 8 * MIB);
}

/* 5 */
KEEP void by_mapping_a_file(char *content) {
    int file = memfd_create("pages", 0);
    sink += write(file, content, 6 * MIB);
    char *memory = mmap(NULL, 6 * MIB, PROT_READ, MAP_SHARED, file, 0);
    look_at(memory, 6 * MIB);
    munmap(memory, MIB);
}

/* 0 */
KEEP void only_reading(void) { look_at(map(NULL, 8 * MIB, 0), 8 * MIB); }

/* 3 */
KEEP void then_moved(void) {
    char *memory = touch(map(NULL, 7 * MIB, 0), 7 * MIB);
    munmap(mremap(memory, 7 * MIB, 9 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, map(NULL, 9 * MIB, 0)), 4 * MIB);
}

/* 2 */
KEEP void then_shrunk(void) { mremap(touch(map(NULL, 6 * MIB, 0), 6 * MIB), 6 * MIB, 2 * MIB, 0); }

/* 1 */
KEEP void then_mapped_over(void) { map(touch(map(NULL, 5 * MIB, 0), 5 * MIB), 4 * MIB, MAP_FIXED); }

/* 4 */
KEEP void by_the_break(void) {
    touch(sbrk(9 * MIB), 9 * MIB);
    sbrk(-5 * MIB);
}

/* 6, in each of two threads at once */
KEEP void *in_a_thread(void *memory) { return touch(memory, 6 * MIB); }

/* 0, and 20 at the peak */
KEEP void briefly(void) { munmap(touch(map(NULL, 20 * MIB, 0), 20 * MIB), 20 * MIB); }

/* 3, in the child */
KEEP void by_copying(char *memory) { touch(memory, 3 * MIB); }

static long status_field(const char *name) {
    static char text[8192];
    sink += read(open("/proc/self/status", O_RDONLY), text, sizeof(text) - 1);
    return atol(strstr(text, name) + strlen(name));
}

int main(void) {
    by_huge_pages();
    /* Where huge pages are the default, one could span two of the mappings below. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    char *populated = by_populating();
    by_mapping_a_file(by_reading());
    only_reading();
    then_moved();
    then_shrunk();
    then_mapped_over();
    by_the_break();
    pthread_t threads[2];
    for (int index = 0; index < 2; index++) pthread_create(&threads[index], NULL, in_a_thread, map(NULL, 6 * MIB, 0));
    for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
    briefly();
    pid_t child = fork(), spawned;
    if (!child) by_copying(populated), _exit(0);
    /* Neither of these programs has its parent's memory. */
    char *words[] = {"true", NULL};
    if (!fork()) execvp("true", words), _exit(1);
    posix_spawnp(&spawned, "true", NULL, NULL, words, environ);
    while (wait(NULL) > 0) {
    }
    printf("%d %d ", getpid(), child);
    printf("%ld %ld\n", status_field("VmRSS:"), status_field("VmHWM:"));
}
