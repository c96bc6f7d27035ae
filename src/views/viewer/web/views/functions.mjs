// The table of functions, lines, modules or tasks, beside the callers and callees of the chosen function.

import { relatives } from "../query/inverted.mjs";
import { hasKey } from "../query/labels.mjs";
import { familyOf } from "../query/query.mjs";
import { hasTotals, table } from "../query/table.mjs";
import { div, fill, refill, span } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import {
  amountColumns,
  chosenRow,
  emptyState,
  functionActions,
  nameOf,
  placeOf,
  segmented,
  shortPlace,
  toFunction,
  toSource,
  whyEmpty,
} from "../ui/parts.mjs";
import { counted } from "../ui/text.mjs";
import { Outline } from "./outline.mjs";
/** @import { Label } from "../query/labels.mjs" */
/** @import { Recording } from "../query/recording.mjs" */
/** @import { GroupBy, Row } from "../query/table.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */
/** @import { Line } from "./outline.mjs" */

/** @type {[GroupBy, string][]} */
export const GROUPINGS = [
  ["function", "Function"],
  ["line", "Line"],
  ["module", "Module"],
  ["layer", "Layer"],
  ["process", "Process"],
  ["thread", "Thread"],
];

/** @param {Session} session @param {GroupBy} by @param {string} title @returns {Column<Row>[]} */
function columnsOf({ shown: { query, recording, measure } }, by, title) {
  const whole = query.weights(measure).total.weight;
  const hasCallees = by !== "process" && by !== "thread" && familyOf(measure) !== "calls";
  return [
    ...amountColumns("Self", (/** @type {Row} */ { own }) => own, whole, measure.unit),
    ...(hasCallees
      ? amountColumns(
          "Total",
          (/** @type {Row} */ { total }) => (hasTotals(recording, by) ? total : null),
          whole,
          measure.unit,
          2,
        )
      : []),
    ...labelColumns(recording, by, title),
  ];
}

/**
 * The columns that say what a row stands for.
 * @param {Recording} recording @param {GroupBy} by @param {string} title @returns {Column<{label: Label}>[]}
 */
export function labelColumns(recording, by, title) {
  const isOfTasks = by === "process" || by === "thread";
  /** @param {{label: Label}} row */
  const name = ({ label }) =>
    by === "line" && label.file
      ? span(
          "",
          nameOf({ ...label, name: shortPlace(recording.about.files[label.file], label.line ?? 0) }),
          span("dim name", `  ${label.function}`),
        )
      : nameOf(label);
  /** @type {Column<{label: Label}>[]} */
  const columns = [{ title, width: "minmax(240px, 1fr)", order: ({ label }) => label.name, cell: name }];
  if (by === "function" || by === "line") {
    columns.push({
      title: "Module",
      width: "150px",
      order: ({ label }) => label.module ?? "",
      cell: ({ label }) => span("dim", label.module),
    });
  }
  for (const id of /** @type {const} */ (["pid", "tid"]).slice(0, by === "thread" ? 2 : Number(isOfTasks))) {
    columns.push({
      title: id,
      width: 90,
      order: ({ label }) => label[id] ?? 0,
      cell: ({ label }) => String(label[id] ?? ""),
    });
  }
  return columns;
}

/** @param {Session} session @param {Label} label */
export function openRow(session, label) {
  const { name, pid, tid } = label;
  if (pid !== undefined) session.update(session.onlyTasks(name, tid === undefined ? { pids: [pid] } : { tids: [tid] }));
  else if (label.key !== undefined)
    session.update(session.state.tab === "functions" ? toSource(session, label) : toFunction(label));
}

/** Whether the search leaves a row. @param {Session} session @param {Label} label */
export function isFound({ search: { matches } }, label) {
  return !matches || [label.name, label.function, label.module].some((text) => text && matches(text));
}

