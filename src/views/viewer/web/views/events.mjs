// Sampled events side by side, with ratios such as instructions per cycle: a tab, and a card for the overview.

import { isRough } from "../query/amounts.mjs";
import { eventColumns, eventTable, isUnsampled, quotient } from "../query/events.mjs";
import { hasTotals } from "../query/table.mjs";
import { div, make, refill, span } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { figureWidth, meter, segmented, whyEmpty } from "../ui/parts.mjs";
import { count, quantity } from "../ui/text.mjs";
import { card } from "./card.mjs";
import { GROUPINGS, isFound, labelColumns, openRow } from "./functions.mjs";
/** @import { EventRow, Quotient } from "../query/events.mjs" */
/** @import { Query } from "../query/query.mjs" */
/** @import { Ratio } from "../query/types.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

const ROUGH = "~ rests on so few samples that it may be off by a fifth or more";

/** As `figure` in views/events.rs. @param {Ratio} ratio @param {Quotient | null} found */
function figure({ isPercent }, found) {
  if (!found) return "-";
  const { value } = found;
  const digits = value >= 999.995 ? count(value) : value > 0 && value < 0.005 ? "<0.01" : value.toFixed(2);
  return `${found.isRough ? "~" : ""}${digits}${isPercent ? "%" : ""}`;
}

/** Each ratio, with its value over all that the filters keep. @param {Query} query */
function overallRatios(query) {
  const totals = eventColumns(query).map(({ total }) => total);
  const ratios = query.recording.about.events?.ratios ?? [];
  return ratios.map((ratio) => ({ ratio, text: figure(ratio, quotient(query, ratio, totals)) }));
}

/** Pixels for a heading and the arrow that sorts by it. @param {string} title */
function titleWidth(title) {
  return 36 + 7 * title.length;
}

/** @param {Query} query @param {"own" | "total"} side @returns {Column<EventRow>[]} */
function figureColumns(query, side) {
  /** @type {Column<EventRow>[]} */
  const events = eventColumns(query).map(({ measure: { name, unit }, total, isKnown }, index) => ({
    title: name,
    width: Math.max(figureWidth(total.weight, unit) + 18, titleWidth(name)),
    order: (row) => row[side][index].weight,
    cell: (row) => {
      const amount = row[side][index];
      if (!isKnown || amount.weight === 0) return span("dim", isKnown ? "0" : "-");
      const mark = isRough(amount) && !isUnsampled(row.label) ? "~" : "";
      return meter(amount.weight / total.weight, mark + quantity(amount.weight, unit));
    },
  }));
  /** @type {Column<EventRow>[]} */
  const ratios = overallRatios(query).map(({ ratio, text }) => ({
    title: ratio.name,
    width: Math.max(88, titleWidth(ratio.name), 36 + 8.5 * text.length),
    // The extremes of a ratio are mostly those of chance, so rough values come after the others.
    order: (row) => {
      const found = quotient(query, ratio, row[side], row.label);
      return !found ? -2 : found.isRough ? -1 / (1 + found.value) : found.value;
    },
    cell: (row) => {
      const found = quotient(query, ratio, row[side], row.label);
      return span(found && !found.isRough ? "" : "dim", figure(ratio, found));
    },
  }));
  return [...ratios, ...events];
}

/** @param {Session} session @returns {View} */
export function createEvents(session) {
  /** @type {Grid<EventRow>} */
  const grid = new Grid({
    name: "Events",
    session,
    onOpen: ({ label }) => openRow(session, label),
  });
  const [bar, legend] = [div("bar"), div("bar wraps")];
  const render = () => {
    const { state, shown } = session;
    const { query, recording } = shown;
    const [by, title] = GROUPINGS.find(([key]) => key === state.by) ?? GROUPINGS[0];
    const hasCallees = by !== "process" && by !== "thread" && hasTotals(recording, by);
    const side = hasCallees && state.withCallees ? "total" : "own";
    const rows = eventTable(query, by)
      .filter(({ label }) => isFound(session, label))
      .sort((a, b) => b[side][0].weight - a[side][0].weight || b.total[0].weight - a.total[0].weight);
    /** @type {[boolean, string][]} */
    const sides = [
      [false, "Self"],
      [true, "Total"],
    ];
    refill(
      bar,
      segmented(GROUPINGS, by, (key) => session.update({ by: key })),
      hasCallees && segmented(sides, state.withCallees, (withCallees) => session.update({ withCallees })),
    );
    refill(
      legend,
      ...overallRatios(query).map(({ ratio, text }) =>
        span("", `${ratio.name} `, make("strong", "", text), span("dim", ` ${ratio.meaning}, in all`)),
      ),
      span("dim", ROUGH),
    );
    // With many events the table is wider than the window, and names and ratios must stay in sight.
    grid.show(
      [...labelColumns(recording, by, title), ...figureColumns(query, side)],
      rows,
      undefined,
      whyEmpty(session, "Nothing matches the filters."),
    );
  };
  return { element: div("view", legend, bar, grid.element), render, focus: () => grid.element.focus() };
}

/** @param {Session} session */
export function ratiosCard(session) {
  const ratios = overallRatios(session.shown.query);
  if (ratios.every(({ text }) => text === "-") || !session.recordings.every(({ about }) => about.events)) return null;
  return card(
    "Ratios of events",
    ratios.some(({ text }) => text.startsWith("~")) ? "~ rests on few samples" : "",
    ["By function", () => session.update({ tab: "events", by: "function" })],
    ...ratios.map(({ ratio, text }) => div("", make("strong", "", text), ` ${ratio.meaning}`)),
  );
}
