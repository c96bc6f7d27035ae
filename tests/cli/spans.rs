//! Recording with `--spans`.

use crate::support::{Lab, Need, Running, wait_until};
use serde_json::Value;
use std::collections::BTreeMap;

const MILLISECOND: u64 = 1_000_000;
/// Each timed call of the programs here sleeps for the first, and the second passes after they have ended.
pub const NAP: u64 = 2 * MILLISECOND;
const REST: u64 = 300 * MILLISECOND;

pub const THROWER: &str = r#"
#include <cstdio>
#include <stdexcept>
#include <unistd.h>
struct Guard { int &count; ~Guard() { count++; } };
static int cleaned;
namespace shop {
__attribute__((noipa)) void pay(int id) { usleep(2000); if (id % 2) throw std::runtime_error("declined"); }
__attribute__((noipa)) int order(int id) { Guard guard{cleaned}; pay(id); return id; }
__attribute__((noipa)) int serve(int id) { try { return order(id) + 1; } catch (int) { return -1; } }
__attribute__((noipa)) int retry(int id) { try { pay(id); } catch (std::exception &) { return 1; } return 0; }
}
int main() {
    int caught = 0;
    for (int id = 0; id < 10; id++) caught += shop::retry(id);
    for (int id = 0; id < 10; id++) try { shop::serve(id); } catch (std::exception &) { caught++; }
    usleep(300000);
    printf("caught %d, cleaned %d\n", caught, cleaned);
}
"#;
pub const THROWN: [(&str, u64); 4] = [("pay", 20), ("order", 10), ("serve", 10), ("retry", 10)];

const PANICKER: &str = r#"
use std::{thread::sleep, time::Duration};
#[inline(never)]
fn risky(id: u32) { sleep(Duration::from_millis(2)); assert!(id % 2 == 0) }
fn main() {
    std::panic::set_hook(Box::new(|_| ()));
    let failed = (0..6).filter(|&id| std::panic::catch_unwind(|| risky(std::hint::black_box(id))).is_err()).count();
    sleep(Duration::from_millis(300));
    println!("failed {failed}");
}
"#;

/// Each line of the pipe `orders` is a number of milliseconds for one call of `serve`. A file then says that it began,
/// and another that it is done.
const SERVER: &str = r#"
#include "common.h"
static void touch(const char *what, int number) {
    char name[32];
    sprintf(name, "%s%d", what, number), fclose(fopen(name, "w"));
}
KEEP void stall(int milliseconds) { usleep(milliseconds * 1000), sink++; }
KEEP void serve(int milliseconds, int number) { touch("began", number), stall(milliseconds), sink++; }
int main(void) {
    FILE *orders = fopen("orders", "r+");
    touch("done", 0);
    for (int milliseconds, number = 1; fscanf(orders, "%d", &milliseconds) == 1; number++)
        serve(milliseconds, number), touch("done", number);
}
"#;

for_each_recorder!([bpf: BPF]
    each_request_is_one_span,
    every_way_to_end_is_seen,
    exceptions_end_spans_and_pass_unharmed,
    a_panic_ends_a_span,
    a_coroutine_may_end_on_another_thread,
    a_pair_may_outlive_the_call_that_began_it,
    a_tail_call_is_followed_once_its_caller_is_known,
    a_vector_instruction_keeps_its_effect,
    libraries_are_timed_even_if_they_come_late,
    a_span_that_is_open_at_the_end_is_kept_and_named,
    spans_that_find_the_buffer_full_are_counted,
    mistakes_show_before_the_target_starts,
    go_functions_are_refused,
    a_pause_ends_spans_and_takes_none,
    a_slow_span_is_dumped_whole,
    each_query_of_postgresql_is_one_span,
);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] without_root_the_advice_is_given);

/// The rows of `--by span`, by name.
#[track_caller]
pub fn spans_in(lab: &Lab, file: &str) -> BTreeMap<String, Value> {
    let table = lab.json(&["report", file, "--by", "span"]);
    table["rows"].as_array().unwrap().iter().map(|row| (row["name"].as_str().unwrap().into(), row.clone())).collect()
}

#[track_caller]
fn calls(lab: &Lab, name: &str) -> u64 {
    spans_in(lab, "wallprof.data")[name]["calls"].as_u64().unwrap()
}

/// How many spans the recording's losses are about.
pub fn doubtful_spans(lab: &Lab) -> u64 {
    let gaps = lab.info()["gaps"].as_array().unwrap().clone();
    let of_spans = gaps.iter().filter(|gap| gap["reason"].as_str().unwrap().starts_with("spans "));
    of_spans.map(|gap| gap["count"].as_u64().unwrap()).sum()
}

