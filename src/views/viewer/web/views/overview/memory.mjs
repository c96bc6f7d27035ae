// The overview's cards on the heap and on resident memory, with the figures and the call sites of `report`.

import { heapHistory } from "../../query/heap.mjs";
import { topSites } from "../../query/highlights.mjs";
import { table } from "../../query/table.mjs";
import { div, make, span } from "../../ui/dom.mjs";
import { chain } from "../../ui/parts.mjs";
import { count, counted, percentage, quantity } from "../../ui/text.mjs";
import { card, item } from "../card.mjs";
/** @import { Measure } from "../../query/types.mjs" */
/** @import { Session } from "../../ui/session.mjs" */

/** @param {Session} session @param {Measure} measure @param {number} most @param {string} what */
function siteItems(session, measure, most, what) {
  const { query } = session.shown;
  const sites = topSites(query, measure).filter(({ site }) => site.length > 0);
  return sites.slice(0, most).map(({ site, amount: { weight } }) => {
    const text = span("", what, chain(session, site, measure.name));
    return item(weight / query.weights(measure).total.weight, quantity(weight, "bytes"), "heap", text);
  });
}

/** @param {Session} session */
export function heapCard(session) {
  const { query } = session.shown;
  const names = ["alloc-bytes", "alloc-count", "peak-bytes", "leaked-bytes", "temporary"];
  const [allocated, allocations, peak, leaked, temporary] = names.map((name) => query.builtIn(name));
  /** @param {Measure | undefined} measure */
  const totalOf = (measure) => (measure ? query.weights(measure).total.weight : 0);
  if (!allocated || totalOf(allocations) + totalOf(peak) === 0) return null;
  // Processes reach their peaks at different times, so the sum of those can be far more than was ever held.
  const heaps = peak ? table(query, peak, "process").length : 0;
  const figures = [
    ["allocated", quantity(totalOf(allocated), "bytes")],
    ["highest at once", peak ? quantity(heapHistory(query, 1).peak, "bytes") : "-"],
    ...(heaps > 1 ? [[`sum of ${count(heaps)} peaks`, quantity(totalOf(peak), "bytes")]] : []),
    [query.filter.time ? "grown by" : "leaked", leaked ? quantity(totalOf(leaked), "bytes") : "-"],
    ["temporary", temporary ? percentage(totalOf(temporary), totalOf(allocations)) : "-"],
  ];
  return card(
    "Heap",
    counted(totalOf(allocations), "allocation"),
    ["Flame graph", () => session.update({ tab: "flame", metric: allocated.name, zoom: [] })],
    div("tiles", ...figures.map(([name, figure]) => div("", make("strong", "", figure), span("dim", name)))),
    ...siteItems(session, allocated, 1, "allocated by "),
    ...(peak ? siteItems(session, peak, 1, heaps > 1 ? "of the sum of peaks, held by " : "held at the peak by ") : []),
    ...(leaked ? siteItems(session, leaked, 1, "not freed by ") : []),
  );
}

/** @param {Session} session */
export function residentCard(session) {
  const { query } = session.shown;
  const [peak, end] = ["peak-resident-bytes", "resident-bytes"].map((name) => query.builtIn(name));
  if (!peak || !end || query.weights(peak).total.weight === 0) return null;
  const [atPeak, atEnd] = [peak, end].map((measure) => quantity(query.weights(measure).total.weight, "bytes"));
  const { length } = table(query, peak, "process");
  return card(
    "Resident memory",
    length > 1
      ? `${count(length)} processes: their peaks sum to ${atPeak}, their ends to ${atEnd}`
      : `${atPeak} at the peak, ${atEnd} at the end`,
    ["Flame graph", () => session.update({ tab: "flame", metric: peak.name, zoom: [] })],
    ...siteItems(session, peak, 4, ""),
  );
}
