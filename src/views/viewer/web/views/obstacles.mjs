// Why a view cannot be shown, and what the filters do that a reader would not expect.

import { frameMatcher, framesOf, picksTasks } from "../query/filter.mjs";
import { CRITICAL_PATH } from "../query/recording.mjs";
import { button } from "../ui/dom.mjs";
import { emptyState } from "../ui/parts.mjs";
import { NO_FILTERS } from "../ui/state.mjs";
import { duration } from "../ui/text.mjs";
/** @import { Side } from "../query/diff.mjs" */
/** @import { Recording } from "../query/recording.mjs" */
/** @import { Session } from "../ui/session.mjs" */

/** @typedef {(session: Session) => HTMLElement | false} Obstacle */

/** @param {Recording} recording @param {string} pattern */
function matchesNothing(recording, pattern) {
  return !framesOf(recording).some(frameMatcher(recording, pattern));
}

/** Why the filter leaves nothing of a recording, whatever the metric. @param {Side} side */
function whyNothing({ query: { filter, selection, recording, span, tail } }) {
  if (picksTasks(filter) && !selection.threads.includes(1)) return "No thread has the chosen name and ids.";
  const unmatched = filter.focus.find((pattern) => matchesNothing(recording, pattern));
  if (unmatched) return `No function matches ${unmatched}.`;
  if (filter.time && span[0] >= recording.bounds[1])
    return `It ended at ${duration(recording.bounds[1])}, before the range.`;
  return tail?.stretches.every((each) => each.length === 0)
    ? `No span took longer than ${duration(tail.slowerThan)}.`
    : "";
}

/** @param {Session} session @param {string} title @param {string} why */
function nothingLeft(session, title, why) {
  return emptyState(
    title,
    `${why} `,
    button("link accent", () => session.update(NO_FILTERS), "Take the filters off"),
  );
}

/** The recordings that the open tab shows. @param {Session} session */
function sidesShown(session) {
  return session.isDiff && ["diff", "flame", "tree"].includes(session.state.tab) ? session.sides : [session.shown];
}

/** @type {Obstacle} */
export function noEvents(session) {
  const sides = sidesShown(session);
  // What one side lacks was added or removed, unless that side was over by then.
  const ended = sides.find(({ query }) => query.filter.time && query.span[0] >= query.recording.bounds[1]);
  if (ended)
    return nothingLeft(
      session,
      `The range lies past the end of ${ended.query.recording.about.name}`,
      whyNothing(ended),
    );
  return sides.every(whyNothing) && nothingLeft(session, "The filters match nothing", whyNothing(sides[0]));
}

/** @type {Obstacle} */
export function noAmount(session) {
  const sides = sidesShown(session);
  const [{ query, measure }] = sides;
  if (!query.allows(measure))
    return nothingLeft(session, `${measure.name} is not kept by span`, "It is stored as sums over time.");
  if (measure.name === CRITICAL_PATH && sides.some((side) => side.query.lacksWakers()))
    return emptyState("The critical path needs wakers", "This file has none. Record with eBPF: see `wallprof doctor`.");
  const isEmpty = sides.every((side) => side.query.weights(side.measure).total.weight === 0);
  return isEmpty && emptyState(`No ${measure.name} here`, "Choose another metric, or take a filter off.");
}

/** @type {Obstacle} */
export function noStacks({ hasStacks }) {
  return !hasStacks && emptyState("This file holds no stacks", "The table of functions has what it knows of callers.");
}

/** @param {string} metric @param {string} what @param {string} advice @returns {Obstacle} */
export function needs(metric, what, advice) {
  return ({ shown }) => !shown.recording.builtIn(metric) && emptyState(`${what} were not recorded`, advice);
}

/** Lines that stand above any view. @param {Session} session */
export function remarksOn(session) {
  const [sides, { ignore, time, tab }] = [sidesShown(session), session.state];
  const ofSides =
    sides.length < 2 || noEvents(session)
      ? []
      : sides.map((side, index) => {
          const [why, end] = [whyNothing(side), side.query.recording.bounds[1]];
          return why
            ? `${"AB"[index]}: ${why}`
            : time && end < time[1] && `${"AB"[index]} ended at ${duration(end)}, within the range`;
        });
  const inVain = ignore.filter((pattern) => sides.every(({ query }) => matchesNothing(query.recording, pattern)));
  const isPathToTasks =
    session.state.metric === CRITICAL_PATH && picksTasks(session.state) && !time && !session.shown.query.tail;
  return [
    ...session.refusals,
    ...ofSides,
    ...inVain.map((pattern) => `ignore ${pattern} matches no function`),
    isPathToTasks && tab !== "overview" && "this is the path from the start of the run to the end of the chosen tasks",
  ];
}
