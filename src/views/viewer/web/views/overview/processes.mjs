// The overview's table of processes. It is a tree, or when sorted by a column, a list of single processes.

import { processRows, processTree } from "../../query/process_tree.mjs";
import { STATE } from "../../query/recording.mjs";
import { link, make, span, styled } from "../../ui/dom.mjs";
import { Grid } from "../../ui/grid.mjs";
import { figureWidth, stackedBar, swatch } from "../../ui/parts.mjs";
import { count, quantity } from "../../ui/text.mjs";
import { stateColour } from "../../ui/theme.mjs";
/** @import { ProcessRow } from "../../query/process_tree.mjs" */
/** @import { Recording } from "../../query/recording.mjs" */
/** @import { Measure, Unit } from "../../query/types.mjs" */
/** @import { Column } from "../../ui/grid.mjs" */
/** @import { Session } from "../../ui/session.mjs" */

const MOST_ROWS_ON_SCREEN = 10;
/** A longer command is shown in brief, since its end would be cut off. */
const LONGEST_COMMAND = 44;

/** @param {Float64Array} amounts */
function sum(amounts) {
  return amounts.reduce((a, b) => a + b, 0);
}

/** @param {Recording} recording @param {ProcessRow} row */
function mostly(recording, { lead, states: { length } }) {
  const state = lead.indexOf(Math.max(...lead.subarray(0, length)));
  if (lead[state] === 0) return null;
  const isIdle = lead[length + state] > lead[state] / 2 && recording.stateName(state) !== "child";
  return span(
    "",
    swatch(isIdle ? "idle" : stateColour(recording, state)),
    isIdle ? "waiting for work" : recording.stateName(state),
  );
}

/** @param {Recording} recording @param {Measure} measure @param {ProcessRow[]} rows @returns {Column<ProcessRow>[]} */
function figureColumns(recording, measure, rows) {
  const largest = rows.reduce((most, { states }) => Math.max(most, sum(states)), 0);
  /**
   * @param {string} title @param {(row: ProcessRow) => number} pick @param {number} leaves @param {Unit} unit
   * @returns {Column<ProcessRow>}
   */
  const figure = (title, pick, leaves = 0, unit = measure.unit) => ({
    title,
    width: unit === "count" ? figureWidth(largest, unit) : 84,
    leaves,
    order: pick,
    cell: (row) => span(pick(row) ? "" : "dim", quantity(pick(row), unit)),
  });
  const isWall = measure === recording.builtIn("wall");
  /** @param {ProcessRow} row */
  const bar = ({ states }) => {
    const parts = Array.from(states, (weight, state) => ({
      weight,
      name: isWall ? recording.stateName(state) : measure.name,
      colour: stateColour(recording, state),
    }));
    return stackedBar(parts, largest, measure.unit);
  };
  /** @type {Column<ProcessRow>[]} */
  const ofWall = [
    figure("CPU", ({ states }) => states[STATE.cpu]),
    figure("Run queue", ({ states }) => states[STATE.runqueue], 1),
    figure("Blocked", ({ states, idle }) => sum(states.subarray(STATE.blocked)) - idle),
    ...(rows.some(({ idle }) => idle > 0) ? [figure("Idle", ({ idle }) => idle, 2)] : []),
    { title: "Busiest thread is in", width: "140px", cell: (row) => mostly(recording, row) },
  ];
  return [
    { ...figure("Threads", ({ threads }) => threads, 3, "count"), width: 76 },
    ...(recording.hasTimes ? [figure("Life", ({ life }) => life, 0, "nanoseconds")] : []),
    ...(isWall ? ofWall : [figure(measure.name, ({ states }) => sum(states))]),
    { title: "", width: "minmax(80px, 1fr)", leaves: 4, cell: bar },
  ];
}

/** @param {Session} session */
export function createProcessTree(session) {
  /** @type {Set<string>} The keys of the sums whose members are listed. */
  const opened = new Set();
  /** @type {ProcessRow[]} */
  let rows = [];
  const measure = () => session.shown.recording.builtIn("wall") ?? session.shown.measure;
  /** @param {ProcessRow} row */
  const pick = ({ program, pids }) => session.update(session.onlyTasks(program, { pids }));
  /** @param {ProcessRow} row */
  const toggle = ({ key }) => {
    if (!opened.delete(key)) opened.add(key);
    prepare();
    render();
  };
  /** @type {Grid<ProcessRow>} */
  const grid = new Grid({
    name: "Processes",
    session,
    onOpen: pick,
    onKey: (row, key) => {
      const toggles = row.members.length > 0 && key === (opened.has(row.key) ? "ArrowLeft" : "ArrowRight");
      if (toggles) toggle(row);
      return toggles;
    },
  });

  /** @param {ProcessRow} row */
  const name = (row) => {
    const [{ label, brief, depth, members }, isOpen] = [row, opened.has(row.key)];
    const properties = {
      className: "plain badge",
      tabIndex: -1,
      ariaExpanded: String(isOpen),
      onclick: () => toggle(row),
    };
    const badge = members.length > 0 && make("button", properties, `${isOpen ? "▾" : "▸"} ${count(members.length)} ×`);
    const text = link("name", () => pick(row), label.length > LONGEST_COMMAND ? brief : label, label);
    const indent = { "padding-left": `${14 * Math.max(0, Math.min(depth, 12) - 1)}px` };
    return styled(span("chain", depth > 0 && span("dim", "└ "), badge, text), indent);
  };

  /** Says whether there is any process to show. */
  const prepare = () => {
    const { query } = session.shown;
    /** @param {ProcessRow} row */
    const membersOf = ({ key, members, depth }) =>
      opened.has(key) ? members.map((member) => ({ ...member, depth: depth + 1 })).sort((a, b) => b.life - a.life) : [];
    rows = session.state.sort
      ? processRows(query, measure()).filter((row) => row !== null)
      : processTree(query, measure()).flatMap((row) => [row, ...membersOf(row)]);
    return rows.length > 0;
  };

  const render = () => {
    const selected = grid.rows[grid.selected]?.key;
    styled(grid.element, {
      height: `${(Math.min(rows.length, MOST_ROWS_ON_SCREEN + 0.5) + 1) * grid.rowHeight + 4}px`,
    });
    /** @type {Column<ProcessRow>} */
    const first = { title: "Process", width: "minmax(240px, 2fr)", order: ({ label }) => label, cell: name };
    grid.show([first, ...figureColumns(session.shown.recording, measure(), rows)], rows, ({ key }) => key === selected);
  };
  return { element: grid.element, prepare, render };
}
