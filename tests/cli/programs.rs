//! Stacks reach their root in real programs, which are optimised, stripped and built without frame pointers.

use crate::support::{Lab, Need};

for_each_recorder!(sqlite3, gxx, git_gc, python3);
// A toolchain in a home folder is out of another user's reach.
for_each_recorder!([bpf: BPF, perf: PERF] rustc);

/// Judges by the outermost frames, not by the recorder's own count of cut stacks.
#[track_caller]
fn assert_stacks_reach_their_root(lab: &Lab, command: &[&str], least: f64) {
    // The entry point of a stripped program has no name, but the C library's frame inside it does.
    const ROOTED: &str = r"^[^;]*;([^;]*;__libc_start_main|_start|_dl_start_user|_*clone3?|[^;]*;start_thread)|^[^;]*;(ld-linux[^;]*|libc\.so\.6)\+0x";
    lab.run_alone();
    lab.record(&[&["--"], command].concat()).succeeds();
    let info = lab.info();
    assert!(info["samples"].as_u64().unwrap() >= 200, "too few samples to judge: {info:#}");
    // Inside `exec` and `exit` a process has no user stack.
    let stacks = lab.folded(&[]).sampled().without(r"^[^;]*;(\[no stack\];)?[^;]*_\[k\]");
    let share = stacks.share(ROOTED);
    assert!(share >= least, "only {share:.4} reach their root; the others:\n{}", stacks.without(ROOTED));
    stacks.assert_share(r"\[truncated\]", 0.0..=1.0 - least);
}

fn sqlite3(lab: &Lab) {
    require!(lab, Need::Tool("sqlite3"));
    lab.write("query.sql", include_str!("../workloads/query.sql"));
    assert_stacks_reach_their_root(lab, &["sqlite3", ":memory:", ".read query.sql"], 0.995);
    lab.folded(&[]).sampled().assert_share(";sqlite3_step;", 0.9..=1.0);
}

fn gxx(lab: &Lab) {
    require!(lab, Need::Tool("g++"));
    let source = r#"
        #include <iostream>
        #include <map>
        #include <regex>
        int main() {
            std::map<std::string, int> counts;
            for (std::string line; std::getline(std::cin, line);)
                counts[std::regex_replace(line, std::regex("[0-9]+"), "N")]++;
            for (auto &[line, count] : counts) std::cout << count << ' ' << line << '\n';
        }"#;
    lab.write("count.cpp", source);
    assert_stacks_reach_their_root(lab, &["g++", "-std=c++17", "-O2", "-c", "count.cpp"], 0.995);
    lab.folded(&[]).assert_share("^cc1plus[^;]*;", 0.8..=1.0);
}

fn git_gc(lab: &Lab) {
    require!(lab, Need::Tool("git"));
    let mut history = String::new();
    let mut lines: Vec<String> = (0..1500_u64).map(|line| format!("{:x}\n", line.pow(5))).collect();
    for commit in 0..1500 {
        (0..20).for_each(|edit| lines[(commit * 37 + edit * 71) % 1500] = format!("edit {edit} of {commit}\n"));
        let text = lines.concat();
        history += &format!("commit refs/heads/main\ncommitter A <a@example.com> {commit} +0000\ndata 0\n");
        history += &format!("M 644 inline file{}\ndata {}\n{text}\n", commit % 10, text.len());
    }
    lab.write("history", history);
    lab.shell("git init -q --bare repo && git -C repo -c core.compression=0 fast-import --quiet --depth=0 < history")
        .succeeds();
    assert_stacks_reach_their_root(lab, &["git", "-C", "repo", "gc", "--quiet", "--aggressive"], 0.995);
}

fn python3(lab: &Lab) {
    require!(lab, Need::Tool("python3"));
    let script = "import json, re, time\n\
        while time.process_time() < 1.5:\n    \
            text = json.dumps([{'n': n, 'text': str(n) * 3} for n in range(5000)])\n    \
            sorted(json.loads(re.sub('7+', lambda match: '8', text)), key=lambda row: row['text'])";
    // A version manager's shim on the PATH would put a shell script in front.
    let python = lab.run(&["python3", "-c", "import sys; print(sys.executable)"]).succeeds().stdout;
    assert_stacks_reach_their_root(lab, &[python.trim(), "-c", script], 0.995);
}

fn rustc(lab: &Lab) {
    require!(lab, Need::Tool("rustc"));
    let function = |ty| {
        format!(
            "pub fn count_{ty}(items: Vec<{ty}>) -> String {{
                let mut counts = std::collections::BTreeMap::new();
                items.into_iter().for_each(|item| *counts.entry(item).or_insert(0) += 1);
                let mut rows: Vec<_> = counts.into_iter().collect();
                rows.sort_by_key(|row| row.1);
                format!(\"{{rows:?}}\")
            }}\n"
        )
    };
    lab.write("count.rs", ["u8", "u16", "u32", "u64", "i128", "char", "String"].map(function).concat());
    assert_stacks_reach_their_root(lab, &["rustc", "-O", "--edition=2021", "--crate-type=lib", "count.rs"], 0.95);
}
