//! `record --heap` of many processes and threads, which share what the recorder has learnt and do not wait for it.

use std::collections::BTreeMap;
use std::io::Write;

use regex::Regex;

use crate::heap::{BUBBLEWRAP, assert_sum, metric};
use crate::support::{Folded, Lab, Need, process_state, wait_until};

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY]
    warm_stacks_are_the_true_ones, known_programs_need_no_recorder, thousands_of_threads_and_processes);
for_each_recorder!([bpf: BPF] thousands_of_threads_in_a_namespace, a_raw_clone_after_a_fork, children_killed_as_they_begin);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] children_in_a_new_namespace);

/// It follows random paths through its steps, in threads, forked children and new programs, and prints each path when
/// it allocates at its end.
const DRIVER: &str = r#"
#include "common.h"
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#define FRAME_POINTER __attribute__((optimize("no-omit-frame-pointer")))
typedef void step(void);
extern step *steps[STEPS];
void step_linked(step *next);
static void (*plugin)(step *);
static const char *plugin_name;
static __thread const char *volatile names[64];
static __thread volatile unsigned long state, depth, limit;

static inline unsigned long draw(unsigned long n) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % n;
}
KEEP void finish(void) {
    char line[512], *end = line;
    for (int i = 0; i < depth; i++) end = stpcpy(stpcpy(end, names[i]), ";");
    sink += write(1, line, stpcpy(end, " 1\n") - line);
    free(malloc(8));
}
KEEP void next(void) { (depth >= limit ? finish : steps[draw(STEPS)])(); sink++; }
#define STEP(name, body) KEEP void name(void) { names[depth++] = #name; body; depth--; }
#define USE(memory) asm volatile("" : : "r"(memory) : "memory")
#define FIXED(size) char locals[size + PADDING]; USE(locals); next()
#define VARYING(unit) USE(alloca(unit * (1 + draw(3)))); next()
#define LINKED(unused) names[depth++] = "step_linked"; step_linked(next); depth--
#define PLUGIN(unused) names[depth++] = plugin_name; plugin(next); depth--

KEEP void *wander(void *start) {
    for (int i = 0; i < 30; i++) state = SEED * 1000 + (long)start + i, draw(1), limit = 1 + draw(6), next();
    return NULL;
}

int main(int argc, char **argv) {
    for (long round = 0; round < 2; round++) {
        /* The two libraries take turns at one address. */
        void *handle = dlopen((round + argc) % 2 ? "./odd.so" : "./even.so", RTLD_NOW);
        plugin = dlsym(handle, plugin_name = (round + argc) % 2 ? "step_odd" : "step_even");
        pthread_t thread;
        pthread_create(&thread, NULL, wander, (void *)(round * 20));
        wander((void *)(long)argc), pthread_join(thread, NULL);
        if (!fork()) wander((void *)40), _exit(0);
        wait(NULL), dlclose(handle);
    }
    return argc < 3 ? execl(argv[0], argv[0], "again", argc > 1 ? "again" : NULL, NULL) : 0;
}
"#;

/// The two versions of each file differ only in the sizes of their frames, and have no build id. At last one is
/// written over in place, which costs the run before it its names.
const REPLACING: &str = r#"set -e
    for version in 0 1; do
        rm -f random linked.so; cp random$version random; cp linked$version.so linked.so
        ./random; ./random; setarch -R ./random
    done
    rm random linked.so; cp random0 random; cp linked0.so linked.so; ./random not checked > /dev/null
    sleep 0.02; cp random1 random; cp linked1.so linked.so; setarch -R ./random; ./random"#;

