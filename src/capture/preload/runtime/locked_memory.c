/* Keeps our large mappings out of `mlockall`, which real-time programs call. Preloaded only.
 *
 * The real call would pin all 260 MB of them, or fail because they exceed `ulimit -l`. So we lock each of the
 * program's own mappings by itself. */
#define _GNU_SOURCE
#include "kernel.h"
#include "symbols.h"

#define ALL_ON_FAULT 4 /* MCL_ONFAULT */
#define ON_FAULT 1     /* MLOCK_ONFAULT */

/* Locks a range but for the first `ours_left` of our two mappings. Returns the error negated. */
OWN static long lock_range(u64 start, u64 end, int flags, int ours_left) {
    if (start >= end) return 0;
    if (ours_left) {
        u64 ours = ours_left == 1 ? (u64)wallprof_connection.shared : (u64)wallprof_connection.frames;
        u64 size = ours_left == 1 ? wallprof_connection.shared_size : sizeof(struct frame[RINGS][DEEPEST_WALK]);
        long error = lock_range(start, end < ours ? end : ours, flags, ours_left - 1);
        return error ? error : lock_range(start > ours + size ? start : ours + size, end, flags, ours_left - 1);
    }
    /* The first call checks the limit. The second fills the range, and fails for guard pages, which is no error. */
    long error = system_call(SYS_mlock2, start, end - start, ON_FAULT, 0, 0, 0);
    if (!error && !(flags & ALL_ON_FAULT)) system_call(SYS_mlock, start, end - start, 0, 0, 0, 0);
    return error;
}

/* Each line of the file starts with "START-END ", in hexadecimal. */
OWN static long lock_mappings(int maps, int flags) {
    char text[1024];
    u64 bounds[2] = {0, 0}, field = 0;
    for (long size; (size = system_call(SYS_read, maps, (long)text, sizeof text, 0, 0, 0)) > 0;)
        for (const char *letter = text; letter < text + size; letter++) {
            if (*letter == '\n') {
                bool is_kernels = (int64_t)bounds[0] < 0;
                long error = is_kernels ? 0 : lock_range(bounds[0], bounds[1], flags, 2);
                if (error) return error;
                bounds[0] = bounds[1] = field = 0;
            } else if (*letter == '-' || *letter == ' ') {
                field++;
            } else if (field < 2) {
                bounds[field] = bounds[field] << 4 | (*letter <= '9' ? *letter - '0' : *letter - 'a' + 10);
            }
        }
    return 0;
}

OWN int mlockall(int flags) {
    wallprof_look_up();
    int (*real)(int) = wallprof_find_next_late("mlockall");
    bool is_valid = !(flags & ~(MCL_CURRENT | MCL_FUTURE | ALL_ON_FAULT));
    bool would_lock_ours = is_valid && flags & MCL_CURRENT && wallprof_connection.shared;
    /* A sanitizer replaces the call with one that does nothing. */
    int maps = would_lock_ours && !wallprof_sanitizer_has_heap ? open_path("/proc/self/maps", O_RDONLY) : -1;
    if (maps < 0) return real(flags);
    long error = lock_mappings(maps, flags);
    close_file(maps);
    if (!error) return flags & MCL_FUTURE ? real(flags & ~MCL_CURRENT) : 0;
    /* The real call then fails too, and gives the reason. */
    munlockall();
    return real(flags);
}
