// Timed calls, as query/shapes/table/spans.rs. A span counts, with its whole length, in the range in which it ends.

import { Longest, latenciesOf } from "./latencies.mjs";
import { overlap, tallySpans } from "./tally.mjs";
/** @import { Latencies } from "./latencies.mjs" */
/** @import { Query } from "./query.mjs" */

/**
 * @typedef {object} SpanSums
 * @property {string} name
 * @property {number} id
 * @property {number} own The time that lies in no span inside these.
 * @property {number} total Each moment counts once, however deep they nest.
 * @property {number} cut How many add to the times, but do not lie wholly in the range.
 */
/** @typedef {SpanSums & Latencies} SpanStats */

/** For each site, its name if the filter keeps it, or 0. @param {Query} query */
function keptNames({ tables: { spansSites: sites }, selection }) {
  return sites.name.map((name, site) => (selection.select(sites.thread[site], sites.stack[site]) ? name : 0));
}

/** The largest total first. @param {Query} query @returns {SpanStats[]} */
export function spanStats(query) {
  return query.once("span stats", () => {
    const [{ listed, threads }, { spans, spansSites: sites }] = [query.recording.about, query.tables];
    const [kept, [from, until]] = [keptNames(query), query.span];
    const stats = listed.spans.map((name, id) => ({ name, id, own: 0, total: 0, cut: 0 }));
    /** @type {number[][]} */
    const durations = stats.map(() => []);
    tallySpans(query.tables, query.span).forEach((time, site) => (stats[kept[site]].own += time));
    /** @type {Map<number, number>} For a name and a thread, the earliest start among the spans that end later. */
    const earliest = new Map();
    for (let row = spans.count - 1; row >= 0; row--) {
      const [name, start, end] = [kept[spans.site[row]], spans.start[row], spans.start[row] + spans.duration[row]];
      if (name === 0 || end < from || start >= until) continue;
      const key = name * threads.length + sites.thread[spans.site[row]];
      const covered = earliest.get(key) ?? Infinity;
      stats[name].total += overlap(from, Math.min(until, covered), start, end - start);
      earliest.set(key, Math.min(start, covered));
      if (end < until) durations[name].push(end - start);
      if (start < from || end >= until) stats[name].cut++;
    }
    return stats
      .filter(({ id, total }) => id > 0 && total > 0)
      .map((sums) => ({ ...sums, ...latenciesOf(Float64Array.from(durations[sums.id])) }))
      .sort((a, b) => b.total - a.total);
  });
}

/**
 * Rows of the recording: the longest spans of one name that reach into the range, or that `mustEnd` in it.
 * @param {Query} query @param {number} name @param {number} count
 */
export function longestSpans(query, name, count, mustEnd = false) {
  const [{ spans }, kept, [from, until]] = [query.tables, keptNames(query), query.span];
  const longest = new Longest(count);
  for (let row = 0; row < spans.count; row++) {
    const end = spans.start[row] + spans.duration[row];
    const isInside = (mustEnd ? end : spans.start[row]) < until && end >= from;
    if (isInside && kept[spans.site[row]] === name) longest.offer(row, spans.duration[row]);
  }
  return longest.rows().map((row) => query.originOf("spans", row));
}
