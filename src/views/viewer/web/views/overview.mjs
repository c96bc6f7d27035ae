// The first screen: where the wall time went, then a card for each thing that was recorded.

import { div, fill } from "../ui/dom.mjs";
import { emptyState } from "../ui/parts.mjs";
import { duration } from "../ui/text.mjs";
import { card } from "./card.mjs";
import { ratiosCard } from "./events.mjs";
import { functionsCard, goroutinesCard, heapCard, modulesCard, residentCard, syscallsCard } from "./overview_costs.mjs";
import { isMostlyBlocked, pathCard, threadsCard } from "./overview_time.mjs";
import { createProcessTree } from "./process_tree.mjs";
/** @import { Recording } from "../query/recording.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

/** Less than this of a run's time, and than 50 ms, is no cause of slowness. */
const NOTICEABLE = 0.05;

/** What the recording lacks, and what slowed it from outside. @param {Recording} recording */
export function warningsOf({ about: { warnings, runs } }) {
  const outside =
    runs.length !== 1
      ? []
      : runs.flatMap(({ interference: { throttled_ns, steal_ns }, duration: whole }) => {
          /** @param {number | null} time @param {string} text */
          const line = (time, text) =>
            time && time >= Math.max(50e6, NOTICEABLE * whole) ? [`${text} ${duration(time)}`] : [];
          return [
            ...line(throttled_ns, "the cgroup's CPU limit held the run back for"),
            ...line(steal_ns, "the hypervisor withheld this machine's CPUs for"),
          ];
        });
  return [...warnings, ...outside];
}

/** @param {Session} session @returns {View} */
export function createOverview(session) {
  const processes = createProcessTree(session);
  const [notes, first, rest] = [div("notes"), div("cards"), div("cards")];
  const processCard = card("Processes", "each summed over its threads", null, processes.element);
  const element = div("overview", notes, first, processCard, rest);
  const render = () => {
    const order =
      session.shown.query.hasWakers() && !isMostlyBlocked(session)
        ? [functionsCard, threadsCard]
        : [threadsCard, functionsCard];
    const cards = [pathCard, ...order, ratiosCard, modulesCard, goroutinesCard, syscallsCard, heapCard, residentCard]
      .map((build) => build(session))
      .filter(Boolean);
    fill(notes, ...warningsOf(session.shown.recording).map((line) => div("note", line)));
    fill(
      first,
      ...cards.slice(0, 2),
      cards.length === 0 && emptyState("Nothing to show", "No event passes the filters, or none was recorded."),
    );
    fill(rest, ...cards.slice(2));
    processCard.hidden = false;
    processCard.hidden = !processes.render();
  };
  return { element, render };
}
