// The overview's cards on wall time: along the critical path, and over all threads.

import { CRITICAL_PATH, STATE } from "../query/recording.mjs";
import { table } from "../query/table.mjs";
import { programOf, waitGroups } from "../query/waits.mjs";
import { link, span } from "../ui/dom.mjs";
import { chain } from "../ui/parts.mjs";
import { duration, percentage } from "../ui/text.mjs";
import { stateColour } from "../ui/theme.mjs";
import { breakdown, card, item } from "./card.mjs";
/** @import { Measure } from "../query/types.mjs" */
/** @import { WaitGroup } from "../query/waits.mjs" */
/** @import { Session } from "../ui/session.mjs" */

const ITEMS = 4;

/** @param {Session} session @param {Measure} measure */
function byState({ shown: { query, recording } }, measure) {
  const parts = table(query, measure, "reason").map(({ label: { name, state = 0 }, own: { weight } }) => ({
    name,
    state,
    weight,
  }));
  parts.sort((a, b) => Math.min(a.state, STATE.blocked) - Math.min(b.state, STATE.blocked));
  return breakdown(
    parts.map((part) => ({ ...part, colour: stateColour(recording, part.state) })),
    measure.unit,
  );
}

/** @param {Session} session @param {WaitGroup} group @param {number} fraction @param {string} figure */
function waitItem(session, { program, state, call, object, waker, site, key }, fraction, figure) {
  const { recording } = session.shown;
  const reason = recording.stateName(state);
  const end = waker && reason !== "timer" ? `, woken by ${waker}` : "";
  const what = `${program}: ${reason}${call && ` in ${call}`}${end}`;
  const open = link("", () => session.update({ tab: "waits", wait: key }), what);
  const place = span("dim", chain(session, site, "wait"), object && `  on ${object}`);
  return item(fraction, figure, stateColour(recording, state), open, (site.length > 0 || object) && place);
}

/** Most of the run waited for something other than a CPU. @param {Session} session */
export function isMostlyBlocked({ shown: { query, recording } }) {
  const measure = recording.builtIn(CRITICAL_PATH);
  if (!measure) return false;
  const busy = table(query, measure, "reason").reduce(
    (sum, { label, own }) => sum + (Number(label.state) <= STATE.runqueue ? own.weight : 0),
    0,
  );
  return busy < query.duration() / 4;
}

/** @param {Session} session */
export function pathCard(session) {
  const { query, recording } = session.shown;
  const measure = recording.builtIn(CRITICAL_PATH);
  // A machine has no last thread that the others were holding up.
  if (!measure || !query.hasWakers() || recording.about.runs.some((run) => run.recorded.machine)) return null;
  const {
    count,
    thread,
    detail,
    amounts,
    total: { weight: whole },
  } = query.weights(measure);
  const byThread = [STATE.cpu, STATE.runqueue].map(() => new Float64Array(recording.about.threads.length));
  for (let entry = 0; entry < count; entry++)
    if (detail[entry] <= STATE.runqueue) byThread[detail[entry]][thread[entry]] += amounts.weight(entry);
  const parts = waitGroups(query, true)
    .slice(0, ITEMS)
    .map((group) => ({
      time: group.onPath,
      show: () => waitItem(session, group, group.onPath / whole, percentage(group.onPath, whole)),
    }));
  /** @param {number} state */
  const showStacks = (state) =>
    session.update({ tab: "flame", metric: state === STATE.cpu ? "cpu" : "runqueue", zoom: [] });
  byThread.forEach((times, state) => {
    /** @type {Map<string, number>} */
    const byProgram = new Map();
    times.forEach((time, id) =>
      byProgram.set(programOf(recording, id), (byProgram.get(programOf(recording, id)) ?? 0) + time),
    );
    for (const [program, time] of byProgram) {
      const text = `${program}: ${state === STATE.cpu ? "on a CPU" : "waiting for a CPU"}`;
      parts.push({
        time,
        show: () =>
          item(
            time / whole,
            percentage(time, whole),
            stateColour(recording, state),
            link("", () => showStacks(state), text),
          ),
      });
    }
  });
  const largest = parts
    .filter(({ time }) => time >= whole / 100)
    .sort((a, b) => b.time - a.time)
    .slice(0, ITEMS);
  const open = () => session.update({ tab: "flame", metric: CRITICAL_PATH });
  return (
    whole > 0 &&
    card(
      "Why it took this long",
      `${duration(whole)} along the critical path`,
      ["Flame graph", open],
      byState(session, measure),
      ...largest.map(({ show }) => show()),
    )
  );
}

/** @param {Session} session */
export function threadsCard(session) {
  const { query, recording } = session.shown;
  const wall = recording.builtIn("wall");
  if (!wall) return null;
  const whole = query.weights(wall).total.weight;
  const waits = waitGroups(query)
    .slice(0, ITEMS - 1)
    .filter(({ blocked }) => blocked >= whole / 1000);
  return (
    whole > 0 &&
    card(
      "Time of all threads",
      `${duration(whole)}, idle ones included`,
      ["Waits", () => session.update({ tab: "waits" })],
      byState(session, wall),
      ...waits.map((group) => waitItem(session, group, group.blocked / whole, duration(group.blocked))),
    )
  );
}
