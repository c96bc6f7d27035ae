use super::text::Style;
use super::*;
use crate::profile::*;
use crate::query::fixture::Fixture;
use crate::query::{CallTree, Event, Filter, GroupBy, Label, Limits, Measure, Quality, Query, Table};

/// Every view of a recording that people read, and then those that are JSON.
fn all_views(profile: &Profile) -> (Vec<String>, Vec<String>) {
    let query = Query::new(profile, Filter::default()).unwrap();
    let measures = Measure::available(query.catalog);
    let warnings = caveats::caveats(&query, &Quality::new(&query, &measures).unwrap());
    let written = |write: &dyn Fn(&mut Vec<u8>) -> std::io::Result<()>| {
        let mut out = Vec::new();
        write(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    };
    let style = Style::default();
    let info = info::Info::new(&query, measures.clone()).unwrap();
    let mut texts = vec![summary::render(&query, style).unwrap(), info.render(style)];
    let mut jsons = vec![written(&|out| info.write_json(out))];
    for measure in &measures {
        for table in GroupBy::ALL.into_iter().filter_map(|by| Table::new(&query, measure, by).ok()) {
            texts.push(table::render(&table, style));
            texts.push(table::render(&table, Style { width: Some(1), ..style }));
            jsons.push(written(&|out| json::write_table(&table, &warnings, out)));
        }
        let tree = CallTree::new(&query, &query.weights(measure).unwrap(), &Label::Command.all(query.catalog));
        texts.push(tree::render(&tree, tree::Direction::Callees, Limits::NONE, style));
        texts.push(written(&|out| flamegraph::write(&tree, "title", &warnings, out)));
        texts.push(written(&|out| crate::formats::folded::write(&tree, out)));
        jsons.push(written(&|out| json::write_tree(&tree, Limits::NONE, &warnings, out)));
    }
    for event in Event::timeline(&query).unwrap().map(Result::unwrap) {
        jsons.push(written(&|out| script::write(&query, &event, out)));
    }
    (texts, jsons)
}

fn summary_of(fixture: &Fixture) -> String {
    summary::render(&Query::new(&fixture.profile(), Filter::default()).unwrap(), Style::default()).unwrap()
}

/// Every kind of row, with `name` wherever a target or a file supplies text, and `size` for every number.
fn everything(name: &str, size: u64) -> Fixture {
    let mut fixture = Fixture::new();
    let thread = fixture.process(name, None);
    let waker = fixture.thread(thread, name);
    let (text, stack) = (fixture.text(name), fixture.stack(name));
    fixture.run = Run { command: vec![name.into()], source: name.into(), notes: vec![name.into()], ..fixture.run };
    fixture.catalog.metrics.push(Metric { name: name.into(), unit: Unit::Count });
    fixture.catalog.modules.last_mut().unwrap().path = name.into();
    for (time, path) in [(0, name), (1, "other"), (size, name)] {
        fixture.sample(time, thread, path, size);
        fixture.rows.samples.push(Sample { time, thread, stack, metric: MetricId(1), weight: size, cpu: 0 });
        fixture.slice(time, thread, 0, size);
        let wait = fixture.wait(time, thread, path, size, size);
        (wait.object, wait.waker) = (text, Waker::Thread(waker, stack));
        fixture.syscall(time, thread, path, size as u32, size);
        fixture.heap(time, thread, path, (size / 2) as i64);
        fixture.rows.calls.push(CallCount { time, thread, stack, calls: size });
        fixture.rows.marks.push(Mark { time, name: text });
        fixture.rows.losses.push(Loss { time, kind: LossKind::LostEvents, count: size, reason: text });
    }
    fixture
}

#[test]
fn names_stay_text_in_every_view() {
    let name = "a\x1b[2J\r\nb;\u{9b}\u{202e}\x7f<img>&]]>";
    let fixture = everything(name, 1000);
    let (texts, jsons) = all_views(&fixture.profile());
    for view in texts.iter().chain(&jsons) {
        assert!(!view.contains(['\x1b', '\r', '\u{9b}', '\u{202e}', '\x7f']) && !view.contains("\nb;"), "{view}");
        assert!(!(view.starts_with("<?xml") && view.contains("<img>")), "{view}");
    }
    let info: serde_json::Value = serde_json::from_str(&jsons[0]).unwrap();
    assert_eq!(info["processes"][0]["name"], name);
    assert!(fixture.folded("cpu").iter().all(|line| line.matches(';').count() == 1));
}

#[test]
fn no_number_in_a_file_overflows() {
    for size in [0, u64::MAX / 2 + 1, u64::MAX] {
        let (_, jsons) = all_views(&everything("app", size).profile());
        assert!(jsons.iter().all(|json| serde_json::from_str::<serde_json::Value>(json).is_ok()));
    }
}

#[test]
fn a_file_cut_anywhere_shows_that_it_is() {
    let bytes = everything("app", 1000).bytes();
    let cuts = (0..bytes.len()).step_by(23).filter_map(|len| Profile::from_bytes(bytes[..len].into()).ok());
    let summaries: Vec<String> = cuts.map(|profile| all_views(&profile).0.remove(0)).collect();
    assert!(summaries.len() > 10 && summaries.iter().all(|summary| summary.contains("the file is unfinished")));
}

#[test]
fn a_tree_is_indented_only_where_it_branches() {
    let mut fixture = Fixture::new();
    let app = fixture.process("app", None);
    for (path, weight) in [("main run a x", 60), ("main run b", 36), ("main run c", 1), ("main init", 3)] {
        fixture.sample(0, app, path, weight);
    }
    let profile = fixture.profile();
    let query = Query::new(&profile, Filter::default()).unwrap();
    let tree = CallTree::new(&query, &query.weights(&Measure::Cpu).unwrap(), &Label::Name.all(query.catalog));
    let text =
        tree::render(&tree, tree::Direction::Callees, Limits { min_percent: 5.0, ..Limits::NONE }, Style::default());
    let column = text.lines().nth(2).unwrap().find("callees").unwrap();
    let names: Vec<&str> = text.lines().skip(3).take(8).map(|line| &line[column..]).collect();
    assert_eq!(names, ["app", "  main", "  ├─ [1 more]", "  run", "  ├─ a", "  │  x", "  ├─ b", "  └─ [1 more]"]);
}

#[test]
fn the_summary_of_everything() {
    const MS: u64 = 1_000_000;
    let mut fixture = Fixture::new();
    let client = fixture.process("/usr/bin/client --fetch", None);
    let server = fixture.process("server", Some(client));
    let worker = fixture.thread(server, "worker");
    let command = fixture.catalog.processes[0].command.clone();
    fixture.run = Run { command, source: "eBPF".into(), duration: 100 * MS, exit: Some(Exit::Code(0)), ..fixture.run };
    fixture.slice(0, worker, 0, 100 * MS);
    for time in 0..100 {
        let path = ["work pack deflate", "work pack deflate", "work sum deflate", "work write k:copy"][time % 4];
        fixture.sample(time as u64 * MS, worker, if time == 0 { "[truncated] deflate" } else { path }, MS);
    }
    let (pipe, reply) = (fixture.text("pipe:[7]"), fixture.stack("work write k:wake"));
    let wait = fixture.wait(0, client, "main read k:schedule", 99 * MS, MS);
    (wait.reason, wait.object, wait.waker) = (WaitReason::PipeRead, pipe, Waker::Thread(worker, reply));
    fixture.wait(0, server, "main join", 100 * MS, 0).reason = WaitReason::Lock;
    fixture.syscall(0, client, "main read", 0, 99 * MS);
    fixture.syscall(0, worker, "work open", 257, MS).errors = 1;
    fixture.heap(0, worker, "work pack", 4000);
    fixture.heap(1, worker, "work pack", -3000);
    fixture.run.recorded.calls = false;
    let reason = fixture.text("the buffer was full; raise --buffer-size");
    fixture.rows.losses.push(Loss { time: 0, kind: LossKind::LostEvents, count: 12, reason });
    let summary = summary_of(&fixture);
    assert_eq!(summary, include_str!("summary/expected.txt"), "\n{summary}");
}

#[test]
fn the_summary_shows_only_what_was_measured() {
    let mut fixture = Fixture::new();
    let app = fixture.process("app", None);
    fixture.run.recorded = Recorded { metrics: vec!["cpu".into()], ..Recorded::default() };
    assert!(summary_of(&fixture).contains("no samples were taken"));

    fixture.sample(0, app, "main", 1000);
    let summary = summary_of(&fixture);
    let row = summary.lines().rfind(|line| line.starts_with("app")).unwrap();
    assert_eq!(row.split_whitespace().rev().take(2).collect::<Vec<_>>(), ["-", "-"]);
    assert!(summary.contains("~100.0%  main"), "{summary}");
    assert!(["syscalls", "heap", "switches", "rusage"].iter().all(|topic| !summary.contains(topic)), "{summary}");
}

#[test]
fn the_callers_of_a_dominant_function_come_before_stray_samples() {
    let mut fixture = Fixture::new();
    let thread = fixture.process("app", None);
    for (caller, samples) in [("seventy", 693), ("twenty", 198), ("ten", 99)] {
        (0..samples).for_each(|time| fixture.sample(time, thread, &format!("main {caller}/burn"), 1000));
    }
    (0..10).for_each(|stray| fixture.sample(0, thread, &format!("stray{stray}"), 1000));
    let summary = summary_of(&fixture);
    for line in ["99.0%  burn\n", "69.3% in seventy\n", "19.8% in twenty\n", "9.9% in ten\n"] {
        assert!(summary.contains(line), "{summary}");
    }
    let profile = fixture.profile();
    let mut table =
        Table::new(&Query::new(&profile, Filter::default()).unwrap(), &Measure::Cpu, GroupBy::Function).unwrap();
    table.arrange(crate::query::Order::OwnThenCallers, Limits { rows: 5, min_percent: 0.0 });
    let names: Vec<_> = table.rows.iter().map(|row| &row.name).collect();
    assert_eq!(names, ["burn", "main", "seventy", "twenty", "ten"]);
}