fn random_program(seed: u64) -> String {
    const KINDS: [&str; 5] = ["FIXED", "FIXED", "VARYING", "LINKED", "PLUGIN"];
    const STEPS: usize = 10;
    let mut state = seed;
    let mut draw = |count: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % count
    };
    let mut source = format!("#define SEED {seed}\n#define STEPS {STEPS}\n{DRIVER}");
    for index in 0..STEPS {
        let kind = KINDS[if index < KINDS.len() { index } else { draw(KINDS.len()) }];
        let (size, attribute) = ([16, 16, 32, 48, 1024][draw(5)], ["", "FRAME_POINTER"][draw(2)]);
        source += &format!("{attribute} STEP(step_{index}, {kind}({size}))\n");
    }
    source + &format!("step *steps[] = {{{}}};\n", Vec::from_iter((0..STEPS).map(|i| format!("step_{i}"))).join(","))
}

fn totals(rows: impl IntoIterator<Item = (String, u64)>) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    rows.into_iter().for_each(|(key, count)| *totals.entry(key).or_default() += count);
    totals
}

#[track_caller]
fn assert_nothing_is_lost(lab: &Lab, said: &str) {
    assert!(lab.info()["lost_events"] == 0 && !said.contains("missed"), "{said}");
}

fn warm_stacks_are_the_true_ones(lab: &Lab) {
    require!(lab, Need::Works("setarch -R true"));
    let plain = ["-fno-builtin", "-Wl,--build-id=none"];
    for (file, name, size) in
        [("even", "even", 16), ("odd", "odd", 48), ("linked0", "linked", 16), ("linked1", "linked", 48)]
    {
        let body = format!(r#"char locals[{size}]; asm volatile("" : : "r"(locals)); next();"#);
        let flags = [&plain[..], &["-shared", "-fPIC", &format!("-Wl,-soname,{name}.so")]].concat().join(" ");
        let source = format!("void step_{name}(void (*next)(void)) {{ {body} }}");
        lab.compile(&format!("{file}.so"), &source, &Vec::from_iter(flags.split(' ')));
    }
    let step = Regex::new(r"step_\w+;").unwrap();
    let path = |(stack, count): &(String, u64)| (String::from_iter(step.find_iter(stack).map(|m| m.as_str())), *count);
    for (seed, linking) in [(1, "-pie"), (2, "-no-pie")] {
        for (name, padding) in [("random0", "-DPADDING=256"), ("random1", "-DPADDING=512")] {
            let flags = [&plain[..], &[padding, linking, "linked0.so", "-Wl,-rpath,$ORIGIN", "-ldl"]].concat();
            lab.compile(name, &random_program(seed), &flags);
        }
        let [warm, copied] = [&[][..], &["--copy-stacks"]].map(|option| {
            let outcome = lab.record(&[option, &["--heap", "--", "sh", "-c", REPLACING]].concat()).succeeds();
            assert_nothing_is_lost(lab, &outcome.stderr);
            let stacks = metric(lab, "alloc-count").matching(";finish$").without("^random not");
            stacks.assert_share("^random[^;]*;(_start;.*;main|.*clone.*);wander;next;", 1.0..=1.0);
            let truth = totals(Folded::parse(&outcome.stdout).stacks);
            assert_eq!(totals(stacks.stacks.iter().map(path)), truth, "seed {seed}, {option:?}");
            totals(stacks.stacks)
        });
        assert_eq!(warm, copied, "seed {seed}");
    }
}

/// Every thread would fill its ring if it had to copy its stacks. All of them end before the recorder hears of them.
fn known_programs_need_no_recorder(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <pthread.h>
        #include <sys/wait.h>
        KEEP void *work(void *size) {
            volatile char large[30000];
            for (int i = 0; i < 300; i++) large[i] = 0, free(malloc(10));
            return malloc((long)size);
        }
        KEEP void in_child(void) { work((void *)100); }
        KEEP void *in_thread(void *unused) { return work((void *)1000); }
        int main(int argc, char **argv) {
            pthread_t thread;
            work((void *)1), pthread_create(&thread, NULL, in_thread, NULL), pthread_join(thread, NULL);
            if (!fork()) in_child(), _exit(0);
            wait(NULL);
            return argc > 1 ? 0 : execl(argv[0], argv[0], "again", NULL);
        }"#;
    lab.compile("brief", source, &["-fno-builtin"]);
    lab.shell("mkfifo orders").succeeds();
    let script = "./brief; setarch -R ./brief; sleep 0.1; : > ready; read go < orders
        for n in 1 2; do ./brief; setarch -R ./brief; done; : > done";
    let recorder = lab.start(&lab.record_words(&["--heap", "--", "sh", "-c", script]));
    wait_until("the recorder has seen the program", || lab.path("ready").exists());
    recorder.signal("STOP");
    wait_until("the recorder stops", || process_state(recorder.pid()) == Some('T'));
    std::fs::File::options().write(true).open(lab.path("orders")).unwrap().write_all(b"\n").unwrap();
    wait_until("the programs have ended", || lab.path("done").exists());
    recorder.signal("CONT");
    assert_nothing_is_lost(lab, &recorder.finish().succeeds().stderr);
    for (caller, size) in [("main", 1), ("main;in_child", 100), ("in_thread", 1000)] {
        assert_sum(lab, "alloc-count", &format!("^brief.*;{caller};work$"), 12 * 301);
        assert_sum(lab, "leaked-bytes", &format!("^brief.*;{caller};work$"), 12 * size);
    }
    // Each program and each child has a heap of its own, and each thread its own rows.
    assert_sum(lab, "peak-bytes", ";in_child;work$", 12 * 100);
    let threads = lab.json(&["report", "--metric", "leaked-bytes", "--focus", "^work$", "--by", "thread", "-n", "0"]);
    let mut leaks = threads["rows"].as_array().unwrap().iter().map(|row| row["self"].as_u64().unwrap());
    assert!(leaks.all(|bytes| [1, 2, 100, 1000].contains(&bytes)), "{threads}");
}

/// All its threads and children live at once. Each allocates, sleeps until all have, and then frees a block that another
/// thread allocated.
const CROWD: &str = r#"#include "common.h"
    #include <malloc.h>
    #include <pthread.h>
    #include <sys/resource.h>
    #include <sys/wait.h>
    static void *blocks[65536];
    static long threads;
    static pthread_barrier_t all;
    KEEP void *first(void) { return malloc(100); }
    KEEP void second(void *block) { free(block), sink = (long)malloc(7); }
    static void *work(void *number) {
        blocks[(long)number] = first(), pthread_barrier_wait(&all);
        return second(blocks[((long)number + 1) % threads]), NULL;
    }
    int main(int argc, char **argv) {
        static pthread_t ids[65536];
        int gate[2], ready[2], children = atoi(argv[2]);
        char byte;
        if (setrlimit(RLIMIT_DATA, &(struct rlimit){2L << 30, 2L << 30}) || pipe(gate) || pipe(ready)) return 1;
        for (int i = 0; i < children; i++) {
            pid_t child = fork();
            if (child < 0) return 2;
            if (child) continue;
            void *block = first();
            close(gate[1]), sink += write(ready[1], "", 1), sink += read(gate[0], &byte, 1), second(block), _exit(0);
        }
        for (int i = 0; i < children; i++) sink += read(ready[0], &byte, 1);
        pthread_attr_t small;
        pthread_attr_init(&small), pthread_attr_setstacksize(&small, 24 << 10), pthread_attr_setguardsize(&small, 0);
        mallopt(M_ARENA_MAX, 2), pthread_barrier_init(&all, NULL, threads = atoi(argv[1]));
        for (long i = 0; i < threads; i++) if (pthread_create(&ids[i], &small, work, (void *)i)) return 3;
        for (long i = 0; i < threads; i++) pthread_join(ids[i], NULL);
        for (close(gate[1]); wait(NULL) > 0;) {}
    }"#;

fn assert_crowd_is_exact(lab: &Lab, said: &str, count: u64) {
    assert_nothing_is_lost(lab, said);
    assert_sum(lab, "alloc-count", ";(work|main);first$", count);
    assert_sum(lab, "leaked-bytes", ";(work|main);(first|second)$", 7 * count);
}

fn thousands_of_threads_and_processes(lab: &Lab) {
    let program = lab.compile("crowd", CROWD, &["-fno-builtin"]);
    // Without root, the kernel's buffer for forks is small, and the recorder is slow to empty it.
    let (threads, children) = if lab.is_root() { (4000, 1200) } else { (1500, 200) };
    let outcome = lab.record(&["--heap", "--", &program, &threads.to_string(), &children.to_string()]).succeeds();
    assert_crowd_is_exact(lab, &outcome.stderr, threads + children);
    let program = lab.compile("crowd", CROWD, &["-fno-builtin", "-fno-omit-frame-pointer", "-pg"]);
    assert_crowd_is_exact(
        lab,
        &lab.record(&["--heap", "--calls", "--", &program, "1500", "0"]).succeeds().stderr,
        1500,
    );
    assert_sum(lab, "calls", ";work;(first|second)$", 3000);
}

/// There each thread waits until the recorder has found it.
fn thousands_of_threads_in_a_namespace(lab: &Lab) {
    require!(lab, Need::BUBBLEWRAP);
    let program = lab.compile("crowd", CROWD, &["-fno-builtin"]);
    let outcome = lab.record(&[&["--heap", "--"], &BUBBLEWRAP[..], &[&program, "1300", "20"]].concat()).succeeds();
    assert_crowd_is_exact(lab, &outcome.stderr, 1320);
}

/// The later children have ids that mean nothing to the recorder, and end at once.
fn children_in_a_new_namespace(lab: &Lab) {
    require!(lab, Need::Works("unshare -Upf true"));
    let source = r#"#include "common.h"
        #include <sched.h>
        #include <signal.h>
        #include <sys/wait.h>
        KEEP void in_child(void) { sink = (long)malloc(10); }
        int main(void) {
            if (unshare(CLONE_NEWUSER | CLONE_NEWPID)) return 1;
            pid_t first = fork();
            if (!first) pause();
            for (int i = 0; i < 20; i++, wait(NULL)) if (!fork()) in_child(), _exit(0);
            return kill(first, SIGKILL), wait(NULL) < 0;
        }"#;
    let outcome = lab.record(&["--heap", "--", &lab.compile("unshares", source, &["-fno-builtin"])]).succeeds();
    assert_nothing_is_lost(lab, &outcome.stderr);
    assert_sum(lab, "leaked-bytes", ";main;in_child$", 200);
}

/// The grandchild has its parent's id in the C library, and outlives it.
fn a_raw_clone_after_a_fork(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <signal.h>
        #include <sys/syscall.h>
        void *volatile kept;
        KEEP void work(void) { for (int i = 0; i < 100; i++) kept = malloc(1000), usleep(2000); }
        int main(void) {
            int ends[2];
            char byte;
            if (pipe(ends)) return 1;
            if (!fork()) syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) ? usleep(30000) : (work(), 0), _exit(0);
            close(ends[1]);
            return read(ends[0], &byte, 1);
        }"#;
    lab.record(&["--heap", "--", &lab.compile("clones", source, &[])]).succeeds();
    assert_eq!(lab.folded(&["--metric", "alloc-count"]).sum(";main;work"), 100);
}

/// Some die with a ring in hand and nothing written. If those rings stayed taken, none would be left for the last.
fn children_killed_as_they_begin(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <sys/time.h>
        #include <sys/wait.h>
        void *volatile kept;
        KEEP void last(void) { kept = malloc(10); sink++; }
        int main(void) {
            for (int i = 0; i < 8000; i++) {
                if (!fork()) setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 1 + i % 60}}, 0), kept = malloc(10), _exit(0);
                wait(0);
            }
            if (!fork()) last(), _exit(0);
            wait(0);
        }"#;
    lab.record(&["-q", "--heap", "--", &lab.compile("killed", source, &[])]).succeeds();
    assert_eq!(lab.folded(&["--metric", "alloc-count"]).sum(";main;last"), 1);
}
