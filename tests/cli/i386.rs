//! 32-bit x86 programs on a 64-bit kernel.

use crate::known_stacks;
use crate::support::{Folded, Lab, Need, Source, wait_until};

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY, ptrace: PTRACE] stacks_are_whole, a_running_program_has_whole_stacks);
for_each_recorder!([bpf: BPF, perf: PERF] brief_programs_and_their_children_have_whole_stacks);
for_each_recorder!([bpf: BPF] known_stacks_are_true, uprobes_count_allocations_and_calls, spans_are_refused);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] the_loader_never_sees_the_library);
for_each_recorder!([perf: PERF] code_without_tables_is_unwound, a_wrong_unwind_entry_loses_no_callers, inlining_stubs_and_instructions_are_named, perf_data_has_whole_stacks);
for_each_recorder!([ptrace: PTRACE] our_stops_interrupt_no_system_call);

/// The kernel's headers are the same for both sizes, so gcc-multilib is not needed.
const FLAGS: &[&str] = &["-m32", "-idirafter", "/usr/include/x86_64-linux-gnu"];
const RUNS_32_BIT: Need = Need::Works("echo 'int main() {}' | g++ -m32 -xc++ -o probe - && ./probe");

fn compile(lab: &Lab, name: &str, source: &str, flags: &[&str]) -> String {
    lab.compile(name, source, &[FLAGS, flags].concat())
}

/// Works, asks for its parent 25 times and sleeps: in a thread, and in each kind of signal handler.
const EVERYWHERE: &str = r#"
#include "common.h"
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
KEEP void work(void) { burn(30); }
KEEP void ask(void) { for (int i = 0; i < 25; i++) sink += getppid(); }
KEEP void nap(void) { usleep(60000); }
KEEP void all(void) { work(), ask(), nap(); }
KEEP void on_plain(int number) { all(); }
KEEP void on_detailed(int number, siginfo_t *info, void *context) { all(); }
KEEP void signals(int flags) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_plain, .sa_flags = flags}, 0);
    sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = on_detailed, .sa_flags = flags | SA_SIGINFO}, 0);
    raise(SIGUSR1), raise(SIGUSR2);
}
KEEP void on_own_stack(void) { signals(0); }
KEEP void on_other_stack(void) {
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20}, 0);
    signals(SA_ONSTACK);
}
KEEP void *in_thread(void *unused) { all(); return unused; }
int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, 0, in_thread, 0), pthread_join(thread, 0);
    on_own_stack();
    if (argc > 1) on_other_stack();
}
"#;

#[track_caller]
fn assert_all_are_whole(stacks: &Folded, places: &[String]) {
    stacks.assert_share(&places.join("|"), 1.0..=1.0);
    places.iter().for_each(|place| assert!(stacks.sum(place) > 0, "nothing is at {place} in\n{stacks}"));
}

fn stacks_are_whole(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    // perf copies one stack only, and what it lacks is read when the handler may have ended.
    let has_both_stacks = lab.recorder.source != Source::Perf;
    let stacks = if has_both_stacks { &["on_own_stack", "on_other_stack"][..] } else { &["on_own_stack"] };
    let mut places = vec![r"^[^;]+;[^\[;]+;[^;]+;in_thread;all;".to_owned()];
    for (handler, trampoline) in [("on_plain", "__kernel_sigreturn"), ("on_detailed", "__kernel_rt_sigreturn")] {
        let place = |stack| format!(r"^[^;]+;_start;.*;main;{stack};signals;.*;{trampoline};{handler};all;");
        places.extend(stacks.iter().map(place));
    }
    for flags in [&[][..], &["-static"]] {
        let program = compile(lab, "everywhere", EVERYWHERE, flags);
        lab.record(&[&["--syscalls", "--", &program][..], &["both"][..has_both_stacks.into()]].concat()).succeeds();
        assert_all_are_whole(&lab.folded(&["--metric", "cpu"]).matching(";work(;|$)"), &places);
        assert_all_are_whole(&lab.folded(&["--metric", "wait"]).matching(";nap;.*;__kernel_vsyscall"), &places);
        let asked = lab.folded(&["--metric", "syscalls"]).matching(";ask;.*getppid;__kernel_vsyscall;.*getppid");
        places.iter().for_each(|place| assert_eq!(asked.sum(place), 25, "{place} in\n{asked}"));
        // That covers the loader, `clone` and the return from a handler too.
        let calls = lab.folded(&["--metric", "syscalls"]).without("execve");
        let calls = if has_both_stacks { calls } else { calls.without("sigreturn") };
        assert_eq!(calls.sum(r"\[truncated\]"), 0, "{}", calls.matching(r"\[truncated\]"));
    }
}

