//! Names for generated code: from node, and from a small compiler whose truth is known.

use crate::support::{Lab, Need, Recorder};

const SCRIPT: &str = "
function crunch(n) { let sum = 0; for (let i = 0; i < n; i++) sum = (sum * 31 + i) | 0; return sum; }
function drive() { let sum = 0; for (let i = 0; i < 1500; i++) sum += crunch(100000); return sum; }
drive();
require('fs').writeFileSync('pid', String(process.pid));
";

/// Runs `first` and then `second` at one address, and `second` again after a move, each from a caller of its own.
/// `dump` writes a jitdump that reaches the disk only at exit; `map` writes a perf map; `none` writes neither.
const COMPILER: &str = r#"
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
/* push rbp; mov rbp, rsp; again: dec rdi; jnz again; pop rbp; ret */
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
static FILE *dump, *map;
static uint64_t now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}
static void load(char *code, const char *name, uint64_t index) {
    uint64_t at = (uint64_t)code, len = strlen(name) + 1;
    uint64_t record[] = {(56 + len + sizeof LOOP) << 32, now(CLOCK_MONOTONIC), 0, at, at, sizeof LOOP, index};
    if (dump) fwrite(record, 56, 1, dump), fwrite(name, len, 1, dump), fwrite(LOOP, sizeof LOOP, 1, dump);
    if (map) fprintf(map, "not a line\n%lx %zx %s\n", at, sizeof LOOP, name), fflush(map);
}
#define CALLER(name) __attribute__((noipa)) void name(char *code) { \
    memcpy(code, LOOP, sizeof LOOP); \
    for (uint64_t end = now(CLOCK_THREAD_CPUTIME_ID) + 100000000; now(CLOCK_THREAD_CPUTIME_ID) < end;) \
        ((void (*)(long))code)(1000000); \
}
CALLER(early) CALLER(late) CALLER(moved)
int main(int argc, char **argv) {
    char path[64], *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!strcmp(argv[1], "dump")) {
        sprintf(path, "jit-%d.dump", getpid());
        dump = fopen(path, "w+");
        mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
        uint32_t header[10] = {0x4A695444, 1, 40, 62, 0, getpid()};
        fwrite(header, 40, 1, dump);
    } else if (!strcmp(argv[1], "map")) {
        sprintf(path, "/tmp/perf-%d.map", getpid());
        map = fopen(path, "w");
    }
    load(code, "first", 1), early(code);
    usleep(map ? 1500000 : 600000);
    load(code, "second", 2);
    usleep(map ? 1500000 : 0);
    late(code);
    uint64_t to = (uint64_t)code + 64;
    uint64_t move[] = {64ull << 32 | 1, now(CLOCK_MONOTONIC), 0, to, (uint64_t)code, to, sizeof LOOP, 2};
    if (dump) fwrite(move, 64, 1, dump);
    moved(code + 64);
}
"#;

fn a_late_jitdump_names_each_user_of_an_address(lab: &Lab) {
    lab.record(&["--", &lab.compile("compiler", COMPILER, &[]), "dump"]).succeeds();
    let stacks = lab.folded(&[]);
    for right in [";early;first$", ";late;second$", ";moved;second$"] {
        assert!(stacks.sum(right) > 0, "no {right} in\n{stacks}");
    }
    assert_eq!(stacks.sum(r";early;second$|;late;first$|\[anon\]"), 0, "{stacks}");
}

for_each_recorder!(a_late_jitdump_names_each_user_of_an_address);

const SANDBOX: [&str; 9] = ["bwrap", "--unshare-all", "--dev-bind", "/", "/", "--proc", "/proc", "--tmpfs", "/tmp"];

/// The command has its own pids and its own /tmp.
fn record_in_sandbox(lab: &Lab, script: &str) {
    let folder = lab.path("").display().to_string();
    let rest = ["--bind", &folder, &folder, "sh", "-c", script];
    lab.record(&[&["--"], &SANDBOX[..], &rest].concat()).succeeds();
}

#[test]
fn a_growing_perf_map_is_followed_into_a_sandbox() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, Need::BUBBLEWRAP);
    lab.compile("compiler", COMPILER, &[]);
    record_in_sandbox(&lab, "./compiler map");
    let stacks = lab.folded(&[]);
    // A recorder that is held up cannot date the lines, and then gives both names.
    for right in [";early;first( or second)?$", ";late;(first or )?second$", r";moved;\[anon\]"] {
        assert!(stacks.sum(right) > 0, "no {right} in\n{stacks}");
    }
    assert_eq!(stacks.sum(";early;second$|;late;first$"), 0, "{stacks}");
    lab.wallprof(&["report"]).succeeds().prints("not `START SIZE NAME`");
}

#[test]
fn a_perf_map_that_is_stale_or_no_plain_file_is_not_used() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, Need::BUBBLEWRAP);
    lab.compile("compiler", COMPILER, &[]);
    lab.write("all.map", "0 ffffffffffffffff everything\n");
    let ways = ["cp all.map $m; touch -d yesterday $m", "touch all.map; ln -s $PWD/all.map $m", "mkfifo $m"];
    let runs = ways.map(|way| format!("sh -c 'm=/tmp/perf-$$.map; {way}; exec ./compiler none' &"));
    record_in_sandbox(&lab, &format!("{} wait", runs.join(" ")));
    let stacks = lab.folded(&[]);
    assert!(stacks.sum("everything") == 0 && stacks.sum(r"\[anon\]") > 0, "{stacks}");
}

fn assert_node_is_named(flag: &str, record: &str) {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, Need::Tool("node"), Need::Tool("perf"));
    lab.write("crunch.js", SCRIPT);
    // With these, `drive` has a frame of its own however far node has optimised it.
    let frames = "--interpreted-frames-native-stack --no-turbo-inlining";
    lab.shell(&format!("HOME=$PWD {record} -o out.data -- node {flag} {frames} crunch.js")).succeeds();
    let stacks = lab.folded(&["out.data"]);
    let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", lab.read("pid")));
    assert!(stacks.sum("drive [^;]*;[^;]*crunch [^;]*$") > 0, "{stacks}");
    assert!(stacks.sum(r"\[anon\]") < stacks.sum("[*~^]crunch ") / 10, "{stacks}");
}

#[test]
fn node_with_a_perf_map() {
    assert_node_is_named("--perf-basic-prof", "./wallprof record --source perf");
}

#[test]
fn node_with_a_jitdump() {
    assert_node_is_named("--perf-prof", "./wallprof record --source perf");
}

#[test]
fn node_under_perf_record() {
    let record = "perf record -g -e cpu-clock:u -F 499 --no-bpf-event -B -N";
    assert_node_is_named("--perf-basic-prof", record);
    assert_node_is_named("--perf-prof", &format!("{record} -k mono"));
}
