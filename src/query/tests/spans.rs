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
