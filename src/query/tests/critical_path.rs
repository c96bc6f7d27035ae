use super::*;

/// `app` starts `tool`, which sleeps, works and wakes it. A pool thread idles throughout.
fn chain() -> Fixture {
    let (mut fixture, app) = app();
    let (pool, tool) = (fixture.thread(app, "pool"), fixture.process("tool", Some(app)));
    (fixture.run.duration, fixture.run.command) = (1000, vec!["app".into()]);
    for (thread, start, end) in [(app, 0, 1000), (pool, 0, 990), (tool, 100, 900)] {
        let thread = &mut fixture.catalog.threads[thread.index()];
        (thread.start, thread.end) = (start, Some(end));
    }
    fixture.catalog.threads[tool.index()].creator_tid = Some(fixture.catalog[app].tid);
    fixture.wait(0, pool, "idle", 990, 0);
    fixture.slice(0, app, 0, 200);
    fixture.sample(50, app, "main before", 60);
    fixture.sample(150, app, "main beside", 60);
    fixture.wait(200, app, "main join", 700, 30).waker = Waker::Thread(tool, StackId::EMPTY);
    fixture.slice(930, app, 0, 70);
    let nap = fixture.wait(100, tool, "nap", 500, 0);
    (nap.reason, nap.waker) = (WaitReason::Timer, Waker::Timer);
    fixture.slice(600, tool, 1, 300);
    fixture.sample(700, tool, "work", 400);
    fixture
}

#[test]
fn the_path_follows_wakers_and_creators() {
    let expected = [
        "app;[unsampled] 110",
        "app;main;before 60",
        "app;main;join;[run queue] 30",
        "tool;nap;[wait timer] 500",
        "tool;work 300",
    ];
    assert_eq!(chain().folded("critical-path"), expected);
}

#[test]
fn filters_clip_the_path_and_choose_its_end() {
    assert_eq!(
        chain().folded_during("critical-path", "550ns..650ns"),
        ["tool;[unsampled] 50", "tool;nap;[wait timer] 50"]
    );
    let pool = Filter { comms: vec!["pool".into()], ..Filter::default() };
    assert_eq!(chain().folded_with("critical-path", pool, Split::None), ["app;idle;[wait blocked] 990"]);
}

#[test]
fn the_parts_sum_to_the_wall_time_even_if_the_rows_contradict_each_other() {
    let mut state = 1u64;
    let mut roll = |sides: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % sides
    };
    for _ in 0..50 {
        let mut fixture = chain();
        for _ in 0..40 {
            let [thread, waker] = [roll(3), roll(3)].map(|id| ThreadId(id as u32));
            fixture.wait(roll(1000), thread, "any", roll(300), roll(20)).waker = Waker::Thread(waker, StackId::EMPTY);
            fixture.slice(roll(1000), thread, 0, roll(100));
            fixture.sample(roll(1000), thread, "some", roll(100));
        }
        let profile = fixture.profile();
        let query = Query::new(&profile, Filter::default()).unwrap();
        assert_eq!(query.weights(&Measure::CriticalPath).unwrap().total.weight, 1000);
    }
}
