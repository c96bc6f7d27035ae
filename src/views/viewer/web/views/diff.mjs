// The table of what changed between two recordings.

import { hasKey } from "../query/labels.mjs";
import { button, div, fill, make, span } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { figureWidth, meter, nameOf, notes, toFunction, whyEmpty } from "../ui/parts.mjs";
import { difference, duration, fromTo, quantity, ratio } from "../ui/text.mjs";
/** @import { Change, DiffRow } from "../query/diff.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

/** @param {Change} change */
export function changeInk({ isReal, before, after }) {
  return !isReal ? "dim" : after > before ? "bad" : "good";
}

/** Differences that come from the recording, and not from the program. @param {Session} session */
function mismatches({ recordings, diff: { delays, total } }) {
  const [before, after] = recordings.map(({ about }) => about.runs);
  const hasKernel = [before, after].map((runs) => runs.some((run) => run.recorded.kernel));
  return [
    ...recordings.flatMap(({ about: { decisions } }, side) => {
      const outside = decisions.findings.filter(({ topic }) => topic === "throttled" || topic === "steal");
      const lines = [...decisions.warnings, ...outside.map(({ topic, figure, text }) => `${topic} ${figure}: ${text}`)];
      return lines.map((line) => `${"AB"[side]}: ${line}`);
    }),
    ...delays.map(
      ({ foreign }, side) =>
        foreign > Math.max((side ? total.after : total.before) / 20, 2e6) &&
        `${"AB"[side]}: threads waited ${duration(foreign)} for CPUs that the program did not hold; ` +
          "what that explains is noise",
    ),
    before.length !== after.length && `the files sum different numbers of runs: ${before.length} and ${after.length}`,
    hasKernel[0] !== hasKernel[1] && "only one file has kernel stacks, so time in the kernel is under different names",
  ];
}

/** @param {Session} session @returns {View} */
export function createDiff(session) {
  /** @type {Grid<DiffRow>} */
  const grid = new Grid({
    name: "Changes",
    session,
    onSelect: ({ label }) => session.update({ function: label.key ?? label.name }, true),
    onOpen: ({ label, total }) =>
      session.update({ ...toFunction({ key: label.name, ...label }), showsBefore: total.after === 0 }),
  });
  const [headline, remarks] = [div("bar headline wraps"), div("notes")];

  const render = () => {
    const {
      diff: { total, rows, hasTotals },
      state,
      shown: {
        measure: { name, unit },
      },
    } = session;
    const { matches } = session.search;
    const width = figureWidth(Math.max(total.before, total.after), unit);
    const largest = rows.reduce((most, row) => Math.max(most, row.own.size, row.total.size), 0);
    /** @param {string} title @param {"own" | "total"} field @returns {Column<DiffRow>[]} */
    const changeColumns = (title, field) => [
      {
        title,
        width: width + 38,
        order: (row) => row[field].after - row[field].before,
        cell: ({ [field]: change }) =>
          change.size > 0 &&
          span(change.isReal ? "" : "dim", meter(change.size / largest, difference(change, unit), changeInk(change))),
      },
      {
        title: "",
        width: 84,
        leaves: field === "own" ? 1 : 2,
        cell: (row) => span(changeInk(row[field]), ratio(row[field])),
      },
    ];
    fill(
      headline,
      make("strong", "", `${name}: ${fromTo(total, unit)}`),
      make("strong", changeInk(total), total.size ? `${difference(total, unit)}  ${ratio(total)}` : "no change"),
      span(
        "dim status",
        rows.some((row) => row.own.isReal || row.total.isReal)
          ? "~ is within what sampling and the variation between runs explain"
          : "No function changed beyond noise",
      ),
      session.hasStacks && button("link more", () => session.update({ tab: "flame" }), "Flame graph →"),
    );
    fill(remarks, ...notes(mismatches(session)));
    grid.show(
      [
        { title: "Self A", width, order: ({ own }) => own.before, cell: ({ own }) => quantity(own.before, unit) },
        { title: "Self B", width, order: ({ own }) => own.after, cell: ({ own }) => quantity(own.after, unit) },
        ...changeColumns("Change", "own"),
        ...(hasTotals ? changeColumns("Total change", "total") : []),
        {
          title: "Function",
          width: "minmax(220px, 1fr)",
          order: ({ label }) => label.name,
          cell: ({ label }) => nameOf(label),
        },
        {
          title: "Module",
          width: "180px",
          leaves: 3,
          order: ({ label }) => label.module ?? "",
          cell: ({ label }) => span("dim", label.module),
        },
      ],
      rows.filter((row) => row.own.size + row.total.size > 0 && (!matches || matches(row.label.name))),
      ({ label }) => hasKey(label, state.function),
      matches && rows.some(({ label }) => matches(label.name))
        ? "No matching function differs."
        : whyEmpty(session, "No function differs."),
    );
  };
  return { element: div("view", headline, remarks, grid.element), render, focus: () => grid.element.focus() };
}
