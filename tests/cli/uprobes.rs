//! Call counts and heap profiles through uprobes.

use crate::support::{Lab, Need, Recorder, assert_near, process_state, wait_until};

const STORM: &str = include_str!("../workloads/alloc_storm.c");
const TREE: &str = include_str!("../workloads/sandbox_tree.c");

for_each_recorder!([bpf: BPF]
    calls_are_exact_in_strict_seccomp,
    calls_are_exact_under_bubblewrap,
    calls_are_exact_in_threads_forks_and_late_libraries,
    a_pattern_that_matches_nothing_or_too_much_is_named,
    a_static_heap_is_exact,
    a_heap_is_counted_once_whoever_sees_it,
    only_programs_that_need_probes_are_traced, each_allocator_function_counts_once,
    sampling_is_unbiased,
    stacks_inside_the_allocator_stay_whole,
    a_stripped_static_program_is_named,
    attaching_probes_the_target_alone,
    a_parent_sees_only_real_stops,
    a_dead_recorder_leaves_the_target_running,
);

fn missed(lab: &Lab) -> String {
    let info = lab.info().to_string();
    if info.contains(r#""missed_processes":0"#) { String::new() } else { info }
}

#[track_caller]
pub fn assert_storm_is_exact(lab: &Lab, pairs: u64) {
    assert_eq!(lab.folded(&["--metric", "alloc-count"]).sum(";main;(descend;){17}churn(;malloc)?$"), pairs);
    assert_eq!(lab.folded(&["--metric", "leaked-bytes"]).sum(";main;(leak|descend|spike)"), 1_000_000);
    assert_eq!(lab.folded(&["--metric", "peak-bytes"]).sum(";main;spike"), 50_000_000);
    assert_eq!(missed(lab), "");
}

#[track_caller]
fn assert_tree_is_exact(lab: &Lab, command: &[&str]) {
    lab.record(&[&["--calls=parse_object", "--"], command].concat()).succeeds();
    let calls = lab.folded(&["--metric", "calls"]);
    let counts = [1, 2, 3].map(|helper| calls.sum(&format!(" {helper};read_pack;parse_object$")));
    assert_eq!((counts, calls.total()), ([1000, 2000, 3000], 6000), "{calls}");
    assert_eq!(missed(lab), "");
}

fn calls_are_exact_in_strict_seccomp(lab: &Lab) {
    assert_tree_is_exact(lab, &[&lab.workload("sandbox_tree")]);
    assert_tree_is_exact(lab, &[&lab.workload("sandbox_tree_pg_static")]);
    // New kernels turn a probe on a five-byte no-op into a system call, as they do every return probe.
    let source = TREE
        .replace(
            "    unsigned long value = sink;",
            "static void *volatile held; held = malloc(8); free(held); long value = sink;",
        )
        .replace("long objects = atol", "parse_object(); long objects = atol");
    let patchable = lab.compile(
        "patchable",
        &source,
        &["-static", "-fno-pie", "-fno-omit-frame-pointer", "-pg", "-mfentry", "-mnop-mcount"],
    );
    lab.record(&["--calls=parse_object", "--heap", "--", &patchable]).succeeds();
    assert_eq!(lab.folded(&["--metric", "calls"]).sum(";read_pack;parse_object$"), 6000);
    assert_eq!(lab.folded(&["--metric", "alloc-count"]).sum(";read_pack;parse_object$"), 6000);
}

fn calls_are_exact_under_bubblewrap(lab: &Lab) {
    require!(lab, Need::BUBBLEWRAP);
    for name in ["sandbox_tree", "sandbox_tree_pg_static"] {
        let sandbox = ["bwrap", "--unshare-all", "--dev-bind", "/", "/", "--proc", "/proc"];
        assert_tree_is_exact(lab, &[&sandbox[..], &[&lab.workload(name)]].concat());
    }
}

fn calls_are_exact_in_threads_forks_and_late_libraries(lab: &Lab) {
    let library = r#"
        #include "common.h"
        KEEP void counted(void) __asm__("_ZN4late7countedEv");
        KEEP void counted(void) { sink++; }
        __attribute__((constructor)) void on_load(void) { for (int i = 0; i < 7; i++) counted(); }"#;
    lab.compile("late.so", library, &["-shared", "-fPIC"]);
    let source = r#"
        #include "common.h"
        #include <dlfcn.h>
        #include <pthread.h>
        #include <sys/wait.h>
        static void (*counted)(void);
        KEEP void *in_thread(void *unused) { for (int i = 0; i < 500; i++) counted(); return NULL; }
        KEEP void in_child(void) { for (int i = 0; i < 30; i++) counted(); }
        int main(void) {
            counted = dlsym(dlopen("./late.so", RTLD_NOW), "_ZN4late7countedEv");
            pthread_t threads[4];
            for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, in_thread, NULL);
            for (int i = 0; i < 5; i++) if (!fork()) in_child(), _exit(0);
            if (!vfork()) in_child(), _exit(0);
            for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
            while (wait(NULL) > 0) {}
        }"#;
    lab.record(&["--calls=^late::counted$", "--", &lab.compile("loads", source, &["-ldl"])]).succeeds();
    let calls = lab.folded(&["--metric", "calls"]);
    let counts = ["on_load", "in_thread", "in_child"].map(|caller| calls.sum(&format!(";{caller};late::counted$")));
    assert_eq!(counts, [7, 2000, 180], "{calls}");
}

