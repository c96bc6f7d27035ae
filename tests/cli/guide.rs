//! Runs the commands of docs/guide.md. Those of its last section need the guest.

use crate::support::{Lab, Need, Recorder};

const KERNEL_HEADING: &str = "## What is the kernel doing?";

/// What is the same in every run. Whichever of these the guide shows under a command, the command must print.
const ANSWERS: &[&str] = &[
    "─ seventy",
    "void seventy(void) { burn(7); }",
    "along the critical path",
    "usleep < nap < main",
    "waits for mutex accounts, held by debit",
    "pthread_mutex_lock < lookup < handle_request",
    "[woken by]",
    "7,500",
    "common_caller (syscall_storm)",
    r#"access(path: "/etc/ld.so.preload", mode: R_OK)"#,
    "1.00 MB  leaked by leak < main",
    "dumps_[py]",
    "monitor in Waits.enterMonitor",
    "execSync < shellOut",
    "chan receive",
    "calls: 6,000",
    "50.0%  3,000",
    "aeMain",
    "[wp512]",
];

/// Someone who types is slower than a server's start. After a command with this start, the script awaits that check.
const SERVERS: [(&str, &str); 3] = [
    ("./deadlock", "grep stuck deadlock.log"),
    ("redis-server", "redis-cli -s redis.sock ping"),
    ("wallprof daemon", "wallprof ctl --socket s status"),
];

struct Step {
    command: String,
    shown: String,
}

pub struct Session(Vec<Step>);

impl Session {
    pub fn of_the_kernel() -> Self {
        Self::parse(crate::manual::read("docs/guide.md").split_once(KERNEL_HEADING).unwrap().1)
    }

    fn of_the_rest() -> Self {
        Self::parse(crate::manual::read("docs/guide.md").split_once(KERNEL_HEADING).unwrap().0)
    }

    fn parse(markdown: &str) -> Self {
        let mut steps = Vec::new();
        for line in markdown.split("```").skip(1).step_by(2).flat_map(|block| block.lines().skip(1)) {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push(Step { command: command.into(), shown: String::new() }),
                None => steps.last_mut().unwrap().shown += &format!("{line}\n"),
            }
        }
        assert!(!steps.is_empty());
        Self(steps)
    }

    /// For `sh`. It stops at a command that fails, and leaves what each printed in `step.N`.
    pub fn script(&self) -> String {
        let mut script = String::from("top=$PWD\n");
        for (number, Step { command, .. }) in self.0.iter().enumerate() {
            let log = format!("\"$top/step.{number}\"");
            script += &format!("{{ {command}\n}} > {log} 2>&1 || {{ tail -v {log} >&2; exit 1; }}\n");
            if let Some((_, check)) = SERVERS.iter().find(|(start, _)| command.starts_with(start)) {
                script += &format!("until {check} > /dev/null 2>&1; do kill -0 $! || exit; sleep 0.05; done\n");
            }
            if let Some((_, file)) = command.split_once(" -o ") {
                script += &format!("test -s {file} || {{ echo {file} is empty >&2; exit 1; }}\n");
            }
        }
        script
    }

    pub fn assert_answers(&self, lab: &Lab) {
        for (number, Step { command, shown }) in self.0.iter().enumerate() {
            let printed = lab.read(&format!("step.{number}"));
            let answers = Vec::from_iter(ANSWERS.iter().filter(|answer| shown.contains(*answer)));
            assert!(shown.is_empty() || !answers.is_empty(), "ANSWERS has nothing for `{command}`");
            for answer in answers {
                assert!(printed.contains(answer), "`{command}` does not print {answer:?}:\n{printed}");
            }
        }
    }
}

#[test]
fn its_commands_give_its_answers() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::BUBBLEWRAP, Need::Tool("redis-server"), Need::Tool("redis-benchmark"));
    require!(lab, Need::Tool("python3"), Need::Tool("gofmt"), Need::Tool("javac"));
    // The Node on the PATH may be too old.
    let Some(node) = crate::node::nodes(&lab).pop() else { return };
    std::os::unix::fs::symlink(node, lab.path("node")).unwrap();
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests"), lab.path("tests")).unwrap();
    let session = Session::of_the_rest();
    let prelude = "PATH=$PWD:$PATH; trap 'kill $(jobs -p) 2> /dev/null; wait' EXIT";
    lab.run(&["bash", "-c", &format!("{prelude}\n{}", session.script())]).succeeds();
    session.assert_answers(&lab);
}
