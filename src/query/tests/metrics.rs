//! What each metric and filter means.

use super::*;

#[test]
fn cpu_time_that_no_sample_explains_is_its_own_row() {
    let (mut fixture, app) = app();
    fixture.slice(0, app, 0, 1000);
    fixture.sample(10, app, "main work", 300);
    assert_eq!(fixture.folded("cpu"), ["app;[unsampled] 700", "app;main;work 300"]);
}

#[test]
fn samples_shrink_to_the_true_cpu_time_and_stay_as_they_are_without_it() {
    let (mut fixture, app) = app();
    let untimed = fixture.process("untimed", None);
    fixture.slice(0, app, 0, 100);
    for path in ["a", "b", "c"] {
        fixture.sample(10, app, path, 50);
    }
    fixture.sample(10, untimed, "d", 77);
    assert_eq!(fixture.folded("cpu"), ["app;a 33", "app;b 33", "app;c 34", "untimed;d 77"]);
}

#[test]
fn unsampled_kernel_time_starts_after_a_period_per_cpu_and_is_capped_by_rusage() {
    let (mut fixture, app) = app();
    let other = fixture.process("other", None);
    (fixture.run.recorded.kernel, fixture.run.cpu_period) = (false, 100);
    fixture.slice(0, app, 0, 500);
    fixture.slice(500, app, 1, 500);
    fixture.sample(10, app, "main", 200);
    fixture.slice(0, other, 2, 300);
    let kernel = |fixture: &Fixture, filter| {
        let lines = fixture.folded_with("cpu", filter, Split::None);
        lines.into_iter().filter(|line| line.contains("kernel")).collect::<Vec<_>>()
    };
    assert_eq!(kernel(&fixture, Filter::default()), [""; 0], "without rusage there is no evidence");

    fixture.run.usage = Some(Usage { system_ns: 5000, ..Usage::default() });
    assert_eq!(
        kernel(&fixture, Filter::default()),
        ["app;[kernel, not sampled] 600", "other;[kernel, not sampled] 200"]
    );

    fixture.run.usage = Some(Usage { system_ns: 400, ..Usage::default() });
    assert_eq!(
        kernel(&fixture, Filter::default()),
        ["app;[kernel, not sampled] 300", "other;[kernel, not sampled] 100"]
    );
    let only_other = Filter { comms: vec!["other".into()], ..Filter::default() };
    assert_eq!(kernel(&fixture, only_other), ["other;[kernel, not sampled] 100"]);
    assert!(fixture.folded("cpu").contains(&"app;[unsampled] 500".into()));
}

#[test]
fn wall_is_cpu_and_wait_and_runqueue_and_time_clips_each() {
    let (mut fixture, app) = app();
    fixture.slice(0, app, 0, 100);
    fixture.sample(50, app, "main", 100);
    fixture.wait(100, app, "main read", 700, 200);
    assert_eq!(fixture.folded("wall"), ["app;main 100", "app;main;read 900"]);
    assert_eq!(fixture.folded("switches"), ["app;main;read 1"]);
    assert_eq!(fixture.folded_during("wall", "60ns..850ns"), ["app;[unsampled] 40", "app;main;read 750"]);
    assert_eq!(fixture.folded_during("wait", "300ns.."), ["app;main;read 500"]);
    assert_eq!(fixture.folded_during("runqueue", "..850ns"), ["app;main;read 50"]);
    assert_eq!(fixture.folded_during("switches", "300ns.."), [""; 0]);
}

#[test]
fn wakers_follow_the_wait() {
    let (mut fixture, app) = app();
    let server = fixture.process("server -v", None);
    let reply = fixture.stack("serve reply k:wake");
    for (blocked, waker) in
        [(1, Waker::Thread(server, reply)), (2, Waker::Timer), (4, Waker::Outside), (8, Waker::Unknown)]
    {
        fixture.wait(blocked, app, "main", blocked, 0).waker = waker;
    }
    assert_eq!(
        fixture.folded_with("wait", Filter::default(), Split::Waker),
        [
            "app;main 8",
            "app;main;[woken by];[interrupt] 2",
            "app;main;[woken by];[outside] 4",
            "app;main;[woken by];server -v;serve;reply;wake_[k] 1",
        ]
    );
}

#[test]
fn a_system_call_is_the_last_frame_and_counts_where_it_ends() {
    let (mut fixture, app) = app();
    fixture.syscall(0, app, "main", 0, 100).errors = 1;
    fixture.syscall(200, app, "main", 1, 5000).calls = 40;
    assert_eq!(fixture.folded("syscalls"), ["app;main;[syscall read] 1", "app;main;[syscall write] 40"]);
    assert_eq!(fixture.folded("syscall-errors"), ["app;main;[syscall read] 1"]);
    assert_eq!(fixture.folded_during("syscalls", "..50ns"), [""; 0]);
    assert_eq!(
        fixture.folded_during("syscall-time", "70ns..300ns"),
        ["app;main;[syscall read] 30", "app;main;[syscall write] 5000"]
    );
    let filter = Filter { focus: regex("syscall read"), ..Filter::default() };
    assert_eq!(fixture.folded_with("syscalls", filter, Split::None), ["app;main;[syscall read] 1"]);
}