/// One thread works, and three wait for it: on a mutex, on a rwlock and on a socket.
const RUNNING: &str = r#"
#include "common.h"
#include <pthread.h>
#include <sys/socket.h>
pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
KEEP void *locks(void *unused) { pthread_mutex_lock(&ledger); return unused; }
KEEP void *reads(void *unused) { pthread_rwlock_rdlock(&table); return unused; }
KEEP void *writes(void *unused) { pthread_rwlock_wrlock(&table); return unused; }
KEEP void *receives(void *unused) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends), recv(ends[0], ends, 1, 0);
    return unused;
}
KEEP void work(void) { for (;;) burn(1); }
int main(void) {
    pthread_t thread;
    pthread_mutex_lock(&ledger), pthread_rwlock_wrlock(&table);
    for (int i = 0; i < 4; i++) pthread_create(&thread, 0, (void *(*[])(void *)){locks, reads, writes, receives}[i], 0);
    work();
}
"#;

fn a_running_program_has_whole_stacks(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    let target = lab.start(&[&compile(lab, "running", RUNNING, &[])]);
    let (pid, mut found) = (target.pid().to_string(), serde_json::Value::Null);
    wait_until("four threads wait, and one works", || {
        found = lab.json(&["stacks", "-p", &pid]);
        let is_stuck = |what: &&str| ["mutex ledger", "rwlock table", "socket"].iter().any(|it| what.starts_with(it));
        let waits = found["threads"].as_array().unwrap().iter().filter_map(|thread| thread["waits_for"].as_str());
        waits.filter(is_stuck).count() == 4 && found.to_string().contains("\"work\"")
    });
    let inside = |function: &str| {
        let is_inside = |thread: &&serde_json::Value| thread["stack"].to_string().contains(&format!("\"{function}\""));
        let thread = found["threads"].as_array().unwrap().iter().find(is_inside);
        thread.unwrap_or_else(|| panic!("no thread is in {function}: {found:#}"))
    };
    assert!(!found.to_string().contains("[truncated]"), "{found:#}");
    for (function, lock) in [("locks", "mutex ledger"), ("reads", "rwlock table"), ("writes", "rwlock table")] {
        assert!(inside(function)["waits_for"].as_str().unwrap().starts_with(lock), "{found:#}");
        assert_eq!(inside(function)["holder"], inside("work")["tid"], "{function} in {found:#}");
    }
    assert_eq!(inside("receives")["waits_for"], "socket", "{found:#}");

    lab.record(&["-p", &pid, "-d", "500ms"]).succeeds();
    lab.folded(&["--metric", "cpu"]).matching(";work(;|$)").assert_share("^running;_start;.*;main;work", 1.0..=1.0);
    let places = ["locks", "reads", "writes", "receives"].map(|it| format!(r"^running;[^\[;]+;[^;]+;{it};"));
    assert_all_are_whole(&lab.folded(&["--metric", "wait"]).matching("__kernel_vsyscall"), &places);
}

/// Asks for its parent, allocates, and becomes the rest of its command line.
const RELAY: &str = r#"
#include "common.h"
void *volatile kept;
KEEP void ask(void) { sink += getppid(); }
KEEP void leak(void) { kept = malloc(1000); }
int main(int argc, char **argv) {
    ask(), leak();
    if (argc > 1) execvp(argv[1], argv + 1);
    return argc > 1;
}
"#;

/// With eBPF, each may be gone before its vDSO can be read.
fn brief_programs_and_their_children_have_whole_stacks(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    let (narrow, wide) = (compile(lab, "narrow", RELAY, &[]), lab.compile("wide", RELAY, &[]));
    lab.record(&["--syscalls", "--", &wide, &narrow, &wide, &narrow]).succeeds();
    let asked = lab.folded(&["--metric", "syscalls"]).matching("getppid");
    assert_eq!(asked.sum(";_start;.*;main;ask;.*getppid;__kernel_vsyscall;"), 2, "{asked}");
    assert_eq!((asked.sum(";_start;.*;main;ask;"), asked.total()), (4, 4), "{asked}");
}

