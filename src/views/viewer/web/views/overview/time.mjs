// The overview's cards on wall time: along the critical path, over all threads, and in spans.

import { picksTasks } from "../../query/filter.mjs";
import { CRITICAL_PATH, STATE } from "../../query/recording.mjs";
import { spanStats } from "../../query/spans.mjs";
import { table } from "../../query/table.mjs";
import { waitGroups, waitingPartsOfPath } from "../../query/waits.mjs";
import { link, span } from "../../ui/dom.mjs";
import { chain } from "../../ui/parts.mjs";
import { count, duration, percentage } from "../../ui/text.mjs";
import { stateColour } from "../../ui/theme.mjs";
import { card, item, stateBreakdown } from "../card.mjs";
/** @import { Query } from "../../query/query.mjs" */
/** @import { Measure } from "../../query/types.mjs" */
/** @import { WaitGroup } from "../../query/waits.mjs" */
/** @import { Session } from "../../ui/session.mjs" */

const ITEMS = 4;

/** @param {Session} session @param {WaitGroup} group @param {number} fraction @param {string} figure */
function waitItem(
  session,
  { program, state, call, object, waker, site, id },
  fraction,
  figure,
  time = session.state.time,
) {
  const { recording } = session.shown;
  const reason = recording.stateName(state);
  const end = waker && reason !== "timer" ? `, woken by ${waker}` : "";
  const what = `${program}: ${reason}${call && ` in ${call}`}${end}`;
  const open = link(
    "",
    () => session.update({ ...session.onlyProgram(program), time, tab: "waits", wait: String(id), search: "" }),
    what,
  );
  const place = span("dim", chain(session, site, "wait", program), object && `  on ${object}`);
  return item(fraction, figure, stateColour(recording, state), open, (site.length > 0 || object) && place);
}

/**
 * The query whose path explains what the filter keeps, if there is one. The path to a chosen process starts with the
 * run, and only the part in the process's own life says why that took long.
 * @param {Session} session
 */
function pathQuery({ shown: { query, recording } }) {
  if (query.tail) return query.hasWakers() ? query : null;
  if (!recording.about.decisions.showsPath) return null;
  if (!picksTasks(query.filter)) return query;
  const chosen = [...query.selection.threads.keys()].filter((thread) => query.selection.threads[thread]);
  return query.once("lives", () => query.with({ time: query.livesOf(chosen) }));
}

/** Most of the run waited for something other than a CPU. @param {Session} session */
export function isMostlyBlocked(session) {
  const [query, measure] = [pathQuery(session), session.shown.recording.builtIn(CRITICAL_PATH)];
  if (!query || !measure) return true;
  const busy = table(query, measure, "reason").filter(({ label }) => Number(label.state) <= STATE.runqueue);
  return busy.reduce((sum, { own }) => sum + own.weight, 0) < query.weights(measure).total.weight / 4;
}

/** The path's time on a CPU and on the run queue, by program. @param {Query} query @param {Measure} measure */
function activeParts(query, measure) {
  const { threads, reasons } = query.recording.about;
  const states = STATE.blocked + reasons.length;
  const times = query.weights(measure).weightsByThread(threads.length, states);
  return [STATE.cpu, STATE.runqueue].flatMap((state) => {
    /** @type {Map<string, {time: number, pids: number[]}>} */
    const sums = new Map();
    for (const thread of [...threads.keys()].filter((id) => times[id * states + state] > 0)) {
      const program = query.recording.programOf(thread);
      const sum = sums.get(program) ?? { time: 0, pids: [] };
      sums.set(program, sum);
      sum.time += times[thread * states + state];
      sum.pids.push(query.recording.processOf(thread).pid);
    }
    return Array.from(sums, ([program, { time, pids }]) => ({ program, state, time, pids: [...new Set(pids)] }));
  });
}

/** @param {Session} session */
export function pathCard(session) {
  const [query, measure] = [pathQuery(session), session.shown.recording.builtIn(CRITICAL_PATH)];
  const whole = query && measure ? query.weights(measure).total.weight : 0;
  if (!query || !measure || whole === 0) return null;
  const isOfLives = query !== session.shown.query;
  const waits = waitingPartsOfPath(query).map((group) => ({
    time: group.blocked,
    show: () => waitItem(session, group, group.blocked / whole, percentage(group.blocked, whole), query.filter.time),
  }));
  const active = activeParts(query, measure).map(({ program, state, time, pids }) => {
    const [text, metric] = state === STATE.cpu ? ["on a CPU", "cpu"] : ["waiting for a CPU", "runqueue"];
    // The path of a few tasks passes through only a few of a program's processes.
    const scope = () =>
      isOfLives ? { ...session.onlyTasks(program, { pids }), time: query.filter.time } : session.onlyProgram(program);
    const open = () => session.update({ ...scope(), tab: "flame", metric, zoom: [] });
    const colour = stateColour(query.recording, state);
    return {
      time,
      show: () => item(time / whole, percentage(time, whole), colour, link("", open, `${program}: ${text}`)),
    };
  });
  const largest = [...waits, ...active].filter(({ time }) => time >= whole / 100).sort((a, b) => b.time - a.time);
  const where = query.tail
    ? "the paths of the slow spans"
    : `the critical path${isOfLives ? ", while the chosen tasks lived" : ""}`;
  return card(
    "Why it took this long",
    `${duration(whole)} along ${where}`,
    ["Flame graph", () => session.update({ tab: "flame", metric: CRITICAL_PATH, time: query.filter.time, zoom: [] })],
    stateBreakdown(query, measure),
    ...largest.slice(0, ITEMS).map(({ show }) => show()),
  );
}

/** @param {Session} session */
export function threadsCard(session) {
  const { query, recording } = session.shown;
  const wall = recording.builtIn("wall");
  const whole = wall ? query.weights(wall).total.weight : 0;
  if (!wall || whole === 0) return null;
  const [all, idle] = [waitGroups(query), new Float64Array(STATE.blocked + recording.about.reasons.length)];
  all.forEach(({ state, isIdle, blocked }) => (idle[state] += isIdle ? blocked : 0));
  const busy = whole - idle.reduce((sum, time) => sum + time, 0);
  const waits = all.filter(({ isIdle, blocked }) => !isIdle && blocked >= busy / 100).slice(0, ITEMS - 1);
  const note = !session.knowsIdle
    ? ", idle ones included"
    : busy < whole
      ? `, of which ${duration(busy)} not idle`
      : "";
  return card(
    "Time of all threads",
    duration(whole) + note,
    ["Waits", () => session.update({ tab: "waits" })],
    stateBreakdown(query, wall, idle),
    ...waits.map((group) => waitItem(session, group, group.blocked / busy, duration(group.blocked))),
  );
}

/** @param {Session} session */
export function spansCard(session) {
  const all = session.hasSpans ? spanStats(session.shown.query) : [];
  const whole = all.reduce((sum, { own }) => sum + own, 0);
  const items = all.slice(0, ITEMS).map(({ name, total, timed, median, p99, max }) => {
    const open = link("name", () => session.update({ tab: "spans", span: name, search: "" }), name);
    const figures = `${count(timed)} ×, median ${duration(median)}, 99% ${duration(p99)}, longest ${duration(max)}`;
    return item(total / whole, duration(total), "spans", open, span("dim", timed ? figures : "none ends in the range"));
  });
  return whole > 0 && card("Spans", duration(whole), ["All", () => session.update({ tab: "spans" })], ...items);
}
