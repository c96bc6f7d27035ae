//! A scratch folder, and the user who runs commands in it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Folded, Need, Outcome, Running, timing, workloads};

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    /// Whoever runs the tests: root in CI.
    Current,
    Nobody,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Bpf,
    Perf,
    Ptrace,
}

impl Source {
    /// The value for `--source`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bpf => "bpf",
            Self::Perf => "perf",
            Self::Ptrace => "ptrace",
        }
    }

    fn need(self) -> Need {
        match self {
            Self::Bpf => Need::Bpf,
            Self::Perf => Need::PerfEvents,
            Self::Ptrace => Need::Works("strace -o /dev/null true"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recorder {
    pub source: Source,
    pub user: User,
}

impl Recorder {
    pub const BPF: Self = Self { source: Source::Bpf, user: User::Current };
    pub const PERF: Self = Self { source: Source::Perf, user: User::Current };
    pub const PTRACE: Self = Self { source: Source::Ptrace, user: User::Current };
    pub const PTRACE_AS_NOBODY: Self = Self { source: Source::Ptrace, user: User::Nobody };
    pub const PERF_AS_NOBODY: Self = Self { source: Source::Perf, user: User::Nobody };
}

/// Holds `./wallprof`, since other users may not be able to reach the build folder.
pub struct Lab {
    pub recorder: Recorder,
    folder: TempDir,
    /// A file lock, so that it also works where each test is a process.
    machine: File,
    /// Comes first on the PATH, in a lab that builds for another processor.
    cross_tools: Option<PathBuf>,
}

impl Lab {
    /// For a test that records nothing.
    pub fn new() -> Self {
        Self::create(Recorder::PERF)
    }

    /// Its compilers and binutils, and so its workloads, are for arm64. Its `./wallprof` is the host's.
    pub fn for_arm64() -> Self {
        let lab = Self::new();
        let tools = lab.run(&[concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest-arm64"), "--tools"]).succeeds().stdout;
        Self { cross_tools: Some(tools.trim_end().into()), ..lab }
    }

    /// `None`, and the test is skipped, if this machine cannot record that way.
    pub fn recording(recorder: Recorder) -> Option<Self> {
        if recorder.user == User::Nobody && !Need::Root.is_met_or_skip(&Self::new()) {
            return None;
        }
        Some(Self::create(recorder)).filter(|lab| recorder.source.need().is_met_or_skip(lab))
    }

    /// Runs a test in a new lab, and once more if a hypervisor made it miss an `assert_time`.
    pub fn test(recorder: Recorder, test: fn(&Self)) {
        // The harness would swallow `eprintln!`.
        let log = &mut std::io::stderr();
        timing::run_with_one_retry(timing::stolen_time, log, || Self::recording(recorder).iter().for_each(test));
    }

    fn create(recorder: Recorder) -> Self {
        let machine = workloads::lock_file("machine.lock");
        machine.lock_shared().unwrap();
        let mut builder = tempfile::Builder::new();
        builder.prefix("wallprof-test-").permissions(fs::Permissions::from_mode(0o755));
        let folder = match recorder.user {
            User::Current => builder.tempdir().unwrap(),
            // TMPDIR may be private to the current user.
            User::Nobody => builder.tempdir_in("/tmp").unwrap(),
        };
        let lab = Self { recorder, folder, machine, cross_tools: None };
        lab.hand_over(lab.folder.path());
        lab.install(Path::new(env!("CARGO_BIN_EXE_wallprof")));
        lab
    }

    /// From here on, `assert_time`, `assert_time_near` and `assert_time_share` may earn the test a second run.
    pub fn measures_time(&self) {
        timing::start_timing();
    }

    pub fn measures_time_alone(&self) {
        self.run_alone();
        self.measures_time();
    }

    /// Waits until no other test runs, and keeps it so. The calling test must hold no second lab.
    pub fn run_alone(&self) {
        self.machine.unlock().unwrap();
        self.machine.lock().unwrap();
    }

    pub fn is_root(&self) -> bool {
        fs::metadata(self.folder.path()).unwrap().uid() == 0
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))).into()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
        self.hand_over(&self.path(name));
    }

    fn hand_over(&self, path: &Path) {
        if self.recorder.user == User::Nobody {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    /// Puts a file in the folder, and returns `./NAME`. It may be a hard link: never write to it.
    pub fn install(&self, file: &Path) -> String {
        let name = file.file_name().unwrap().to_str().unwrap();
        let is_public = fs::metadata(file).unwrap().mode() & 0o004 != 0;
        let is_there = self.path(name).exists() || is_public && fs::hard_link(file, self.path(name)).is_ok();
        if !is_there {
            // A copy made by this process could be inherited, still open, by another test's fork, and then not run.
            Running::start(Command::new("install").arg(file).arg(self.path(name))).finish().succeeds();
        }
        format!("./{name}")
    }

    /// Installs a program of tests/workloads, and returns `./NAME`.
    pub fn workload(&self, name: &str) -> String {
        match self.cross_tools {
            None => self.install(&workloads::built().join(name)),
            Some(_) if self.path(name).exists() => format!("./{name}"),
            Some(_) => {
                self.compile(name, &fs::read_to_string(workloads::sources().join(format!("{name}.c"))).unwrap(), &[])
            }
        }
    }

    /// Installs a workload, and returns the number of rounds that keeps it busy for about that long.
    pub fn rounds_for_seconds(&self, name: &str, seconds: f64) -> String {
        const TRIAL: f64 = 5.0;
        self.run(&[&self.workload("with_rusage"), &self.workload(name), &TRIAL.to_string()]).succeeds();
        (TRIAL * seconds * 1e9 / self.rusage("cpu")).ceil().to_string()
    }

    /// What the last `with_rusage` measured: `cpu` in nanoseconds, `faults` or `switches`.
    pub fn rusage(&self, field: &str) -> f64 {
        serde_json::from_str::<Value>(&self.read("rusage.json")).unwrap()[field].as_f64().unwrap()
    }

    /// Builds a C program, optimised and without frame pointers, and returns `./NAME`.
    /// It may include the workloads' `common.h`.
    pub fn compile(&self, name: &str, source: &str, flags: &[&str]) -> String {
        let file = format!("{name}.c");
        self.write(&file, source);
        self.install(&workloads::sources().join("common.h"));
        let usual = ["cc", "-O2", "-g", "-pthread", "-fomit-frame-pointer", "-fno-optimize-sibling-calls"];
        self.run(&[&usual[..], &["-o", name, &file], flags].concat()).succeeds();
        format!("./{name}")
    }

    /// Installs a file of tests/workloads, and returns `./NAME`.
    pub fn workload_source(&self, name: &str) -> String {
        self.install(&workloads::sources().join(name))
    }

    /// A command that will run in the folder, as the lab's user.
    pub fn command(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(self.folder.path()).env("LC_ALL", "C");
        if let Some(tools) = &self.cross_tools {
            command.env("PATH", format!("{}:{}", tools.display(), std::env::var("PATH").unwrap()));
        }
        if self.recorder.user == User::Nobody {
            command.uid(NOBODY).gid(NOBODY).env("PATH", "/usr/local/bin:/usr/bin:/bin");
            command.env("HOME", self.folder.path()).env_remove("TMPDIR");
        }
        command
    }

    pub fn start(&self, words: &[&str]) -> Running {
        Running::start(&mut self.command(words))
    }

    pub fn run(&self, words: &[&str]) -> Outcome {
        self.start(words).finish()
    }

    pub fn shell(&self, script: &str) -> Outcome {
        self.run(&["sh", "-c", script])
    }

    pub fn wallprof(&self, arguments: &[&str]) -> Outcome {
        self.run(&[&["./wallprof"], arguments].concat())
    }

    /// `./wallprof record --source SOURCE ARGUMENTS…`
    pub fn record_words<'a>(&self, arguments: &[&'a str]) -> Vec<&'a str> {
        [&["./wallprof", "record", "--source", self.recorder.source.name()], arguments].concat()
    }

    pub fn record(&self, arguments: &[&str]) -> Outcome {
        self.run(&self.record_words(arguments))
    }

    /// `./wallprof trace --source SOURCE ARGUMENTS…`
    pub fn trace_words<'a>(&self, arguments: &[&'a str]) -> Vec<&'a str> {
        [&["./wallprof", "trace", "--source", self.recorder.source.name()], arguments].concat()
    }

    pub fn trace(&self, arguments: &[&str]) -> Outcome {
        self.run(&self.trace_words(arguments))
    }

    /// The stacks of `wallprof.data`, or of the file among the arguments.
    #[track_caller]
    pub fn folded(&self, arguments: &[&str]) -> Folded {
        Folded::parse(&self.wallprof(&[&["export", "-f", "folded", "-o", "-"], arguments].concat()).succeeds().stdout)
    }

    /// Runs a subcommand with `--json`.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.wallprof(&[arguments, &["--json"]].concat()).succeeds().json()
    }

    /// The events of one type that `script` prints.
    #[track_caller]
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.wallprof(&["script"]).succeeds().json_lines();
        events.into_iter().filter(|event| event["type"] == kind).collect()
    }

    #[track_caller]
    pub fn info(&self) -> Value {
        self.json(&["info"])
    }
}
