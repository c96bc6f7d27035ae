// Counts and durations of system calls, as `report --by syscall` and query/shapes/syscall_stats.rs.

import { Longest, latenciesOf } from "./latencies.mjs";
import { UNCLEARED, floats } from "./scratch.mjs";
/** @import { Latencies } from "./latencies.mjs" */
/** @import { Query } from "./query.mjs" */

/**
 * @typedef {object} CallSums
 * @property {string} name
 * @property {number} call
 * @property {number} calls Those that end in the query's span.
 * @property {number} cut Those that add to the time, but end after the span.
 * @property {number} clipped Those that begin before the span or end after it.
 * @property {number} errors
 * @property {number} time
 * @property {Float64Array} errnos
 * @property {number[]} longest Rows of the recording, by their time inside the span.
 */
/** @typedef {CallSums & Latencies} CallStats Calls that a full buffer left in totals have no latency. */

const LONGEST = 5;

/** For each site, its call if the filter keeps it, or 0. @param {Query} query */
export function keptCalls({ tables: { syscallsSites: sites }, selection, filter }) {
  return sites.call.map((call, site) =>
    selection.select(sites.thread[site], sites.stack[site], call) && !(filter.noIdle && sites.isIdle[site]) ? call : 0,
  );
}

/** The longest total first. @param {Query} query @returns {CallStats[]} */
export function callStats(query) {
  const [{ listed }, { syscalls: rows, syscallsSites: sites }] = [query.recording.about, query.tables];
  const stats = listed.syscalls.map((name, call) => {
    const errnos = new Float64Array(listed.errnos.length);
    return {
      name,
      call,
      calls: 0,
      cut: 0,
      clipped: 0,
      errors: 0,
      time: 0,
      errnos,
      timed: 0,
      longest: new Longest(LONGEST),
    };
  });
  const [sums, kept] = [query.syscalls(), keptCalls(query)];
  for (const field of /** @type {const} */ (["calls", "errors", "time"]))
    kept.forEach((call, site) => (stats[call][field] += sums[field][site]));
  const rowsOfCall = new Int32Array(stats.length);
  for (let row = 0; row < rows.count; row++) rowsOfCall[sites.call[rows.site[row]]]++;
  const durations = Array.from(rowsOfCall, (count) => floats(count, UNCLEARED));
  const [from, until] = query.span;
  for (let row = 0; row < rows.count; row++) {
    const call = kept[rows.site[row]];
    const end = rows.start[row] + rows.duration[row];
    if (call === 0 || rows.isTotal[row] || end < from || rows.start[row] >= until) continue;
    const own = stats[call];
    // What is outside the span is left out, so that no call is longer than the sum of all.
    const inside = Math.min(end, until) - Math.max(rows.start[row], from);
    durations[call][own.timed++] = inside;
    own.longest.offer(row, inside);
    if (inside < rows.duration[row]) own.clipped++;
    if (end >= until) own.cut++;
    else own.errnos[rows.errno[row]]++;
  }
  return stats
    .filter(({ call, calls, time }) => call > 0 && calls + time > 0)
    .map((own) => ({
      ...own,
      ...latenciesOf(durations[own.call].subarray(0, own.timed)),
      longest: own.longest.rows().map((row) => query.originOf("syscalls", row)),
    }))
    .sort((a, b) => b.time - a.time);
}
