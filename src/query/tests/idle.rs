use crate::profile::{ThreadId, WaitReason};
use crate::query::fixture::Fixture;
use crate::query::{Filter, Query, Split};

const MS: u64 = 1_000_000;

fn wait_often(fixture: &mut Fixture, thread: ThreadId, path: &str, reason: WaitReason, times: u64) {
    for _ in 0..times {
        let start = fixture.rows.waits.len() as u64 * 2 * MS;
        fixture.wait(start, thread, path, MS, 0).reason = reason;
    }
}

fn work(fixture: &mut Fixture, thread: ThreadId, path: &str, samples: u64) {
    (0..samples).for_each(|_| fixture.sample(5000 * MS, thread, path, MS));
}

/// The innermost function of each wait that `--no-idle` leaves.
fn delays(fixture: &Fixture) -> Vec<String> {
    let lines = fixture.folded_with("wait", Filter { no_idle: true, ..Filter::default() }, Split::None);
    lines.iter().map(|line| line.rsplit([';', ' ']).nth(1).unwrap().into()).collect()
}

#[test]
fn the_wait_that_leaves_the_work_first_is_idle_however_deep_it_is() {
    let mut fixture = Fixture::new();
    let app = fixture.process("app", None);
    wait_often(&mut fixture, app, "main next buffer decrypt request", WaitReason::Socket, 5);
    wait_often(&mut fixture, app, "main handle reply", WaitReason::Socket, 5);
    work(&mut fixture, app, "main handle render", 20);
    assert_eq!(delays(&fixture), ["reply"]);
}

#[test]
fn a_thread_that_is_stuck_is_judged_by_its_pool() {
    let mut fixture = Fixture::new();
    let (busy, stuck) = (fixture.process("app", None), fixture.process("app", None));
    wait_often(&mut fixture, busy, "main request", WaitReason::Poll, 5);
    wait_often(&mut fixture, busy, "main handle reply", WaitReason::Poll, 1);
    let wait = fixture.wait(0, stuck, "main handle reply", 10_000 * MS, 0);
    (wait.reason, wait.switches) = (WaitReason::Poll, 0);
    assert_eq!(delays(&fixture), ["reply"]);
}

#[test]
fn a_server_that_always_has_work_is_never_idle() {
    let mut fixture = Fixture::new();
    let app = fixture.process("app", None);
    wait_often(&mut fixture, app, "main handle reply", WaitReason::Socket, 50);
    work(&mut fixture, app, "main handle render", 20);
    work(&mut fixture, app, "main parse", 10);
    assert_eq!(delays(&fixture), ["reply"]);
}

#[test]
fn locks_and_the_disk_are_never_idle_and_a_timer_loop_is() {
    let mut fixture = Fixture::new();
    let app = fixture.process("app", None);
    for (path, reason) in [
        ("first pthread_mutex_lock", WaitReason::Lock),
        ("second LockAcquire poll", WaitReason::Poll),
        ("third read", WaitReason::Disk),
        ("fourth usleep", WaitReason::Timer),
    ] {
        let thread = fixture.thread(app, "app");
        wait_often(&mut fixture, thread, path, reason, 50);
    }
    assert_eq!(delays(&fixture), ["pthread_mutex_lock", "poll", "read"]);
}

#[test]
fn a_thread_that_is_seldom_needed_is_idle_and_one_long_sleep_is_not() {
    let mut fixture = Fixture::new();
    let (app, sleeper) = (fixture.process("app", None), fixture.process("sleeper", None));
    let helper = fixture.thread(app, "helper");
    fixture.wait(0, helper, "purge pthread_cond_wait", 9000 * MS, 0).reason = WaitReason::Lock;
    fixture.wait(0, sleeper, "main nanosleep", 9000 * MS, 0).reason = WaitReason::Timer;
    assert_eq!(delays(&fixture), ["nanosleep"]);
}

#[test]
fn a_truncated_stack_follows_the_whole_one() {
    let mut fixture = Fixture::new();
    let app = fixture.process("app", None);
    wait_often(&mut fixture, app, "main run dispatch poll", WaitReason::Poll, 50);
    wait_often(&mut fixture, app, "[truncated] poll", WaitReason::Poll, 5);
    assert!(delays(&fixture).is_empty());
}

#[test]
fn waits_without_stacks_cannot_be_filtered() {
    let mut fixture = Fixture::new();
    let app = fixture.process("app", None);
    wait_often(&mut fixture, app, "", WaitReason::Unknown, 5);
    let error = Query::new(&fixture.profile(), Filter { no_idle: true, ..Filter::default() }).err().unwrap();
    assert!(error.to_string().contains("needs the stacks of waits"), "{error}");
}
