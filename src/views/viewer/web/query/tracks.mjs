// What threads did over time, cut into columns for drawing.

import { occupancies } from "./occupancy.mjs";
import { STATE } from "./recording.mjs";
/** @import { Occupancy } from "./occupancy.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Span } from "./types.mjs" */

/** For each state that occurs, how many threads were in it on average, in each column. */
export class Coverage {
  /** @type {(Float32Array | undefined)[]} */
  states = [];

  /** @param {Span} span @param {number} columns */
  constructor([from, until], columns) {
    this.from = from;
    this.until = until;
    this.columns = columns;
    this.scale = columns / (until - from);
  }

  /** @param {number} state @param {number} start @param {number} duration */
  add(state, start, duration) {
    let left = (start - this.from) * this.scale;
    let right = left + duration * this.scale;
    if (left < 0) left = 0;
    if (right > this.columns) right = this.columns;
    if (!(right > left)) return;
    const parts = (this.states[state] ??= new Float32Array(this.columns));
    let column = left | 0;
    for (; column + 1 < right; left = ++column) parts[column] += column + 1 - left;
    parts[column] += right - left;
  }

  /** @param {number} state @param {Occupancy} occupancy */
  #addAll(state, occupancy) {
    let column = Math.max(0, Math.floor((occupancy.start - this.from) * this.scale));
    let before = occupancy.until(this.from);
    for (; column < this.columns && before < occupancy.total; column++) {
      const after = occupancy.until(this.from + (column + 1) / this.scale);
      if (after > before)
        (this.states[state] ??= new Float32Array(this.columns))[column] += (after - before) * this.scale;
      before = after;
    }
  }

  /** @param {Recording} recording @param {number} thread @param {boolean} withBlocked */
  addThread(recording, thread, withBlocked) {
    const { samples, samplesSites } = recording.tables;
    occupancies(recording)[thread].forEach((occupancy, state) => {
      if (occupancy && (withBlocked || state < STATE.blocked)) this.#addAll(state, occupancy);
    });
    if (recording.about.listed.lastRan[thread] !== null) return this;
    // Without context switches, a sample is all that shows a thread running.
    const period = recording.runOf(thread).cpuPeriod || 1e6;
    const cpu = recording.about.metrics.indexOf("cpu");
    for (const row of recording.rowsByThread("samples")[thread]) {
      const isCpu = samplesSites.metric[samples.site[row]] === cpu;
      const duration = isCpu ? samples.weight[row] : period;
      if (isCpu || cpu < 0) this.add(STATE.cpu, samples.time[row] - duration, duration);
    }
    return this;
  }
}

/**
 * How many rows start at or before `time`.
 * @param {Int32Array} rows @param {Float64Array} starts @param {number} time
 */
function countUntil(rows, starts, time) {
  let [low, high] = [0, rows.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (starts[rows[middle]] <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** @param {Int32Array} rows @param {Float64Array} starts @param {number} from @param {number} until */
function near(rows, starts, from, until) {
  return rows.subarray(Math.max(0, countUntil(rows, starts, from) - 2), countUntil(rows, starts, until) + 1);
}

/**
 * The interval that holds a moment of a thread, if any. `site` is that of a wait.
 * @param {Recording} recording @param {number} thread @param {number} time
 * @returns {{state: number, start: number, duration: number, site?: number} | null}
 */
export function intervalAt(recording, thread, time) {
  const { slices, waits, waitsSites } = recording.tables;
  for (const row of near(recording.rowsByThread("waits")[thread], waits.start, time, time)) {
    const [start, site, woken] = [waits.start[row], waits.site[row], waits.start[row] + waits.blocked[row]];
    if (waits.switches[row] > 1 || time < start || time >= woken + waits.runqueue[row]) continue;
    if (time < woken) return { state: STATE.blocked + waitsSites.reason[site], start, duration: woken - start, site };
    return { state: STATE.runqueue, start: woken, duration: waits.runqueue[row] };
  }
  for (const row of near(recording.rowsByThread("slices")[thread], slices.start, time, time)) {
    const [start, duration] = [slices.start[row], slices.duration[row]];
    if (time >= start && time < start + duration) return { state: STATE.cpu, start, duration };
  }
  return null;
}
