// Counts and durations of system calls, as `report --by syscall` and query/shapes/syscall_stats.rs.

import { floats } from "./scratch.mjs";
/** @import { Query } from "./query.mjs" */

/**
 * @typedef {object} CallStats
 * @property {string} name
 * @property {number} call
 * @property {number} calls
 * @property {number} errors
 * @property {number} time
 * @property {number} timed The calls whose own durations are known. The rest are in totals that a full buffer left.
 * @property {number} median
 * @property {number} p99
 * @property {number} max
 * @property {Float64Array} histogram
 * @property {Float64Array} errnos
 */

/** The upper bounds of the histogram's buckets: 1, 2 and 5 times each power of ten, from 200 ns to 10 s. */
export const BUCKETS = [2, 3, 4, 5, 6, 7, 8, 9].flatMap((power) => [2, 5, 10].map((step) => step * 10 ** power));

/** The value that would be at `rank` if the list were sorted. It reorders the list. */
function select(/** @type {Float64Array} */ values, /** @type {number} */ rank) {
  for (let low = 0, high = values.length - 1; low < high; ) {
    const pivot = values[rank];
    let [left, right] = [low, high];
    while (left <= right) {
      while (values[left] < pivot) left++;
      while (values[right] > pivot) right--;
      if (left > right) break;
      const value = values[left];
      values[left++] = values[right];
      values[right--] = value;
    }
    if (right < rank) low = left;
    if (rank < left) high = right;
  }
  return values[rank];
}

/** The longest total first. @param {Query} query @returns {CallStats[]} */
export function callStats(query) {
  const {
    about: { listed },
    tables: { syscalls: rows, syscallsSites: sites },
  } = query.recording;
  const stats = listed.syscalls.map((name, call) => ({
    name,
    call,
    calls: 0,
    errors: 0,
    time: 0,
    timed: 0,
    median: 0,
    p99: 0,
    max: 0,
    histogram: new Float64Array(BUCKETS.length + 1),
    errnos: new Float64Array(listed.errnos.length),
  }));
  const sums = query.syscalls();
  const keptCalls = sites.call.map((call, site) => {
    if (!query.selection.select(sites.thread[site], sites.stack[site], call)) return 0;
    for (const field of /** @type {const} */ (["calls", "errors", "time"])) stats[call][field] += sums[field][site];
    return call;
  });
  const rowsOfCall = new Int32Array(stats.length);
  for (let row = 0; row < rows.count; row++) rowsOfCall[sites.call[rows.site[row]]]++;
  const durations = Array.from(rowsOfCall, floats);
  const [from, until] = query.span;
  for (let row = 0; row < rows.count; row++) {
    const call = keptCalls[rows.site[row]];
    const duration = rows.duration[row];
    const end = rows.start[row] + duration;
    if (call === 0 || rows.isTotal[row] || end < from || end >= until) continue;
    const own = stats[call];
    let bucket = 0;
    while (bucket < BUCKETS.length && duration > BUCKETS[bucket]) bucket++;
    own.histogram[bucket]++;
    own.errnos[rows.errno[row]]++;
    own.max = Math.max(own.max, duration);
    durations[call][own.timed++] = duration;
  }
  for (const own of stats.filter(({ timed }) => timed > 0)) {
    const values = durations[own.call].subarray(0, own.timed);
    own.median = select(values, Math.ceil(own.timed / 2) - 1);
    own.p99 = select(values, own.timed - 1 - Math.floor(own.timed / 100));
  }
  return stats.filter(({ calls, time }) => calls + time > 0).sort((a, b) => b.time - a.time);
}
