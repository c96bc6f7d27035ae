#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NAMED __attribute__((noipa))

/* A counting loop in a function with a frame pointer. */
static const unsigned code[] = {
    0xa9bf7bfd, 0x910003fd, /* stp x29, x30, [sp, #-16]!; mov x29, sp */
    0x9b017c21,             /* mul x1, x1, x1 */
    0xf1000400,             /* subs x0, x0, #1 */
    0x54ffffc1,             /* b.ne to the mul */
    0xa8c17bfd, 0xd65f03c0, /* ldp x29, x30, [sp], #16; ret */
};

NAMED void outer(void (*generated)(long)) { generated(300000000); }

int main(void) {
    /* The code is written through one mapping and run through another, so that no page is writable and executable. */
    int file = memfd_create("generated", 0);
    if (file < 0 || ftruncate(file, 4096) != 0) return 1;
    void *writable = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    void *runnable = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
    if (writable == MAP_FAILED || runnable == MAP_FAILED) return 1;
    memcpy(writable, code, sizeof code);
    __builtin___clear_cache(runnable, (char *)runnable + sizeof code);

    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (!map) return 1;
    fprintf(map, "%lx %zx generated_loop\n", (unsigned long)runnable, sizeof code);
    fclose(map);

    outer((void (*)(long))runnable);
    return 0;
}
