// The samples in a query's span, summed by site. This is the longest pass of a zoom. Whether a row lies in the span
// and whether it starts a new site are as good as random, so both are worked out with integers, without a branch.

import { UNCLEARED, floats, integers } from "./scratch.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Numbers, Span, Tables } from "./types.mjs" */

const BATCH = 1024;
/** Times are first compared in this many steps, which fit an integer. */
const STEPS = 1 << 28;
const near = new Int32Array(BATCH);

/**
 * Browsers optimise a function that is called often far better than one long loop.
 * @param {number} count @param {(first: number, end: number) => void} take
 */
export function inBatches(count, take) {
  for (let first = 0; first < count; first += BATCH) take(first, Math.min(first + BATCH, count));
}

/**
 * Fills `near` with the rows that may lie in a span, and returns how many.
 * @param {Numbers} time @param {number} first @param {number} end @param {Float64Array} scaled The steps in a
 *   nanosecond, and the span.
 */
function findNear(time, first, end, scaled) {
  const scale = scaled[0];
  const least = (scaled[1] * scale) | 0;
  const most = (scaled[2] * scale) | 0;
  let count = 0;
  for (let row = first; row < end; row++) {
    const step = (time[row] * scale) | 0;
    near[count] = row;
    count += 1 - (((step - least) | (most - step)) >>> 31);
  }
  return count;
}

/** The sites that have samples, in order, each with their weight and their number. */
export class SampleSums {
  count = 0;

  /** @param {Tables} tables @param {Span} span @param {number} latest No sample is later. */
  constructor({ samples, samplesSites }, [from, until], latest) {
    this.site = integers(samplesSites.count + 1, UNCLEARED);
    this.weight = floats(samplesSites.count + 1, UNCLEARED);
    this.rows = integers(samplesSites.count + 1, UNCLEARED);
    const scaled = Float64Array.of(STEPS / (latest + 1), Math.min(from, latest), Math.min(until, latest + 1));
    const span = Float64Array.of(from, until);
    inBatches(samples.count, (first, end) => this.#add(samples, findNear(samples.time, first, end, scaled), span));
  }

  /** @param {Tables["samples"]} samples @param {number} found How many rows `near` has. @param {Float64Array} span */
  #add({ site, time, weight }, found, span) {
    const { site: sites, weight: weights, rows: counts } = this;
    let at = this.count - 1;
    let last = at < 0 ? -1 : sites[at];
    let sum = at < 0 ? 0 : weights[at];
    let rows = at < 0 ? 0 : counts[at];
    for (let index = 0; index < found; index++) {
      const row = near[index];
      if (time[row] < span[0] || time[row] >= span[1]) continue;
      const isNew = (last - site[row]) >>> 31;
      at += isNew;
      sites[at] = last = site[row];
      weights[at] = sum = (1 - isNew) * sum + weight[row];
      counts[at] = rows = ((isNew - 1) & rows) + 1;
    }
    this.count = at + 1;
  }
}

/** @param {Recording} recording */
export function latestSample(recording) {
  return recording.once("latest sample", () => {
    const { time } = recording.tables.samples;
    let latest = 0;
    for (let row = 0; row < time.length; row++) if (time[row] > latest) latest = time[row];
    return latest;
  });
}

/** @param {Query} query */
export function sampleSums(query) {
  return query.once("samples", () => new SampleSums(query.tables, query.span, latestSample(query.recording)));
}
