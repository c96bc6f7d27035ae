//! `trace` beside strace: the same calls, with the same paths, flags, numbers and results.

use crate::support::{Lab, Need};
use std::collections::BTreeSet;

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY, ptrace_as_nobody: PTRACE_AS_NOBODY] ls, git_status, python_start_up, tcp_client);
for_each_recorder!([bpf: BPF, ptrace_as_nobody: PTRACE_AS_NOBODY] times_of_day);

/// Their arguments or results are ids, which differ from run to run.
const ABOUT_IDS: [&str; 5] = ["getpid", "getppid", "gettid", "set_tid_address", "sched_getaffinity"];

#[derive(Debug)]
struct Call {
    name: String,
    arguments: Vec<String>,
    result: String,
}

/// From `name(argument, …) = result`.
fn parse(text: &str) -> Option<Call> {
    let (call, result) = text.rsplit_once(" = ")?;
    let (name, list) = call.trim_end().strip_suffix(')')?.split_once('(')?;
    let (mut arguments, mut depth, mut is_quoted) = (vec![String::new()], 0, false);
    for character in list.chars() {
        match character {
            '"' => is_quoted = !is_quoted,
            '(' | '[' | '{' if !is_quoted => depth += 1,
            ')' | ']' | '}' if !is_quoted => depth -= 1,
            ',' if !is_quoted && depth == 0 => {
                arguments.push(String::new());
                continue;
            }
            _ => {}
        }
        arguments.last_mut()?.push(character);
    }
    let arguments = arguments.iter().map(|argument| argument.trim().into()).collect();
    Some(Call { name: name.into(), arguments, result: result.into() })
}

/// When an allocator asks for memory depends on where it was given some before.
fn is_repeatable(call: &Call) -> bool {
    !matches!(&*call.name, "brk" | "munmap") && !call.arguments.iter().any(|text| text.contains("MAP_ANONYMOUS"))
}

/// What must be the same in a value of strace's, if anything: a set of flags, a number, a text or a named file.
fn essence(text: &str) -> Option<BTreeSet<&str>> {
    let (value, file) = text.split_once('<').unwrap_or((text, ""));
    let is_plain = |character: char| character.is_ascii_uppercase() || "0123456789_|-".contains(character);
    if text.len() > 1 && text.starts_with('"') && text.ends_with('"') {
        Some([text].into())
    } else if value.is_empty() || !value.chars().all(is_plain) {
        None
    } else {
        let is_lasting = file.starts_with('/') && !file.starts_with("/proc") && !file.contains(['#', '(']);
        Some(value.split('|').chain((is_lasting && value != "AT_FDCWD").then_some(file)).collect())
    }
}