/// The spans are exactly these. Each kind holds its sleep, and none holds the rest that comes after.
#[track_caller]
pub fn assert_spans(lab: &Lab, prefix: &str, expected: &[(&str, u64)]) {
    assert_spans_with_doubts(lab, prefix, expected, 0);
}

#[track_caller]
pub fn assert_spans_with_doubts(lab: &Lab, prefix: &str, expected: &[(&str, u64)], doubtful: u64) {
    let spans = spans_in(lab, "wallprof.data");
    let counts = BTreeMap::from_iter(spans.iter().map(|(name, row)| (name.clone(), row["calls"].as_u64().unwrap())));
    assert_eq!(counts, BTreeMap::from_iter(expected.iter().map(|(name, count)| (format!("{prefix}{name}"), *count))));
    for row in spans.values() {
        assert!(row["p50"].as_u64().unwrap() >= NAP && row["max"].as_u64().unwrap() < REST, "{row}");
    }
    assert_eq!(doubtful_spans(lab), doubtful, "{}", lab.info());
}

fn each_request_is_one_span(lab: &Lab) {
    lab.record(&["--spans", "^handle_request$", "--", &lab.workload("request_server")]).succeeds();
    assert_each_request_is_one_span(lab);
}

pub fn assert_each_request_is_one_span(lab: &Lab) {
    assert_eq!(calls(lab, "handle_request"), 2000);
    let stacks = lab.folded(&["--metric", "span-time"]);
    assert_eq!(stacks.sum(";worker;handle_request$"), stacks.total(), "{stacks}");
    assert!(stacks.total() >= 5 * 20 * MILLISECOND, "{stacks}");
}

/// The calls that tests/targets/span_shapes.c makes.
pub const SHAPES: [(&str, u64); 14] = [
    ("recursion", 5),
    ("chain", 3),
    ("tail_call", 4),
    ("library_tail_call", 2),
    ("pointer_tail_call", 1),
    ("if_set", 2),
    ("switch", 6),
    ("cold_part", 6),
    ("with_data", 1),
    ("thread_exit", 1),
    ("in_child", 2),
    ("coroutine", 1),
    ("resumer", 2),
    ("long_jump", 1),
];

fn every_way_to_end_is_seen(lab: &Lab) {
    // Only a function that is not exported can be probed in its callers.
    let builds: [&[&str]; 3] = [&[], &["-rdynamic", "-fcf-protection", "-D_FORTIFY_SOURCE=2"], &["-O0", "-static"]];
    for (index, flags) in builds.into_iter().enumerate() {
        let flags = [&["-foptimize-sibling-calls"], flags].concat();
        let program = lab.compile(&format!("shapes{index}"), include_str!("../targets/span_shapes.c"), &flags);
        lab.record(&["--spans", "^timed_", "--", &program]).succeeds();
        assert_spans(lab, "timed_", &SHAPES);
    }
}

fn exceptions_end_spans_and_pass_unharmed(lab: &Lab) {
    require!(lab, Need::Tool("g++"));
    lab.write("thrower.cc", THROWER);
    lab.shell("g++ -O2 -c thrower.cc && g++ thrower.o -o plain && g++ -rdynamic thrower.o -o exported").succeeds();
    for program in ["./plain", "./exported"] {
        lab.record(&["--spans", "^shop::", "--", program]).succeeds().prints("caught 10, cleaned 10");
        assert_spans(lab, "shop::", &THROWN);
    }
}

fn a_panic_ends_a_span(lab: &Lab) {
    require!(lab, Need::Tool("rustc"));
    lab.write("panicker.rs", PANICKER);
    lab.shell("rustc -O panicker.rs").succeeds();
    lab.record(&["--spans", "^panicker::risky$", "--", "./panicker"]).succeeds().prints("failed 3");
    assert_spans(lab, "panicker::", &[("risky", 6)]);
}

fn a_tail_call_is_followed_once_its_caller_is_known(lab: &Lab) {
    let source = r#"#include "common.h"
        KEEP void handler(void) { sink++, usleep(50000); }
        KEEP void dispatch(void (*next)(void)) { next(), sink++; }
        int main(void) { for (int i = 0; i < 10; i++) dispatch(handler); }"#;
    let program = lab.compile("pointer", source, &["-foptimize-sibling-calls"]);
    lab.record(&["--spans", "^handler$", "--", &program]).succeeds().says("spans of handler end at a tail call");
    let (row, short) = (&spans_in(lab, "wallprof.data")["handler"], doubtful_spans(lab));
    assert!(row["calls"] == 10 && short < 10, "{short} of {row}");
    assert!(row["total"].as_u64().unwrap() >= (10 - short) * 50 * MILLISECOND, "{short} of {row}");
}

