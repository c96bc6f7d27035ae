//! Commands that cannot hang a test or outlive it.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(600);

/// A command in a process group of its own. Its output goes to files, which a surviving child cannot hold up.
pub struct Running {
    child: Child,
    description: String,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        // No test may reach the user's debuginfod servers. A test of its own server names it through `env`.
        command.env_remove("DEBUGINFOD_URLS");
        let description = format!("{command:?}");
        let child = command.process_group(0).spawn().unwrap_or_else(|error| panic!("{description}: {error}"));
        Self { child, description, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Takes a name such as `TERM`.
    pub fn signal(&self, signal: &str) {
        send_signal(signal, self.pid().into());
    }

    /// Signals the command and its descendants, as a terminal does for Ctrl-C.
    pub fn signal_group(&self, signal: &str) {
        send_signal(signal, -i64::from(self.pid()));
    }

    pub fn finish(mut self) -> Outcome {
        wait_until(&format!("{} ends", self.description), || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        let outcome = Outcome {
            status: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: read_all(&mut self.stdout),
            stderr: read_all(&mut self.stderr),
            description: self.description.clone(),
        };
        assert!(!outcome.stderr.contains("panicked at"), "{outcome}");
        outcome
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.signal_group("KILL");
            let _ = self.child.wait();
        }
    }
}

fn read_all(file: &mut File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

pub struct Outcome {
    /// The exit code, or minus the signal that killed it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    description: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status} from {self}");
        self
    }

    /// Asserts that stderr holds the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr of {self}");
        self
    }

    /// Asserts that stdout holds the text.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout of {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in the JSON of {self}"))
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
            .collect()
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { status, stdout, stderr, description } = self;
        write!(out, "{description}\nstatus: {status}\nstdout:\n{stdout:.4000}\nstderr:\n{stderr:.4000}")
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(20)));
    }
}

/// A negative `target` is a process group.
pub fn send_signal(signal: &str, target: i64) {
    let _ = Command::new("sh").args(["-c", &format!("kill -s {signal} -- {target}")]).stderr(Stdio::null()).status();
}

/// The kernel's letter for it (`R`, `S`, `T`, `Z`…), or `None` if it is gone.
pub fn process_state(pid: u32) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}
