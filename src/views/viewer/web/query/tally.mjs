// The passes over rows, as query/tally/passes.rs. Each sums one kind of row by site, within a span of time.

import { floats, integers } from "./scratch.mjs";
/** @import { Rows, Span, Tables } from "./types.mjs" */

/** @param {number} from @param {number} until @param {number} start @param {number} duration */
export function overlap(from, until, start, duration) {
  return Math.max(0, Math.min(start + duration, until) - Math.max(start, from));
}

/** @param {Rows<"time" | "weight">} table @param {number} sites @param {Span} span */
export function tallyPoints({ count, site, time, weight }, sites, [from, until]) {
  const sums = { weight: floats(sites), rows: integers(sites) };
  for (let row = 0; row < count; row++) {
    // A branch here would be taken at random.
    const isInside = +(time[row] >= from) & +(time[row] < until);
    sums.weight[site[row]] += isInside * weight[row];
    sums.rows[site[row]] += isInside;
  }
  return sums;
}

/** @param {Rows<"start" | "duration">} table @param {number} sites @param {Span} span */
export function tallyIntervals({ count, site, start, duration }, sites, [from, until]) {
  const time = new Float64Array(sites);
  for (let row = 0; row < count; row++) time[site[row]] += overlap(from, until, start[row], duration[row]);
  return time;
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
export function tallyWaits({ waits, waitsSites }, [from, until], noIdle) {
  const { count, site, start, blocked, runqueue, switches } = waits;
  const column = () => floats(waitsSites.count);
  const sums = { blocked: column(), runqueue: column(), switches: column(), cut: column() };
  for (let row = 0; row < count; row++) {
    if (start[row] >= until || start[row] + blocked[row] + runqueue[row] < from) continue;
    const at = site[row];
    const woken = start[row] + blocked[row];
    const begun = noIdle && waitsSites.isIdle[at] ? woken : start[row];
    const startsInside = begun >= from && begun < until;
    if (startsInside) sums.switches[at] += switches[row];
    if (switches[row] < 2) {
      // A call of `overlap` would box its arguments here.
      const time = Math.max(0, Math.min(woken, until) - Math.max(begun, from));
      sums.blocked[at] += time;
      sums.runqueue[at] += Math.max(0, Math.min(woken + runqueue[row], until) - Math.max(woken, from));
      if (time > 0 && !(startsInside && switches[row] > 0)) sums.cut[at]++;
    } else if (startsInside) {
      // A total is no interval, so it cannot be clipped.
      sums.blocked[at] += woken - begun;
      sums.runqueue[at] += runqueue[row];
    }
  }
  return sums;
}

/** A call counts in the span in which it ends, and its time is clipped. @param {Tables} tables @param {Span} span */
export function tallySyscalls({ syscalls, syscallsSites }, [from, until]) {
  const { count, site, start, duration, calls, errors } = syscalls;
  const column = () => floats(syscallsSites.count);
  const sums = { calls: column(), errors: column(), time: column() };
  for (let row = 0; row < count; row++) {
    if (start[row] >= until || start[row] + duration[row] < from) continue;
    const at = site[row];
    const isTotal = calls[row] > 1;
    const end = isTotal ? start[row] : start[row] + duration[row];
    if (!isTotal) sums.time[at] += Math.min(end, until) - Math.max(start[row], from);
    if (end < from || end >= until) continue;
    sums.calls[at] += calls[row];
    sums.errors[at] += errors[row];
    if (isTotal) sums.time[at] += duration[row];
  }
  return sums;
}