/// Returns our trace.
fn compare(lab: &Lab, command: &[&str]) -> String {
    // The first run fills caches.
    lab.run(command).succeeds();
    lab.write("theirs", "");
    lab.write("ours", "");
    // Our notes would move the position in a file that the command shares.
    let quietly = ["sh", "-c", r#"exec "$@" 2> /dev/null"#, "sh"];
    lab.run(&[&quietly[..], &["strace", "-y", "-s", "0", "-o", "theirs"], command].concat()).succeeds();
    let ours = ["./wallprof", "trace", "--source", lab.recorder.source.name(), "--no-stacks", "-o", "ours", "--"];
    lab.run(&[&quietly[..], &ours, command].concat()).succeeds();
    compare_logs(&lab.read("theirs"), &lab.read("ours"));
    lab.read("ours")
}

/// `theirs` is from `strace -y -s 0`, and `text` from `trace --no-stacks`.
pub fn compare_logs(theirs: &str, text: &str) {
    let theirs: Vec<_> = theirs.lines().filter_map(parse).filter(is_repeatable).collect();
    let call = |line: &str| parse(line.split_once("): ")?.1.split_once(' ')?.1.trim_start_matches("... [continued]: "));
    // A shell's search for the program is not part of it.
    let ours = text.lines().filter_map(call).skip_while(|call| call.result != "0");
    let ours: Vec<_> = ours.filter(is_repeatable).collect();
    let names = |calls: &[Call]| Vec::from_iter(calls.iter().map(|call| call.name.clone()));
    assert_eq!(names(&ours), names(&theirs));
    let mut compared = 0;
    for (ours, theirs) in ours.iter().zip(&theirs).filter(|pair| !ABOUT_IDS.contains(&&*pair.0.name)) {
        let outcome = |call: &Call| call.result.split(" (").next().unwrap().replace(' ', "|");
        let results = (format!("result: {}", outcome(ours)), outcome(theirs));
        for (our, their) in ours.arguments.iter().zip(&theirs.arguments).chain([(&results.0, &results.1)]) {
            // Without -s we keep no buffer, not even an empty one.
            let Some((name, our)) = our.split_once(": ").filter(|our| our.0 != "buf") else { continue };
            if let Some(expected) = essence(their) {
                assert_eq!(essence(our), Some(expected), "{name} in {ours:?}, which strace gives as {theirs:?}");
                compared += 1;
            }
        }
    }
    assert!(compared > 2 * ours.len(), "only {compared} values of {} calls were compared", ours.len());
}

const STRACE: Need = Need::Works("strace -o /dev/null true");

fn ls(lab: &Lab) {
    require!(lab, STRACE);
    lab.shell("mkdir -p folder/inner && echo hello > folder/file && ln -s file folder/link").succeeds();
    let text = compare(lab, &["ls", "-l", "folder"]);
    assert!(text.contains(r#"argv: ["ls", "-l", "folder"]"#) && text.contains(r#"buf: "file""#), "{text}");
    assert!(text.contains("_size=6, ...}"), "{text}");
}

fn git_status(lab: &Lab) {
    require!(lab, STRACE, Need::Tool("git"));
    lab.shell("git init -q repo && cd repo && touch -d 2020-01-01 a b && git add a").succeeds();
    compare(lab, &["git", "-C", "repo", "--no-optional-locks", "status"]);
}

fn python_start_up(lab: &Lab) {
    require!(lab, STRACE, Need::Tool("/usr/bin/python3"));
    compare(lab, &["/usr/bin/python3", "-I", "-c", "import json"]);
}

fn tcp_client(lab: &Lab) {
    require!(lab, STRACE);
    let source = r#"
        #include <arpa/inet.h>
        #include <netinet/tcp.h>
        #include <poll.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
            socklen_t length = sizeof(address);
            int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 6), on = 1;
            bind(server, (void *)&address, length), listen(server, 1), getsockname(server, (void *)&address, &length);
            setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
            connect(client, (void *)&address, length);
            struct pollfd peer = {accept(server, NULL, NULL), POLLIN};
            char reply[16];
            send(client, "ping", 4, MSG_NOSIGNAL), poll(&peer, 1, -1), recv(peer.fd, reply, sizeof(reply), MSG_PEEK);
            shutdown(client, SHUT_WR);
            fprintf(fopen("port", "w"), "%5d", ntohs(address.sin_port));
        }"#;
    let text = compare(lab, &[&lab.compile("client", source, &[])]);
    let server = format!("127.0.0.1:{}", lab.read("port").trim());
    let line = |name: &str| text.lines().rfind(|line| line.contains(&format!(" {name}("))).unwrap();
    assert!(line("connect").contains(&format!("addr: {{AF_INET, {server}}}")), "{text}");
    assert!(line("getsockname").contains(&format!("addr: {{AF_INET, {server}}}")), "{text}");
    assert!(line("accept").contains(&format!("= 5<TCP:[{server}->127.0.0.1:")), "{text}");
    assert!(line("sendto").contains(&format!("->{server}]>")), "{text}");
    assert!(line("poll").contains("[{fd=5, events=POLLIN}]") && line("poll").ends_with("([{fd=5, revents=POLLIN}])"));
}

/// strace runs before and after us, in a zone that is off UTC by a part of an hour.
fn times_of_day(lab: &Lab) {
    require!(lab, Need::Tool("strace"));
    let ours = format!("./wallprof trace --source {} --no-stacks", lab.recorder.source.name());
    for flag in ["-t", "-tt", "-ttt"] {
        let time = |tracer: &str| {
            lab.shell(&format!("TZ=XST-5:45 {tracer} {flag} -e trace=exit_group -o log -- true")).succeeds();
            lab.read("log").split(' ').next().unwrap().to_owned()
        };
        let [before, ours, after] = ["strace", &ours, "strace"].map(time);
        let shape = |time: &str| time.replace(|letter: char| letter.is_ascii_digit(), "0");
        assert_eq!(shape(&ours), shape(&before), "{flag}");
        let (is_late_enough, is_early_enough) = (before <= ours, ours <= after);
        let is_between =
            if before <= after { is_late_enough && is_early_enough } else { is_late_enough || is_early_enough };
        assert!(is_between, "{flag}: {before} {ours} {after}");
    }
}
