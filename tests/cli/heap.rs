//! `record --heap`, and its views.

use regex::Regex;

use crate::support::{Folded, Lab, Need, assert_near};

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY]
    alloc_storm_is_exact, frees_on_another_thread, endings_lose_nothing, child_of_python, static_program);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY]
    totals_agree_with_valgrind, compiler_behind_its_driver, other_allocators, own_preload_and_errno,
    sampling_is_unbiased, sampled_blocks_are_freed_however_many_are_live, coroutines,
    missed_processes_are_named, heap_over_time, wrappers_are_skipped);
for_each_recorder!([bpf: BPF] rust);

pub const BUBBLEWRAP: [&str; 7] = ["bwrap", "--unshare-all", "--dev-bind", "/", "/", "--proc", "/proc"];

pub fn metric(lab: &Lab, name: &str) -> Folded {
    lab.folded(&["--metric", name])
}

#[track_caller]
pub fn assert_sum(lab: &Lab, name: &str, pattern: &str, expected: u64) {
    let stacks = metric(lab, name);
    assert_eq!(stacks.sum(pattern), expected, "{name} of {pattern} in\n{stacks}");
}

/// The own amounts in a table by function.
pub fn own(lab: &Lab, arguments: &[&str], function: &str) -> u64 {
    let table = lab.json(&[&["report", "--by", "function"], arguments].concat());
    let rows = table["rows"].as_array().unwrap().iter().filter(|row| row["name"] == function);
    rows.map(|row| row["self"].as_u64().unwrap()).sum()
}

#[track_caller]
pub fn assert_storm(lab: &Lab, pairs: u64) {
    assert_sum(lab, "alloc-count", ";main(;descend){17};churn$", pairs);
    assert_sum(lab, "temporary", ";churn$", pairs);
    assert_sum(lab, "leaked-bytes", ";main;(leak|churn|spike)$|descend", 1_000_000);
    assert_sum(lab, "peak-bytes", ";main;(leak|spike)$", 50_000_000);
}

fn alloc_storm_is_exact(lab: &Lab) {
    let storm = lab.workload("alloc_storm");
    lab.record(&["--heap", "--", &storm]).succeeds().says("held at the peak by spike").says("peak RSS");
    assert_storm(lab, 2_000_000);
    require!(lab, Need::BUBBLEWRAP);
    lab.record(&[&["--heap", "--"], &BUBBLEWRAP[..], &[&storm, "1000"]].concat()).succeeds();
    assert_storm(lab, 1000);
}

fn totals_agree_with_valgrind(lab: &Lab) {
    require!(lab, Need::Tool("sqlite3"), Need::Tool("valgrind"));
    // valgrind takes a minute for the whole of it.
    let query = lab.read(&lab.workload_source("query.sql"));
    lab.write("short.sql", Regex::new(r"(\d)00(000)\b").unwrap().replace_all(&query, "$1$2").as_bytes());
    let command = ["sqlite3", ":memory:", ".read short.sql"];
    let peer = lab.run(&[&["valgrind", "--undef-value-errors=no"], &command[..]].concat()).succeeds().stderr;
    let totals = Regex::new(r"([\d,]+) allocs, .* ([\d,]+) bytes allocated").unwrap().captures(&peer).unwrap();
    lab.record(&[&["--heap", "--"], &command[..]].concat()).succeeds();
    for (name, expected) in [("alloc-count", &totals[1]), ("alloc-bytes", &totals[2])] {
        let expected: f64 = expected.replace(',', "").parse().unwrap();
        assert!(expected > 10_000.0, "{peer}");
        assert_near(name, metric(lab, name).total() as f64, expected, expected / 1000.0);
    }
    let table = lab.wallprof(&["report", "--metric", "alloc-count", "-n", "0"]).succeeds();
    assert!(!table.stdout.contains("sqlite3Malloc\n"), "{table}");
}

