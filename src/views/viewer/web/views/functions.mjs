// The table of functions, lines, modules or tasks, beside the callers and callees of the chosen function.

import { relatives } from "../query/inverted.mjs";
import { familyOf } from "../query/query.mjs";
import { hasTotals, table } from "../query/table.mjs";
import { div, refill, span } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { amountColumns, functionActions, nameOf, segmented, shortPlace } from "../ui/parts.mjs";
import { counted } from "../ui/text.mjs";
import { Outline } from "./outline.mjs";
/** @import { Label } from "../query/keyings.mjs" */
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
  const columns = [{ title, width: "minmax(160px, 1fr)", order: ({ label }) => label.name, cell: name }];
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

/** @param {Session} session @returns {View} */
export function createFunctions(session) {
  /** @type {Row | null} Rows of lines or of several modules can share a function. */
  let clicked = null;
  /** @type {Grid<Row>} */
  const grid = new Grid({
    name: "Functions",
    session,
    onSelect: (row) => {
      clicked = row;
      session.update({ function: row.label.function ?? session.state.function }, true);
    },
    onOpen: ({ label: { function: name, pid, tid, name: task } }) => {
      if (name !== undefined) session.update({ tab: "source", function: name, file: "" });
      else if (pid !== undefined) session.pickTasks(task, tid === undefined ? { pids: [pid] } : { tids: [tid] });
    },
  });
  /** @param {Line} line */
  const onOpen = ({ node }) => session.update({ function: node.label.name, search: "" });
  const outlines = {
    callers: new Outline({ name: "Callers", onOpen }),
    callees: new Outline({ name: "Callees", onOpen }),
  };
  const [bar, sideBar] = [div("bar"), div("bar")];
  const side = div("side", sideBar, outlines.callers.grid.element, outlines.callees.grid.element);

  const render = () => {
    const {
      state,
      shown: { query, recording, measure },
    } = session;
    const [by, title] = GROUPINGS.find(([key]) => key === state.by) ?? GROUPINGS[0];
    const matches = session.matcher(state.search);
    const rows = table(query, measure, by).filter(
      ({ label }) => !matches || matches(label.name) || matches(label.function ?? label.name),
    );
    /** @param {Row} row */
    const isChosen = ({ label }) => (label.function ?? state.function) === state.function;
    const chosen =
      (clicked && rows.includes(clicked) && isChosen(clicked) ? clicked : rows.find(isChosen)) ?? rows.at(0);
    const name = chosen?.label.function;
    side.hidden = name === undefined;
    refill(
      bar,
      segmented(GROUPINGS, by, (key) => session.update({ by: key, sort: "" })),
      span("dim", counted(rows.length, "row")),
    );
    grid.show(columnsOf(session, by, title), rows, (row) => row === chosen);
    grid.revealChoice(state.function);
    if (!chosen || name === undefined) return;
    refill(sideBar, span("status", nameOf({ ...chosen.label, name })), ...functionActions(session, chosen.label));
    for (const key of /** @type {const} */ (["callers", "callees"])) {
      const amounts = amountColumns(
        "Total",
        (/** @type {Line} */ { node }) => node.total,
        query.weights(measure).total.weight,
        measure.unit,
      );
      const isUnknown = recording.about.shape === "flat" && familyOf(measure) !== "calls";
      const nodes = relatives(query, measure, name, key);
      outlines[key].show(
        [...amounts, outlines[key].nameColumn(key === "callers" ? "Called by" : "Calls", null)],
        nodes,
        key === "callers" && nodes.length === 1,
        isUnknown
          ? "This file holds no costs of calls."
          : key === "callers"
            ? "No caller was seen."
            : "All of its cost is its own.",
      );
    }
  };
  return { element: div("split", div("view", bar, grid.element), side), render, focus: () => grid.element.focus() };
}