/** The callers and callees of a function. @param {Session} session */
function createRelatives(session) {
  /** @param {Line} line */
  const onOpen = ({ node }) => session.update(toFunction(node.label));
  const outlines = {
    callers: new Outline({ name: "Callers", onOpen }),
    callees: new Outline({ name: "Callees", onOpen }),
  };
  const [bar, missing] = [div("bar"), div("view")];
  const parts = [bar, outlines.callers.grid.element, outlines.callees.grid.element];
  const element = div("side", ...parts, missing);

  /** @param {Label | undefined} label */
  const render = (label) => {
    const [{ query, recording, measure }, choice] = [session.shown, session.state.function];
    parts.forEach((part) => (part.hidden = !label));
    missing.hidden = Boolean(label);
    if (!label)
      return fill(
        missing,
        emptyState(`${choice} has no ${measure.name} here`, "Choose another metric or row, or take a filter off."),
      );
    refill(
      bar,
      span("status", nameOf({ ...label, name: label.function ?? "" }), span("dim", `  ${label.module}`)),
      ...functionActions(session, label),
    );
    const isUnknown = recording.about.shape === "flat" && familyOf(measure) !== "calls";
    for (const side of /** @type {const} */ (["callers", "callees"])) {
      const whole = query.weights(measure).total.weight;
      const amounts = amountColumns("Total", (/** @type {Line} */ { node }) => node.total, whole, measure.unit);
      const nodes = relatives(query, measure, [label.id ?? 0], side);
      const none = side === "callers" ? "No caller was seen." : "All of its cost is its own.";
      outlines[side].show(
        [...amounts, outlines[side].nameColumn(side === "callers" ? "Called by" : "Calls", null)],
        nodes,
        {
          opensLargest: side === "callers" && nodes.length === 1,
          emptyText: isUnknown ? "This file holds no costs of calls." : none,
        },
      );
    }
  };
  return { element, render };
}

/** @param {Session} session @returns {View} */
export function createFunctions(session) {
  /** Rows of modules and tasks lead nowhere, so the URL does not hold their choice. */
  let clicked = "";
  /** @param {Row} row */
  const keyOf = ({ label: { name, pid, tid } }) => `${pid} ${tid} ${name}`;
  /** @type {Grid<Row>} */
  const grid = new Grid({
    name: "Functions",
    session,
    onSelect: (row) => {
      clicked = keyOf(row);
      if (row.label.key !== undefined) session.update(placeOf(session, row.label), true);
    },
    onOpen: ({ label }) => openRow(session, label),
  });
  const [bar, side] = [div("bar first"), createRelatives(session)];

  const render = () => {
    const [{ state }, { query, measure }] = [session, session.shown];
    const [by, title] = GROUPINGS.find(([key]) => key === state.by) ?? GROUPINGS[0];
    const all = table(query, measure, by);
    const rows = all.filter(({ label }) => isFound(session, label));
    const isOfCode = by === "function" || by === "line";
    /** @param {Row} row */
    const isChosen = ({ label }) => {
      if (!hasKey(label, state.function)) return false;
      const { file, line } = placeOf(session, label);
      return by !== "line" || state.line === "" || (file === state.file && line === state.line);
    };
    const chosen = isOfCode
      ? chosenRow(state.function, all, rows, isChosen)
      : rows.find((row) => keyOf(row) === clicked);
    side.element.hidden = !isOfCode || (!chosen && state.function === "");
    refill(
      bar,
      segmented(GROUPINGS, by, (key) => session.update({ by: key, sort: "" })),
      span("dim", counted(rows.length, "row")),
    );
    grid.show(
      columnsOf(session, by, title),
      rows,
      (row) => row === chosen,
      whyEmpty(session, "Nothing matches the filters."),
    );
    grid.revealChoice(`${by} ${state.function}`);
    if (!side.element.hidden) side.render(chosen?.label);
  };
  return {
    element: div("split", div("view", grid.element, bar), side.element),
    render,
    focus: () => grid.element.focus(),
  };
}
