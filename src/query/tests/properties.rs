//! The streaming algorithms, against plain ones on random recordings.

use super::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PATHS: [&str; 5] = ["main", "main a", "main a a/b", "main b k:read", ""];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_table_sums_to_the_slices(
        slices in vec((0..2usize, 0..3u32, 1..1000u64), 0..20),
        samples in vec((0..2usize, 0..PATHS.len(), 1..500u64), 0..40),
    ) {
        let (mut fixture, app) = app();
        let threads = [app, fixture.process("child", Some(app))];
        (fixture.run.recorded.kernel, fixture.run.cpu_period) = (false, 100);
        fixture.run.usage = Some(Usage { system_ns: 700, ..Usage::default() });
        for (thread, cpu, duration) in slices.into_iter().chain([(0, 0, 1), (1, 0, 1)]) {
            fixture.slice(0, threads[thread], cpu, duration);
        }
        for (thread, path, weight) in samples {
            fixture.sample(0, threads[thread], PATHS[path], weight);
        }
        fixture.span(10, app, "main a", 50);
        fixture.span(5, app, "main", 300);
        let timed: u64 = fixture.rows.slices.iter().map(|slice| slice.duration).sum();
        let profile = fixture.profile();
        let query = Query::new(&profile, Filter::default()).unwrap();
        for by in GroupBy::ALL.into_iter().filter(|&by| !matches!(by, GroupBy::Syscall | GroupBy::Reason | GroupBy::Lock | GroupBy::File)) {
            let mut table = Table::new(&query, &Measure::Cpu, by).unwrap();
            prop_assert!(table.rows.iter().all(|row| row.own.weight <= row.total.weight && row.total.weight <= timed));
            table.arrange(Order::Total, Limits { rows: 2, min_percent: 10.0 });
            prop_assert_eq!(table.rows.iter().map(|row| row.own.weight).sum::<u64>() + table.hidden.weight, timed);
        }
    }

    #[test]
    fn the_peak_is_a_copy_of_the_heap_at_its_largest(changes in vec((0..3usize, -50..50i64), 1..60)) {
        let (mut fixture, app) = app();
        let (mut live, mut peak) = ([0; 3], [0; 3]);
        for (time, (site, change)) in changes.into_iter().enumerate() {
            let change = change.max(-live[site]);
            fixture.heap(time as u64, app, &format!("f{site}"), change);
            live[site] += change;
            if live.iter().sum::<i64>() > peak.iter().sum() {
                peak = live;
            }
        }
        let expected = (0..3).filter(|&site| peak[site] > 0).map(|site| format!("app;f{site} {}", peak[site]));
        prop_assert_eq!(fixture.folded("peak-bytes"), expected.collect::<Vec<_>>());
    }

    #[test]
    fn the_timeline_has_every_row_once_and_in_order(batches in vec(vec((0..100u64, 0..400u64), 0..8), 1..16)) {
        let (fixture, thread) = app();
        let mut expected = Vec::new();
        let batches: Vec<Rows> = (0..).zip(batches).map(|(batch, times)| {
            let mut rows = Rows::default();
            for (offset, blocked) in times {
                let time = batch * 50 + offset;
                let start = time.saturating_sub(blocked);
                rows.samples.push(Sample { time, thread, ..Sample::default() });
                rows.waits.push(Wait { start, thread, blocked, ..Wait::default() });
                expected.extend([time, start]);
            }
            rows
        }).collect();
        expected.sort_unstable();
        let profile = Profile::from_bytes(fixture.bytes_of_batches(&batches)).unwrap();
        let query = Query::new(&profile, Filter::default()).unwrap();
        let times: Vec<u64> = Event::timeline(&query).unwrap().map(|event| event.unwrap().time()).collect();
        prop_assert_eq!(times, expected);
        let blocked: u64 = batches.iter().flat_map(|rows| &rows.waits).map(|wait| wait.blocked).sum();
        prop_assert_eq!(query.weights(&Measure::Wait).unwrap().total.weight, blocked);
    }
}
