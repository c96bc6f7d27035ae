//! `-e GROUP:NAME`. Each test mounts tracefs for itself.

use crate::support::{Lab, Need};

for_each_recorder!([bpf: BPF, perf: PERF] each_hit_has_its_stack, what_a_period_leaves_over_is_counted);

const NAPS: &str = r#"#include "common.h"
KEEP void nap(void) { usleep(2000); }
KEEP void ask(void) { sink += getppid(); }
int main(void) { for (int i = 0; i < 50; i++) nap(), ask(); }"#;
const CALL: &str = "syscalls:sys_enter_getppid";
/// The mount fails where tracefs is there already.
const HAS_TRACEPOINTS: Need = Need::Works(
    "unshare --mount sh -c 'mount -t tracefs none /sys/kernel/tracing; test -d /sys/kernel/tracing/events/syscalls'",
);

/// A second copy of the program runs beside the target, and must not be counted.
fn record_naps(lab: &Lab, flags: &[&str]) {
    let naps = lab.compile("naps", NAPS, &[]);
    let record = lab.record_words(&[flags, &["--", &naps]].concat()).join(" ");
    let outsider = format!("while [ ! -e recorded ]; do {naps}; done");
    let script = format!("mount -t tracefs none /sys/kernel/tracing; {outsider} & {record}; touch recorded; wait");
    lab.run(&["unshare", "--mount", "sh", "-c", &script]).succeeds().says(CALL);
}

fn each_hit_has_its_stack(lab: &Lab) {
    require!(lab, HAS_TRACEPOINTS);
    record_naps(lab, &["-e", "sched:sched_switch", "-e", CALL]);
    let calls = lab.folded(&["--metric", CALL]);
    assert_eq!((calls.sum(";_start;.*;main;ask;"), calls.total()), (50, 50), "{calls}");
    let switches = lab.folded(&["--metric", "sched:sched_switch"]);
    // Each nap is one switch, and a second if the thread is preempted on its way in or out.
    let most = lab.folded(&["--metric", "switches"]).total();
    assert!((50..=most).contains(&switches.sum(";main;nap;.*do_nanosleep")), "{most} switches in all:\n{switches}");
}

fn what_a_period_leaves_over_is_counted(lab: &Lab) {
    require!(lab, HAS_TRACEPOINTS);
    record_naps(lab, &["-e", CALL, "-c", "7"]);
    let calls = lab.folded(&["--metric", CALL]);
    let sampled = calls.sum(";main;ask;");
    assert!(calls.total() == 50 && sampled > 0 && sampled.is_multiple_of(7), "{calls}");
}