fn compiler_behind_its_driver(lab: &Lab) {
    require!(lab, Need::Tool("g++"));
    lab.write("list.cc", "#include <list>\nint count() { return std::list<int>(3).size(); }\n");
    lab.record(&["--heap", "--", "g++", "-O2", "-c", "list.cc"]).succeeds();
    let count = lab.folded(&["--metric", "alloc-count", "--comm", "cc1plus"]);
    assert!(count.total() > 10_000, "{count}");
    count.assert_share(";main;", 0.99..=1.0);
}

/// `subprocess` closes all descriptors before `exec`.
fn child_of_python(lab: &Lab) {
    require!(lab, Need::Tool("/usr/bin/python3"));
    let script = format!("import subprocess; subprocess.run(['{}', '1000'], check=True)", lab.workload("alloc_storm"));
    lab.record(&["--heap", "--", "/usr/bin/python3", "-c", &script]).succeeds();
    assert_storm(lab, 1000);
}

fn rust(lab: &Lab) {
    require!(lab, Need::Tool("rustc"));
    let source = "#[inline(never)] fn lose() { std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(777))) }
        #[inline(never)] fn grow() { let mut v = vec![]; for i in 0..16u64 { std::hint::black_box(&mut v).push(i) } }
        fn main() { (0..100).for_each(|_| lose()); grow() }";
    lab.write("app.rs", source);
    lab.run(&["rustc", "-O", "-g", "app.rs"]).succeeds();
    lab.record(&["--heap", "--", "./app"]).succeeds();
    assert_sum(lab, "leaked-bytes", ";app::(lose|grow)", 77_700);
    let (count, table) = (["--metric", "alloc-count"], lab.wallprof(&["report", "--metric", "alloc-count"]));
    assert_eq!((own(lab, &count, "app::lose"), own(lab, &count, "app::grow")), (100, 3), "{table}");
}

fn frees_on_another_thread(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <pthread.h>
        #include <sched.h>
        static void *boxes[64];
        KEEP void *produce(void *unused) {
            for (int i = 0; i < 20000; i++) {
                void *block = malloc(48);
                while (__atomic_load_n(&boxes[i % 64], __ATOMIC_ACQUIRE)) sched_yield();
                __atomic_store_n(&boxes[i % 64], block, __ATOMIC_RELEASE);
            }
            return NULL;
        }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, NULL, produce, NULL);
            for (int i = 0; i < 20000; i++) {
                void *block;
                while (!(block = __atomic_exchange_n(&boxes[i % 64], NULL, __ATOMIC_ACQ_REL))) sched_yield();
                if (i % 1000) free(block);
            }
            return pthread_join(thread, NULL);
        }"#;
    lab.record(&["--heap", "--", &lab.compile("handover", source, &[])]).succeeds();
    assert_sum(lab, "alloc-count", ";produce$", 20_000);
    assert_sum(lab, "leaked-bytes", ";produce$", 20 * 48);
    assert!(metric(lab, "peak-bytes").sum(";produce$") <= (20 + 66) * 48);
}

fn endings_lose_nothing(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <signal.h>
        #include <sys/resource.h>
        KEEP void lose(void) { for (int i = 0; i < 500; i++) sink = (long)malloc(10); }
        int main(int argc, char **argv) {
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
            lose();
            raise(atoi(argv[1]));
            _exit(7);
        }"#;
    let program = lab.compile("ending", source, &[]);
    for (signal, status) in [("0", 7), ("11", 139), ("9", 137)] {
        lab.record(&["--heap", "--", &program, signal]).exits(status);
        assert_sum(lab, "leaked-bytes", ";main;lose$", 5000);
    }
}