fn a_pattern_that_matches_nothing_or_too_much_is_named(lab: &Lab) {
    lab.record(&["--calls=no_such_function", "--", "true"]).succeeds().says("no function matches");
    let functions =
        String::from_iter((0..2001).map(|number| format!("int many{number}(void) {{ return {number}; }}\n")));
    let many = lab.compile("many", &(functions + "int main(void) { return many0(); }"), &["-O0"]);
    lab.record(&["--calls=^many", "--", &many]).succeeds().says("2001 functions match");
    lab.record(&["--calls=^many[0-9]{1,3}$", "--", &many]).succeeds();
    assert_eq!(lab.folded(&["--metric", "calls"]).sum(";main;many0$"), 1);
    lab.record(&["--calls=(", "--", "true"]).exits(125).says("unclosed group");
}

#[test]
fn counting_without_privilege_is_refused() {
    let Some(lab) = Lab::recording(Recorder::PERF_AS_NOBODY) else { return };
    let outcome = lab.wallprof(&["record", "--calls=main", "--", "true"]).says("needs eBPF and uprobes").says("sudo");
    assert_ne!(outcome.status, 0);
}

fn a_static_heap_is_exact(lab: &Lab) {
    lab.record(&["--heap", "--", &lab.compile("storm", STORM, &["-static"]), "3000"]).succeeds();
    assert_storm_is_exact(lab, 3000);
}

fn a_heap_is_counted_once_whoever_sees_it(lab: &Lab) {
    let with_malloc = |name, next| {
        let own = format!("void *__libc_malloc(size_t); KEEP void *malloc(size_t size) {{ return {next}(size); }}");
        lab.compile(name, &format!("{STORM}\n#include <dlfcn.h>\n{own}"), &["-ldl", "-D_GNU_SOURCE="])
    };
    let plain = lab.workload("alloc_storm");
    let own = with_malloc("own", "__libc_malloc");
    let forwarding = with_malloc("forwarding", r#"((void *(*)(size_t))dlsym(RTLD_NEXT, "malloc"))"#);
    for command in [&[&*plain][..], &["env", "-i", &plain], &[&own], &[&forwarding]] {
        lab.record(&[&["--heap", "--calls=^churn$", "--"], command, &["1000"]].concat()).succeeds();
        assert_storm_is_exact(lab, 1000);
        assert_eq!(lab.folded(&["--metric", "calls"]).sum(";descend;churn$"), 1000);
    }
}

fn only_programs_that_need_probes_are_traced(lab: &Lab) {
    let (plain, linked) = (lab.workload("alloc_storm"), lab.compile("storm", STORM, &["-static"]));
    for command in [format!("env -i {plain} 1000"), format!("{linked} 1000"), "env PATH=. storm 1000".into()] {
        let script = format!("{command}; grep -h TracerPid /proc/$$/status /proc/self/status");
        let outcome = lab.record(&["--heap", "--", "sh", "-c", &script]).succeeds().says("ptrace held");
        assert_eq!(outcome.stdout, "TracerPid:\t0\n".repeat(2));
        assert_eq!(lab.folded(&["--metric", "alloc-count"]).sum(";descend;churn$"), 1000);
    }
    assert!(!lab.record(&["--heap", "--", &plain, "10"]).succeeds().stderr.contains("ptrace"));
}

fn each_allocator_function_counts_once(lab: &Lab) {
    let source = r#"
        #include "common.h"
        #include <malloc.h>
        #include <pthread.h>
        KEEP void *family(void *unused) {
            for (int i = 0; i < 100; i++) {
                void *block = realloc(NULL, 1);
                block = realloc(block, 200000);
                if (realloc(block, -2ul >> 1)) abort();
                free(calloc(5, 4)), free(aligned_alloc(64, 128)), free(memalign(8, 3000)), free(valloc(40000));
                if (realloc(block, 0) || posix_memalign(&block, 64, 7)) abort();
            }
            return NULL;
        }
        int main(void) {
            pthread_t threads[4];
            for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, family, NULL);
            for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        }"#;
    lab.record(&["--heap", "--", &lab.compile("family", source, &["-static", "-fno-builtin"])]).succeeds();
    let sums =
        ["alloc-count", "alloc-bytes", "leaked-bytes"].map(|name| lab.folded(&["--metric", name]).sum(";family"));
    assert_eq!(sums, [400 * 7, 400 * 243_156, 400 * 7]);
}

