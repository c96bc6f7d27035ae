//! The names that `trace` gives to descriptors as their files move, and to the newest calls.

use crate::support::{Lab, wait_until};

for_each_recorder!([bpf: BPF, perf: PERF] a_path_follows_its_file, the_newest_calls_have_names);

/// Each write has another length. One move is made by a process that is not traced.
const MOVES: &str = r#"#include "common.h"
#include <fcntl.h>
#include <sys/stat.h>
int main(void) {
    int length = 0;
    mkdir("a", 0700), mkdir("a/b", 0700), mkdir("other", 0700);
    int file = open("a/b/notes", O_WRONLY | O_CREAT, 0600);
#define THEN(step) if ((step) || write(file, "0123456789", ++length) < 0) return length
    THEN(0);
    THEN(rename("a/b/notes", "a/b/memo"));
    THEN(rename("a/b", "a/c"));
    THEN(rename("a", "z"));
    THEN(rename("z/c", "other/c"));
    THEN(rename("other/c", "z/c"));
    close(creat("ready", 0600));
    while (access("y", F_OK)) usleep(1000);
    THEN(0);
    THEN(unlink("y/c/memo"));
    THEN(rename("y", "x"));
}"#;

fn a_path_follows_its_file(lab: &Lab) {
    let program = lab.compile("moves", MOVES, &[]);
    let tracer = lab.start(&lab.trace_words(&["-e", "write", "-o", "calls", "--", &program]));
    wait_until("the program waits", || lab.path("ready").exists());
    std::fs::rename(lab.path("z"), lab.path("y")).unwrap();
    tracer.finish().succeeds();
    let (calls, folder) = (lab.read("calls"), lab.path(".").canonicalize().unwrap());
    let start = format!("<{}/", folder.display());
    let paths = Vec::from_iter(calls.lines().filter_map(|line| Some(line.split_once(&start)?.1.split_once('>')?.0)));
    let moved = ["a/b/notes", "a/b/memo", "a/c/memo", "z/c/memo", "other/c/memo", "z/c/memo", "y/c/memo"];
    assert_eq!(paths, [&moved[..], &["y/c/memo (deleted)", "x/c/memo (deleted)"]].concat(), "{calls}");
}

fn the_newest_calls_have_names(lab: &Lab) {
    let source = r#"#include "common.h"
        int main(void) { syscall(470, 0L, 0L, 5L, 0L), syscall(471), syscall(472, -1L, 0L); }"#;
    let program = lab.compile("newest", source, &[]);
    lab.trace(&["-e", "listns,rseq_slice_yield,fchroot", "-o", "calls", "--", &program]).succeeds();
    let calls = lab.read("calls");
    for call in ["listns(request: NULL, ids: NULL, count: 5,", "rseq_slice_yield()", "fchroot(fd: -1,"] {
        assert!(calls.contains(call), "{call} in\n{calls}");
    }
}