fn static_program(lab: &Lab) {
    let source = r#"#include "common.h"
        __attribute__((constructor)) static void early(void) { sink = (long)malloc(123); }
        int main(void) { for (int i = 0; i < 100; i++) free(realloc(calloc(1, 10), 20)); }"#;
    let flags = lab.wallprof(&["runtime"]).succeeds().stdout;
    for linking in ["-static", "-static-pie", "-pie"] {
        let flags: Vec<_> = flags.split_whitespace().chain([linking, "-fno-builtin"]).collect();
        let program = lab.compile("linked", source, &flags);
        lab.run(&[&program]).succeeds();
        lab.record(&["--heap", "--", &program]).succeeds();
        assert_sum(lab, "alloc-bytes", ";main$", 3000);
        assert_sum(lab, "leaked-bytes", ";(main|early)$", 123);
    }
}

const NEWS: &str = r#"#include "common.h"
    #include <dlfcn.h>
    #include <new>
    #include <vector>
    struct alignas(256) Wide { char bytes[256]; };
    template <class T> KEEP T *kept(T *block) { return block; }
    extern "C" KEEP void *xmalloc(size_t size) { return kept(malloc(size)); }
    KEEP void pairs() {
        delete kept(new long), delete[] kept(new char[100]), delete kept(new Wide);
        delete kept(new (std::nothrow) int), free(kept(realloc(kept(xmalloc(10)), 20)));
        std::vector<char> bytes(2);
        kept(bytes.data());
    }
    KEEP void lose() { kept(new char[33]); }
    int main(int argc, char **argv) {
        for (int i = 0; i < 100; i++) pairs(), lose();
        size_t (*allocated)(void *) = (size_t (*)(void *))dlsym(RTLD_DEFAULT, "malloc_usable_size");
        printf("%zu\n", allocated(new char[1]));
        if (argc == 1) return 0;
        try { kept(new char[-1ul / 4]); } catch (std::bad_alloc &) { return 0; }
        return 1;
    }"#;

fn build_news(lab: &Lab, name: &str, flags: &[&str]) {
    lab.write("news.cc", NEWS);
    lab.workload_source("common.h");
    lab.run(&[&["g++", "-O2", "-g", "-w", "-o", name, "news.cc", "-Wl,--no-as-needed"], flags].concat()).succeeds();
}

fn other_allocators(lab: &Lab) {
    require!(lab, Need::Tool("g++"));
    build_news(lab, "plain", &[]);
    let usual = lab.run(&["./plain"]).succeeds().stdout;
    for library in ["libjemalloc.so.2", "libmimalloc.so.2"] {
        let preload = format!("LD_PRELOAD={library}");
        let alone = lab.run(&["env", &preload, "./plain"]).succeeds().stdout;
        if alone == usual {
            require!(lab, Need::Works("echo needs libjemalloc2 and libmimalloc2.0; false"));
        }
        build_news(lab, "linked", &[&format!("-l:{library}")]);
        let preloaded = [&["env", &preload], &lab.record_words(&["--heap", "--", "./plain"])[..]].concat();
        for words in [preloaded, lab.record_words(&["--heap", "--", "./linked"])] {
            assert_eq!(lab.run(&words).succeeds().stdout, alone, "{library} was not the allocator");
            assert_sum(lab, "alloc-count", ";main;pairs", 700);
            assert_sum(lab, "alloc-bytes", ";main;pairs", 40_000);
            assert_sum(lab, "leaked-bytes", ";main;(pairs|lose)", 3300);
        }
    }
}

