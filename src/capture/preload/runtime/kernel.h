/* The system calls of the library. Apart from the last three, they are ones that a loader makes too. */
#pragma once
#include "client.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#define WIPE_ON_FORK 18   /* MADV_WIPEONFORK, which old headers lack. */
#define EMPTY_PATH 0x1000 /* AT_EMPTY_PATH */

/* A sandbox may allow only the kind of `stat` call that the C library makes, which has changed twice in glibc. */
ALWAYS_INLINE int stat_path(const char *path, struct stat *status) {
#ifdef SYS_stat
    if (wallprof_glibc_version() < 33) return system_call(SYS_stat, (long)path, (long)status, 0, 0, 0, 0);
#endif
    return system_call(SYS_newfstatat, AT_FDCWD, (long)path, (long)status, 0, 0, 0);
}

ALWAYS_INLINE int stat_file(int file, struct stat *status) {
    unsigned version = wallprof_glibc_version();
    if (version < 33 || version >= 39) return system_call(SYS_fstat, file, (long)status, 0, 0, 0, 0);
    return system_call(SYS_newfstatat, file, (long)"", (long)status, EMPTY_PATH, 0, 0);
}

ALWAYS_INLINE int open_path(const char *path, int flags) {
    return system_call(SYS_openat, AT_FDCWD, (long)path, flags | O_CLOEXEC, 0, 0, 0);
}

ALWAYS_INLINE void close_file(int file) { system_call(SYS_close, file, 0, 0, 0, 0, 0); }

/* As `stat_path`, with the very calls that a loader makes for each library. */
ALWAYS_INLINE int stat_as_loader(const char *path, struct stat *status) {
    int file = open_path(path, O_RDONLY), error = file < 0 ? file : stat_file(file, status);
    if (file >= 0) close_file(file);
    return error;
}

ALWAYS_INLINE long read_at(int file, void *buffer, size_t size, u64 offset) {
    return system_call(SYS_pread64, file, (long)buffer, size, offset, 0, 0);
}

/* Maps readable and writable memory. Returns NULL if that fails. */
ALWAYS_INLINE void *map_memory(size_t size, int flags, int file) {
    long result = system_call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, flags, file, 0);
    return result < 0 ? NULL : (void *)result;
}

/* `start` is that of a page. */
ALWAYS_INLINE int protect(u64 start, u64 end, int protection) {
    return system_call(SYS_mprotect, start, end - start, protection, 0, 0, 0);
}

ALWAYS_INLINE u64 stack_limit(void) {
    u64 limits[2] = {0, 0};
    system_call(SYS_prlimit64, 0, RLIMIT_STACK, 0, (long)limits, 0, 0);
    return limits[0];
}

ALWAYS_INLINE int wipe_on_fork(void *start, size_t size) {
    return system_call(SYS_madvise, (long)start, size, WIPE_ON_FORK, 0, 0, 0);
}

ALWAYS_INLINE u64 kernel_tid(void) { return system_call(SYS_gettid, 0, 0, 0, 0, 0, 0); }

/* Returns whether the time ran out. It does not sleep unless the low half of `word` is that of `value`. */
ALWAYS_INLINE bool sleep_on(const u64 *word, u64 value, long nanoseconds) {
    struct timespec timeout = {0, nanoseconds};
    return system_call(SYS_futex, (long)word, FUTEX_WAIT, (u32)value, (long)&timeout, 0, 0) == -ETIMEDOUT;
}
