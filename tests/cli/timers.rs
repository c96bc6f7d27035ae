//! With eBPF, a CPU's sampling timer runs only while the target uses that CPU.

use crate::support::{Lab, Need, assert_time};

for_each_recorder!([bpf: BPF] an_unused_cpu_is_left_alone, a_stopped_timer_starts_again);

const TWO_CPUS: Need = Need::Works("taskset -c 0 true && taskset -c 1 true");

/// Works on CPU 0 for half a second, and prints how many timer interrupts CPU 1 took in each second of that.
const WATCHER: &str = r#"#include "common.h"
#include <time.h>
static long interrupts(void) {
    static char line[1 << 16];
    long count = -1;
    FILE *table = fopen("/proc/interrupts", "r");
    while (fgets(line, sizeof line, table)) sscanf(line, " LOC: %*d %ld", &count);
    return count;
}
static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}
int main(void) {
    usleep(300000);
    double start = seconds(), before = interrupts();
    while (seconds() < start + 0.5) burn(1);
    printf("%f", (interrupts() - before) / (seconds() - start));
}"#;

fn an_unused_cpu_is_left_alone(lab: &Lab) {
    require!(lab, TWO_CPUS);
    let watcher = lab.compile("watcher", WATCHER, &[]);
    lab.measures_time_alone();
    // The rate is far above that of the scheduler's tick, which a busy CPU takes anyway.
    let rate = |flags: &[&str]| -> f64 {
        let words = [flags, &["-F", "8000", "--", "taskset", "-c", "0", &watcher]].concat();
        lab.record(&words).succeeds().stdout.parse().unwrap()
    };
    let (kept, stopped) = (rate(&["--keep-timers"]), rate(&[]));
    let rates = format!("{stopped} interrupts a second, and {kept} with --keep-timers");
    // An idle virtual CPU wakes so slowly that it may take less than half of the interrupts that it is due.
    assert_time(kept > 2.0 * stopped.max(1000.0) && stopped < 2000.0, rates);
    lab.folded(&[]).assert_time_share(";main;", 0.9..=1.0);
}

const WANDERER: &str = r#"#include "common.h"
#include <sys/syscall.h>
#include <time.h>
static void work_on(long cpus) {
    syscall(SYS_sched_setaffinity, 0, sizeof cpus, &cpus);
    for (clock_t end = clock() + CLOCKS_PER_SEC / 4; clock() < end;) burn(1);
}
KEEP void at_first(void) { work_on(1); }
KEEP void elsewhere(void) { work_on(2); }
KEEP void after_a_nap(void) { usleep(300000), work_on(1); }
int main(void) { at_first(), elsewhere(), after_a_nap(); }"#;

fn a_stopped_timer_starts_again(lab: &Lab) {
    require!(lab, TWO_CPUS);
    let wanderer = lab.compile("wanderer", WANDERER, &[]);
    lab.measures_time();
    lab.record(&["--", &wanderer]).succeeds();
    for part in ["at_first", "elsewhere", "after_a_nap"] {
        lab.folded(&[]).assert_time_share(&format!(";main;{part};"), 0.29..=0.37);
    }
}