/// The opcode of its first instruction is also that of a conditional jump.
fn a_vector_instruction_keeps_its_effect(lab: &Lab) {
    require!(lab, Need::Works("grep -q avx /proc/cpuinfo"));
    let source = r#"int bits(float);
        asm(".type bits, @function\nbits: vmovd %xmm0, %eax\nret\n.size bits, . - bits");
        int main(void) { return bits(1) != 0x3f800000; }"#;
    lab.record(&["--spans", "^bits$", "--", &lab.compile("vector", source, &[])]).succeeds();
    assert_eq!(calls(lab, "bits"), 1);
}

fn libraries_are_timed_even_if_they_come_late(lab: &Lab) {
    let library = "#include <unistd.h>\nint plugged(void) { return usleep(2000) + 1; }";
    lab.compile("plugin.so", library, &["-shared", "-fPIC"]);
    let host = r#"#include <dlfcn.h>
        #include <unistd.h>
        int main(void) { return usleep(2000) + ((int (*)(void))dlsym(dlopen("./plugin.so", RTLD_NOW), "plugged"))() - 1; }"#;
    let host = lab.compile("host", host, &[]);
    lab.record(&["--spans", "^plugged$", "--", &host]).exits(125).says("--late-spans");
    lab.record(&["--spans", "^plugged$", "--spans", "^usleep$", "--late-spans", "--", &host]).succeeds();
    assert_spans(lab, "", &[("plugged", 1), ("usleep", 2)]);
    lab.record(&["--spans", "^usleep$", "--spans", "^main$", "--", "sh", "-c", "./host && ./host"]).succeeds();
    assert_eq!((calls(lab, "usleep"), calls(lab, "main")), (4, 2));
    lab.record(&["--spans", "^absent$", "--late-spans", "--", &host]).succeeds().says("matched --spans '^absent$'");
}

fn start_server(lab: &Lab) -> Running {
    lab.shell("mkfifo orders").succeeds();
    let server = lab.start(&[&lab.compile("server", SERVER, &[])]);
    await_file(lab, "done0");
    server
}

fn await_file(lab: &Lab, name: &str) {
    wait_until(&format!("{name} is there"), || lab.path(name).exists());
}

fn order(lab: &Lab, milliseconds: &str, awaited: &str) {
    lab.shell(&format!("echo {milliseconds} > orders")).succeeds();
    await_file(lab, awaited);
}

fn ctl(lab: &Lab, order: &str) -> String {
    wait_until("the socket is there", || lab.wallprof(&["ctl", "--socket", "s", "status"]).status == 0);
    lab.wallprof(&["ctl", "--socket", "s", order]).succeeds().stdout
}

fn attach(lab: &Lab, pid: u32, flags: &[&str]) -> Running {
    let recorder = lab.start(&lab.record_words(&[flags, &["--socket", "s", "-p", &pid.to_string()]].concat()));
    ctl(lab, "status");
    recorder
}

fn a_span_that_is_open_at_the_end_is_kept_and_named(lab: &Lab) {
    let server = start_server(lab);
    let recorder = attach(lab, server.pid(), &["--spans", "^serve$"]);
    order(lab, "2 2 600000", "began3");
    recorder.signal("INT");
    recorder.finish().succeeds().says("spans of serve were still open");
    assert_eq!(calls(lab, "serve"), 3);
}

fn a_pause_ends_spans_and_takes_none(lab: &Lab) {
    let server = start_server(lab);
    let recorder = attach(lab, server.pid(), &["--spans", "^serve$", "--paused"]);
    order(lab, "2", "done1");
    ctl(lab, "start");
    order(lab, "2 2 300", "began4");
    ctl(lab, "stop");
    order(lab, "2 2", "done6");
    ctl(lab, "start");
    order(lab, "2", "done7");
    recorder.signal("INT");
    recorder.finish().succeeds();
    assert_eq!(calls(lab, "serve"), 4);
    order(lab, "2", "done8");
}