fn sampling_is_unbiased(lab: &Lab) {
    lab.record(&["--heap=1000", "--", &lab.compile("storm", STORM, &["-static"]), "30000"]).succeeds();
    // About 1,900 samples, so this is six standard deviations.
    assert_near("count", lab.folded(&["--metric", "alloc-count"]).sum(";churn") as f64, 30_000.0, 4000.0);
    assert_near("bytes", lab.folded(&["--metric", "alloc-bytes"]).sum(";churn") as f64, 1_920_000.0, 256_000.0);
    assert_eq!(lab.folded(&["--metric", "alloc-bytes"]).sum(";spike"), 50_000_000);
}

fn stacks_inside_the_allocator_stay_whole(lab: &Lab) {
    lab.record(&["--heap", "--syscalls", "--", &lab.compile("storm", STORM, &["-static"]), "50000"]).succeeds();
    let calls = lab.folded(&["--metric", "syscalls"]);
    assert_eq!(calls.sum(";churn;.syscall"), 0, "return probes are not the program's calls");
    assert_eq!(calls.sum(r";main;spike;malloc;.*\[syscall mmap\]"), 1);
    lab.folded(&[]).sampled().assert_share("truncated", 0.0..=0.01);
}

fn a_stripped_static_program_is_named(lab: &Lab) {
    lab.record(&["--heap", "--", &lab.compile("bare", STORM, &["-static", "-s"]), "1"]).succeeds();
    assert!(missed(lab).contains("no heap for bare"), "{}", missed(lab));
}

/// Prints the first byte of `malloc`, which a breakpoint replaces, once the file `go` exists.
const WAITER: &str = r#"
    #include "common.h"
    static void *volatile held;
    KEEP void late(void) { held = malloc(100); }
    int main(int argc, char **argv) {
        fclose(fopen(argv[1], "w"));
        while (access("go", F_OK)) usleep(1000);
        for (int i = 0; i < 50; i++) late();
        printf("%x\n", *(volatile unsigned char *)malloc);
    }"#;

fn attaching_probes_the_target_alone(lab: &Lab) {
    let waiter = lab.compile("waiter", WAITER, &["-fPIE", "-pie"]);
    let (target, outsider) = (lab.start(&[&waiter, "target"]), lab.start(&[&waiter, "outsider"]));
    wait_until("both run", || lab.path("target").exists() && lab.path("outsider").exists());
    let recorder = lab.start(&lab.record_words(&["--heap", "--calls=^late$", "-p", &target.pid().to_string()]));
    wait_until("the recording starts", || lab.path("wallprof.data").exists());
    lab.write("go", "");
    assert_eq!(target.finish().succeeds().stdout, "cc\n");
    assert_ne!(outsider.finish().succeeds().stdout, "cc\n");
    recorder.finish().succeeds();
    assert_eq!(lab.folded(&["--metric", "leaked-bytes"]).sum(";main;late$"), 5000);
    assert_eq!(lab.folded(&["--metric", "calls"]).sum(";main;late$"), 50);
    assert_eq!(missed(lab), "");
}

fn a_parent_sees_only_real_stops(lab: &Lab) {
    let source = r#"
        #include "common.h"
        #include <signal.h>
        #include <sys/wait.h>
        static volatile int urgent;
        static void count(int number) { urgent++; }
        int main(int argc, char **argv) {
            signal(SIGURG, count);
            if (argc > 1) return raise(SIGSTOP), raise(SIGURG), 40 + urgent;
            int status, child = fork();
            if (!child) _exit(execl(argv[0], argv[0], "child", NULL));
            if (waitpid(child, &status, WUNTRACED) < 0 || !WIFSTOPPED(status)) return 1;
            kill(child, SIGCONT);
            return waitpid(child, &status, WUNTRACED) < 0 || !WIFEXITED(status) ? 2 : WEXITSTATUS(status);
        }"#;
    lab.record(&["--calls=^count$", "--", &lab.compile("parent", source, &[])]).exits(41);
}

fn a_dead_recorder_leaves_the_target_running(lab: &Lab) {
    let script = "touch started; while ! test -e go; do /bin/true; done; touch done";
    let recorder = lab.start(&lab.record_words(&["--calls=^malloc$", "--", "sh", "-c", script]));
    wait_until("the target starts", || lab.path("started").exists());
    recorder.signal("KILL");
    wait_until("the recorder is dead", || process_state(recorder.pid()).is_none_or(|state| state == 'Z'));
    lab.write("go", "");
    wait_until("the target ends", || lab.path("done").exists());
}
