// What threads did over time, cut into columns for drawing.

import { storedRows } from "./histories.mjs";
import { activityOf } from "./occupancy.mjs";
import { STATE } from "./recording.mjs";
/** @import { Layer, Occupancy } from "./occupancy.mjs" */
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
    if (occupancy.total > 0)
      occupancy.addTo((this.states[state] ??= new Float32Array(this.columns)), this.from, 1 / this.scale);
  }

  /** @param {Layer[]} layers @param {boolean} areIdle Which of them to add. */
  addLayers(layers, areIdle) {
    for (const { state, isIdle, occupancy } of layers) if (isIdle === areIdle) this.#addAll(state, occupancy);
  }

  /** The time on a CPU and on the run queue. @param {Recording} recording @param {number} thread */
  addActive(recording, thread) {
    const { samples, samplesSites } = recording.tables;
    this.#addAll(STATE.cpu, activityOf(recording)[thread].cpu);
    this.#addAll(STATE.runqueue, activityOf(recording)[thread].runqueue);
    if (recording.about.listed.lastRan[thread] !== null) return;
    // Without context switches, a sample is all that shows a thread running.
    const period = recording.runOf(thread).cpuPeriod || 1e6;
    const cpu = recording.about.metrics.indexOf("cpu");
    for (const row of storedRows(recording, "samples")[thread]) {
      const isCpu = samplesSites.metric[samples.site[row]] === cpu;
      const duration = isCpu ? samples.weight[row] : period;
      if (isCpu || cpu < 0) this.add(STATE.cpu, samples.time[row] - duration, duration);
    }
  }
}