/// The program stops the recorder. The end of `flood` is lost, whether or not its thread has anything to say later.
fn spans_that_find_the_buffer_full_are_counted(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <signal.h>
        KEEP void tiny(void) { sink++; }
        KEEP void flood(void) { tiny(), kill(getppid(), SIGSTOP), usleep(50000); for (int i = 1; i < 9999; i++) tiny(); }
        int main(int argc, char **argv) { flood(), kill(getppid(), SIGCONT), usleep(200000); if (argc > 1) tiny(); }"#;
    let program = lab.compile("flood", source, &[]);
    for (more, all) in [(&[][..], 10_000), (&["again"], 10_001)] {
        lab.record(&[&["--spans", "^(tiny|flood)$", "--buffer-size", "64K", "--", &program], more].concat()).succeeds();
        assert!(!spans_in(lab, "wallprof.data").contains_key("flood"));
        assert_eq!(calls(lab, "tiny") + doubtful_spans(lab), all, "{}", lab.info());
    }
}

const MIGRANT: &str = r#"
#include "common.h"
#include <pthread.h>
#include <ucontext.h>
static ucontext_t first, second, coroutine;
KEEP void request(void) { swapcontext(&coroutine, &first), usleep(2000), sink++; }
KEEP void body(void) { request(), setcontext(&second); }
KEEP void *take_over(void *unused) { return swapcontext(&second, &coroutine), unused; }
int main(void) {
    getcontext(&coroutine), coroutine.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    makecontext(&coroutine, body, 0), swapcontext(&first, &coroutine);
    pthread_t thread;
    pthread_create(&thread, NULL, take_over, NULL), pthread_join(thread, NULL), usleep(300000);
}
"#;

fn a_coroutine_may_end_on_another_thread(lab: &Lab) {
    lab.record(&["--spans", "^request$", "--", &lab.compile("migrant", MIGRANT, &[])]).succeeds();
    assert_spans(lab, "", &[("request", 1)]);
}

/// One function has both probes, and fires them in different calls. An unrelated `longjmp` lies between.
pub const STATE_MACHINE: &str = r#"
#include "common.h"
#include <setjmp.h>
#define PROBE(name) asm volatile("0: nop\n.pushsection .note.stapsdt, \"\", \"note\"\n.balign 4\n" \
    ".4byte 8, 2f - 1f, 3\n.asciz \"stapsdt\"\n1: .8byte 0b, 0, 0\n.asciz \"test\", \"" name "\", \"\"\n" \
    "2: .balign 4\n.popsection")
KEEP void on_event(int begins) { if (begins) PROBE("begin"); else PROBE("end"); }
static jmp_buf here;
int main(void) {
    for (volatile int round = 0; round < 5; round++) {
        on_event(1);
        if (!setjmp(here)) longjmp(here, 1);
        usleep(2000), on_event(0);
    }
}
"#;

fn a_pair_may_outlive_the_call_that_began_it(lab: &Lab) {
    lab.record(&["--spans", "usdt:begin..end", "--", &lab.compile("machine", STATE_MACHINE, &[])]).succeeds();
    assert_spans_with_doubts(lab, "", &[("usdt:begin..end", 5)], 1);
}

fn mistakes_show_before_the_target_starts(lab: &Lab) {
    let source = r#"#include "common.h"
        KEEP void handle_request(void) { fclose(fopen("started", "w")); }
        asm(".type unclear, @function\nunclear: call 1f\n.byte 0xc3\n1: pop %rax\nret\n.size unclear, . - unclear");
        asm(".type aborts, @function\naborts: call abort@PLT\n.byte 0xc3\n.size aborts, . - aborts");
        int main(void) { handle_request(); }"#;
    let program = lab.compile("marker", source, &[]);
    let record = |pattern| lab.record(&["--spans", "^main$", "--spans", pattern, "--", &program]);
    record("^handle_reqest$").exits(125).says("matches no function").says("Did you mean handle_request");
    record("^unclear$").exits(125).says("unclear cannot be timed");
    record("^aborts$").exits(125).says("aborts cannot be timed");
    record("usdt:begin..end").exits(125).says("no USDT probe begin");
    record("usdt:begin").exits(125).says("usdt:START..DONE");
    record("(").exits(125).says("regular expression");
    lab.wallprof(&["record", "--source", "perf", "--spans", "main", "--", &program]).exits(125).says("needs eBPF");
    lab.wallprof(&["daemon", "--socket", "s", "--spans", "^absent$", "--", &program]).exits(1).says("no function");
    let dumps = ["daemon", "--socket", "s", "--spans", "main", "--dump-slower-than", "1s", "--dump-dir", "absent"];
    lab.wallprof(&[&dumps[..], &["--", &program]].concat()).exits(1).says("--dump-dir");
    assert!(!lab.path("started").exists() && !lab.path("wallprof.data").exists());
}

