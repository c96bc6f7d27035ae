//! The first screen of a server: what delays its work, apart from its waits for work.

use crate::support::{Lab, Need, Recorder};

/// The lines of one section of a summary, with its topic.
#[track_caller]
fn section<'s>(summary: &'s str, topic: &str) -> Vec<&'s str> {
    let mut lines = summary.lines().skip_while(|line| !line.starts_with(&format!("{topic} ")));
    let first = lines.next().unwrap_or_else(|| panic!("no `{topic}` in\n{summary}"));
    [first].into_iter().chain(lines.take_while(|line| line.starts_with(' '))).collect()
}

/// The topic of the first section.
fn lead(summary: &str) -> &str {
    summary.split_once("\n\n").unwrap().1.split(' ').next().unwrap()
}

/// The number of threads of the pool whose label begins so, and the percentage of time for which they were busy.
#[track_caller]
fn pool(summary: &str, label: &str) -> (u64, f64) {
    let row = summary.lines().find(|line| line.starts_with(label) && !line.contains(" wall "));
    let mut cells = row.unwrap_or_else(|| panic!("no `{label}` in\n{summary}")).split("  ").map(str::trim);
    let threads = cells.find_map(|cell| cell.parse().ok()).unwrap();
    (threads, cells.find_map(|cell| cell.trim_matches(['<', '>']).strip_suffix('%')?.parse().ok()).unwrap())
}

/// Attaches for a second to the server of a script in tests/workloads, and returns the summary.
fn attach(lab: &Lab, script: &[&str], flags: &[&str]) -> String {
    lab.run(&[script, &lab.record_words(&[&["-q", "-d", "1"], flags].concat())].concat()).succeeds();
    lab.wallprof(&["report"]).succeeds().stdout
}

#[test]
fn a_thread_pool_shows_its_lock_and_not_its_idle_time() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    lab.run_alone();
    let summary = lab.record(&["--syscalls", "--", &lab.workload("request_server")]).succeeds().stderr;
    let delays = section(&summary, "delayed");
    assert!(
        delays[1].contains("worker: lock store_lock") && delays[2].contains("pthread_mutex_lock < lookup"),
        "{summary}"
    );
    assert!(delays[3].contains("held by request_server/janitor") && delays[3].contains("compact_store"), "{summary}");
    assert!(delays.concat().contains("usleep < fetch_remote") && !summary.contains("start_thread"), "{summary}");
    assert_eq!((pool(&summary, "request_server/worker").0, pool(&summary, "request_server/heartbeat").0), (8, 2));
    assert!(pool(&summary, "request_server/worker").1 < 30.0, "{summary}");
    assert!(section(&summary, "idle")[0].contains("--no-idle"));

    let (all, delays) = (lab.folded(&["-m", "wait"]), lab.folded(&["-m", "wait", "--no-idle"]));
    assert!(delays.sum(";lookup;") * 10 >= delays.total() * 6);
    lab.wallprof(&["export", "--no-idle", "--critical-path", "-o", "path.html"]).succeeds().says("holds all");
    for kept in [";lookup;", ";fetch_remote;"] {
        assert_eq!(delays.sum(kept), all.sum(kept), "{kept}");
    }
    let idle = "heartbeat;poll|main;usleep|janitor;[^;]*sem_wait|next_request;pthread_cond_wait;.*futex_abstimed";
    assert!(delays.sum(idle) == 0 && all.sum(idle) > 10 * delays.total());

    // Every reader agrees, and the time on the run queue after an idle wait stays.
    assert_eq!(lab.json(&["report", "--by", "reason", "--no-idle"])["total"], delays.total());
    let events = lab.wallprof(&["script", "--no-idle"]).succeeds().json_lines();
    let waits = events.iter().filter(|event| event["type"] == "wait");
    assert_eq!(waits.map(|wait| wait["blocked"].as_u64().unwrap()).sum::<u64>(), delays.total());
    assert_eq!(lab.folded(&["-m", "runqueue", "--no-idle"]).total(), lab.folded(&["-m", "runqueue"]).total());
    assert_eq!(lab.folded(&["--critical-path", "--no-idle"]).sum("main;usleep.*wait timer"), 0);
    let syscalls = lab.folded(&["-m", "syscall-time", "--no-idle"]);
    assert!(syscalls.sum("heartbeat;poll") == 0 && syscalls.sum(";fetch_remote;") >= 100_000_000);
    let slowest = lab.wallprof(&["report", "--slowest", "3", "-m", "wait", "--no-idle"]).succeeds().stdout;
    assert!(slowest.contains("lookup") && !slowest.contains("heartbeat"), "{slowest}");
}

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY] the_steps_of_a_batch_program_are_not_idle);

fn the_steps_of_a_batch_program_are_not_idle(lab: &Lab) {
    let summary = lab.record(&["--", &lab.workload("waits")]).succeeds().stderr;
    assert!(summary.contains("usleep < nap < main") && !summary.contains("delayed"), "{summary}");
    assert_eq!(lab.folded(&["-m", "wait", "--no-idle"]).total(), lab.folded(&["-m", "wait"]).total());
}

#[test]
fn the_summary_has_the_percentiles_of_spans() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    let summary = lab.record(&["--spans", "^handle_request$", "--", &lab.workload("request_server")]).succeeds().stderr;
    assert!(section(&summary, "spans")[1].contains("2,000 × handle_request: p50 "), "{summary}");
}

