//! CPython's frames, on Debian's stripped interpreter and on each one in target/runtimes.

use std::fs;

use crate::cases::run_cases_with;
use crate::support::{Lab, Need, Source, wait_until};

const DEBIAN: &str = "/usr/bin/python3";

for_each_recorder!([bpf: BPF] every_case_with_every_version, lines_with_every_version, small_objects_with_every_version);
for_each_recorder!([bpf: BPF] a_wait_for_the_gil_names_its_holder, a_damaged_chain_is_marked, an_unknown_version_is_named);
for_each_recorder!([bpf: BPF] python_in_a_sandbox, the_interpreter_is_shown_when_asked_for);
for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY] a_slow_exec);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] every_case_without_root, sampling_disturbs_no_signal_or_wait);
for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY, ptrace: PTRACE] attached_threads, loaded_late_and_unloaded);

for_each_recorder!([bpf: BPF] forks_keep_their_own_names, a_thread_that_exits_under_python, sampled_objects);

/// `.ci/runtimes` installs those beside Debian's.
fn interpreters() -> Vec<String> {
    let installed = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/target/runtimes")).into_iter().flatten();
    let programs = installed.map(|folder| folder.unwrap().path().join("bin/python")).filter(|path| path.exists());
    programs.map(|path| path.to_str().unwrap().to_owned()).chain([DEBIAN.into()]).collect()
}

fn run_cases(lab: &Lab, python: &str, options: &[&str]) {
    let cases = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/language-cases")).unwrap().map(Result::unwrap);
    let cases = cases.filter(|case| case.file_name().to_string_lossy().starts_with("python-"));
    let cases = Vec::from_iter(cases.map(|case| case.path().to_str().unwrap().to_owned()));
    // These builds name their interpreter, so they are not shared.
    let builds = lab.path(&format!("builds{}", python.replace('/', "-")));
    fs::create_dir_all(&builds).unwrap();
    let arguments = cases.iter().map(String::as_str).chain(["--builds", builds.to_str().unwrap()]);
    run_cases_with(lab, &Vec::from_iter(arguments.chain(options.iter().copied())), &[("PYTHON", python)]);
}

fn every_case_with_every_version(lab: &Lab) {
    require!(lab, Need::Tool(DEBIAN));
    lab.measures_time();
    interpreters().iter().for_each(|python| run_cases(lab, python, &[]));
}

fn every_case_without_root(lab: &Lab) {
    require!(lab, Need::Tool(DEBIAN));
    lab.measures_time();
    run_cases(lab, DEBIAN, &["--metric=cpu"]);
    run_cases(lab, DEBIAN, &["--metric=syscalls", "--metric=alloc-count", "--metric=leaked-bytes"]);
}

/// Python's own view of each system call's stack is the right answer. The gaps make each form of a line's entry.
fn lines_with_every_version(lab: &Lab) {
    let source = r#"
import os, sys, threading
def ask():
    frame, seen = sys._getframe(1), []
    while frame:
        seen.append(f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}")
        frame = frame.f_back
    print(*seen)
    os.getppid()
class Made:
    def __init__(self):
        ask()
    def __getitem__(self, index):
        return [ask()
                for _ in range(2)]
def far():
    ask()GAP
    for _ in range(200):
        Made()[
            ask()]GAP
    try:
        1 / 0
    finally:
        ask()
def guarded():
    try:
        far()
    except ZeroDivisionError:
        ask()
guarded()
thread = threading.Thread(target=guarded)
thread.start()
thread.join()
"#;
    lab.write("lines.py", source.replace("GAP", &"\n".repeat(300)));
    for python in interpreters() {
        let outcome = lab.record(&["-q", "--syscalls", "--", &python, "lines.py"]);
        let calls = lab.events("syscall").into_iter().filter(|call| call["name"] == "getppid");
        let found = calls.map(|call| {
            let frames = call["stack"].as_array().unwrap().iter();
            let frames = frames.filter(|frame| frame["module"].as_str().unwrap().ends_with(".py")).skip(1);
            Vec::from_iter(frames.map(|frame| format!("{}:{}", frame["module"].as_str().unwrap(), frame["line"])))
                .join(" ")
        });
        assert_eq!(Vec::from_iter(found), Vec::from_iter(outcome.succeeds().stdout.lines()), "{python}");
    }
}

