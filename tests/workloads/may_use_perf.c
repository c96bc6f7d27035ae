/* may_use_perf [instructions]: exits 0 only if this user may open a clock event, or a hardware counter, on itself. */
#include "common.h"
#include <linux/perf_event.h>
#include <sys/syscall.h>

int main(int argc, char **argv) {
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof attr, .config = PERF_COUNT_SW_CPU_CLOCK, .exclude_kernel = 1};
    if (argc > 1) attr.type = PERF_TYPE_HARDWARE, attr.config = PERF_COUNT_HW_INSTRUCTIONS;
    return syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) < 0;
}