#[test]
fn postgres_shows_its_row_lock() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Root, Need::Works("ls /usr/lib/postgresql/*/bin/pgbench"));
    let summary = attach(&lab, &[&lab.workload_source("postgres_hot_row")], &[]);
    let delays = section(&summary, "delayed");
    assert!(lead(&summary) == "delayed" && delays[1].contains("postgres: nobody postgres"), "{summary}");
    assert!(delays[1].contains(": lock") && delays[2].contains("XactLockTableWait"), "{summary}");
    assert!(!delays.concat().contains("walwriter"), "{summary}");
    let (backends, busy) = pool(&summary, "postgres: nobody postgres");
    assert!(backends >= 8 && busy > 50.0, "{summary}");
    // A backend awaits its client and the lock in the same `epoll_wait`.
    let delays = lab.folded(&["-m", "wait", "--no-idle"]);
    assert!(delays.sum("secure_read;.*epoll_wait") == 0 && delays.sum("ProcSleep;.*epoll_wait") > 0);
}

#[test]
fn redis_shows_its_slow_command() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Tool("redis-server"), Need::Tool("redis-cli"));
    let script = lab.workload_source("redis_slow_command");
    let summary = attach(&lab, &[&script], &[]);
    assert!(lead(&summary) == "cpu" && section(&summary, "cpu").concat().contains("keysCommand"), "{summary}");
    assert!(!summary.contains("lock") && pool(&summary, "redis-server/bio_").1 < 1.0, "{summary}");

    let summary = attach(&lab, &["env", "SLOW_COMMAND=debug sleep 0.05", &script], &[]);
    assert!(lead(&summary) == "delayed" && section(&summary, "delayed")[2].contains("debugCommand"), "{summary}");
}

#[test]
fn nginx_shows_its_slow_upstream() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Works("PATH=$PATH:/usr/sbin nginx -v"), Need::Tool("python3"));
    let script = lab.workload_source("nginx_slow_upstream");
    let summary = attach(&lab, &[&script], &[]);
    assert!(section(&summary, "delayed").concat().contains("--syscalls to time each upstream"), "{summary}");
    assert_eq!(pool(&summary, "nginx: worker process").0, 2);

    let summary = attach(&lab, &[&script], &["--syscalls"]);
    let upstream = section(&summary, "upstream");
    assert!(lead(&summary) == "upstream" && upstream.len() == 2 && upstream[1].contains("upstream.sock"), "{summary}");
    let (mean, _) = upstream[1].split_once(" answered in ").unwrap().1.split_once(" ms on average").unwrap();
    assert!(mean.parse::<f64>().unwrap() >= 50.0, "{summary}");
}

#[test]
fn a_python_pool_shows_its_lock_and_not_its_queue() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Works("test -x /usr/bin/python3"));
    let source = "import queue, threading, time
jobs, lock = queue.Queue(), threading.Lock()
def update():
    with lock:
        time.sleep(0.005)
def work():
    while jobs.get():
        update()
        jobs.task_done()
for _ in range(4):
    threading.Thread(target=work, daemon=True).start()
for _ in range(20):
    time.sleep(0.02)
    for _ in range(3):
        jobs.put(True)
jobs.join()
";
    lab.write("pool.py", source);
    lab.record(&["--", "/usr/bin/python3", "pool.py"]).succeeds();
    let (all, delays) = (lab.folded(&["-m", "wait"]), lab.folded(&["-m", "wait", "--no-idle"]));
    assert_eq!(delays.sum(";update_"), all.sum(";update_"));
    assert!(delays.sum(";update_") >= 300_000_000 && delays.sum("Queue.get_") < all.sum("Queue.get_") / 2);
}

for_each_recorder!([bpf: BPF, perf: PERF] workers_go_by_their_titles, a_title_brings_no_environment_along);

fn workers_go_by_their_titles(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <string.h>
        #include <sys/wait.h>
        int main(int count, char **words) {
            if (fork()) return wait(NULL) < 0;
            memset(words[0], 0, words[count - 1] + strlen(words[count - 1]) - words[0]);
            strcpy(words[0], "pool: worker");
            usleep(1000000);
        }"#;
    lab.record(&["--", &lab.compile("titled", source, &[]), "room-for-a-title"]).succeeds();
    let processes = lab.json(&["report", "--by", "process", "-m", "wall"]);
    let mut names = Vec::from_iter(processes["rows"].as_array().unwrap().iter().filter_map(|row| row["name"].as_str()));
    names.retain(|name| !name.starts_with('['));
    names.sort_unstable();
    assert_eq!(names, ["pool: worker", "titled room-for-a-title"]);
}

fn a_title_brings_no_environment_along(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <string.h>
        int main(int count, char **words) {
            usleep(50000), memcpy(words[0], "worker: waiting", sizeof("./titled")), usleep(600000);
        }"#;
    lab.record(&["--", "env", "-i", "PASSWORD=secret", &lab.compile("titled", source, &[])]).succeeds();
    let table = lab.wallprof(&["report", "--by", "process", "-m", "wall"]).succeeds().prints("worker: w\n");
    assert!(!table.stdout.contains("wPASSWORD"), "{table}");
}