fn wrappers_are_skipped(lab: &Lab) {
    require!(lab, Need::Tool("g++"));
    build_news(lab, "plain", &[]);
    lab.record(&["--heap", "--", "./plain", "throw"]).succeeds();
    assert_eq!(own(lab, &["--metric", "alloc-count"], "pairs"), 700);
    assert_eq!(own(lab, &["--metric", "alloc-count", "--keep-wrappers"], "xmalloc"), 100);
    lab.wallprof(&["export", "-o", "heap.pb.gz"]).succeeds();
    let diff = lab.json(&["diff", "wallprof.data", "heap.pb.gz", "--metric", "alloc-count"]);
    let rows = diff["rows"].as_array().unwrap();
    assert!(!rows.is_empty() && rows.iter().all(|row| row["self"]["change"] == 0), "{diff}");
    assert_sum(lab, "temporary", ";main;pairs", 700);
    assert_sum(lab, "alloc-count", ";lose;operator new", 100);
    lab.wallprof(&["report", "--focus", "^lose$"]).prints("leaked by lose < main");
    lab.wallprof(&["report", "--focus", "^lose$", "--keep-wrappers"]).prints("leaked by operator new");
}

fn own_preload_and_errno(lab: &Lab) {
    lab.compile("libmine.so", "int getuid(void) { return 4242; }", &["-shared", "-fPIC"]);
    let source = r#"#include "common.h"
        #include <errno.h>
        int main(int argc, char **argv) {
            if (errno || getuid() != 4242) return 1;
            errno = EDOM;
            for (int i = 0; i < 100000; i++) free(malloc(8));
            if (errno != EDOM) return 2;
            if (malloc(-1ul / 2 - argc) || errno != ENOMEM) return 3;
            return argc > 1 ? 0 : execl(argv[0], argv[0], "again", NULL);
        }"#;
    let program = lab.compile("careful", source, &["-fno-builtin"]);
    let preload = format!("LD_PRELOAD={}", lab.path("libmine.so").display());
    // The recorder itself must go on seeing its true user.
    lab.record(&["--heap", "--", "env", &preload, &program]).succeeds();
    assert_sum(lab, "alloc-count", ";main$", 200_000);
}

/// The sizes repeat with the sampling period, which would fool a fixed stride.
fn sampling_is_unbiased(lab: &Lab) {
    let source = r#"#include "common.h"
        KEEP void small(void) { free(malloc(24)); }
        KEEP void medium(void) { free(malloc(232)); }
        KEEP void large(void) { sink = (long)malloc(100000); }
        int main(void) {
            for (int i = 0; i < 100000; i++) small(), medium();
            for (int i = 0; i < 100; i++) large();
        }"#;
    lab.record(&["--heap=256", "--", &lab.compile("sizes", source, &["-fno-builtin"])]).succeeds().says("estimates");
    let (count, bytes) = (metric(lab, "alloc-count"), metric(lab, "alloc-bytes"));
    for (function, size) in [(";small$", 24.0), (";medium$", 232.0)] {
        // Six standard deviations.
        assert_near(function, count.sum(function) as f64, 1e5, 6e3);
        assert_near(function, bytes.sum(function) as f64, 1e5 * size, 6e3 * size);
    }
    assert_sum(lab, "leaked-bytes", ";(small|medium|large)$", 10_000_000);
}

/// At this period every block is sampled, and there are more of them than the library's table holds.
fn sampled_blocks_are_freed_however_many_are_live(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <pthread.h>
        static void *blocks[100000];
        static volatile size_t too_much = -100000;
        KEEP void freed(void) { for (int i = 0; i < 100000; i++) blocks[i] = malloc(200); }
        KEEP void moved(void) { for (int i = 0; i < 100000; i += 2) blocks[i] = realloc(blocks[i], 400); }
        KEEP void failed(void) { for (int i = 0; i < 100000; i += 3) sink += (long)realloc(blocks[i], too_much); }
        KEEP void *release(void *unused) { for (int i = 0; i < 100000; i++) free(blocks[i]); return unused; }
        KEEP void kept(void) { sink = (long)malloc(1000); }
        int main(void) {
            pthread_t thread;
            freed(), moved(), failed(), kept();
            pthread_create(&thread, 0, release, 0), pthread_join(thread, 0);
        }"#;
    lab.record(&["--heap=4", "--", &lab.compile("many", source, &["-fno-builtin"])]).succeeds();
    assert_sum(lab, "alloc-count", ";(freed|moved)$", 150_000);
    assert_sum(lab, "leaked-bytes", ";(freed|moved|failed|kept)$", 1000);
}