fn small_objects_with_every_version(lab: &Lab) {
    let source = "import os\ndef keep(kept):\n    for i in range(5000):\n        kept[i] = bytes(100)\n\
        def drop():\n    for i in range(5000):\n        bytes(100)\nkept = [None] * 5000\nkeep(kept)\ndrop()\nos._exit(0)\n";
    lab.write("small.py", source);
    for python in interpreters() {
        lab.record(&["--heap", "--", &python, "small.py"]).succeeds().says("--small-objects");
        assert_eq!(lab.folded(&["-m", "leaked-bytes"]).sum(r";keep_\[py\]"), 0, "{python}");
        lab.record(&["--heap", "--small-objects", "--", &python, "small.py"]).succeeds();
        let leaked = lab.folded(&["-m", "leaked-bytes"]);
        let kept = leaked.sum(r";keep_\[py\]$");
        assert!((5000 * 133..5000 * 150).contains(&kept) && leaked.sum(r";drop_\[py\]") < 1000, "{python}: {leaked}");
        assert!(lab.folded(&["-m", "alloc-count"]).sum(r";drop_\[py\]$") >= 5000, "{python}");
        let lines = lab.json(&["report", "-m", "leaked-bytes", "--by", "line", "--focus", "^keep$"]);
        assert!(lines["rows"][0].to_string().contains("small.py:4"), "{python}: {}", lines["rows"][0]);
    }
}

fn a_wait_for_the_gil_names_its_holder(lab: &Lab) {
    let source = "import threading, time\ndone = False\ndef hog():\n    while not done:\n        pass\n\
        def tick():\n    for _ in range(40):\n        time.sleep(0.001)\n\
        thread = threading.Thread(target=hog)\nthread.start()\ntick()\ndone = True\n";
    lab.write("gil.py", source);
    lab.measures_time();
    for python in interpreters().iter().filter(|python| !python.contains("t/bin/")) {
        lab.record(&["--", python, "gil.py"]).succeeds();
        let waits = lab.folded(&["-m", "wait", "--wakers", "--no-kernel"]).matching(r"^[^;]+;_start;.*;tick_\[py\];");
        let for_gil = waits.matching(r";tick_\[py\];\[waiting for the GIL\]");
        assert!(for_gil.total() >= 40 * 2_000_000, "{python}: {waits}");
        for_gil.assert_time_share(r"\[woken by\];.*;hog_\[py\](;|$)", 0.6..=1.0);
        assert!(lab.events("wait").iter().any(|wait| wait["reason"] == "GIL"), "{python}");
    }
}

/// The frame's link to its caller is written over while it runs, at the offset that Python 3.11 has.
fn a_damaged_chain_is_marked(lab: &Lab) {
    require!(lab, Need::Works("/usr/bin/python3 -c 'import sys; assert sys.version_info[:2] == (3, 11)'"));
    let source = r#"
import ctypes, os, sys
def damaged(to):
    own = ctypes.c_uint64.from_address(id(sys._getframe()) + 24).value
    link = ctypes.c_uint64.from_address(own + 48)
    true, link.value = link.value, to or own
    os.getppid()
    link.value = true
damaged(None), damaged(8), damaged(id(sys))
"#;
    lab.write("damaged.py", source);
    lab.record(&["--syscalls", "--", DEBIAN, "damaged.py"]).succeeds();
    let calls = lab.folded(&["-m", "syscalls"]).matching(r"\[syscall getppid\]$");
    assert_eq!(calls.sum(r"^[^;]+;\[truncated\];(damaged_\[py\];)+getppid;"), 3, "{calls}");
}

fn an_unknown_version_is_named(lab: &Lab) {
    let source = "const unsigned long Py_Version = 0x032800f0; char _PyRuntime[64];\n\
        void PyEval_EvalCode(void) {}\nint main(void) { return 0; }";
    let outcome = lab.record(&["--", &lab.compile("python3.40", source, &[])]);
    outcome.succeeds().says("python3.40 has native frames only: it is Python 3.40");
}

const SPIN: &str = "import time\ndef spin():\n    end = time.thread_time() + 0.4\n    while time.thread_time() < end:\n        \
    for _ in range(20000):\n            pass\n";

fn python_in_a_sandbox(lab: &Lab) {
    require!(lab, Need::BUBBLEWRAP);
    lab.measures_time();
    let sandbox = ["bwrap", "--unshare-all", "--dev-bind", "/", "/", "--proc", "/proc"];
    lab.record(&[&["--"], &sandbox[..], &[DEBIAN, "-c", &format!("{SPIN}spin()")]].concat()).succeeds();
    lab.folded(&[]).assert_time_share(r";<module>_\[py\];spin_\[py\]", 0.8..=1.0);
}

