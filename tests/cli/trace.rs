//! `wallprof trace`.

use crate::support::{Lab, Need, Outcome, send_signal, wait_until};
use serde_json::{Value, json};

for_each_recorder!(
    [bpf: BPF]
    three_sleeps_show_their_lines,
    a_blocked_call_shows_before_it_ends,
    attaching_shows_the_call_that_blocks,
    a_path_in_an_untouched_page_is_shown,
    odd_bytes_and_numbers_stay_text,
    buffers_are_kept_only_on_request,
    an_exec_belongs_to_its_caller,
    calls_of_32_bits_have_their_own_names,
    signals_and_exits_show,
    filters_pick_calls,
    the_summary_groups_failures_by_site,
    a_recording_prints_as_a_live_trace_does,
    a_slow_reader_costs_no_call,
    a_closed_pipe_leaves_the_command_its_status,
);
for_each_recorder!([bpf: BPF, ptrace: PTRACE_AS_NOBODY] vectors_show_what_was_sent_or_filled);
for_each_recorder!([bpf: BPF] kernel_stacks_say_where_a_call_waited, a_full_buffer_leaves_totals);

fn program(lab: &Lab, body: &str) -> String {
    let headers = ["fcntl", "signal", "sys/mman", "sys/prctl", "sys/wait", "time", "unistd"];
    let includes: String = headers.map(|name| format!("#include <{name}.h>\n")).concat();
    lab.compile("program", &format!("{includes}#line 1\n{body}"), &["-w"])
}

fn steps(lab: &Lab, arguments: &[&str]) -> Vec<Value> {
    lab.trace(&[&["--json", "-o", "-"], arguments].concat()).succeeds().json_lines()
}

fn of_type<'a>(steps: &'a [Value], kind: &str) -> Vec<&'a Value> {
    steps.iter().filter(|step| step["type"] == kind).collect()
}

fn frame<'a>(step: &'a Value, function: &str) -> &'a Value {
    let found = step["stack"].as_array().unwrap().iter().find(|frame| frame["function"] == function);
    found.unwrap_or_else(|| panic!("no {function} in {step}"))
}

fn three_sleeps_show_their_lines(lab: &Lab) {
    let source = "static inline void nap(long ns) { nanosleep(&(struct timespec){0, ns}, 0); }
        int main(void) {
            sleep(1);
            usleep(1000);
            nap(1000);
        }";
    let steps = steps(lab, &["-e", "%timer", "--", &program(lab, source)]);
    let calls = of_type(&steps, "syscall");
    assert_eq!((calls.len(), of_type(&steps, "gap").len()), (3, 0), "{steps:?}");
    for (call, (line, nanoseconds)) in calls.iter().zip([(3, 1_000_000_000), (4, 1_000_000), (5, 1000)]) {
        assert_eq!(frame(call, "main")["line"], line);
        let time = format!("{{tv_sec={}, tv_nsec={}}}", nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000);
        assert_eq!(call["args"]["time"], time);
        assert!((nanoseconds..nanoseconds + 900_000_000).contains(&call["duration"].as_u64().unwrap()), "{call}");
    }
    assert_eq!(frame(calls[2], "nap")["inlined"], true);
}

