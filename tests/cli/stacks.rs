//! `stacks -p`.

use crate::support::{Lab, Need, Recorder, Running, process_state, wait_until};
use serde_json::{Value, json};

/// Looks again until `is_ready` holds, since a program takes a moment to get stuck.
fn stacks_once(lab: &Lab, target: &Running, is_ready: impl Fn(&Value) -> bool) -> Value {
    let mut found = Value::Null;
    wait_until("the target is where it should be", || {
        found = lab.json(&["stacks", "-p", &target.pid().to_string()]);
        is_ready(&found)
    });
    found
}

fn threads(stacks: &Value) -> &[Value] {
    stacks["threads"].as_array().unwrap()
}

fn are_blocked(count: usize) -> impl Fn(&Value) -> bool {
    let is_stuck = |thread: &&Value| thread["waits_for"].as_str().is_some_and(|what| !what.starts_with("barrier"));
    move |stacks| threads(stacks).iter().filter(is_stuck).count() == count
}

fn functions(thread: &Value) -> Vec<&str> {
    thread["stack"].as_array().unwrap().iter().map(|frame| frame["function"].as_str().unwrap()).collect()
}

#[track_caller]
fn inside<'a>(stacks: &'a Value, function: &str) -> &'a Value {
    let found = threads(stacks).iter().find(|thread| functions(thread).contains(&function));
    found.unwrap_or_else(|| panic!("no thread is in {function}: {stacks:#}"))
}

#[track_caller]
fn assert_waits(stacks: &Value, function: &str, what: &str, holder: Option<&str>) {
    let (thread, holder) = (inside(stacks, function), holder.map_or(&Value::Null, |it| &inside(stacks, it)["tid"]));
    assert_eq!((&thread["waits_for"], &thread["holder"]), (&json!(what), holder), "{function} in {stacks:#}");
}

fn assert_the_deadlock_is_explained(lab: &Lab, target: &Running, count: usize) {
    let has_slept = |stacks: &Value| threads(stacks).iter().any(|thread| thread["waits_for"] == "timer");
    let stacks = stacks_once(lab, target, |stacks| are_blocked(count)(stacks) && has_slept(stacks));
    let cycle = [&inside(&stacks, "debit")["tid"], &inside(&stacks, "credit")["tid"]];
    assert!([json!([cycle]), json!([[cycle[1], cycle[0]]])].contains(&stacks["deadlocks"]), "{stacks:#}");
    assert_waits(&stacks, "debit", "mutex ledger", Some("credit"));
    assert_waits(&stacks, "audit", "mutex accounts", Some("debit"));
    let backup = inside(&stacks, "backup");
    assert_eq!(backup["waits_for"], format!("file lock {}", lab.path("deadlock.lock").display()));
    assert_eq!(backup["holder"], backup["pid"]);
}

fn a_deadlock_is_explained(lab: &Lab) {
    let target = lab.start(&[&lab.workload("deadlock")]);
    assert_the_deadlock_is_explained(lab, &target, 5);
    let text = lab.wallprof(&["stacks", "-p", &target.pid().to_string()]).succeeds();
    text.prints("5 threads in 1 process, 1 deadlock").prints("waits for mutex accounts, held by debit [");
}

fn holders_are_found_inside_a_pid_namespace(lab: &Lab) {
    require!(lab, Need::BUBBLEWRAP);
    let sandbox = ["bwrap", "--unshare-pid", "--die-with-parent", "--dev-bind", "/", "/", &lab.workload("deadlock")];
    assert_the_deadlock_is_explained(lab, &lab.start(&sandbox), 7);
}

const KINDS_OF_WAIT: &str = r#"
#include "common.h"
#include <pthread.h>
#include <semaphore.h>
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t abandoned, inherited, guard, first, second;
static pthread_cond_t ready;
static sem_t slots;
static pthread_t sleeper_thread;
static pthread_barrier_t both;
#define THREAD(name, body) KEEP void *name(void *unused) { body; return unused; }
THREAD(reader, pthread_rwlock_rdlock(&table))
THREAD(writer, pthread_rwlock_wrlock(&table))
THREAD(quitter, pthread_mutex_lock(&abandoned))
THREAD(orphan, pthread_mutex_lock(&abandoned))
THREAD(urgent, pthread_mutex_lock(&inherited))
THREAD(worker, pthread_mutex_lock(&guard); pthread_cond_wait(&ready, &guard))
THREAD(taker, sem_wait(&slots))
THREAD(sleeper, pause())
THREAD(joiner, pthread_join(sleeper_thread, NULL))
THREAD(stubborn, pthread_mutex_lock(&first); pthread_barrier_wait(&both); pthread_mutex_lock(&second))
THREAD(yielding, struct timespec later = {time(NULL) + 1000}; pthread_mutex_lock(&second);
       pthread_barrier_wait(&both); pthread_mutex_timedlock(&first, &later))
static pthread_t start(void *(*body)(void *)) { pthread_t thread; pthread_create(&thread, NULL, body, NULL); return thread; }
int main(void) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes), pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&inherited, &attributes), pthread_barrier_init(&both, NULL, 2), sem_init(&slots, 0, 0);
    pthread_rwlock_wrlock(&table), pthread_mutex_lock(&inherited), pthread_join(start(quitter), NULL);
    sleeper_thread = start(sleeper);
    void *(*bodies[])(void *) = {reader, writer, orphan, urgent, worker, worker, worker, taker, joiner, stubborn, yielding};
    for (int i = 0; i < 11; i++) start(bodies[i]);
    sleep(1000);
}
"#;

