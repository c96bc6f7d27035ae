// The table of spans, the histogram and the longest of the chosen name, and what happened inside one.

import { eventAt } from "../query/moments.mjs";
import { longestSpans, spanStats } from "../query/spans.mjs";
import { button, div, link, refill, span, styled } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { chosenRow, countColumn, leftOut, meter, textColumn, whyEmpty } from "../ui/parts.mjs";
import { duration, moment } from "../ui/text.mjs";
import {
  createSplit,
  describeEvent,
  heading,
  insideOf,
  stackOf,
  toEvent,
  toThreadDuring,
  zoomButton,
  zoomedTo,
} from "./details.mjs";
import { histogramOf, latencyColumns } from "./histogram.mjs";
/** @import { Event } from "../query/moments.mjs" */
/** @import { SpanStats } from "../query/spans.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

const LISTED = 200;
const MOST_NAMES_ON_SCREEN = 4.5;

/** @param {Session} session @param {number} name @param {number} count */
function longestOf({ shown: { query, recording } }, name, count, mustEnd = false) {
  return longestSpans(query, name, count, mustEnd).map((row) => eventAt(recording, "spans", row));
}

/** @param {Session} session @param {SpanStats[]} all @returns {Column<SpanStats>[]} */
function nameColumns(session, all) {
  const whole = all.reduce((sum, { own }) => sum + own, 0);
  /** @param {SpanStats} stats */
  const longest = ({ id, max }) => {
    const open = () => session.update(zoomedTo(session, longestOf(session, id, 1, true)[0]));
    return link("accent", open, duration(max));
  };
  return [
    textColumn("Span", ({ name }) => name, "minmax(150px, 1fr)", "name"),
    {
      title: "Total",
      width: 96,
      order: ({ total }) => total,
      cell: ({ total }) => meter(total / whole, duration(total)),
    },
    { title: "Self", width: 84, leaves: 3, order: ({ own }) => own, cell: ({ own }) => duration(own) },
    countColumn("Count", all, ({ timed }) => timed),
    ...latencyColumns(longest),
  ];
}

/** @param {Session} session @returns {Column<Event>[]} */
function spanColumns({ shown: { recording, query } }) {
  return [
    {
      title: "Longest",
      width: query.filter.time ? 112 : 84,
      cell: ({ start, duration: length }) =>
        span("", duration(length), start + length >= query.span[1] && span("dim", " cut")),
    },
    { title: "At", width: 96, cell: (event) => moment(event.start, 1e5) },
    {
      title: "Thread",
      width: "minmax(60px, 1fr)",
      cell: ({ thread }) => `${recording.about.threads[thread].tid} ${recording.about.threads[thread].name}`,
    },
  ];
}

/**
 * The histogram shows all spans, so that the chosen tail can be seen in it.
 * @param {Session} session @param {string} name
 */
function tailChooser(session, name) {
  const { query } = session.shown;
  const all = spanStats(query.tail ? query.once("without tail", () => query.with({ slowerThan: null })) : query);
  const stats = all.find((each) => each.name === name);
  if (!stats?.timed) return [];
  /** @param {number | null} slowerThan */
  const choose = (slowerThan) => session.update({ slowerThan, span: name });
  return [
    heading(`Latency of ${name}`),
    histogramOf(stats, { least: query.filter.slowerThan, choose }),
    stats.p99 < stats.max &&
      button("link accent", () => choose(stats.p99), `Keep spans over ${duration(stats.p99)}, its slowest 1%`),
    div(
      "footnote",
      "A click on a bar keeps it and the slower ones, in every view.",
      all.length > 1 && " Spans of other names count too, with all that is inside them.",
    ),
  ];
}

/** @param {Session} session @returns {View} */
export function createSpans(session) {
  /** @type {Grid<SpanStats>} */
  const names = new Grid({ name: "Spans", session, onSelect: ({ name }) => session.update({ span: name }, true) });
  /** @type {Grid<Event>} */
  const longest = new Grid({
    name: "Longest spans",
    onSelect: (event) => session.update(toEvent(session, event), true),
    onOpen: (event) => session.update(zoomedTo(session, event)),
  });
  const chooser = div("details");
  const split = createSplit(div("view", names.element, div("halves", chooser, longest.element)));

  const render = () => {
    const [{ state, event }, { matches }, all] = [session, session.search, spanStats(session.shown.query)];
    const rows = all.filter(({ name }) => !matches || matches(name));
    const chosen = chosenRow(state.span, all, rows, ({ name }) => name === state.span);
    const listed = chosen ? longestOf(session, chosen.id, LISTED) : [];
    const one = event?.table === "spans" ? event : listed.at(0);
    if (!one) split.show([], [state.span && leftOut(state.span)]);
    else {
      const showStacks = () => session.update(toThreadDuring(session, one.thread, one));
      split.show(
        [zoomButton(session, one, "Zoom to the span"), button("", showStacks, "Flame graph")],
        [
          heading(one.name, describeEvent(session, one)),
          ...insideOf(session, one),
          heading("Began in"),
          stackOf(session, one.thread, one.stack, "span-time"),
        ],
      );
    }
    styled(names.element, {
      flex: `0 0 ${30 + names.rowHeight * Math.min(rows.length || MOST_NAMES_ON_SCREEN, MOST_NAMES_ON_SCREEN)}px`,
    });
    names.show(
      nameColumns(session, all),
      rows,
      (row) => row === chosen,
      whyEmpty(session, "No span passes the filters."),
    );
    names.revealChoice(state.span);
    refill(chooser, ...tailChooser(session, chosen?.name ?? state.span));
    longest.show(spanColumns(session), listed, ({ row }) => row === one?.row, "");
  };
  return { element: split.element, render, focus: () => longest.element.focus() };
}
