//! Option values as people type them.

use crate::support::{Lab, Need};

for_each_recorder!([perf: PERF] times_and_sizes_steer_a_recording, pids_come_as_pidof_prints_them, a_mark_beats_a_time);

/// A parent (pid 17865) wakes its child through a pipe. It holds every kind of row.
const EVERYTHING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/everything.data");

/// Words are separated by `|`, so that they can hold spaces.
fn words(line: &str) -> Vec<&str> {
    line.split('|').collect()
}

fn lab_with_recording() -> Lab {
    let lab = Lab::new();
    std::fs::copy(EVERYTHING, lab.path("wallprof.data")).unwrap();
    lab
}

#[test]
fn other_spellings_give_the_same_result() {
    let lab = lab_with_recording();
    let name = lab.info()["processes"][0]["name"].as_str().unwrap().to_owned();
    for (clean, typed) in [
        ("report|-m|cpu|--by|function|--sort|total", "report|-m|CPU|--by|Function|--sort|TOTAL"),
        ("report|-m|preemptions", "report|-m| Preemptions"),
        ("report|--tree|--label|name|--columns|wait,syscalls", "report|--tree|--label|Name|--columns|Wait, SYSCALLS,"),
        (&format!("report|--comm|{name}"), &format!("report|--comm| {name} ,")),
        ("report|--pid|17865,17866", "report|--pid|17865, 17866"),
        ("report|--tid|17865,17866", "report|--tid|17865\n17866\n"),
        ("report|--time|0.01..0.05", "report|--time|10 MS .. 49ms1000us"),
        ("report|--time|.01..60", "report|--time|1e-2s..1min"),
        ("report|--min-percent|5|-n|3", "report|--min-percent|5 %|-n| 3"),
        ("trace|-i|wallprof.data|-e|read,%file", "trace|-i|wallprof.data|-e|Trace=READ, %File,"),
        ("trace|-i|wallprof.data|--duration|0.5", "trace|-i|wallprof.data|--duration|500us"),
        ("export|-f|folded", "export|-f|Folded"),
        ("completions|bash", "completions|Bash"),
    ] {
        let [expected, actual] = [clean, typed].map(|line| lab.wallprof(&words(line)).succeeds());
        assert!(!expected.stdout.is_empty(), "{expected}");
        assert!((&actual.stdout, &actual.stderr) == (&expected.stdout, &expected.stderr), "{actual}\n{expected}");
    }
}

#[test]
fn endings_have_no_case() {
    let lab = lab_with_recording();
    for name in ["f.svg", "f.html", "f.json.gz", "f.folded", "callgrind.out.12"] {
        let [lower, upper] = [name, &name.to_uppercase()].map(|name| {
            lab.wallprof(&["export", "-o", name]).succeeds();
            std::fs::read(lab.path(name)).unwrap()
        });
        assert!(lower == upper, "{name}");
    }
    require!(lab, Need::Tool("dot"));
    lab.wallprof(&["export", "-o", "G.DOT.SVG"]).succeeds();
    assert!(lab.read("G.DOT.SVG").contains("graphviz"));
}

#[test]
fn a_filter_that_matches_nothing_is_named() {
    let lab = lab_with_recording();
    let names = format!("{}, nobody", lab.info()["processes"][0]["name"].as_str().unwrap());
    let note = "--comm `nobody` matches no";
    lab.wallprof(&["report", "--comm", &names]).succeeds().prints(note);
    lab.wallprof(&["report", "--json", "--comm", &names]).succeeds().prints(note);
    lab.wallprof(&["export", "-f", "folded", "--comm", &names]).succeeds().says(note);
    lab.wallprof(&["trace", "-i", "wallprof.data", "--comm", &names]).succeeds().says(note);
    lab.wallprof(&["report", "--comm", "nobody"]).exits(1).says(note);
    lab.wallprof(&["report", "--comm", " ,"]).exits(1).says("matches no");
    lab.wallprof(&["script", "--pid", "17865 7", "--tid", "17865,8"]).succeeds().says("--pid 7 ").says("--tid 8 ");
    lab.wallprof(&["script", "--ignore", "nothing_here"]).succeeds().says("`nothing_here` matches no function");
    let quiet = lab.wallprof(&["script", "--focus", "syscall read", "--ignore", "unsampled"]).succeeds();
    assert!(!quiet.stderr.contains("matches no"), "{quiet}");
}

