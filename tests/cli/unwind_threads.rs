//! Several threads unwind to the same stacks as one, and both are the true ones.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use crate::support::{Folded, Lab};
use crate::syscalls::assert_nothing_is_missing;

for_each_recorder!([bpf: BPF] system_calls_get_the_same_stacks);
for_each_recorder!([bpf: BPF, perf: PERF] samples_get_their_true_stacks);

/// It follows 64 paths again and again, and prints each as it ends. It stops its recorder meanwhile, so that there is a
/// backlog, in the middle of which one library takes the address of another. A large frame splits a copy into pieces.
const PROGRAM: &str = r#"
#include "common.h"
#include <dlfcn.h>
#include <signal.h>
#include <sys/syscall.h>
static const char *volatile names[8], *library_name;
static void (*library)(void (*)(void));
static volatile unsigned path, depth;
static long spins;
KEEP void next(void);
#define STEP(name, body) KEEP void name(void) { names[depth++] = #name; body; depth--; }
#define FRAME(size) volatile char locals[size]; for (int i = 0; i < size; i += 512) locals[i] = 0; next()
STEP(step_small, FRAME(16))
STEP(step_large, FRAME(12000))
STEP(step_signal, raise(SIGUSR1))
STEP(step_library, names[depth++] = library_name; library(next); depth--)
static void handler(int number) { next(); sink++; }
KEEP void spin(void) { for (long i = 0; i < spins; i++) sink++; }
KEEP void finish(void) {
    for (int i = 0; i < depth; i++) printf("%s;", names[i]);
    puts(" 1");
    sink += syscall(SYS_getppid);
    spin();
}
KEEP void next(void) {
    static void (*const steps[])(void) = {step_small, step_large, step_signal, step_library};
    unsigned choice = path % 4;
    (path == 1 ? finish : (path /= 4, steps[choice]))();
    sink++;
}
int main(int argc, char **argv) {
    spins = arg(argc, argv, 1, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_NODEFER}, 0);
    for (int round = 0; round < 8; round++) {
        void *handle = dlopen(round % 2 ? "./odd.so" : "./even.so", RTLD_NOW);
        library = dlsym(handle, library_name = round % 2 ? "step_odd" : "step_even");
        if (round % 2 == 0) usleep(150000), kill(getppid(), SIGSTOP);
        int i = 0;
        for (clock_t end = clock() + CLOCKS_PER_SEC / 40; spins ? clock() < end : i < 256; i++) path = 64 + i % 64, next();
        if (round % 2) kill(getppid(), SIGCONT);
        dlclose(handle);
    }
    usleep(50000);
}
"#;

fn build(lab: &Lab) -> String {
    for name in ["even", "odd"] {
        let source = format!("volatile int calls; void step_{name}(void (*next)(void)) {{ next(); calls++; }}");
        lab.compile(&format!("{name}.so"), &source, &["-shared", "-fPIC"]);
    }
    lab.compile("paths", PROGRAM, &[])
}

/// Returns the paths that the program printed.
fn record(lab: &Lab, threads: usize, arguments: &[&str]) -> Folded {
    let variable = format!("WALLPROF_UNWIND_THREADS={threads}");
    let words = lab.record_words(&[&["-q", "--buffer-size", "512M"], arguments].concat());
    let printed = lab.run(&[&["env", &variable], &words[..]].concat()).succeeds().stdout;
    let notes = lab.info()["runs"][0]["notes"].to_string();
    let note = Regex::new(&format!(r"(\d+) stacks were unwound on {threads} threads")).unwrap();
    let shared: u64 = note.captures(&notes).map_or(0, |found| found[1].parse().unwrap());
    assert!(if threads == 1 { shared == 0 } else { shared >= 50 }, "{notes}");
    Folded::parse(&printed)
}

fn totals(stacks: impl IntoIterator<Item = (String, u64)>) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    stacks.into_iter().for_each(|(stack, count)| *totals.entry(stack).or_default() += count);
    totals
}

/// The stacks with nothing but their steps, as the program prints them.
fn paths(stacks: &Folded) -> BTreeMap<String, u64> {
    let step = Regex::new(r"step_\w+;").unwrap();
    totals(stacks.stacks.iter().map(|(stack, count)| (step.find_iter(stack).map(|m| m.as_str()).collect(), *count)))
}

fn system_calls_get_the_same_stacks(lab: &Lab) {
    let program = build(lab);
    let [one, several] = [1, 4].map(|threads| {
        let truth = record(lab, threads, &["--syscalls", "--copy-stacks", "--", &program]);
        assert_nothing_is_missing(lab);
        let stacks = lab.folded(&["--metric", "syscalls"]).matching(";finish;.*getppid");
        assert_eq!(paths(&stacks), totals(truth.stacks), "{threads} threads");
        totals(stacks.stacks)
    });
    assert_eq!(one, several);
}

fn samples_get_their_true_stacks(lab: &Lab) {
    let program = build(lab);
    lab.run_alone();
    let truth = record(lab, 4, &["-F", "4000", "--keep-timers", "--", &program, "200000"]);
    let stacks = lab.folded(&[]).matching(";spin");
    stacks.assert_share("^paths 200000;_start;.*;main;next;.*;next;finish;spin", 1.0..=1.0);
    let [seen, true_paths] = [paths(&stacks), totals(truth.stacks)].map(|paths| BTreeSet::from_iter(paths.into_keys()));
    assert!(seen.len() >= 50 && seen.is_subset(&true_paths), "{seen:?}");
}
