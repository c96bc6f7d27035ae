// The table of system calls, beside the latencies, errors, longest calls and call sites of the chosen one.

import { topSites } from "../query/highlights.mjs";
import { eventAt } from "../query/moments.mjs";
import { familyOf } from "../query/query.mjs";
import { callStats } from "../query/syscalls.mjs";
import { button, div, link, span } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { chain, chosenRow, countColumn, leftOut, meter, textColumn, whyEmpty } from "../ui/parts.mjs";
import { count, counted, duration, quantity } from "../ui/text.mjs";
import { item } from "./card.mjs";
import { createSplit, describeEvent, heading, insideOf, stackOf, zoomButton, zoomedTo } from "./details.mjs";
import { histogramOf, latencyColumns } from "./histogram.mjs";
/** @import { Event } from "../query/moments.mjs" */
/** @import { CallStats } from "../query/syscalls.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

const SITES = 12;

/** @param {Session} session @param {CallStats[]} all @returns {Column<CallStats>[]} */
function columnsOf(session, all) {
  const time = all.reduce((sum, stats) => sum + stats.time, 0);
  /** @param {CallStats} stats */
  const longest = ({ max, longest: [row] }) => {
    const event = eventAt(session.shown.recording, "syscalls", row);
    return link(
      "accent",
      () => session.update(zoomedTo(session, event)),
      `${event.duration > max ? "≥ " : ""}${duration(max)}`,
    );
  };
  return [
    textColumn("System call", ({ name }) => name, "minmax(130px, 1fr)", "name"),
    {
      title: "Time",
      width: 104,
      order: (stats) => stats.time,
      cell: (stats) => meter(stats.time / time, duration(stats.time)),
    },
    countColumn("Calls", all, ({ calls }) => calls),
    {
      title: "Failed",
      width: 84,
      order: ({ errors }) => errors,
      cell: ({ errors }) => span(errors ? "bad" : "dim", count(errors)),
    },
    ...latencyColumns(longest),
  ];
}

/** The chosen metric, if it is of system calls. @param {Session} session */
function measureOf({ shown: { measure, recording } }) {
  return familyOf(measure) === "syscalls" ? measure : (recording.builtIn("syscalls") ?? measure);
}

/** The files that a call was on, and its error. @param {Session} session @param {Event} event */
export function outcomeOf({ shown: { recording } }, { row }) {
  const [{ listed }, { ends, errno }] = [recording.about, recording.tables.syscalls];
  return {
    files: listed.ends[ends[row]].map(({ file }) => listed.files[file]),
    error: errno[row] ? listed.errnos[errno[row]] : "",
  };
}

/** @param {Session} session @param {Event} event */
function oneCall(session, event) {
  const { files, error } = outcomeOf(session, event);
  return [
    heading("This call", describeEvent(session, event)),
    ...files.map((path) =>
      div(
        "stack",
        span("dim", "On "),
        link("", () => session.update({ tab: "files", path }), path),
      ),
    ),
    error && div("bad", `Failed with ${error}`),
    ...insideOf(session, event),
    stackOf(session, event.thread, event.stack, measureOf(session).name),
  ];
}

/** @param {Session} session @param {CallStats} stats */
function allCalls(session, stats) {
  const [{ query, recording }, measure] = [session.shown, measureOf(session)];
  const errors = recording.about.listed.errnos
    .map((name, id) => ({ name, calls: id && stats.errnos[id] }))
    .filter(({ calls }) => calls > 0)
    .sort((a, b) => b.calls - a.calls);
  const sites = topSites(query, measure, stats.call);
  const whole = sites.reduce((sum, { amount }) => sum + amount.weight, 0);
  const untimed = stats.calls + stats.cut - stats.timed;
  return [
    heading("Latency", query.filter.time ? "within the range" : ""),
    stats.timed > 0 && histogramOf(stats),
    untimed > 0 && div("note", `the durations of ${counted(untimed, "call")} are known only as a sum`),
    errors.length > 0 && heading("Errors"),
    ...errors.map(({ name, calls }) => item(calls / stats.calls, count(calls), "bad", span("name", name))),
    sites.length > 0 && heading("Call sites", `by ${measure.name}`),
    ...sites.slice(0, SITES).map(({ site, amount: { weight } }) => {
      const place = site.length ? chain(session, site, measure.name) : span("dim", "no stack");
      return item(weight / whole, quantity(weight, measure.unit), "accent", place);
    }),
    sites.length > SITES && div("dim", `and ${count(sites.length - SITES)} more, in the flame graph`),
    stats.longest.length > 0 && heading("Longest calls"),
    ...stats.longest.map((row) => {
      const event = eventAt(recording, "syscalls", row);
      const open = link("accent", () => session.update(zoomedTo(session, event)), describeEvent(session, event));
      return div(
        "line",
        open,
        span("dim", `  ${[recording.programOf(event.thread), ...outcomeOf(session, event).files].join("  ")}`),
      );
    }),
  ];
}

/** @param {Session} session @returns {View} */
export function createSyscalls(session) {
  /** @param {CallStats} stats */
  const showStacks = ({ name }) =>
    session.update({
      tab: "flame",
      metric: measureOf(session).name,
      ...session.withPattern("focus", `^\\[syscall ${name}\\]$`),
      zoom: [],
    });
  /** @type {Grid<CallStats>} */
  const grid = new Grid({
    name: "System calls",
    session,
    onSelect: ({ name }) => session.update({ call: name }, true),
    onOpen: showStacks,
  });
  const split = createSplit(grid.element);

  const render = () => {
    const [{ state, search, event }, { query }] = [session, session.shown];
    const all = query.once("call stats", () => callStats(query));
    const rows = all.filter(
      ({ name }) => !search.matches || search.matches(name) || search.matches(`[syscall ${name}]`),
    );
    const chosen = chosenRow(state.call, all, rows, ({ name }) => name === state.call);
    const call = event?.table === "syscalls" && event.name === state.call && event;
    split.show(
      [
        (chosen || call) && span("status name", chosen?.name ?? state.call),
        call && zoomButton(session, call, "Zoom to the call"),
        chosen && button("", () => showStacks(chosen), "Flame graph"),
      ],
      [
        ...(call ? oneCall(session, call) : []),
        ...(chosen ? allCalls(session, chosen) : [!call && state.call && leftOut(state.call)]),
      ],
    );
    grid.show(
      columnsOf(session, all),
      rows,
      (row) => row === chosen,
      whyEmpty(session, "No system call passes the filters."),
    );
    grid.revealChoice(state.call);
  };
  return { ...split, render };
}
