//! `wallprof top`, in a terminal that tmux provides, and without one.

use regex::Regex;

use crate::support::{Lab, Need, Recorder, process_state, send_signal, wait_until};

/// Burns CPU in `early` until the file `next` exists, and then in `late`. It ends when `end` does.
const PHASES: &str = r#"#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>
volatile long sink;
__attribute__((noinline)) void early(void) { for (int i = 0; i < 2000000; i++) sink++; }
__attribute__((noinline)) void late(void) { for (int i = 0; i < 2000000; i++) sink--; }
__attribute__((noinline)) void parent_of_early(void) { early(); }
int main(void) {
    prctl(PR_SET_NAME, "\033[2Jevil");
    FILE *out = fopen("pid", "w");
    fprintf(out, "%d", getpid());
    fclose(out);
    puts("words of the command");
    fflush(stdout);
    while (access("end", F_OK)) access("next", F_OK) ? parent_of_early() : late(), usleep(10000);
    return 7;
}
"#;

/// A tmux server of the test's own, with one pane.
struct Pane<'l>(&'l Lab);

impl<'l> Pane<'l> {
    fn start(lab: &'l Lab, arguments: &str) -> Self {
        lab.compile("phases", PHASES, &[]);
        let top = format!("./wallprof top --source {} --every 200ms {arguments}", lab.recorder.source.name());
        let script = format!(
            "stty -g > before; sh -c 'echo $$ > top.pid; exec {top}'; status=$?; stty -g > after; \
             echo status $status; exec sleep 300"
        );
        lab.write("script", script);
        let pane = Self(lab);
        pane.tmux(&["new-session", "-d", "-x", "100", "-y", "40", "sh", "script"]);
        pane
    }

    fn tmux(&self, words: &[&str]) -> String {
        self.0.run(&[&["tmux", "-u", "-f", "/dev/null", "-S", "tmux.sock"], words].concat()).succeeds().stdout
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    #[track_caller]
    fn shows(&self, pattern: &str) -> String {
        let (regex, start) = (Regex::new(pattern).unwrap(), std::time::Instant::now());
        loop {
            let screen = self.screen();
            if regex.is_match(&screen) {
                return screen;
            }
            assert!(start.elapsed().as_secs() < 60, "no {pattern} in\n{screen}");
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }

    #[track_caller]
    fn press(&self, key: &str, pattern: &str) -> String {
        self.tmux(&["send-keys", key]);
        self.shows(pattern)
    }

    fn pid(&self, file: &str) -> u32 {
        self.0.read(file).trim().parse().unwrap()
    }

    #[track_caller]
    fn is_restored_with(&self, status: u8) -> String {
        let screen = self.shows(&format!("status {status}\n"));
        assert_eq!(self.0.read("before"), self.0.read("after"));
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"]), "0 1 1\n");
        screen
    }
}

impl Drop for Pane<'_> {
    fn drop(&mut self) {
        self.0.write("end", "");
        self.0.run(&["tmux", "-S", "tmux.sock", "kill-server"]);
    }
}

#[test]
fn keys_choose_pause_reset_and_quit() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Tool("tmux"));
    let pane = Pane::start(&lab, "--window 10m --syscalls -- ./phases");
    assert!(!pane.shows(r"function\n.* phases +early\n").contains("words of"));
    pane.press("Enter", r"callers.*\n.* early\n.* parent_of_early\n.* main\n");
    pane.press("Escape", r"function\n");
    pane.press("m", r"module\n.* phases\n");
    pane.press("p", &format!(r"process\n.* {} +phases\n", pane.pid("pid")));
    pane.press("h", r"thread\n.* \\x1b\[2Jevil\n");
    pane.press("Enter", r"(?s)thread \d+.*function\n.*early");
    pane.press("Left", r"thread\n");
    pane.press("y", r"(?s)wait: .*reason\n.* timer\n");
    pane.press("n", r"(?s)syscalls: .* access\n");
    pane.press("f", r"(?s)syscalls: .*function\n");
    pane.press("?", "forget what");
    pane.press("c", r"(?s)cpu: .* early\n");

    let paused = pane.press("Space", "PAUSED");
    lab.write("next", "");
    std::thread::sleep(std::time::Duration::from_millis(700));
    assert_eq!(pane.screen(), paused);
    assert!(pane.press("Space", " late\n").contains(" early\n"));
    pane.tmux(&["send-keys", "r"]);
    wait_until("only the second phase shows", || {
        let screen = pane.screen();
        screen.contains(" late\n") && !screen.contains(" early\n")
    });

    pane.tmux(&["resize-window", "-x", "3", "-y", "2"]);
    pane.press("End", "wa…");
    pane.tmux(&["resize-window", "-x", "100", "-y", "40"]);
    pane.press("Home", r"(?s) late\n.*q quit");
    pane.tmux(&["send-keys", "q"]);
    let screen = pane.is_restored_with(0);
    assert!(screen.contains(" late\n") && screen.contains("words of the command"), "{screen}");
    assert_eq!(process_state(pane.pid("pid")), None);
}

