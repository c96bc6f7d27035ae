// The pane beside a table, and what several such panes show: one event, its stack, and what happened inside it.

import { hotFunctions } from "../query/highlights.mjs";
import { labelsOf } from "../query/labels.mjs";
import { withOwnScratch } from "../query/scratch.mjs";
import { table } from "../query/table.mjs";
import { overlap } from "../query/tally.mjs";
import { longestWait, waitGroups } from "../query/waits.mjs";
import { button, div, fill, link, make, refill, span } from "../ui/dom.mjs";
import { chain, notes, shortPlace } from "../ui/parts.mjs";
import { count, duration, moment } from "../ui/text.mjs";
import { codeColour, stateColour } from "../ui/theme.mjs";
import { item, stateBreakdown } from "./card.mjs";
/** @import { Event } from "../query/moments.mjs" */
/** @import { Span } from "../query/types.mjs" */
/** @import { Child } from "../ui/dom.mjs" */
/** @import { Session } from "../ui/session.mjs" */
/** @import { State } from "../ui/state.mjs" */

const MOST_FRAMES = 40;
const ITEMS = 3;

/** A table with its notes, and the details of its chosen row. @param {HTMLElement} grid */
export function createSplit(grid, className = "") {
  const [remarks, bar, details] = [div("notes"), div("bar"), div("details")];
  const side = div(`side ${className}`, bar, details);
  return {
    element: div("split", div("view", remarks, grid), side),
    focus: () => grid.focus(),
    /** @param {(string | false)[]} lines */
    note: (lines) => fill(remarks, ...notes(lines)),
    /** Without content, the pane is hidden. @param {Child[]} actions @param {Child[]} content */
    show: (actions, content) => {
      [side.hidden, bar.hidden] = [!content.some(Boolean), !actions.some(Boolean)];
      refill(bar, ...actions);
      fill(details, ...content);
    },
  };
}

/** @param {string} title @param {string} [remark] */
export function heading(title, remark) {
  return make("h2", "", title, remark && span("dim", ` ${remark}`));
}

/**
 * The change that opens one event in its tab.
 * @param {Session} session @param {Event} event @returns {Partial<State>}
 */
export function toEvent({ shown: { recording } }, { table, row, site, name }) {
  const chosen = {
    waits: { wait: String(recording.tables.waitsSites.kind[site]) },
    syscalls: { call: name },
    spans: { span: name },
  };
  return { tab: table, ...chosen[table], event: `${table}:${row}` };
}

/**
 * The same, with the event filling the timeline.
 * @param {Session} session @param {Event} event @returns {Partial<State>}
 */
export function zoomedTo(session, event) {
  const { start, duration: length } = event;
  return {
    ...toEvent(session, event),
    time: session.fitted(start - length / 4, start + 1.25 * length),
    hidesThreads: false,
  };
}

/**
 * The change that keeps only what one thread did meanwhile.
 * @param {Session} session @param {number} thread @param {Event} event
 */
export function toThreadDuring(session, thread, { start, duration: length }) {
  const { tid, name } = session.shown.recording.about.threads[thread];
  /** @type {Partial<State>} */
  const rest = {
    time: [start, start + Math.max(1, length)],
    zoom: [],
    focus: [],
    ignore: [],
    search: "",
    slowerThan: null,
  };
  const metric = session.shown.recording.builtIn("wall") ? "wall" : session.state.metric;
  return { ...session.onlyTasks(name, { tids: [tid] }), ...rest, tab: "flame", metric };
}

/** `200 ms at 1.5 s`, and how much of that the range holds. @param {Session} session @param {Event} event */
export function describeEvent({ shown: { query } }, { start, duration: length, thread, stack, table: kind }) {
  const inside = overlap(...query.span, start, length);
  const cut = inside === length ? "" : inside > 0 ? `, ${duration(inside)} of it in the range` : ", outside the range";
  const isKept = query.selection.threads[thread] && (kind === "syscalls" || query.selection.selectStack(stack));
  const remark = isKept ? cut : ", which the filters leave out";
  return `${duration(length)} at ${moment(start, Math.max(1, length) / 10)}${remark}`;
}

/**
 * @param {Session} session @param {number} thread @param {number} stack @param {string} metric Where its links lead.
 */
export function stackOf(session, thread, stack, metric) {
  const { recording, query } = session.shown;
  const [{ files, threads }, { places, nodes }] = [recording.about, recording.tables];
  const frames = recording.nodesOf(query.selection.shown(stack), MOST_FRAMES + 1).map((node, depth) => {
    if (depth === MOST_FRAMES) return div("dim", "…");
    const place = shortPlace(files[places.file[nodes.place[node]]], places.line[nodes.place[node]]);
    return div(
      "",
      chain(session, [recording.functionOf[node]], metric, recording.programOf(thread)),
      span("dim", `  ${place}`),
    );
  });
  const who = `${recording.processOf(thread).brief}, thread ${threads[thread].tid}`;
  return div("stack", make("div", { className: "dim", title: recording.processOf(thread).command }, who), ...frames);
}

/**
 * Where the time of a span or a system call went: its states, waits, functions and calls.
 * @param {Session} session @param {Event} event
 */
export function insideOf(session, { table: kind, thread, start, duration: whole }) {
  const { recording, query: outer } = session.shown;
  const [wall, cpu, calls] = ["wall", "cpu", "syscalls"].map((name) => recording.builtIn(name));
  const time = /** @type {Span} */ ([start, start + whole]);
  const query = outer.with({ time, focus: [], ignore: [], noIdle: false, slowerThan: null });
  query.selection.threads.fill(0)[thread] = 1;
  return withOwnScratch(() => {
    const waits = waitGroups(query).slice(0, ITEMS);
    const waitItems = waits.map(({ id, state, call, object, site, waker, blocked }) => {
      const row = longestWait(query, (at) => recording.tables.waitsSites.kind[at] === id);
      const what = [recording.stateName(state), call && `in ${call}`, object && `on ${object}`]
        .filter(Boolean)
        .join(" ");
      const open = () => session.update({ tab: "waits", wait: String(id), event: row === null ? "" : `waits:${row}` });
      const lines = [
        link("", open, what),
        site.length > 0 && span("dim", "at ", chain(session, site, "wait")),
        waker && span("dim", `woken by ${waker}`),
      ];
      return item(blocked / whole, duration(blocked), stateColour(recording, state), ...lines);
    });
    const hot = cpu ? hotFunctions(query, cpu, ITEMS).filter(({ own }) => own.samples > 0) : [];
    const hotItems = hot.map(({ label: { id = 0 }, own: { weight }, callers }) => {
      const functions = chain(session, [id, ...callers.map((caller) => caller.id)], "cpu");
      return item(weight / whole, `~${duration(weight)}`, codeColour(labelsOf(recording).all[id]), functions);
    });
    const made = calls && kind === "spans" ? table(query, calls, "syscall") : [];
    const madeText = made.map(({ label, own }) => `${count(own.weight)} ${label.name}`).join(", ");
    return [
      wall && stateBreakdown(query, wall),
      ...waitItems,
      ...hotItems,
      madeText && div("footnote", `System calls: ${madeText}`),
    ];
  });
}

/** @param {Session} session @param {Event} event @param {string} text */
export function zoomButton(session, event, text) {
  return button("", () => session.update(zoomedTo(session, event)), text);
}
