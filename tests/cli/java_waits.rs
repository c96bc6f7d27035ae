//! What the threads of a JVM wait for, on Debian's JDK and on each one in target/runtimes.

use std::fs;
use std::path::Path;

use regex::Regex;

use crate::support::{Lab, Need, assert_time, wait_until};
use crate::viewer::SCRIPTS;

const DEBIAN: &str = "/usr/bin/java";
const COLLECTOR: &str = r"\[waiting for the garbage collector\]";
const SAFEPOINT: &str = r"\[waiting at a safepoint\]";
/// For so long the workload holds its monitor and its lock, in nanoseconds.
const HELD: u64 = 1_000_000_000;

for_each_recorder!([bpf: BPF] locks_have_names_and_holders, collections_agree_with_the_log, thread_dumps_are_no_collections);
for_each_recorder!([bpf: BPF] stacks_says_what_each_thread_awaits, a_jvm_without_symbols_says_so);
for_each_recorder!([bpf: BPF] a_queue_of_tasks_is_idle_and_one_of_connections_is_not);

/// Compiles the workload, and gives each `java` to run it with.
fn prepare(lab: &Lab) -> Vec<String> {
    lab.run(&["javac", "-J-XX:TieredStopAtLevel=1", "--release", "11", &lab.workload_source("Waits.java")]).succeeds();
    let installed = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/target/runtimes")).into_iter().flatten();
    let programs = installed.map(|folder| folder.unwrap().path().join("bin/java")).filter(|path| path.exists());
    programs.map(|path| path.to_str().unwrap().to_owned()).chain([DEBIAN.into()]).collect()
}

#[track_caller]
fn assert_has(text: &str, pattern: &str) {
    assert!(Regex::new(pattern).unwrap().is_match(text), "no `{pattern}` in:\n{text}");
}

fn locks_have_names_and_holders(lab: &Lab) {
    require!(lab, Need::Tool("javac"));
    for java in prepare(lab) {
        let summary = lab.record(&["--", &java, "Waits", "locks"]).succeeds().stderr;
        let table = lab.json(&["report", "--by", "lock"]);
        let rows = table["rows"].as_array().unwrap();
        let long = Vec::from_iter(rows.iter().filter(|row| row["self"].as_u64().unwrap() > HELD / 10 * 9));
        let names = Vec::from_iter(long.iter().map(|row| &row["name"]));
        assert_eq!(names, ["lock in Waits.takeLock", "monitor in Waits.enterMonitor"], "{java}: {table:#}");
        let details = lab.wallprof(&["report", "--by", "lock"]).succeeds().stdout;
        assert_has(&details, r"held in +java: Waits\.holdLock < Waits\.holdMonitor");
        assert_has(&summary, r"(?m)^ +at .*Waits\.(takeLock|enterMonitor)");

        // The time-outs of the monitor's waiter hide neither the wait nor its waker.
        assert_has(&details, r"(100\.0|9\d\.\d)% .* held in +java: Waits\.holdMonitor < Waits\.locks");
        let focus = ["--focus", r"\[waiting for a monitor\]", "--comm", "entering-1"];
        let tree = lab.wallprof(&[&["report", "--metric", "wait", "--tree", "--wakers"], &focus[..]].concat());
        tree.succeeds().prints("Waits.holdMonitor");

        let (all, busy) = (lab.folded(&["--metric", "wait"]), lab.folded(&["--metric", "wait", "--no-idle"]));
        assert!(busy.sum(r"Waits\.takeLock") > HELD / 10 * 19, "{java}: {:#?}", busy.stacks);
        for idle in [
            r"ThreadPoolExecutor\.getTask",
            "CompileQueue::get",
            "VMThread::run",
            "JLI_Launch",
            "Finalizer",
            "signal_thread_entry",
        ] {
            let waiting = format!("{idle}.*pthread_cond|{idle}.*sem_wait|{idle}.*join");
            assert!(all.sum(&waiting) > HELD / 10 * 9, "{java}: {idle} in {:#?}", all.stacks);
            assert!(busy.sum(&waiting) < all.sum(&waiting) / 2, "{java}: {idle} in {:#?}", busy.stacks);
        }
        let sleeps = lab.json(&["report", "--metric", "wait", "--by", "reason", "--focus", r"Waits\.nap"]);
        assert_eq!(sleeps["rows"][0]["name"], "timer", "{java}: {sleeps:#}");

        let pools = lab
            .wallprof(&["report", "--no-idle", "--comm", "pool-1-thread-1,pool-1-thread-2,pool-2-thread-1"])
            .succeeds()
            .stdout;
        assert_has(&pools, r"java/pool-1-thread-… +2 ");
        assert_has(&pools, r"java/pool-2-thread-1 +1 ");
    }
}