#[test]
fn old_data_leaves_and_the_commands_status_is_ours() {
    let Some(lab) = Lab::recording(Recorder::PERF_AS_NOBODY) else { return };
    require!(lab, Need::Tool("tmux"));
    let pane = Pane::start(&lab, "--window 400ms -- ./phases");
    pane.shows(" early\n");
    pane.press("w", "note: perf events count");
    pane.press("s", "start `wallprof top --syscalls`");
    lab.write("next", "");
    pane.press("c", " late\n");
    wait_until("the first phase has left", || !pane.screen().contains(" early\n"));
    lab.write("end", "");
    pane.is_restored_with(7);
}

#[test]
fn signals_and_hang_ups_leave_an_attached_process_running() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, Need::Tool("tmux"));
    let target = lab.start(&[&lab.compile("target", &PHASES.replace("\"end\"", "\"never\""), &[])]);
    for way in ["TERM", "C-c", "hang up"] {
        let pane = Pane::start(&lab, &format!("-p {}", target.pid()));
        pane.shows(" early\n");
        let top = pane.pid("top.pid");
        match way {
            "TERM" => send_signal(way, top.into()),
            "C-c" => drop(pane.tmux(&["send-keys", way])),
            _ => drop(pane.tmux(&["kill-server"])),
        }
        wait_until("top ends", || matches!(process_state(top), None | Some('Z')));
        if way != "hang up" {
            pane.is_restored_with(0);
        }
        drop(pane);
        std::fs::remove_file(lab.path("tmux.sock")).ok();
    }
    assert!(matches!(process_state(target.pid()), Some('R' | 'S')));
}

#[test]
fn without_a_terminal_the_tables_add_up() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    let source = "#include <unistd.h>\nint main(void) { for (int i = 0; i < 700; i++) getppid(), usleep(1000); }";
    let program = lab.compile("calls", source, &[]);
    let tables = lab.wallprof(&["top", "--every", "200ms", "--by", "syscall", "--", &program]).succeeds().stdout;
    let row = Regex::new(r"(?m)^ *\S+% +(\d+) .* getppid$").unwrap();
    let counts: Vec<u64> = row.captures_iter(&tables).map(|row| row[1].parse().unwrap()).collect();
    assert!(counts.len() > 1 && counts.iter().sum::<u64>() == 700 && !tables.contains('\x1b'), "{tables}");

    let sleeper = lab.start(&["sleep", "300"]);
    let renewed = format!("./wallprof top --every 100ms --max-memory 1 -p {} | grep -m1 note.*outgrew", sleeper.pid());
    lab.shell(&renewed).succeeds();

    lab.shell("./wallprof top --every 100ms -- sleep 300 | head -1").succeeds().prints("wallprof top");
    lab.wallprof(&["top"]).exits(125).says("no target");
    lab.wallprof(&["top", "--", "./absent"]).exits(127).says("not found");
    lab.wallprof(&["top", "-m", "cpu", "--by", "syscall", "--", "true"]).exits(125).says("--by syscall");
}

fn a_command_and_its_orphans_outlast_a_recorder(lab: &Lab) {
    let until = |test: &str| format!("until {test}; do sleep 0.05; done");
    lab.write("script", format!("(./orphan 300 & echo $! > pid); {}; kill $(cat pid); exit 7", until("[ -e end ]")));
    let source = lab.recorder.source.name();
    let top =
        format!("./wallprof top --source {source} --every 100ms --max-memory 1 -m wall --by process -- sh script");
    let top = lab.start(&["sh", "-c", &format!("cp /bin/sleep orphan; {top} > tables")]);
    wait_until("the third recorder sees the orphan", || {
        let tables = std::fs::read_to_string(lab.path("tables")).unwrap_or_default();
        tables.splitn(3, "outgrew").nth(2).is_some_and(|later| later.contains("orphan 300"))
    });
    lab.write("end", "");
    top.finish().exits(7);
}

for_each_recorder!([bpf: BPF, perf: PERF, ptrace: PTRACE] a_command_and_its_orphans_outlast_a_recorder);

fn a_thread_that_never_wakes_waits_in_every_interval(lab: &Lab) {
    let source = lab.recorder.source.name();
    let tables = lab.shell(&format!("./wallprof top --source {source} --every 200ms -m wall -d 1 -- sleep 300")).stdout;
    let heading = Regex::new(r"last (\d+) ms .*\nwall: (\d+)").unwrap();
    let spans: Vec<[f64; 2]> =
        heading.captures_iter(&tables).map(|found| [1, 2].map(|part| found[part].parse().unwrap())).collect();
    // The first may lack part of the program's start.
    let from_first_whole: Vec<_> =
        spans.iter().map(|[span, wall]| span - wall).skip_while(|&lack| lack > 2.0).collect();
    assert!(from_first_whole.len() > 1 && from_first_whole.iter().all(|lack| lack.abs() <= 2.0), "{tables}");
}

for_each_recorder!([bpf: BPF, perf: PERF, ptrace: PTRACE_AS_NOBODY] a_thread_that_never_wakes_waits_in_every_interval);
