// The first screen: what `report` found, where the wall time went, then a card for each thing that was recorded.

import { isNarrowed } from "../../query/filter.mjs";
import { div, fill, span } from "../../ui/dom.mjs";
import { emptyState, notes } from "../../ui/parts.mjs";
import { card } from "../card.mjs";
import { ratiosCard } from "../events.mjs";
import { functionsCard, goroutinesCard, modulesCard, syscallsCard } from "./costs.mjs";
import { heapCard, residentCard } from "./memory.mjs";
import { createProcessTree } from "./processes.mjs";
import { isMostlyBlocked, pathCard, spansCard, threadsCard } from "./time.mjs";
/** @import { Session, View } from "../../ui/session.mjs" */

/** Rust worked these out for the whole recording, so they cannot follow a filter. @param {Session} session */
function findingsCard({ shown: { query, recording } }) {
  const { findings } = recording.about.decisions;
  if (findings.length === 0 || isNarrowed(query.filter)) return null;
  const cells = findings.flatMap(({ topic, figure, text }) => [
    span("dim", topic),
    span("figure", figure),
    span("", text),
  ]);
  return card("Findings", "as in the summary of wallprof report", null, div("findings", ...cells));
}

/** @param {Session} session @returns {View} */
export function createOverview(session) {
  const processes = createProcessTree(session);
  const [remarks, first, rest] = [div("notes"), div("cards"), div("cards")];
  const processCard = card("Processes", "each summed over its threads", null, processes.element);
  const element = Object.assign(div("overview", remarks, first, processCard, rest), { tabIndex: -1 });
  const render = () => {
    const [{ query, recording }, findings] = [session.shown, findingsCard(session)];
    const { warnings, findings: lines } = recording.about.decisions;
    const order =
      query.hasWakers() && !isMostlyBlocked(session) ? [functionsCard, threadsCard] : [threadsCard, functionsCard];
    const builders = [
      pathCard,
      ...order,
      spansCard,
      ratiosCard,
      modulesCard,
      goroutinesCard,
      syscallsCard,
      heapCard,
      residentCard,
    ];
    const cards = builders.map((build) => build(session)).filter(Boolean);
    // What the recorder cost explains nothing of the program.
    const leads = lines.some(({ topic }) => topic !== "" && topic !== "wallprof");
    findings?.classList.toggle("wide", leads);
    fill(remarks, ...notes(warnings));
    const nothing =
      cards.length === 0 && emptyState("Nothing to show", "No event passes the filters, or none was recorded.");
    fill(first, leads && findings, ...cards.slice(0, 2), nothing);
    fill(rest, ...cards.slice(2), !leads && findings);
    processCard.hidden = cards.length === 0 || !processes.prepare();
    if (!processCard.hidden) processes.render();
  };
  return { element, render, focus: () => element.focus() };
}