fn known_stacks_are_true(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    known_stacks::compile_libraries(lab, FLAGS);
    lab.run_alone();
    let roots = "^random;_start;.*;main;next;";
    let said = known_stacks::assert_stacks_are_true(lab, 1, known_stacks::ONE_THREAD, "1", roots, FLAGS);
    let copies = regex::Regex::new(r"(\d+) stacks were copied").unwrap().captures(&said).unwrap()[1].parse::<u64>();
    // There are 4,800 paths, with more system calls than that. Without this, the test could pass by copying them all.
    assert!(copies.unwrap() < 4800, "{said}");
}

const ALLOCATES: &str = r#"
#include "common.h"
void *volatile kept;
KEEP void churn(void) { free(kept = malloc(100)); }
KEEP void leak(void) {
    void *aligned;
    kept = calloc(10, 100), kept = realloc(malloc(5), 300);
    if (!posix_memalign(&aligned, 64, 70)) kept = aligned;
    if (!posix_memalign(&aligned, 64, 9)) free(kept = aligned);
}
int main(void) {
    for (int i = 0; i < 200; i++) churn();
    leak();
}
"#;

fn uprobes_count_allocations_and_calls(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    for flags in [&[][..], &["-static"]] {
        let program = compile(lab, "allocates", ALLOCATES, flags);
        let said = lab.record(&["--heap", "--calls=^churn$", "--", &program]).succeeds().stderr;
        assert!(!said.contains("ld.so") && !said.contains("no heap"), "{said}");
        let sum = |metric, function| lab.folded(&["--metric", metric]).sum(&format!(";_start;.*;main;{function}"));
        assert_eq!([sum("alloc-count", "churn"), sum("alloc-bytes", "churn")], [200, 20_000]);
        assert_eq!([sum("leaked-bytes", "churn"), sum("leaked-bytes", "leak")], [0, 1370]);
        assert_eq!(lab.folded(&["--metric", "calls"]).sum("main;churn$"), 200);
    }
}

fn spans_are_refused(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    let program = compile(lab, "allocates", ALLOCATES, &[]);
    let outcome = lab.record(&["--spans", "^churn$", "--", &program]).says("churn cannot be timed, since it is 32-bit");
    assert_ne!(outcome.status, 0);
}

fn the_loader_never_sees_the_library(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    let (narrow, wide) = (compile(lab, "narrow", RELAY, &[]), lab.compile("wide", RELAY, &[]));
    compile(lab, "interpreter", "int main(void) {}", &[]);
    lab.shell("printf '#! ./interpreter -x\\n' > script && chmod +x script").succeeds();
    let searched = "PATH=$PWD exec narrow";
    let commands: [&[&str]; 5] =
        [&[&narrow], &["./script"], &["sh", "-c", searched], &[&wide, "./script"], &[&wide, &narrow, &wide]];
    for command in commands {
        let said = lab.record(&[&["--heap", "--"], command].concat()).succeeds().stderr;
        let words = Vec::from_iter(said.split_whitespace()).join(" ");
        assert!(!said.contains("ld.so") && words.contains(": it is a 32-bit program"), "{command:?}: {said}");
    }
    assert_eq!(lab.folded(&["--metric", "leaked-bytes"]).sum(";main;leak"), 1000);
}

fn code_without_tables_is_unwound(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    for style in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        let program = compile(lab, "bare", EVERYWHERE, &["-g0", "-fno-asynchronous-unwind-tables", style]);
        lab.record(&["--syscalls", "--", &program]).succeeds();
        let whole = r"^bare;(_start;.*;main;on_own_stack;signals;.*;on_\w+|[^\[;]+;[^;]+;in_thread);all;";
        assert_eq!(lab.folded(&["--metric", "syscalls"]).sum(&format!("{whole}ask;.*getppid")), 75);
        lab.folded(&["--metric", "cpu"]).matching(";work(;|$)").assert_share(whole, 1.0..=1.0);
    }
}

