// The samples in a query's span. This is the longest pass of a zoom. Whether a row lies in the span is as good as
// random, so that is worked out with integers, without a branch.

import { firstWhere } from "./histories.mjs";
import { UNCLEARED, integers } from "./scratch.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Numbers, Span, Tables } from "./types.mjs" */

/**
 * @typedef {object} Strand One thread's samples of one metric, in the order of their stacks.
 * @property {number} metric
 * @property {number} thread
 * @property {number} first Where they start among the chosen rows.
 * @property {number} end
 * @property {number} weight
 */

/** Rows for one call. Browsers optimise a function that is called often far better than one long loop. */
export const BATCH = 1024;
/** Times are first compared in this many steps, which fit an integer. */
const STEPS = 1 << 28;
const near = new Int32Array(BATCH);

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

/** The samples in a span. */
class ChosenSamples {
  #count = 0;
  /** @type {Strand[]} */
  strands = [];

  /** @param {Tables} tables @param {Span} span @param {number} latest No sample is later. */
  constructor({ samples, samplesSites: { metric, thread } }, [from, until], latest) {
    /** Their rows, in order. */
    this.rows = integers(samples.count, UNCLEARED);
    const steps = Float64Array.of(STEPS / (latest + 1), Math.min(from, latest), Math.min(until, latest + 1));
    const span = Float64Array.of(from, until);
    for (let row = 0; row < samples.count; ) {
      const site = samples.site[row];
      const strand = { metric: metric[site], thread: thread[site], first: this.#count, end: 0, weight: 0 };
      /** @param {number} other */
      const isInStrand = (other) => metric[other] === strand.metric && thread[other] === strand.thread;
      const end = firstWhere(samples.count, (at) => at > row && !isInStrand(samples.site[at]));
      for (; row < end; row = Math.min(row + BATCH, end))
        strand.weight += this.#add(samples, findNear(samples.time, row, Math.min(row + BATCH, end), steps), span);
      strand.end = this.#count;
      this.strands.push(strand);
    }
  }

  /**
   * Returns the weight that it added.
   * @param {Tables["samples"]} samples @param {number} found How many rows `near` has. @param {Float64Array} span
   */
  #add({ time, weight }, found, span) {
    const { rows } = this;
    const from = span[0];
    const until = span[1];
    let count = this.#count;
    let sum = 0;
    for (let index = 0; index < found; index++) {
      const row = near[index];
      if (time[row] < from || time[row] >= until) continue;
      rows[count++] = row;
      sum += weight[row];
    }
    this.#count = count;
    return sum;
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

/** The rows of the query's samples, and the strands of one metric. @param {Query} query @param {string} name */
export function samplesOf(query, name) {
  const { tables, span, recording } = query;
  const { rows, strands } = query.once("samples", () => new ChosenSamples(tables, span, latestSample(recording)));
  return { rows, strands: strands.filter(({ metric }) => recording.about.metrics[metric] === name) };
}
