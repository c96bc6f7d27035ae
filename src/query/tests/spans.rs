use super::*;

/// `serve` calls `walk`, which calls itself.
fn nested() -> Fixture {
    let (mut fixture, thread) = app();
    fixture.span(120, thread, "main serve walk walk", 30);
    fixture.span(110, thread, "main serve walk", 60);
    fixture.span(100, thread, "main serve", 100);
    fixture.span(300, thread, "main serve", 10);
    fixture
}

#[test]
fn nested_spans_count_each_moment_once() {
    let expected = ["app;main;serve 50", "app;main;serve;walk 30", "app;main;serve;walk;walk 30"];
    assert_eq!(nested().folded("span-time"), expected);
    let clipped = ["app;main;serve 10", "app;main;serve;walk 20", "app;main;serve;walk;walk 10"];
    assert_eq!(nested().folded_during("span-time", "140ns..180ns"), clipped);

    let profile = nested().profile();
    let query = Query::new(&profile, Filter::default()).unwrap();
    let table = Table::new(&query, &Measure::SpanTime, GroupBy::Span).unwrap();
    let rows = table.rows.iter().map(|row| {
        let figures = row.span.unwrap();
        (&*row.name, row.own.weight, row.total.weight, figures.calls, figures.p50, figures.max)
    });
    assert_eq!(
        Vec::from_iter(rows),
        [("walk", 60, 60, 2, Some(30), Some(60)), ("serve", 50, 110, 2, Some(10), Some(100))]
    );
}

/// Two workers each serve a slow request that waits for `janitor`, and one also serves a quick one. Later the janitor
/// hands `first` more work.
fn server() -> Fixture {
    let (mut fixture, first) = app();
    let (second, janitor) = (fixture.thread(first, "second"), fixture.thread(first, "janitor"));
    fixture.run.duration = 2000;
    let (unlock, post) = (fixture.stack("compact unlock"), fixture.stack("post"));
    let lock = fixture.text("store_lock");
    let mut blocks = |thread, start, blocked, runqueue| {
        let wait = fixture.wait(start, thread, "serve lookup", blocked, runqueue);
        (wait.reason, wait.object, wait.waker) = (WaitReason::Lock, lock, Waker::Thread(janitor, unlock));
    };
    blocks(first, 120, 480, 10);
    blocks(second, 310, 290, 0);
    fixture.wait(700, first, "idle", 1200, 0).waker = Waker::Thread(janitor, post);
    fixture.wait(650, janitor, "nap", 1200, 0);
    for (thread, start, end) in [(first, 0, 120), (first, 610, 700), (second, 0, 310), (second, 600, 620)] {
        fixture.slice(start, thread, 0, end - start);
    }
    fixture.slice(0, janitor, 1, 650);
    fixture.sample(15, first, "serve parse", 20);
    fixture.sample(400, janitor, "compact", 650);
    fixture.sample(620, first, "serve render", 20);
    fixture.syscall(115, first, "serve lookup", 202, 500);
    fixture.syscall(695, first, "idle", 202, 1210);
    fixture.syscall(200, first, "", 0, 5000).calls = 7;
    fixture.span(10, first, "serve", 30);
    fixture.span(100, first, "serve", 550);
    fixture.span(300, second, "serve", 305);
    fixture
}

fn slower_than(nanoseconds: u64) -> Filter {
    Filter { slower_than: Some(nanoseconds), ..Filter::default() }
}

