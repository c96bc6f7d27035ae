use super::*;

const MS: u64 = 1_000_000;

/// `app` sleeps in `nap`, and then waits in `join` for a worker. Other programs hold each of them up for `delay`.
fn run(sleep: u64, delay: u64) -> Fixture {
    let (mut fixture, app) = app();
    let worker = fixture.thread(app, "worker");
    fixture.wait(0, app, "main nap", sleep, 0).reason = WaitReason::Timer;
    fixture.wait(sleep, app, "main join", 50 * MS + delay, delay).reason = WaitReason::Lock;
    fixture.wait(sleep, worker, "work", 0, delay).reason = WaitReason::Preempted;
    fixture.slice(sleep + delay, worker, 0, 50 * MS);
    fixture.syscall(0, app, "main nap", syscall_id("clock_nanosleep"), sleep);
    fixture.syscall(sleep, app, "main join", syscall_id("futex"), 50 * MS + 2 * delay);
    fixture
}

/// The threads take turns on one CPU, which nothing else uses.
fn crowd(threads: u64) -> Fixture {
    let (mut fixture, app) = app();
    let all = Vec::from_iter((0..threads).map(|_| fixture.thread(app, "worker")));
    for (turn, &thread) in (0..1000).zip(all.iter().cycle()) {
        fixture.slice(turn * 3 * MS, thread, 0, 3 * MS);
        fixture.wait((turn + 1) * 3 * MS, thread, "work", 0, (threads - 1) * 3 * MS).reason = WaitReason::Preempted;
    }
    fixture
}

fn regressions(before: Fixture, after: Fixture, measure: &Measure) -> Vec<String> {
    let profiles = [before.profile(), after.profile()];
    let queries = profiles.each_ref().map(|profile| Query::new(profile, Filter::default()).unwrap());
    let weights = queries.each_ref().map(|query| query.weights(measure).unwrap());
    let diff = Diff::new([(&queries[0], &weights[0]), (&queries[1], &weights[1])], None).unwrap();
    let grown = diff.rows.iter().filter(|row| row.own.is_regression() || row.total.is_regression());
    let names = Vec::from_iter(grown.map(|row| row.name.clone()));
    assert_eq!(diff.exceeds(0.0), !names.is_empty());
    names
}

#[test]
fn a_busy_machine_is_no_regression_and_hides_no_longer_sleep() {
    for measure in [Measure::Wall, Measure::Wait, Measure::Runqueue, Measure::SyscallTime] {
        assert!(regressions(run(100 * MS, 0), run(100 * MS, 400 * MS), &measure).is_empty(), "{measure:?}");
        if measure != Measure::Runqueue {
            assert_eq!(regressions(run(100 * MS, 0), run(200 * MS, 400 * MS), &measure)[0], "nap", "{measure:?}");
        }
    }
}

#[test]
fn threads_that_crowd_one_another_are_a_regression() {
    assert_eq!(regressions(crowd(2), crowd(4), &Measure::Runqueue), ["work"]);
}

fn syscall_id(name: &str) -> u32 {
    crate::syscalls::numbers().find(|&id| crate::syscalls::name(id) == name).unwrap()
}