fn the_interpreter_is_shown_when_asked_for(lab: &Lab) {
    lab.write("spin.py", format!("{SPIN}spin()"));
    lab.record(&["--syscalls", "--", DEBIAN, "spin.py"]).succeeds();
    let (plain, shown) = (lab.folded(&[]), lab.folded(&["--interpreter"]));
    assert_eq!((plain.total(), plain.sum(r"_\[py\];.*_PyEval")), (shown.total(), 0));
    assert_eq!(shown.sum(r";_PyEval_EvalFrameDefault;<module>_\[py\];spin_\[py\]"), plain.sum(r";spin_\[py\]"));
    lab.wallprof(&["annotate", "spin"]).succeeds().prints("for _ in range(20000):");
    lab.wallprof(&["trace", "-i", "wallprof.data", "-e", "clock_gettime"])
        .succeeds()
        .prints("spin (spin.py) spin.py:4");
    lab.trace(&["-e", "clock_gettime", "--", DEBIAN, "spin.py"])
        .succeeds()
        .says("spin (spin.py) spin.py:4\n\t<module>");
    lab.record(&["--no-scripts", "--", DEBIAN, "spin.py"]).succeeds();
    assert_eq!(lab.folded(&[]).sum(r"_\[py\]"), 0);
}

/// Waits that a stop makes fail, writes that it cuts short, and signals that it could swallow.
fn sampling_disturbs_no_signal_or_wait(lab: &Lab) {
    let source = r#"
import ctypes, os, select, signal
libc, poll, seen = ctypes.CDLL(None), select.epoll(), []
signal.signal(signal.SIGUSR1, lambda *_: seen.append(1))
def work():
    for round in range(1000):
        for _ in range(10000):
            pass
        assert libc.epoll_wait(poll.fileno(), ctypes.create_string_buffer(16), 1, 1) == 0
        os.kill(os.getpid(), signal.SIGUSR1)
        assert len(seen) == round + 1
work()
for _ in range(50):
    assert os.write(1, bytes(4 << 20)) == 4 << 20
"#;
    lab.write("signals.py", source);
    let script = format!("{} | wc -c", lab.record_words(&["--", DEBIAN, "signals.py"]).join(" "));
    lab.shell(&script).prints("209715200").says("ptrace stops a Python thread");
    assert!(lab.folded(&[]).sum(r";work_\[py\]") > 0);
}

fn attached_threads(lab: &Lab) {
    lab.measures_time();
    let threads = "import threading\ndef nap():\n    time.sleep(60)\ndef doze():\n    time.sleep(60)\n\
        def work():\n    open('ready', 'w')\n    while True:\n        spin()\n\
        threading.Thread(target=nap).start()\nthreading.Thread(target=work).start()\ndoze()\n";
    let target = lab.start(&[DEBIAN, "-c", &format!("{SPIN}{threads}")]);
    wait_until("the threads run", || lab.path("ready").exists());
    std::thread::sleep(std::time::Duration::from_millis(100));
    lab.record(&["-p", &target.pid().to_string(), "-d", "1"]).succeeds();
    lab.folded(&[]).assert_time_share(r";Thread\.run_\[py\];work_\[py\];spin_\[py\]", 0.8..=1.0);
    let waits = lab.folded(&["-m", "wait"]);
    waits.assert_time_share(r";Thread\.run_\[py\];nap_\[py\];", 0.3..=0.55);
    waits.assert_time_share(r";<module>_\[py\];doze_\[py\];", 0.3..=0.55);
}

/// Another thread allocates all the while, also as the library is loaded, and after it is gone.
fn loaded_late_and_unloaded(lab: &Lab) {
    require!(lab, Need::Works("test -e /usr/lib/x86_64-linux-gnu/libpython3.11.so.1"));
    lab.measures_time();
    let source = r#"#include "common.h"
        #include <dlfcn.h>
        #include <pthread.h>
        void *volatile kept;
        void *churn(void *unused) { for (;;) free(kept = malloc(100)), usleep(200); }
        KEEP void run_script(void *python, const char *script) {
            ((void (*)(void))dlsym(python, "Py_Initialize"))();
            if (((int (*)(const char *))dlsym(python, "PyRun_SimpleString"))(script)) exit(1);
            ((void (*)(void))dlsym(python, "Py_Finalize"))();
        }
        int main(int count, char **words) {
            pthread_t thread;
            pthread_create(&thread, 0, churn, 0);
            void *python = dlopen("libpython3.11.so.1", RTLD_NOW | RTLD_GLOBAL);
            run_script(python, words[1]);
            dlclose(python);
            return usleep(50000);
        }"#;
    let script = format!("{SPIN}def fill():\n    for _ in range(100):\n        bytes(100000)\nspin()\nfill()\n");
    let heap = if lab.recorder.source == Source::Ptrace { "-q" } else { "--heap" };
    lab.record(&[heap, "--", &lab.compile("host", source, &[]), &script]).succeeds();
    lab.folded(&[]).assert_time_share(r";main;run_script;<module>_\[py\];spin_\[py\]", 0.6..=1.0);
    if heap == "--heap" {
        assert_eq!(lab.folded(&["-m", "alloc-count"]).sum(r";run_script;<module>_\[py\];fill_\[py\]$"), 100);
    }
}