#[test]
fn the_tail_holds_what_happened_inside_slow_spans_on_their_threads() {
    let folded = |metric, limit| server().folded_with(metric, slower_than(limit), Split::None);
    assert_eq!(folded("wall", 305), ["app;[unsampled] 40", "app;serve;lookup 490", "app;serve;render 20"]);
    assert_eq!(folded("cpu", 0), ["app;[unsampled] 65", "app;serve;parse 20", "app;serve;render 20"]);
    assert_eq!(folded("syscalls", 100), ["app;serve;lookup;[syscall futex] 1"]);
    assert_eq!(folded("span-time", 100), ["app;serve 855"]);
    assert!(folded("wall", 550).is_empty());

    let profile = server().profile();
    let query = Query::new(&profile, slower_than(100)).unwrap();
    assert!(query.weights(&Measure::PeakBytes).is_err() && !query.measures().contains(&Measure::Calls));
    let slices = Event::timeline(&query).unwrap().filter_map(|event| match event.unwrap() {
        Event::Slice(slice) => Some((slice.start, slice.duration)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(slices), [(100, 20), (300, 10), (600, 5), (610, 40)]);
}

#[test]
fn each_slow_span_has_a_critical_path_of_its_own() {
    let folded = |filter| server().folded_with("critical-path", filter, Split::None);
    let rest = ["app;serve;lookup;[run queue] 10", "app;serve;render 20"];
    let longest = Filter { slowest_spans: Some(1), ..Filter::default() };
    assert_eq!(folded(longest), [&["app;[unsampled] 20", "app;compact 500"], &rest[..]].concat());
    assert_eq!(folded(slower_than(100)), [&["app;[unsampled] 25", "app;compact 800"], &rest[..]].concat());
}

#[test]
fn the_path_of_a_thread_ends_on_it_where_the_window_does() {
    let filter = Filter { tids: vec![100], time: Some("100ns..650ns".parse().unwrap()), ..Filter::default() };
    let expected = ["app;[unsampled] 20", "app;compact 500", "app;serve;lookup;[run queue] 10", "app;serve;render 20"];
    assert_eq!(server().folded_with("critical-path", filter, Split::None), expected);
}

#[test]
fn the_slowest_events_are_split_and_totals_are_not_among_them() {
    let profile = server().profile();
    let query = Query::new(&profile, Filter::default()).unwrap();
    let spans = Slowest::new(&query, &Measure::SpanTime, 9).unwrap();
    let times = |cpu, runqueue, wait| Some(Times { cpu, runqueue, wait });
    let rows = spans.events.iter().map(|event| (event.duration, event.times, event.culprit.unwrap().state.name()));
    let expected = [(550, times(60, 10, 480), "lock"), (305, times(15, 0, 290), "lock"), (30, times(30, 0, 0), "cpu")];
    assert_eq!(Vec::from_iter(rows), expected);

    let calls = Slowest::new(&query, &Measure::SyscallTime, 1).unwrap();
    assert_eq!((calls.events.len(), calls.events[0].duration, calls.candidates, calls.in_totals), (1, 1210, 2, 7));
}

#[test]
fn nested_spans_each_get_their_whole_time_and_a_split_wait_is_one() {
    let (mut fixture, thread) = (nested(), ThreadId(0));
    fixture.wait(140, thread, "nap", 20, 0);
    fixture.wait(160, thread, "nap", 25, 1).switches = 0;
    let profile = fixture.profile();
    let query = Query::new(&profile, Filter::default()).unwrap();
    let waited = |measure| {
        let events = Slowest::new(&query, &measure, 9).unwrap().events;
        Vec::from_iter(events.iter().map(|event| (event.duration, event.times.unwrap().wait)))
    };
    assert_eq!(waited(Measure::SpanTime), [(100, 45), (60, 30), (30, 10), (10, 0)]);
    assert_eq!(waited(Measure::Wait), [(46, 45)]);
}

#[test]
fn other_measures_are_split_among_spans() {
    let mut fixture = nested();
    fixture.wait(140, ThreadId(0), "nap", 100, 0);
    let profile = fixture.profile();
    let table = Table::new(&Query::new(&profile, Filter::default()).unwrap(), &Measure::Wait, GroupBy::Span).unwrap();
    let rows = table.rows.iter().map(|row| (&*row.name, row.own.weight, row.total.weight));
    assert_eq!(Vec::from_iter(rows), [("[outside spans]", 40, 40), ("serve", 30, 60), ("walk", 30, 30)]);
}

#[test]
fn cpu_time_that_is_spread_over_leaves_goes_to_their_caller() {
    let (mut fixture, thread) = app();
    fixture.slice(0, thread, 0, 700);
    let paths = ["sort@1 a", "sort@1 b", "sort@2 c", "sort@2 d", "sort@2 e", "log", "log"];
    for (time, path) in (0..).zip(paths) {
        fixture.sample(time * 100, thread, &format!("serve {path}"), 100);
    }
    fixture.span(0, thread, "serve", 700);
    let profile = fixture.profile();
    let query = Query::new(&profile, Filter::default()).unwrap();
    let culprit = Slowest::new(&query, &Measure::SpanTime, 1).unwrap().events[0].culprit.unwrap();
    let names = Vec::from_iter(query.functions_of(culprit.stack).map(|id| &*query.functions[id].name));
    assert_eq!((names, culprit.time), (vec!["sort", "serve"], Some(500)));
}
