// The table of system calls, beside the latencies, errors and call sites of the chosen one.

import { sitesOfCall } from "../query/highlights.mjs";
import { familyOf } from "../query/query.mjs";
import { BUCKETS, callStats } from "../query/syscalls.mjs";
import { button, div, fill, make, refill, span, styled } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { chain, figureWidth, meter } from "../ui/parts.mjs";
import { count, counted, duration, quantity } from "../ui/text.mjs";
import { item } from "./card.mjs";
/** @import { CallStats } from "../query/syscalls.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

const SITES = 12;

/** @param {number} bucket */
function boundOf(bucket) {
  return bucket < BUCKETS.length ? `≤ ${duration(BUCKETS[bucket]).replace(/\.0+ /, " ")}` : "longer";
}

/** All buckets, so that rows can be compared. @param {CallStats} stats */
function sparkline({ histogram }) {
  const most = Math.max(...histogram);
  return div(
    "spark",
    ...Array.from(histogram, (calls) => styled(span(""), { height: calls ? `${10 + (90 * calls) / most}%` : "0" })),
  );
}

/** @param {CallStats} stats */
function histogramOf({ histogram }) {
  const [first, last, most] = [histogram.findIndex(Boolean), histogram.findLastIndex(Boolean), Math.max(...histogram)];
  return div(
    "histogram",
    ...Array.from(histogram.subarray(first, last + 1)).flatMap((calls, offset) => [
      span("dim", boundOf(first + offset)),
      styled(span("histogram-bar"), { width: calls ? `max(2px, ${(100 * calls) / most}%)` : "0" }),
      span(calls ? "" : "dim", count(calls)),
    ]),
  );
}

/** @param {CallStats[]} all @returns {Column<CallStats>[]} */
function columnsOf(all) {
  const [calls, time] = /** @type {const} */ (["calls", "time"]).map((field) =>
    all.reduce((sum, stats) => sum + stats[field], 0),
  );
  /** @param {string} title @param {"median" | "p99" | "max"} field @returns {Column<CallStats>} */
  const latency = (title, field) => ({
    title,
    width: 84,
    order: (stats) => stats[field],
    cell: (stats) => (stats.timed ? duration(stats[field]) : "-"),
  });
  return [
    {
      title: "System call",
      width: "minmax(120px, 1fr)",
      order: ({ name }) => name,
      cell: ({ name }) => span("name", name),
    },
    {
      title: "Time",
      width: 110,
      order: (stats) => stats.time,
      cell: (stats) => meter(stats.time / time, duration(stats.time)),
    },
    {
      title: "Calls",
      width: 110,
      order: (stats) => stats.calls,
      cell: (stats) => meter(stats.calls / calls, count(stats.calls)),
    },
    {
      title: "Failed",
      width: figureWidth(calls, "count"),
      order: ({ errors }) => errors,
      cell: ({ errors }) => span(errors ? "bad" : "dim", count(errors)),
    },
    latency("Median", "median"),
    latency("99%", "p99"),
    latency("Longest", "max"),
    { title: "200 ns … 10 s", width: "146px", cell: sparkline },
  ];
}

/** @param {Session} session @returns {View} */
export function createSyscalls(session) {
  /** @param {CallStats} stats */
  const showStacks = ({ name }) =>
    session.update({ tab: "flame", metric: measure().name, focus: `^\\[syscall ${name}\\]$`, zoom: [] });
  /** @type {Grid<CallStats>} */
  const grid = new Grid({
    name: "System calls",
    session,
    onSelect: ({ name }) => session.update({ call: name }, true),
    onOpen: showStacks,
  });
  const [bar, details] = [div("bar"), div("details")];
  const side = div("side", bar, details);
  const measure = () => {
    const { measure: chosen, recording } = session.shown;
    return familyOf(chosen) === "syscalls" ? chosen : (recording.builtIn("syscalls") ?? chosen);
  };

  const render = () => {
    const {
      state,
      shown: { query, recording },
    } = session;
    const all = query.once("call stats", () => callStats(query));
    const matches = session.matcher(state.search);
    const rows = all.filter(({ name }) => !matches || matches(name));
    const chosen = rows.find(({ name }) => name === state.call) ?? rows.at(0);
    side.hidden = !chosen;
    grid.show(columnsOf(all), rows, (row) => row === chosen);
    grid.revealChoice(state.call);
    if (!chosen) return;
    refill(
      bar,
      span("status name", chosen.name),
      button("", () => showStacks(chosen), "Flame graph"),
    );
    const errors = recording.about.listed.errnos
      .map((name, id) => ({ name, calls: id && chosen.errnos[id] }))
      .filter(({ calls }) => calls > 0);
    const sites = sitesOfCall(query, measure(), chosen.call);
    const whole = sites.reduce((sum, { amount }) => sum + amount.weight, 0);
    fill(
      details,
      make("h2", "", "Latency"),
      chosen.timed > 0 && histogramOf(chosen),
      chosen.timed < chosen.calls &&
        div("note", `the durations of ${counted(chosen.calls - chosen.timed, "call")} are known only as a sum`),
      errors.length > 0 && make("h2", "", "Errors"),
      ...errors
        .sort((a, b) => b.calls - a.calls)
        .map(({ name, calls }) => item(calls / chosen.calls, count(calls), "bad", span("name", name))),
      sites.length > 0 && make("h2", "", "Call sites ", span("dim", `by ${measure().name}`)),
      ...sites
        .slice(0, SITES)
        .map(({ site, amount: { weight } }) =>
          item(
            weight / whole,
            quantity(weight, measure().unit),
            "accent",
            site.length ? chain(session, site, measure().name) : span("dim", "no stack"),
          ),
        ),
      sites.length > SITES && div("dim", `and ${count(sites.length - SITES)} more, in the flame graph`),
    );
  };
  return { element: div("split", div("view", grid.element), side), render, focus: () => grid.element.focus() };
}
