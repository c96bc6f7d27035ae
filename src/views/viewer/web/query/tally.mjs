// The passes over rows, as query/tally/passes.rs. Each sums one kind of row by site, within a span of time.

import { partsOf, sumInBlocks } from "./blocks.mjs";
import { floats, integers } from "./scratch.mjs";
/** @import { AddRows } from "./blocks.mjs" */
/** @import { Rows, Span, Tables } from "./types.mjs" */

const OF_WAITS = /** @type {const} */ (["blocked", "runqueue", "switches", "cut"]);
const OF_CALLS = /** @type {const} */ (["calls", "errors", "time"]);

/** @param {number} from @param {number} until @param {number} start @param {number} duration */
export function overlap(from, until, start, duration) {
  return Math.max(0, Math.min(start + duration, until) - Math.max(start, from));
}

/** @param {Rows<"time" | "weight">} table @param {number} sites @param {Span} span */
export function tallyPoints({ count, site, time, weight }, sites, [from, until]) {
  const sums = floats(sites);
  for (let row = 0; row < count; row++) if (time[row] >= from && time[row] < until) sums[site[row]] += weight[row];
  return sums;
}

/** @param {Rows<"start" | "duration">} table @param {number} sites @param {Span} span */
export function tallyIntervals({ site, start, duration }, sites, span) {
  return sumInBlocks([start, duration], sites, span, (first, last, [from, until], time) => {
    for (let row = first; row < last; row++) time[site[row]] += overlap(from, until, start[row], duration[row]);
  });
}

/** @param {Tables} tables @param {Span} span */
export function tallySlices({ slices, slicesSites }, span) {
  return tallyIntervals(slices, slicesSites.count, span);
}

/** The time of spans that lies in no span inside them. @param {Tables} tables @param {Span} span */
export function tallySpans({ spanParts: { count, span, start, duration }, spans, spansSites }, [from, until]) {
  const time = new Float64Array(spansSites.count);
  for (let row = 0; row < count; row++) time[spans.site[span[row]]] += overlap(from, until, start[row], duration[row]);
  return time;
}

/**
 * A switch counts in the span in which its wait starts. `cut` counts the waits that add time but no switch.
 * @param {Tables} tables @param {Span} span @param {boolean} noIdle An idle wait then starts when it is woken.
 */
export function tallyWaits({ waits, waitsSites: sites }, span, noIdle) {
  const isLeftOut = noIdle ? sites.isIdle : integers(sites.count);
  /** @type {AddRows} */
  const add = (first, last, edges, sums) => addWaits(waits, first, last, edges, isLeftOut, partsOf(sums, OF_WAITS));
  const columns = [waits.start, waits.blocked, waits.runqueue];
  return partsOf(sumInBlocks(columns, OF_WAITS.length * sites.count, span, add, String(noIdle)), OF_WAITS);
}

/**
 * @param {Tables["waits"]} rows @param {number} first @param {number} last @param {Float64Array} span
 * @param {Int32Array} isLeftOut By site. @param {Record<(typeof OF_WAITS)[number], Float64Array>} sums
 */
function addWaits({ site, start, blocked, runqueue, switches }, first, last, span, isLeftOut, sums) {
  const from = span[0];
  const until = span[1];
  for (let row = first; row < last; row++) {
    const at = site[row];
    const woken = start[row] + blocked[row];
    const begun = isLeftOut[at] ? woken : start[row];
    const startsInside = begun >= from && begun < until;
    if (startsInside) sums.switches[at] += switches[row];
    // A total is no interval, so it cannot be clipped.
    if (startsInside && (switches[row] > 1 || (switches[row] === 1 && woken + runqueue[row] <= until))) {
      sums.blocked[at] += woken - begun;
      sums.runqueue[at] += runqueue[row];
    } else if (switches[row] < 2 && begun < until && woken + runqueue[row] > from) {
      const time = overlap(from, until, begun, woken - begun);
      sums.blocked[at] += time;
      sums.runqueue[at] += overlap(from, until, woken, runqueue[row]);
      if (time > 0 && !(startsInside && switches[row] > 0)) sums.cut[at]++;
    }
  }
}

/** A call counts in the span in which it ends, and its time is clipped. @param {Tables} tables @param {Span} span */
export function tallySyscalls({ syscalls, syscallsSites: sites }, span) {
  /** @type {AddRows} */
  const add = (first, last, edges, sums) => addSyscalls(syscalls, first, last, edges, partsOf(sums, OF_CALLS));
  return partsOf(sumInBlocks([syscalls.start, syscalls.duration], OF_CALLS.length * sites.count, span, add), OF_CALLS);
}

/**
 * @param {Tables["syscalls"]} rows @param {number} first @param {number} last @param {Float64Array} span
 * @param {Record<"calls" | "errors" | "time", Float64Array>} sums
 */
function addSyscalls(
  { site, start, duration, calls, errors },
  first,
  last,
  span,
  { calls: counts, errors: failures, time },
) {
  const from = span[0];
  const until = span[1];
  for (let row = first; row < last; row++) {
    const at = site[row];
    // A total is no interval, so it cannot be clipped.
    const end = calls[row] > 1 ? start[row] : start[row] + duration[row];
    if (start[row] >= from && end < until) time[at] += duration[row];
    else if (start[row] < until && end >= from) time[at] += Math.min(end, until) - Math.max(start[row], from);
    if (end < from || end >= until) continue;
    counts[at] += calls[row];
    if (errors[row] > 0) failures[at] += errors[row];
  }
}
