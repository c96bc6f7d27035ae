//! Tables, trees and labels.

use super::*;

fn table(fixture: &Fixture, measure: Measure, by: GroupBy) -> Vec<(String, u64, u64)> {
    let profile = fixture.profile();
    let table = Table::new(&Query::new(&profile, Filter::default()).unwrap(), &measure, by).unwrap();
    table.rows.into_iter().map(|row| (row.name, row.own.weight, row.total.weight)).collect()
}

fn rows<const N: usize>(rows: [(&str, u64, u64); N]) -> Vec<(String, u64, u64)> {
    rows.map(|(name, own, total)| (name.into(), own, total)).into()
}

fn outline(tree: &CallTree, limits: Limits) -> Vec<String> {
    let line = |row: TreeRow| format!("{}{} {}", ".".repeat(row.depth), row.name, row.total.weight);
    tree.rows_by_weight(limits).map(line).collect()
}

#[test]
fn recursion_counts_once_in_every_table() {
    let (mut fixture, app) = app();
    fixture.sample(0, app, "main@1 f@5 f@5 f@6/g@9", 10);
    fixture.sample(0, app, "[truncated] f@5 k:read", 3);
    let table = |by| table(&fixture, Measure::Cpu, by);
    assert_eq!(
        table(GroupBy::Function),
        rows([("g", 10, 10), ("read", 3, 3), ("f", 0, 13), ("main", 0, 10), ("[truncated]", 0, 3)])
    );
    assert_eq!(table(GroupBy::Line)[..3], rows([("/src/app.c:9", 10, 10), ("read", 3, 3), ("/src/app.c:5", 0, 13)]));
    assert_eq!(table(GroupBy::Module)[..2], rows([("app", 10, 13), ("[kernel]", 3, 3)]));
    assert_eq!(table(GroupBy::Layer), rows([("user", 10, 13), ("kernel", 3, 3)]));
}

#[test]
fn processes_with_one_command_line_stay_apart_in_tables() {
    let (mut fixture, app) = app();
    let twin = fixture.process("/bin/app", Some(app));
    fixture.slice(0, app, 3, 20);
    fixture.slice(0, twin, 5, 10);
    assert_eq!(table(&fixture, Measure::Cpu, GroupBy::Process), rows([("app", 20, 20), ("app", 10, 10)]));
    assert_eq!(table(&fixture, Measure::Cpu, GroupBy::Cpu), rows([("3", 20, 20), ("5", 10, 10)]));
    assert_eq!(Label::Pid.all(&fixture.catalog), ["app [100]", "app [101]"]);
}

#[test]
fn long_command_lines_stay_distinct() {
    let mut fixture = Fixture::new();
    let flags = "-x".repeat(100);
    for file in ["a.c", "b.c", "a.c"] {
        fixture.process(&format!("/usr/bin/cc1 {flags} {file} {flags}"), None);
    }
    let labels = Label::Command.all(&fixture.catalog);
    assert!(labels[0].starts_with("cc1 -x") && labels[0].chars().count() == 120, "{}", labels[0]);
    assert_eq!([&labels[1], &labels[2]], [&format!("{} #2", labels[0]), &labels[0]]);
    assert_eq!(command_line(&["nginx: master /usr/sbin/nginx".into()]), "nginx: master /usr/sbin/nginx");
}

#[test]
fn a_call_count_is_the_calls_that_a_function_gets() {
    let (mut fixture, thread) = app();
    for (path, calls) in [("main f", 2), ("f g", 50), ("main g", 1)] {
        let stack = fixture.stack(path);
        fixture.rows.calls.push(CallCount { time: 0, thread, stack, calls });
    }
    assert_eq!(table(&fixture, Measure::Calls, GroupBy::Function), rows([("g", 51, 51), ("f", 2, 2)]));
}

#[test]
fn trees_sum_what_they_hide_and_count_a_stack_once() {
    let (mut fixture, app) = app();
    for (path, weight) in [("main a f f", 90), ("main b f", 6), ("main c f rare", 1), ("main d", 3)] {
        fixture.sample(0, app, path, weight);
    }
    let profile = fixture.profile();
    let query = Query::new(&profile, Filter::default()).unwrap();
    let weights = query.weights(&Measure::Cpu).unwrap();
    let tree = CallTree::new(&query, &weights, &Label::Name.all(query.catalog));
    let limits = Limits { min_percent: 5.0, ..Limits::NONE };
    assert_eq!(
        outline(&tree, limits),
        ["app 100", ".main 100", "..a 90", "...f 90", "....f 90", "..b 6", "...f 6", ".. 4"]
    );
    assert_eq!(outline(&tree, Limits { rows: 2, ..limits }), ["app 100", ".main 100", ".. 100"]);

    let callers = |name| CallTree::of_callers(&query, &weights, name);
    assert_eq!(outline(&callers("f").unwrap(), limits), ["f 97", ".a 90", "..main 90", ".b 6", "..main 6", ". 1"]);
    assert_eq!(outline(&callers("rar").unwrap(), limits), ["rare 1", ".f 1", "..c 1", "...main 1"]);
    assert!(callers("mian").err().unwrap().to_string().contains("`main`"));
}

#[test]
fn a_very_deep_stack_needs_no_recursion() {
    let (mut fixture, app) = app();
    fixture.sample(0, app, &"f ".repeat(100_000), 1);
    assert_eq!(fixture.folded("cpu"), [format!("app{} 1", ";f".repeat(100_000))]);
}

#[test]
fn the_process_tree_sums_similar_processes_and_loses_no_time() {
    let (mut fixture, make) = app();
    for index in 0..20 {
        let cc = fixture.process(&format!("cc {index}.c"), Some(make));
        let cc1 = fixture.process("cc1", Some(cc));
        fixture.slice(0, cc1, 0, 10);
    }
    for index in 0..5 {
        let tool = fixture.process(&format!("tool{index}"), Some(make));
        fixture.slice(0, tool, 0, 1);
    }
    let profile = fixture.profile();
    let query = Query::new(&profile, Filter::default()).unwrap();
    let groups = process_tree(&query, &query.weights(&Measure::Cpu).unwrap(), 4).unwrap();
    let shape: Vec<_> =
        groups.iter().map(|group| (group.depth, &*group.label, group.processes, group.main.cpu)).collect();
    assert_eq!(shape, [(0, "app", 1, 0), (1, "cc …", 20, 0), (2, "cc1", 20, 200), (1, "tool0", 1, 1), (0, "", 4, 4)]);
}