#[test]
fn a_wrong_value_gets_our_own_advice() {
    let lab = Lab::new();
    for (line, advice) in [
        ("record|-d|soon", "such as 500ms"),
        ("record|-d|-5", "such as 500ms"),
        ("record|-d|0", "above 0"),
        ("record|-d|1h30", "each part"),
        ("record|-d|1e99", "shorter"),
        ("daemon|--keep|1M", "minutes or months"),
        ("top|--every|99ms", "from 100ms"),
        ("top|--every|61m", "from 100ms"),
        ("record|-p|", "no such process is running"),
        ("record|-p|firefox", "pidof"),
        ("record|-F|fast", "from 1 to 100000"),
        ("record|--buffer-size|1,5M", "such as 4096"),
        ("record|--buffer-size|184467440737095516159", "fewer digits"),
        ("record|--heap=1025M", "at most 1G"),
        ("record|--heap=1.1GB", "at most 1G"),
        ("record|--heap|512K|--|true", "--heap=512K"),
        ("trace|-s|4.1kB", "0 to 4096"),
        ("report|-n|-1", "0 or more"),
        ("report|--focus|*alloc*", "regular expression"),
        ("view|--port|70000", "to 65535"),
    ] {
        assert_ne!(lab.wallprof(&words(line)).says(advice).status, 0, "{line}");
    }
}

/// This reaches options that are added later too.
#[test]
fn no_option_answers_in_rust_s_words() {
    let lab = Lab::new();
    for command in wallprof::definition().get_subcommands() {
        for option in command.get_arguments().filter(|option| option.get_action().takes_values()) {
            let short = option.get_short().map(|short| format!("-{short}=?"));
            let Some(flag) = option.get_long().map(|long| format!("--{long}=?")).or(short) else { continue };
            // An option that takes any text gets as far as the help, so that nothing runs.
            let message = lab.wallprof(&[command.get_name(), &flag, "--help"]).stderr;
            assert!(!message.contains("invalid digit") && !message.contains("invalid float"), "{message}");
        }
    }
}

fn times_and_sizes_steer_a_recording(lab: &Lab) {
    let options = "record|--source|PERF|-d|300ms|--buffer-size|0.5M|-e|Page-Faults,|--|sleep|100";
    lab.wallprof(&words(options)).exits(143);
    let duration = lab.info()["duration"].as_u64().unwrap();
    assert!((300_000_000..50_000_000_000).contains(&duration), "{duration}");
    lab.wallprof(&["report", "-m", "page-faults"]).succeeds();
    lab.record(&["-d", "1m", "--syscalls", "-s", "4K", "--", "sleep", "0.1"]).succeeds();
}

fn pids_come_as_pidof_prints_them(lab: &Lab) {
    let sleepers = [(); 2].map(|()| lab.start(&["sleep", "100"]));
    let [first, second] = sleepers.each_ref().map(|sleeper| sleeper.pid());
    for separator in [" ", ", ", "\n", "|"] {
        lab.record(&words(&format!("-p|{first}{separator}{second}|-d|0.1"))).succeeds();
        let info = lab.info();
        let mut pids = Vec::from_iter(info["processes"].as_array().unwrap().iter().map(|one| one["pid"].as_u64()));
        pids.sort();
        assert_eq!(pids, [first.min(second), first.max(second)].map(|pid| Some(pid.into())));
    }
}

fn a_mark_beats_a_time(lab: &Lab) {
    lab.record(&["--socket", "s", "--", "./wallprof", "ctl", "--socket", "s", "mark", "1m30s"]).succeeds();
    for span in ["1m30s", "1m30s.."] {
        lab.wallprof(&["script", "--time", span]).succeeds().prints("\"mark\"");
    }
    lab.wallprof(&["script", "--time", "1m31s.."]).exits(1).says("after the recording ends");
}