#[test]
fn each_process_has_its_own_heap_peak() {
    let (mut fixture, app) = app();
    let child = fixture.process("child", Some(app));
    for (time, path, change) in [(1, "a", 100), (2, "b", 50), (3, "a", -100), (4, "c", 70), (5, "b", -50), (6, "z", 0)]
    {
        fixture.heap(time, app, path, change);
    }
    fixture.heap(9, child, "d", 5);
    assert_eq!(fixture.folded("peak-bytes"), ["app;a 100", "app;b 50", "child;d 5"]);
    assert_eq!(fixture.folded("leaked-bytes"), ["app;c 70", "child;d 5"]);
    assert_eq!(fixture.folded("alloc-bytes"), ["app;a 100", "app;b 50", "app;c 70", "child;d 5"]);
    assert!(fixture.folded("alloc-count").contains(&"app;z 1".into()));
    assert_eq!(fixture.folded_during("peak-bytes", "4ns..9ns"), ["app;b 50", "app;c 70"]);
}

#[test]
fn stack_filters_see_inlined_and_kernel_frames() {
    let (mut fixture, app) = app();
    fixture.sample(0, app, "main/parse read k:sys_read k:copy", 1);
    fixture.sample(0, app, "main/parse read", 2);
    fixture.sample(0, app, "main emit", 4);
    let folded = |filter| fixture.folded_with("cpu", filter, Split::None);
    let no_kernel = Filter { no_kernel: true, ..Filter::default() };
    assert_eq!(folded(no_kernel.clone()), ["app;main;emit 4", "app;main;parse;read 3"]);
    assert_eq!(folded(Filter { focus: regex("^copy$"), ..no_kernel }), ["app;main;parse;read 1"]);
    let both = Filter { focus: regex("parse"), ignore: regex("sys_"), ..Filter::default() };
    assert_eq!(folded(both), ["app;main;parse;read 2"]);
}

#[test]
fn tasks_are_picked_by_id_or_name() {
    let (mut fixture, app) = app();
    let worker = fixture.thread(app, "worker");
    let other = fixture.process("other", Some(app));
    for (thread, weight) in [(app, 1), (worker, 2), (other, 4)] {
        fixture.sample(0, thread, "f", weight);
    }
    let folded = |filter| fixture.folded_with("cpu", filter, Split::None);
    assert_eq!(folded(Filter { pids: vec![100], ..Filter::default() }), ["app;f 3"]);
    assert_eq!(folded(Filter { tids: vec![101, 102], ..Filter::default() }), ["app;f 2", "other;f 4"]);
    assert_eq!(folded(Filter { comms: vec!["worker".into()], ..Filter::default() }), ["app;f 2"]);
    let error = Query::new(&fixture.profile(), Filter { pids: vec![7], ..Filter::default() }).err().unwrap();
    assert!(error.to_string().contains("holds app, other"), "{error}");
}

#[test]
fn marks_name_times() {
    let (mut fixture, app) = app();
    fixture.slice(0, app, 0, 3_000_000_000);
    for (time, name) in [(1_000, "load"), (1_500, "run"), (9_000, "load")] {
        let name = fixture.text(name);
        fixture.rows.marks.push(Mark { time, name });
    }
    for (span, expected) in
        [("load", 500), ("run..load", 7_500), ("..run", 1_500), ("load..2us", 1_000), ("2.5..", 500_000_000)]
    {
        assert_eq!(fixture.folded_during("cpu", span), [format!("app;[unsampled] {expected}")], "{span}");
    }
    for (span, advice) in [("lod", "load, run"), ("2..1", "before its end"), ("11..", "after the recording ends")] {
        let filter = Filter { time: Some(span.parse().unwrap()), ..Filter::default() };
        let error = Query::new(&fixture.profile(), filter).err().unwrap();
        assert!(error.to_string().contains(advice), "{error}");
    }
    assert!("5".parse::<TimeSpan>().is_err());
}

#[test]
fn a_missing_metric_says_how_to_get_it() {
    let (mut fixture, app) = app();
    fixture.run.recorded = Recorded { metrics: vec!["cycles".into(), "alloc-bytes".into()], ..Recorded::default() };
    fixture.catalog.metrics[0] = Metric { name: "alloc-bytes".into(), unit: Unit::Bytes };
    fixture.sample(0, app, "f", 9);
    let profile = fixture.profile();
    let find = |name| Measure::find(&profile.catalog, name);
    assert_eq!(find(None).unwrap().name(), "cycles");
    assert_eq!(fixture.folded("alloc-bytes"), ["app;f 9"], "an imported metric may have a built-in name");
    for (name, advice) in
        [("syscalls", "--syscalls"), ("peak-bytes", "--heap"), ("cycels", "`cycles`"), ("r01", "-e r01")]
    {
        let error = find(Some(name)).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn a_measure_of_intervals_takes_its_own_kind_clipped_to_the_window() {
    use crate::query::measure::{Source, source_entries};
    let (mut fixture, thread) = app();
    let stack = fixture.stack("main lock");
    let lock = IntervalKind::LockWait;
    for (kind, start, duration) in [(lock, 50, 70), (lock, 130, 5), (lock, 190, 50), (IntervalKind::Span, 100, 80)] {
        fixture.rows.intervals.push(Interval { kind, thread, start, duration, stack, ..Interval::default() });
    }
    let profile = fixture.profile();
    let filter = Filter { time: Some("100ns..200ns".parse().unwrap()), ..Filter::default() };
    let query = Query::new(&profile, filter).unwrap();
    let weights = |source| {
        let entries = source_entries(&query, source, "", Split::None).unwrap();
        Vec::from_iter(entries.iter().map(|entry| entry.amount.weight))
    };
    assert_eq!(weights(Source::IntervalRows(lock, "--locks", |sums| sums.time)), [20 + 5 + 10]);
    assert_eq!(weights(Source::IntervalRows(lock, "--locks", |sums| sums.count)), [2]);
    let starts = Event::timeline(&query).unwrap().map(|event| event.unwrap().time());
    assert_eq!(Vec::from_iter(starts), [50, 100, 130, 190]);
}