fn without_root_the_advice_is_given(lab: &Lab) {
    lab.wallprof(&["record", "--spans", "main", "--", "touch", "started"])
        .exits(125)
        .says("--spans needs")
        .says("sudo");
    assert!(!lab.path("started").exists());
}

fn go_functions_are_refused(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    lab.record(&["--spans", r"^main\.main$", "--", "go", "version"]).exits(125).says("Go functions cannot be timed");
}

fn a_slow_span_is_dumped_whole(lab: &Lab) {
    let server = start_server(lab);
    let words = "./wallprof daemon --socket s --start --keep 400ms --spans ^serve$ --dump-slower-than 500ms -p";
    let daemon = lab.start(&Vec::from_iter(words.split(' ').chain([&*server.pid().to_string()])));
    let dumps = || Vec::from_iter(lab.shell("ls wallprof-slow-*.data").stdout.lines().map(str::to_owned));
    ctl(lab, "status");
    order(lab, "2 2 1500", "done3");
    wait_until("the dump is saved", || ctl(lab, "status").contains("It is saved in"));
    let [dump] = &dumps()[..] else { panic!("{:?}", dumps()) };
    assert!(spans_in(lab, dump)["serve"]["max"].as_u64().unwrap() >= 1500 * MILLISECOND);
    assert!(lab.folded(&[dump, "--metric", "wall"]).sum(";serve;stall") >= 1499 * MILLISECOND);
    // These come too soon for dumps of their own, and are saved together when the target ends.
    order(lab, "600 600", "done5");
    assert_eq!(dumps().len(), 1);
    drop(server);
    wait_until("the second dump is saved", || ctl(lab, "status").contains("the slowest of 2"));
    assert!(lab.folded(&[&dumps()[1], "--metric", "wall"]).sum(";serve;stall") >= 1199 * MILLISECOND);
    daemon.signal("TERM");
    daemon.finish().succeeds().says("A span of serve took");
}

fn each_query_of_postgresql_is_one_span(lab: &Lab) {
    const PAIR: &str = "usdt:query__start..query__done";
    require!(lab, Need::Works("ls /usr/lib/postgresql/*/bin/postgres"), Need::Tool("setpriv"));
    let folder = lab.shell("ls -d /usr/lib/postgresql/*/bin | tail -1").stdout.trim().to_owned();
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    lab.shell(&format!("install -d -o 65534 db && {as_nobody} {folder}/initdb -N -A trust -U tester db")).succeeds();
    let sockets = lab.path("db").display().to_string();
    let server = format!("{as_nobody} {folder}/postgres -D db -F -k {sockets} -c listen_addresses=");
    let server = Vec::from_iter(server.split(' '));
    let psql = format!("{folder}/psql -X -h {sockets} -U tester postgres");
    let await_server = || wait_until("it answers", || lab.shell(&format!("{psql} -c '\\q'")).status == 0);
    // The failed query never comes to its second probe, and its backend then rests.
    let queries = format!(
        "for i in 1 2 3; do {psql} -c 'select pg_sleep(0.002)' -c 'select pg_sleep(0.002)'; done
         {psql} -c 'select pg_sleep(0.002); select 1/0' -c '\\! sleep 0.3'"
    );

    let recorder = lab.start(&lab.record_words(&[&["--spans", PAIR, "--"], &server[..]].concat()));
    await_server();
    lab.shell(&queries).says("division by zero");
    recorder.signal("INT");
    recorder.finish().succeeds();
    // The query that fails never comes to its second probe.
    assert_spans_with_doubts(lab, "", &[(PAIR, 7)], 1);

    let running = lab.start(&server);
    await_server();
    let pid = running.pid().to_string();
    lab.record(&["--spans", "usdt:query__start..query_done", "-p", &pid]).exits(125).says("postgresql:query__done");
    let with_provider = "usdt:postgresql:query__start..query__done";
    let recorder = attach(lab, running.pid(), &["--spans", with_provider]);
    lab.shell(&queries).says("division by zero");
    recorder.signal("INT");
    recorder.finish().succeeds();
    assert_spans_with_doubts(lab, "", &[(with_provider, 7)], 1);
    lab.shell(&format!("{psql} -c 'select 6 * 7'")).succeeds().prints("42");
    running.signal("INT");
    running.finish().succeeds();
}