fn a_queue_of_tasks_is_idle_and_one_of_connections_is_not(lab: &Lab) {
    require!(lab, Need::Tool("javac"));
    for java in prepare(lab) {
        lab.record(&["--", &java, "Waits", "pools"]).succeeds();
        let (all, busy) = (lab.folded(&["--metric", "wait"]), lab.folded(&["--metric", "wait", "--no-idle"]));
        let is_kept = |pattern: &str| {
            assert!(all.sum(pattern) > 0, "{java}: {pattern} in {:#?}", all.stacks);
            busy.sum(pattern) > all.sum(pattern) / 2
        };
        let places = [r"Waits\.borrow.*Queue\.take", r"Waits\.borrow.*Thread\.sleep", r"Waits\.dispatch.*Queue\.take"];
        assert_eq!(places.map(is_kept), [true, true, false], "{java}: {:#?}", busy.stacks);
    }
}

/// The sum of the figures that `pattern` captures in the JVM's log, times `unit`.
fn logged(lab: &Lab, pattern: &str, unit: f64) -> f64 {
    let (log, pattern) = (lab.read("jvm.log"), Regex::new(pattern).unwrap());
    pattern.captures_iter(&log).map(|found| found[1].parse::<f64>().unwrap() * unit).sum()
}

/// The Serial collector of JDK 11 may log a full collection inside a young one, which has the lower number.
fn logged_pauses(lab: &Lab) -> f64 {
    let (log, pattern) = (lab.read("jvm.log"), Regex::new(r"GC\((\d+)\) .*Pause [A-Z].* ([\d.]+)ms").unwrap());
    let pauses =
        pattern.captures_iter(&log).map(|found| (found[1].parse::<u32>().unwrap(), found[2].parse::<f64>().unwrap()));
    let pauses = Vec::from_iter(pauses);
    let is_inner = |at: &usize| pauses.get(at + 1).is_some_and(|next| next.0 < pauses[*at].0);
    (0..pauses.len()).filter(|at| !is_inner(at)).map(|at| pauses[at].1 * 1e6).sum()
}

/// The time from the start of each safepoint to its end, in either form of the log.
fn logged_safepoints(lab: &Lab) -> f64 {
    logged(lab, r"Total: (\d+) ns", 1.0) + logged(lab, r"were stopped: ([\d.]+) seconds", 1e9)
}

fn of_spinner(lab: &Lab, metric: &str, pattern: &str) -> f64 {
    lab.folded(&["--metric", metric, "--comm", "spinner"]).sum(pattern) as f64
}

fn collections_agree_with_the_log(lab: &Lab) {
    require!(lab, Need::Tool("javac"));
    let javas = prepare(lab);
    lab.measures_time_alone();
    for (java, collector) in
        javas.iter().flat_map(|java| ["G1", "Serial", "Parallel", "Z", "Shenandoah"].map(|it| (java, it)))
    {
        let choice = format!("-XX:+Use{collector}GC");
        let jvm = [java, "-XX:+UnlockExperimentalVMOptions", &choice, "-Xmx64m"];
        // conda-forge's JDK 11 was built without Shenandoah.
        if collector == "Shenandoah" && lab.run(&[&jvm[..], &["-version"]].concat()).status != 0 {
            continue;
        }
        let rest = ["-Xlog:gc,gc+phases,safepoint:file=jvm.log::filecount=0", "Waits", "collections"];
        fs::remove_file(lab.path("jvm.log")).ok();
        let summary = lab.record(&[&["--"], &jvm[..], &rest].concat()).succeeds().stderr;
        assert_has(&summary, r"(?m)^JVM .*its own threads");
        // A method that is first met during a collection is unknown at first, and known when its stack recurs.
        assert_time(!summary.contains("[stack dropped]"), &summary);
        let (what, waits) = (format!("{java} with {collector}"), lab.folded(&["--metric", "wait", "--no-idle"]));
        assert_has(&summary, r"(?m)^GC .*waited for the garbage collector");
        assert!(waits.sum(&format!(r"Waits\.collect_\[j\];.*{COLLECTOR}")) > 0, "{what}: {:#?}", waits.stacks);
        let asleep = lab.folded(&["--metric", "wait", "--comm", "sleeper"]).without("SafepointSynchronize");
        assert!(asleep.sum("Parker::park") > 0 && asleep.sum(COLLECTOR) == 0, "{what}: {:#?}", asleep.stacks);

        // A thread that was let go, and has no CPU yet, spends the next pause on the run queue.
        let pauses = logged_pauses(lab);
        let (stopped, queued) = (of_spinner(lab, "wait", COLLECTOR), of_spinner(lab, "runqueue", "Safepoint"));
        let (otherwise, safepoints) = (of_spinner(lab, "wait", SAFEPOINT), logged_safepoints(lab));
        let figures =
            format!("{what}: {stopped} + {queued} queued, {otherwise} otherwise; logged {pauses} of {safepoints}");
        assert!(pauses > 0.0, "{figures}");
        assert_time(stopped + queued >= 0.9 * pauses - 2e6, &figures);
        assert_time(stopped + otherwise <= 1.1 * safepoints + 50e6, &figures);

        let stalls = logged(lab, r"Allocation Stall \(main\) ([\d.]+)ms", 1e6);
        let stalled = waits.sum(&format!(r"Waits\.allocate_\[j\];.*{COLLECTOR}")) as f64;
        let queued = lab.folded(&["--metric", "runqueue"]).sum(r"Waits\.allocate") as f64;
        assert_time(
            stalled + queued >= 0.8 * stalls - 2e6,
            format!("{what}: {stalled} + {queued} of {stalls} in stalls"),
        );
    }
}

