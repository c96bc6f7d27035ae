//! `--heap` and `--calls` in a recording that is switched on and off.

use crate::support::{Lab, wait_until};

/// Two stretches are recorded. Blocks are allocated and freed in and around them.
const PHASES: &str = r#"
#include "common.h"
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
static FILE *replies;
static void tell(const char *command) {
    char reply[8192];
    dprintf(fileno(replies), "{\"version\":1,\"command\":\"%s\"}\n", command);
    if (!fgets(reply, sizeof(reply), replies) || !strstr(reply, "\"ok\":true")) exit(3);
}
static void *volatile blocks[5][100];
KEEP void counted(void) { sink++; }
#define SITE(name, row) KEEP void name(void) { for (int i = 0; i < 100; i++) blocks[row][i] = malloc(1000), counted(); }
SITE(before_start, 0) SITE(freed_in_pause, 1) SITE(kept, 2) SITE(in_pause, 3) SITE(after_stop, 4)
static void release(int row) { for (int i = 0; i < 100; i++) free(blocks[row][i]); }
int main(void) {
    struct sockaddr_un address = {AF_UNIX, "s"};
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(fd, (void *)&address, sizeof(address))) return 2;
    replies = fdopen(fd, "r");
    before_start();
    tell("start");
    freed_in_pause(), release(0);
    tell("stop");
    in_pause(), release(1);
    tell("start");
    release(3), kept();
    tell("stop");
    after_stop();
}
"#;

fn assert_only_recorded_blocks(lab: &Lab) {
    let sums = |metric| {
        let stacks = lab.folded(&["--metric", metric]);
        [";before_start", ";freed_in_pause", ";kept", ";in_pause", ";after_stop"].map(|site| stacks.sum(site))
    };
    assert_eq!(sums("alloc-count"), [0, 100, 100, 0, 0]);
    assert_eq!(sums("leaked-bytes"), [0, 0, 100_000, 0, 0]);
}

fn assert_only_recorded_calls(lab: &Lab) {
    assert_eq!(lab.folded(&["--metric", "calls"]).sum(";counted$"), 200);
}

fn the_library_reports_only_while_it_is_on(lab: &Lab) {
    let program = lab.compile("phases", PHASES, &["-pg", "-fno-omit-frame-pointer"]);
    lab.record(&["--heap", "--calls", "--paused", "--socket", "s", "--", &program]).succeeds();
    assert_only_recorded_blocks(lab);
    assert_only_recorded_calls(lab);
}

fn a_daemon_records_allocations_and_calls(lab: &Lab) {
    let program = lab.compile("phases", PHASES, &[]);
    let _daemon = lab.start(&["./wallprof", "daemon", "--socket", "s", "--heap", "--calls=^counted$", "--", &program]);
    let ctl = |order| lab.wallprof(&["ctl", "--socket", "s", order]);
    wait_until("the target ends", || ctl("status").to_string().contains("has ended"));
    ctl("dump").succeeds();
    assert_only_recorded_blocks(lab);
    assert_only_recorded_calls(lab);
}

fn a_program_that_was_missed_in_a_pause_is_named(lab: &Lab) {
    let program = lab.compile("phases", PHASES, &["-static"]);
    lab.record(&["--heap", "--paused", "--socket", "s", "--", &program]).succeeds().says("no heap for phases");
}

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY] the_library_reports_only_while_it_is_on);
for_each_recorder!([bpf: BPF] a_daemon_records_allocations_and_calls);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] a_program_that_was_missed_in_a_pause_is_named);