const WAITS_FOR_SIGNAL: &str = "void ignore(int signal) {}
    int main(void) { signal(SIGUSR1, ignore); creat(\"ready\", 0600); pause(); }";

/// The first line of `out` that holds `text`, and what follows it.
fn await_line(lab: &Lab, text: &str) -> String {
    wait_until(&format!("the trace says {text}"), || lab.path("out").exists() && lab.read("out").contains(text));
    let out = lab.read("out");
    out[out[..out.find(text).unwrap()].rfind('\n').map_or(0, |end| end + 1)..].into()
}

fn a_blocked_call_shows_before_it_ends(lab: &Lab) {
    let running = lab.start(&lab.trace_words(&["-o", "out", "--", &program(lab, WAITS_FOR_SIGNAL)]));
    let pending = await_line(lab, "pause() ...\n");
    assert!(
        pending.contains(" (         ): program/") && pending.contains("\tmain (program) program.c:2\n"),
        "{pending}"
    );
    send_signal("USR1", pending.split_once('/').unwrap().1.split(' ').next().unwrap().parse().unwrap());
    running.finish().succeeds();
    let continued = await_line(lab, "... [continued]: pause()");
    assert_eq!(continued[..10], pending[..10]);
    assert!(continued.contains("= ? ERESTARTNOHAND") && continued.contains("--- SIGUSR1 (SI_USER) ---"), "{continued}");
}

fn attaching_shows_the_call_that_blocks(lab: &Lab) {
    let target = lab.start(&[&program(lab, WAITS_FOR_SIGNAL)]);
    wait_until("it blocks", || lab.path("ready").exists() && crate::support::process_state(target.pid()) == Some('S'));
    let tracer = lab.start(&lab.trace_words(&["-o", "out", "-p", &target.pid().to_string()]));
    assert!(await_line(lab, "pause() ...\n").contains("\tmain (program)"));
    target.signal("USR1");
    target.finish().succeeds();
    tracer.finish().succeeds();
    assert!(lab.read("out").contains("+++ exited with 0 +++"));
}

fn a_path_in_an_untouched_page_is_shown(lab: &Lab) {
    lab.write("name", "/never/read/by/the/program\0");
    let source = "int main(void) { open(mmap(0, 4096, PROT_READ, MAP_PRIVATE, open(\"name\", 0), 0), O_WRONLY); }";
    let outcome = lab.trace(&["--", &program(lab, source)]).succeeds();
    outcome.says(r#"path: "/never/read/by/the/program", flags: O_WRONLY) = -1 ENOENT (No such file or directory)"#);

    lab.write("words", "/bin/true\0./script\0");
    lab.shell("echo '#!/bin/true' > script; chmod +x script").succeeds();
    let source = r#"int main(int argc, char **argv) {
        char *words = mmap(0, 4096, PROT_READ, MAP_PRIVATE, open("words", 0), 0);
        execl(argc > 1 ? words + 10 : words, "first", words + 5, NULL);
    }"#;
    let program = program(lab, source);
    lab.trace(&["-e", "execve", "--", &program]).says(r#"execve(path: "/bin/true", argv: ["first", "true"]"#);
    lab.trace(&["-e", "execve", "--", &program, "script"]).says(r#"execve(path: "./script", argv: 0x"#);
}

fn odd_bytes_and_numbers_stay_text(lab: &Lab) {
    let source = r#"int main(void) {
        prctl(PR_SET_NAME, "a\033[2J\n\xff"), close(creat("é\"\n\033\xff", 0600)), syscall(1000, 1, 2, 3, 4, 5, 6);
        access((char *)8, 0);
    }"#;
    let program = program(lab, source);
    let Outcome { stderr, .. } = lab
        .trace(&["--", &program])
        .succeeds()
        .says(r#" a\x1b[2J\n\xff/"#)
        .says(r#"creat(path: "é\"\n\x1b\xff", mode: 0600)"#)
        .says(r#"/é\"\n\x1b\xff>)"#)
        .says("syscall_1000(arg1: 0x1, arg2: 0x2, arg3: 0x3, arg4: 0x4, arg5: 0x5, arg6: 0x6) = -1 ENOSYS")
        .says("access(path: 0x8, mode: F_OK)");
    assert!(!stderr.contains(|character: char| character.is_control() && !"\n\t".contains(character)));
    assert_eq!(steps(lab, &["-e", "creat", "--", &program])[0]["args"]["path"], r#""é\"\n\x1b\xff""#);
}

#[test]
fn a_wrong_name_suggests_the_nearest() {
    let lab = Lab::new();
    lab.wallprof(&["trace", "-e", "trace=opnat", "--", "touch", "ran"]).exits(125).says("did you mean openat?");
    lab.wallprof(&["trace", "--comm", "ls", "--", "touch", "ran"]).exits(125).says("give -i FILE");
    assert!(!lab.path("ran").exists());
}

fn buffers_are_kept_only_on_request(lab: &Lab) {
    let source =
        "int main(void) { int p[2]; char b[99]; pipe(p), write(p[1], \"secret text\", 11), read(p[0], b, 99); }";
    let program = program(lab, source);
    assert!(!lab.trace(&["--", &program]).succeeds().says("count: 11)").stderr.contains("secr"));
    lab.trace(&["-s", "6", "--", &program]).says(r#""secret"..., count: 11)"#).says(r#""secret"..., count: 99)"#);
    lab.record(&["--syscalls", "-s", "64", "--", &program]).succeeds();
    lab.wallprof(&["trace", "-i", "wallprof.data", "-e", "read"]).prints(r#""secret text", count: 99)"#);
}

const VECTORS: &str = r#"#include <sys/socket.h>
    #include <sys/uio.h>
    int main(void) {
        int pair[2];
        char head[3], rest[] = "stale stale stale", spare[] = "stale";
        struct iovec out[] = {{"secret text", 11}, {0, 0}, {"ok", 2}}, in[] = {{head, 3}, {rest, 17}, {spare, 5}};
        socketpair(AF_UNIX, SOCK_STREAM, 0, pair), writev(pair[0], out, 3), readv(pair[1], in, 3);
        sendmsg(pair[0], &(struct msghdr){.msg_iov = out + 2, .msg_iovlen = 1}, 0);
        recvmsg(pair[1], &(struct msghdr){.msg_iov = in, .msg_iovlen = 2}, 0);
    }"#;

/// For a trace of `VECTORS` with `-s 6`.
fn assert_vectors(trace: &str) {
    for expected in [
        r#"[{iov_base="secret"..., iov_len=11}, {iov_base="", iov_len=0}, {iov_base="ok", iov_len=2}], iovcnt: 3) = 13"#,
        r#"[{iov_base="sec", iov_len=3}, {iov_base="ret te"..., iov_len=17}, {iov_base="", iov_len=5}], iovcnt: 3) = 13"#,
        r#"msg_iov=[{iov_base="ok", iov_len=2}], msg_iovlen=1"#,
        r#"msg_iov=[{iov_base="ok", iov_len=3}, {iov_base="", iov_len=17}], msg_iovlen=2"#,
    ] {
        assert!(trace.contains(expected), "no {expected} in {trace}");
    }
}

fn vectors_show_what_was_sent_or_filled(lab: &Lab) {
    let program = lab.compile("vectors", VECTORS, &[]);
    assert!(!lab.trace(&["--", &program]).succeeds().says("iov_len=11}").stderr.contains("secr"));
    assert_vectors(&lab.trace(&["-s", "6", "--no-stacks", "--", &program]).succeeds().stderr);
}

fn an_exec_belongs_to_its_caller(lab: &Lab) {
    let program = program(lab, r#"int main(void) { execl("/bin/true", "true", NULL); }"#);
    lab.record(&["--syscalls", "--", &program]).succeeds();
    let calls = lab.folded(&["--metric", "syscalls"]);
    assert_eq!([calls.sum("^program;.*;main;execl;.*execve"), calls.sum("^true.*execve")], [1, 0], "{calls}");
    let lines = lab.wallprof(&["trace", "-i", "wallprof.data", "-e", "execve"]).succeeds().stdout;
    assert!(lines.lines().any(|line| line.contains(" program/") && line.contains("/bin/true")), "{lines}");

    lab.record(&["--syscalls", "--", "sh", "-c", "/bin/true; :"]).succeeds();
    let lines = lab.wallprof(&["trace", "-i", "wallprof.data", "--no-stacks"]).succeeds().stdout;
    let (before, after) = lines.split_once(r#"execve(path: "/bin/true""#).unwrap();
    assert!(!before.contains(" true/") && after.contains(" true/"), "{lines}");
}

fn calls_of_32_bits_have_their_own_names(lab: &Lab) {
    let source = r#"
        static void call(int number, void *first, void *second) {
            __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(0) : "memory");
        }
        char status[128];
        void _start(void) { call(195, "five", status), call(162, (int[]){0, 7}, 0), call(11, "none", (char *[]){"a", "b", 0}), call(1, 0, 0); }"#;
    lab.write("five", "12345");
    lab.write("old.c", source);
    require!(lab, Need::Works("cc -m32 -static -nostdlib -fno-pie -fno-stack-protector -o old old.c && ./old"));
    let outcome = lab.trace(&["--", "./old"]).succeeds().says(r#"stat64(path: "five", stat: {st_mode=S_IFREG|06"#);
    let outcome = outcome.says("st_size=5, ...})").says("nanosleep(time: {tv_sec=0, tv_nsec=7}, remaining: NULL)");
    outcome.says(r#"execve(path: "none", argv: ["a", "b"], envp: NULL)"#).says(" exit(status: 0)");
}

fn signals_and_exits_show(lab: &Lab) {
    let source = "int main(void) { int status; if (!fork()) raise(SIGTERM); wait(&status); return 3; }";
    let outcome = lab.trace(&["-fTkyy", "--", &program(lab, source)]).exits(3).says(r#"execve(path: "./program""#);
    let outcome = outcome.says("+++ killed by SIGTERM +++");
    let outcome = outcome.says("status: [killed by SIGTERM]");
    assert!(outcome.stderr.ends_with("+++ exited with 3 +++\n") && !outcome.stderr.contains("SIGKILL"), "{outcome}");
}

const MISSES: &str = "__attribute__((noinline)) void often(void) { access(\"/no/a\", 0); }
    __attribute__((noinline)) void once(void) { access(\"program.c/b\", 0); }
    int main(void) { for (int i = 0; i < 200; i++) often(); once(); access(\"/\", 0); usleep(300000); }";

fn filters_pick_calls(lab: &Lab) {
    let program = program(lab, MISSES);
    let calls = |flags: &[&str]| {
        let steps = steps(lab, &[flags, &["--", &program]].concat());
        of_type(&steps, "syscall").into_iter().cloned().collect::<Vec<_>>()
    };
    let files = calls(&["-e", "%file,!access"]);
    assert!(files.len() > 2 && files.iter().all(|call| call["name"] != "access" && call["args"]["path"].is_string()));
    let failures = calls(&["-Z", "--max-stack", "1"]);
    assert!(failures.len() > 200 && failures.iter().all(|call| call["errno"].is_string()));
    assert_eq!(failures.last().unwrap()["stack"].as_array().unwrap().len(), 1);
    let slow = calls(&["--duration", "250", "--no-stacks"]);
    assert!(slow.iter().all(|call| call["duration"].as_u64() > Some(250_000_000) && call.get("stack").is_none()));
    assert_eq!(slow.iter().filter(|call| call["name"] == "clock_nanosleep").count(), 1);
}

fn the_summary_groups_failures_by_site(lab: &Lab) {
    let program = program(lab, MISSES);
    let summary = &steps(lab, &["-c", "-e", "access", "--", &program])[0];
    let site = |function: &str| {
        let mut sites = summary["sites"].as_array().unwrap().iter();
        let site = sites.find(|site| site["stack"][1]["function"] == function).unwrap_or_else(|| panic!("{summary}"));
        json!([site["calls"], site["errnos"], site["example"]])
    };
    assert_eq!(site("often"), json!([200, {"ENOENT": 200}, "/no/a"]));
    assert_eq!(site("once"), json!([1, {"ENOTDIR": 1}, "program.c/b"]));
    assert_eq!(site("main"), json!([1, {}, "/"]));
    lab.trace(&["--summary", "-Z", "--", &program])
        .says("200 ENOENT, e.g. /no/a\n")
        .says("\toften (program) program.c:1");
}

fn a_recording_prints_as_a_live_trace_does(lab: &Lab) {
    let program = program(lab, MISSES);
    lab.record(&["--syscalls", "--", &program]).succeeds();
    let read = |flags: &[&str]| {
        lab.wallprof(&[&["trace", "-i", "wallprof.data", "--json"], flags].concat()).succeeds().json_lines()
    };
    let outline = |steps: Vec<Value>| {
        let ended = steps.into_iter().filter(|step| step["type"] != "pending");
        Vec::from_iter(ended.map(|step| json!([step["type"], step["name"], step["args"]["path"], step["stack"]])))
    };
    assert_eq!(outline(read(&[])), outline(steps(lab, &["--", &program])));
    let mut times = Vec::from_iter(read(&["--focus", "often"]).iter().filter_map(|step| step["duration"].as_u64()));
    times.sort();
    let (summary, total) = (&read(&["--focus", "often", "--summary"])[0]["calls"][0], times.iter().sum::<u64>());
    let figures = ["calls", "total", "min", "mean", "p99", "max"].map(|name| summary[name].as_u64().unwrap());
    assert_eq!(figures, [200, total, times[0], total / 200, times[197], times[199]]);
    lab.wallprof(&["trace", "-i", "wallprof.data", "-o", "./wallprof.data"]).exits(125).says("the recording itself");
}

fn a_slow_reader_costs_no_call(lab: &Lab) {
    // The reader starts only when the target is done, so the target would hang if it had to wait for it.
    let storm = format!("{} 40000 4; touch done", lab.workload("syscall_storm"));
    let trace = lab.trace_words(&["-o", "-", "-e", "getppid"]).join(" ");
    let reader = "until [ -e done ]; do sleep 0.05; done; grep -c '^.rare_caller'";
    assert_eq!(lab.shell(&format!("{trace} -- sh -c '{storm}' | ({reader})")).succeeds().stdout, "10000\n");
}

fn a_closed_pipe_leaves_the_command_its_status(lab: &Lab) {
    let trace = lab.trace_words(&["--", "sh", "-c", "'sleep 0.3; exit 7'"]).join(" ");
    lab.shell(&format!("({trace} 2>&1; echo $? > status) | true")).succeeds();
    assert_eq!(lab.read("status"), "7\n");
}

fn kernel_stacks_say_where_a_call_waited(lab: &Lab) {
    let steps = steps(lab, &["--kernel-stacks", "-e", "%timer,access", "--", &program(lab, MISSES)]);
    let calls = of_type(&steps, "syscall");
    let [.., quick, sleep] = calls[..] else { panic!("{steps:?}") };
    assert_eq!(frame(sleep, "do_nanosleep")["kernel"], true);
    assert_eq!(frame(sleep, "main")["line"], 3);
    assert!(quick["stack"][0].get("kernel").is_none(), "{quick}");
}

fn a_full_buffer_leaves_totals(lab: &Lab) {
    let steps = steps(lab, &["--buffer-size", "4K", "-e", "getppid", "--no-stacks", "--", &program(lab, STOPS_TRACER)]);
    let folded: u64 = of_type(&steps, "total").iter().map(|total| total["calls"].as_u64().unwrap()).sum();
    assert!(folded > 0 && !of_type(&steps, "gap").is_empty());
    assert_eq!(folded + of_type(&steps, "syscall").len() as u64, 5001);
}

const STOPS_TRACER: &str = "int main(void) {
    int tracer = getppid();
    kill(tracer, SIGSTOP), usleep(50000);
    for (int i = 0; i < 5000; i++) getppid();
    kill(tracer, SIGCONT);
}";