/// As in glibc's `memcpy`, the entry miscounts. It finds a zero in the first loop, and points below the stack in the second.
const MISCOUNTS: &str = r#"
#include "common.h"
asm(".globl copy; .type copy, @function; copy: .cfi_startproc; push $0; mov $50000000, %ecx;"
    "1: dec %ecx; jnz 1b; .cfi_def_cfa_offset 0; mov $20000000, %ecx;"
    "2: call thunk; dec %ecx; jnz 2b; pop %ecx; ret; .cfi_endproc; .size copy, . - copy;"
    "thunk: .cfi_startproc; mov (%esp), %eax; ret; .cfi_endproc");
void copy(void);
KEEP void outer(void) { copy(); }
int main(void) { outer(); }
"#;

fn a_wrong_unwind_entry_loses_no_callers(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    lab.record(&["--", &compile(lab, "miscounts", MISCOUNTS, &[])]).succeeds();
    lab.folded(&["--metric", "cpu"]).matching(";copy(;|$)").assert_share(";_start;.*;main;outer;copy", 1.0..=1.0);
}

const CALLS_A_LIBRARY: &str = r#"extern "C" int leaf(int);
namespace shop {
template <class T> struct Till {
    __attribute__((always_inline)) T add(T total) { return leaf(total); }
    __attribute__((noipa)) T sum(T total) {
        for (int i = 0; i < 60000000; i++) total = add(total);
        return total;
    }
};
}
int main() { return shop::Till<int>().sum(0) == 1; }
"#;

fn inlining_stubs_and_instructions_are_named(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    compile(lab, "leaf.so", "int step = 2; int leaf(int total) { return total + step; }", &["-shared", "-fPIC"]);
    lab.write("till.cc", CALLS_A_LIBRARY);
    lab.run(&["g++", "-m32", "-O2", "-g", "-o", "till", "till.cc", "./leaf.so"]).succeeds();
    lab.record(&["-F", "9999", "--", "./till"]).succeeds();
    let stacks = lab.folded(&["--metric", "cpu"]).matching(";leaf(@plt|;|$)|Till");
    stacks.assert_share("^till;_start;.*;main;shop::Till<int>::sum", 1.0..=1.0);
    assert!(stacks.sum("::sum[^;]*;[^;]*add[^;]*;leaf(@plt|;__x86.get_pc_thunk.*)$") > 0, "{stacks}");
    let listing = lab.wallprof(&["annotate", "Till<int>::sum", "--all"]).succeeds();
    listing.prints("total = add(total);").prints("esp").prints("leaf@plt");
}

fn perf_data_has_whole_stacks(lab: &Lab) {
    require!(lab, RUNS_32_BIT, Need::Tool("perf"));
    let source = "#include <unistd.h>\n__attribute__((noipa)) void ask(void) { getppid(); }
        int main(void) { for (int i = 0; i < 1000000; i++) ask(); }";
    let program = compile(lab, "asks", source, &[]);
    lab.shell(&format!("HOME=$PWD perf record -e cpu-clock --no-bpf-event --call-graph dwarf {program}")).succeeds();
    let stacks = lab.folded(&["perf.data"]).matching("__kernel_vsyscall|vdso").without("exit");
    stacks.assert_share("^asks;_start;.*;main;ask;.*getppid;__kernel_vsyscall", 0.95..=1.0);
}

/// The C library makes both of these waits through one system call for a whole family.
const WAITS_WITH_TIMEOUTS: &str = r#"
#include "common.h"
#include <errno.h>
#include <sys/sem.h>
#include <sys/socket.h>
int main(void) {
    int ends[2], set = semget(IPC_PRIVATE, 1, 0600), interrupted = 0;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1}, sizeof(struct timeval));
    for (int i = 0; i < 3000; i++) {
        if (i % 100 == 0) interrupted += recv(ends[0], ends, 1, 0) < 0 && errno == EINTR;
        interrupted += semtimedop(set, &(struct sembuf){0, -1}, 1, &(struct timespec){0, 1000}) && errno == EINTR;
    }
    semctl(set, 0, IPC_RMID);
    printf("%d interrupted\n", interrupted);
    return interrupted != 0;
}
"#;

fn our_stops_interrupt_no_system_call(lab: &Lab) {
    require!(lab, RUNS_32_BIT);
    lab.record(&["-F", "5000", "--", &compile(lab, "timeouts", WAITS_WITH_TIMEOUTS, &[])]).succeeds();
}