fn thread_dumps_are_no_collections(lab: &Lab) {
    require!(lab, Need::Tool("javac"));
    for java in prepare(lab) {
        lab.record(&["--", &java, "-Xms256m", "-Xmn128m", "-Xlog:gc:file=jvm.log::filecount=0", "Waits", "dumps"])
            .succeeds();
        assert!(!lab.read("jvm.log").contains("Pause"));
        let waits = lab.folded(&["--metric", "wait", "--no-idle"]);
        assert_eq!(waits.sum(COLLECTOR), 0, "{java}: {:#?}", waits.stacks);
        for method in ["dump", "spin"] {
            assert!(waits.sum(&format!(r"Waits\.{method}_\[j\];.*{SAFEPOINT}")) > 0, "{java}: {:#?}", waits.stacks);
        }
        let reasons = lab.json(&["report", "--metric", "wait", "--by", "reason", "--focus", SAFEPOINT]);
        assert_eq!(reasons["rows"][0]["name"], "safepoint", "{java}: {reasons:#}");
    }
    // The viewer's critical path must stay on a stopped thread too.
    require!(lab, Need::Tool("node"));
    lab.run(&["node", &format!("{SCRIPTS}/numbers.mjs"), "wallprof.data"]).succeeds().prints("critical-path");
}

fn stacks_says_what_each_thread_awaits(lab: &Lab) {
    require!(lab, Need::Tool("javac"));
    for java in prepare(lab) {
        lab.write("pid", "");
        let script = format!("sleep 300 | sh -c 'echo $$ >pid; exec {java} Waits stuck >>pid'");
        let jvm = lab.start(&["sh", "-c", &script]);
        wait_until("the locks are held", || lab.read("pid").contains("ready"));
        let expected = [
            ("entering-1", "monitor in Waits.enterMonitor"),
            ("taking-2", "lock in Waits.takeLock"),
            ("signalled", "a condition"),
            ("consumer", "an item in a queue"),
            ("joiner", "the end of a thread"),
            ("pool-2-thread-3", "work"),
        ];
        // Java calls a thread blocked a moment before it is, and the monitor's waiter wakes now and then.
        wait_until("each thread's wait has its name", || {
            let moment = lab.json(&["stacks", "-p", lab.read("pid").lines().next().unwrap()]);
            let threads = moment["threads"].as_array().unwrap();
            let awaits = |(name, what)| threads.iter().any(|it| it["comm"] == name && it["waits_for"] == what);
            expected.into_iter().all(awaits) && moment["warnings"].to_string().contains("jcmd")
        });
        jvm.signal_group("KILL");
    }
}

fn a_jvm_without_symbols_says_so(lab: &Lab) {
    require!(lab, Need::Tool("javac"), Need::Tool("strip"));
    prepare(lab);
    let java = fs::canonicalize(DEBIAN).unwrap();
    let home = java.parent().and_then(Path::parent).unwrap().display();
    // The launcher and the JVM find the rest of the JDK from their own real paths.
    let copy = format!(
        "cp -rs {home} jdk && cd jdk && rm bin/java lib/libjli.so lib/server/libjvm.so && cp {home}/bin/java bin"
    );
    let strip = format!(
        "cp {home}/lib/libjli.so lib && strip -R .note.gnu.build-id -R .gnu_debuglink -o lib/server/libjvm.so {home}/lib/server/libjvm.so"
    );
    lab.shell(&format!("{copy} && {strip}")).succeeds();
    lab.record(&["--", "jdk/bin/java", "Waits", "locks"]).succeeds().says("libjvm.so has no symbol table, so waits");
    let busy = lab.folded(&["--metric", "wait", "--no-idle"]);
    assert!(busy.sum(r"Waits\.enterMonitor") > HELD / 10 * 9, "{:#?}", busy.stacks);
    assert_eq!(lab.json(&["report", "--by", "lock"])["rows"][0]["name"], "lock in Waits.takeLock");
}