/// So many arguments keep `exec` busy after it has mapped Python, and the recorder looks at the process meanwhile.
fn a_slow_exec(lab: &Lab) {
    // Each shell has a new name, so that the recorder keeps watching every mapping.
    let script = format!(
        "for i in $(seq 12); do cp /bin/sh sh$i; ./sh$i -c 'exec \"$@\"' sh {DEBIAN} -S -c \
         'import posix, time; time.sleep(0.1); posix.times()' $(yes a | head -150000); done"
    );
    lab.record(&["--syscalls", "--", "sh", "-c", &script]).succeeds();
    assert_eq!(lab.folded(&["-m", "syscalls"]).sum(r";<module>_\[py\];.*\[syscall times\]"), 12);

    let source = "import os, sys, time\nturn = int(sys.argv[1])\n\
        exec(f'def turn{turn}():\\n    for _ in range(6000000): pass\\nturn{turn}()')\n\
        if turn < 6:\n    time.sleep(0.1)\n    os.execv(sys.executable, [sys.executable, sys.argv[0], str(turn + 1)] + ['a'] * 150000)\n";
    lab.write("again.py", source);
    lab.record(&["--", DEBIAN, "again.py", "1"]).succeeds();
    let cpu = lab.folded(&["-m", "cpu"]);
    assert!((1..=6).all(|turn| cpu.sum(&format!(r";turn{turn}_\[py\]")) > 0), "{cpu}");
}

/// Each child's function has the address and the serial number that its siblings' had.
fn forks_keep_their_own_names(lab: &Lab) {
    let source = "import os, time\nfor i in range(4):\n    if not os.fork():\n        \
        exec(f'def job{i}():\\n    return bytearray(1000000)\\njob{i}()', {})\n        os._exit(0)\n    os.wait()\n    time.sleep(0.3)\n";
    lab.record(&["--heap", "--", DEBIAN, "-c", source]).succeeds();
    let bytes = lab.folded(&["-m", "alloc-bytes"]);
    assert_eq!([0, 1, 2, 3].map(|job| bytes.sum(&format!(r";job{job}_\[py\]$")) / 1_000_000), [1; 4], "{bytes}");
}

/// A destructor allocates after `pthread_exit` has unwound the native stack, on which part of the chain lay.
fn a_thread_that_exits_under_python(lab: &Lab) {
    let source = "import _thread, ctypes, os, time\nlibc, text = ctypes.CDLL(None), ctypes.create_string_buffer(b'abc')\n\
        def leave():\n    libc.__cxa_thread_atexit_impl(libc.strdup, text, libc.strdup)\n    libc.pthread_exit(None)\n\
        _thread.start_new_thread(leave, ())\ntime.sleep(0.4)\nos._exit(0)\n";
    for python in interpreters() {
        lab.record(&["--heap", "--", &python, "-c", source]).succeeds();
        let copies = lab.folded(&["-m", "alloc-count"]).matching("tls_dtors;.*strdup");
        assert_eq!((copies.total(), copies.sum(r"_\[py\]")), (1, 0), "{python}: {copies}");
    }
}

/// Python's allocators are hooked from the start, though nearly no call of `malloc` is sampled.
fn sampled_objects(lab: &Lab) {
    let source = "def make():\n    for _ in range(500000):\n        bytes(367)\nmake()\n";
    for python in interpreters() {
        lab.record(&["--heap=512K", "--small-objects", "--", &python, "-c", source]).succeeds();
        let bytes = lab.folded(&["-m", "alloc-bytes"]).sum(r";make_\[py\]$");
        assert!((150_000_000..320_000_000).contains(&bytes), "{python}: {bytes}");
    }
}