fn coroutines(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <sys/mman.h>
        #include <ucontext.h>
        static ucontext_t home, away;
        KEEP void take(void) { sink = (long)malloc(16); }
        KEEP void nest(int left) { volatile char pad[3000]; pad[0] = 0; if (left) nest(left - 1); else take(); }
        KEEP void task(void) { for (;;) nest(3), swapcontext(&away, &home); }
        int main(void) {
            for (int round = 0; round < 20; round++) {
                char *stack = mmap(NULL, 17 << 12, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                mprotect(stack, 16 << 12, PROT_READ | PROT_WRITE);
                getcontext(&away);
                away.uc_stack = (stack_t){stack, 0, 16 << 12};
                makecontext(&away, task, 0);
                for (int i = 0; i < 50; i++) swapcontext(&home, &away), take();
                munmap(stack, 17 << 12);
            }
        }"#;
    lab.record(&["--heap", "--", &lab.compile("coroutines", source, &[])]).succeeds();
    assert_sum(lab, "alloc-count", ";task(;nest){4};take$", 1000);
    assert_sum(lab, "alloc-count", ";main;take$", 1000);
}

fn missed_processes_are_named(lab: &Lab) {
    let plain = "#include <stdlib.h>\nint main(void) { return !malloc(5); }";
    let own = "static char heap[1 << 20], *next = heap;
        void *malloc(unsigned long size) { return (next += size + 15 & -16) - (size + 15 & -16); }
        void free(void *block) {}
        int main(void) { return !malloc(5); }";
    let record = |command: &[&str]| lab.record(&[&["--heap", "--"], command].concat()).succeeds();
    record(&[&lab.compile("whole", plain, &["-static"])]).says("no heap for whole: it is static");
    record(&[&lab.compile("own", own, &["-fno-builtin"])]).says("no heap for own: its executable has a malloc");
    record(&["env", "-i", &lab.compile("bare", plain, &[])]).says("no heap for bare: its environment was cleared");
    lab.wallprof(&["export", "-f", "folded", "--metric", "alloc-count"]).says("1 process missed");
    record(&["sh", "-c", "ulimit -v 100000; ./bare"])
        .says("no heap for bare: it ended before it reached wallprof, or `ulimit -v`");
    let silent = record(&[&lab.compile("idle", "int main(void) {}", &[])]).says("no allocation was seen");
    assert!(!silent.stderr.contains("missed"), "{silent}");

    let running = lab.start(&["sleep", "60"]);
    lab.record(&["--heap", "-p", &running.pid().to_string(), "-d", "0.05"]).says("sleep: it was running already");
}

/// The second process starts after the first has ended, so their heaps never add up.
fn heap_over_time(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <string.h>
        int main(int argc, char **argv) { memset(malloc(atol(argv[1])), 1, atol(argv[1])), usleep(50000); }"#;
    lab.compile("hold", source, &["-fno-builtin"]);
    lab.record(&["--heap", "--", "sh", "-c", "./hold 10000000; ./hold 30000000"]).succeeds();
    let history = lab.json(&["report", "--heap-over-time", "-n", "1000"]);
    let megabytes = |value: &serde_json::Value| value.as_u64().unwrap() / 1_000_000;
    let mut levels: Vec<_> =
        history["rows"].as_array().unwrap().iter().map(|row| megabytes(&row["final_bytes"])).collect();
    levels.retain(|&level| level > 0);
    levels.dedup();
    assert_eq!((levels, megabytes(&history["peak_bytes"])), (vec![10, 30], 30));
    assert!(megabytes(&history["peak_rss_bytes"]) >= 30);
    lab.wallprof(&["report", "--heap-over-time"]).succeeds().prints("peak heap 30.0 MB").prints("peak RSS");
}