fn each_kind_of_lock_is_named(lab: &Lab) {
    for flags in [&[][..], &["-O0", "-fno-omit-frame-pointer"]] {
        let target = lab.start(&[&lab.compile("kinds", KINDS_OF_WAIT, flags)]);
        let is_waiting_for_guard = |stacks: &Value| stacks.to_string().contains("mutex guard");
        let stacks = stacks_once(lab, &target, |stacks| are_blocked(13)(stacks) && !is_waiting_for_guard(stacks));
        assert_waits(&stacks, "reader", "rwlock table", Some("main"));
        assert_waits(&stacks, "writer", "rwlock table", Some("main"));
        assert_waits(&stacks, "urgent", "mutex inherited", Some("main"));
        assert!(inside(&stacks, "worker")["waits_for"].as_str().unwrap().starts_with("condition variable at ready"));
        assert_waits(&stacks, "taker", "semaphore slots", None);
        assert_waits(&stacks, "joiner", "the end of a thread", Some("sleeper"));
        assert_waits(&stacks, "orphan", "mutex abandoned", None);
        assert!(inside(&stacks, "orphan")["absent_holder"].is_u64());
        assert_waits(&stacks, "yielding", "mutex first", Some("stubborn"));
        assert_eq!(stacks["deadlocks"], json!([]), "a wait with a timeout ends by itself");
        assert!(!stacks.to_string().contains("[truncated]"), "{stacks:#}");
        lab.wallprof(&["stacks", "-p", &target.pid().to_string()]).succeeds().prints("3 threads of kinds [");
    }
}

fn a_parent_that_waits_before_it_reads_is_deadlocked(lab: &Lab) {
    let script = "import subprocess\ndef build(): subprocess.Popen(['yes'], stdout=subprocess.PIPE).wait()\nbuild()";
    let target = lab.start(&["/usr/bin/python3", "-c", script]);
    let stacks = stacks_once(lab, &target, |stacks| stacks["deadlocks"] != json!([]));
    let [parent, child] = threads(&stacks) else { panic!("{stacks:#}") };
    assert!(functions(parent).contains(&"build"), "{stacks:#}");
    assert_eq!((&parent["waits_for"], &parent["holder"]), (&json!("child"), &child["tid"]));
    assert!(child["waits_for"].as_str().unwrap().contains("pipe") && child["holder"] == parent["tid"], "{child}");
}

/// One thread computes, deep in its stack. The other keeps entering waits that fail on any stop.
const BUSY: &str = r#"
#include "common.h"
#include <pthread.h>
#include <sys/epoll.h>
KEEP void spin(void) { for (;;) sink++; }
KEEP void descend(int depth) { volatile char frame[4096]; frame[0] = 0; depth ? descend(depth - 1) : spin(); sink += frame[0]; }
KEEP void *compute(void *unused) { descend(100); return unused; }
int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, compute, NULL);
    struct epoll_event event;
    for (int set = epoll_create1(0); epoll_wait(set, &event, 1, 1) == 0;)
        for (double end = now() + 0.0002; now() < end;) {}
    return 1;
}
"#;

fn running_threads_have_stacks_and_notice_nothing(lab: &Lab) {
    let target = lab.start(&[&lab.compile("busy", BUSY, &[])]);
    for _ in 0..10 {
        let stacks = stacks_once(lab, &target, |stacks| stacks.to_string().contains("\"spin\""));
        let thread = inside(&stacks, "compute");
        assert_eq!((&thread["state"], &thread["waits_for"]), (&json!("running"), &Value::Null));
        assert_eq!(functions(thread).iter().filter(|&&name| name == "descend").count(), 101);
        assert!(matches!(process_state(target.pid()), Some('R' | 'S')));
    }
    target.signal("STOP");
    let stacks = stacks_once(lab, &target, |stacks| threads(stacks).iter().all(|thread| thread["state"] == "stopped"));
    inside(&stacks, "spin");
    assert_eq!(process_state(target.pid()), Some('T'));
}

const LONG_WRITES: &str = r#"
#include "common.h"
enum { SIZE = 32 << 20 };
KEEP void pour(int fd, char *bytes) { if (write(fd, bytes, SIZE) != SIZE) exit(1); }
int main(void) {
    int ends[2];
    char *bytes = calloc(SIZE, 1);
    if (pipe(ends)) return 2;
    if (!fork()) for (close(ends[1]);;) if (read(ends[0], bytes, 1 << 16) <= 0) return 0;
    while (access("enough", F_OK)) pour(ends[1], bytes);
}
"#;

fn a_long_write_is_not_cut_short(lab: &Lab) {
    let target = lab.start(&[&lab.compile("long_writes", LONG_WRITES, &[])]);
    for _ in 0..12 {
        stacks_once(lab, &target, |stacks| stacks.to_string().contains("\"pour\""));
    }
    lab.write("enough", "");
    target.finish().succeeds();
}

for_each_recorder!([as_root: PTRACE] a_long_write_is_not_cut_short);
for_each_recorder!(
    [as_root: PTRACE, as_nobody: PTRACE_AS_NOBODY]
    a_deadlock_is_explained,
    a_parent_that_waits_before_it_reads_is_deadlocked,
    running_threads_have_stacks_and_notice_nothing,
);
for_each_recorder!([as_root: PTRACE] each_kind_of_lock_is_named, holders_are_found_inside_a_pid_namespace);

#[test]
fn a_process_that_cannot_be_read_is_refused_with_the_remedy() {
    let Some(lab) = Lab::recording(Recorder::PTRACE_AS_NOBODY) else { return };
    lab.wallprof(&["stacks", "-p", &std::process::id().to_string()]).exits(1).says("no permission").says("sudo");
    lab.wallprof(&["stacks", "-p", "2147483647"]).exits(1).says("there is no process 2147483647");
}
