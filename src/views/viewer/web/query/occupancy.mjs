// How long a thread has been in a state by any moment. Drawing from that costs the same for any number of events.

import { groupRows, inTimeOrder, rowsByThread, spanPartsByThread } from "./histories.mjs";
import { STATE } from "./recording.mjs";
/** @import { Recording } from "./recording.mjs" */
/** @import { Numbers } from "./types.mjs" */

/** A running sum is kept for one row in so many. One for each would double the memory of a large recording. */
const STEP = 8;

export class Occupancy {
  #starts;
  #durations;
  #delays;
  /** For each step of rows: its first start, and the time in all before it. */
  #steps;

  /**
   * @param {Int32Array} rows Intervals in time order. @param {Numbers} starts @param {Numbers} durations
   * @param {Numbers} [delays] How much later than its start each interval begins.
   */
  constructor(rows, starts, durations, delays) {
    this.rows = rows;
    this.#starts = starts;
    this.#durations = durations;
    this.#delays = delays;
    const steps = (this.#steps = new Float64Array(2 * Math.ceil(rows.length / STEP)));
    let total = 0;
    for (let index = 0; index < rows.length; index++) {
      if (index % STEP === 0) {
        steps[(2 * index) / STEP] = starts[rows[index]];
        steps[(2 * index) / STEP + 1] = total;
      }
      total += durations[rows[index]];
    }
    this.total = total;
  }

  /**
   * Adds the share of each column that it fills.
   * @param {Float32Array} columns @param {number} from @param {number} width Of a column.
   */
  addTo(columns, from, width) {
    const [rows, starts, durations, delays, steps] = [
      this.rows,
      this.#starts,
      this.#durations,
      this.#delays,
      this.#steps,
    ];
    let [step, before] = [0, 0];
    for (
      let edge = Math.max(0, Math.floor((steps[0] - from) / width));
      edge <= columns.length && before < this.total;
      edge++
    ) {
      const time = from + edge * width;
      while (2 * step + 2 < steps.length && steps[2 * step + 2] <= time) step++;
      let sum = steps[2 * step + 1];
      const length = 2 * step + 2 < steps.length ? steps[2 * step + 2] - steps[2 * step] : 0;
      // The rows of a step much shorter than a pixel make no visible difference, and reading them misses the cache.
      const isTiny = length > 0 && length < width / 4 && edge > 0 && edge < columns.length && time >= steps[0];
      if (isTiny) sum += ((steps[2 * step + 3] - sum) * (time - steps[2 * step])) / length;
      for (let index = step * STEP; !isTiny && index < rows.length && starts[rows[index]] <= time; index++) {
        const row = rows[index];
        const passed = time - starts[row] - (delays ? delays[row] : 0);
        if (passed > 0) sum += passed < durations[row] ? passed : durations[row];
      }
      if (edge > 0) columns[edge - 1] += (sum - before) / width;
      before = sum;
    }
  }
}

/** @typedef {{state: number, isIdle: boolean, occupancy: Occupancy}} Layer */

/**
 * For each thread, its waits by reason, or its system calls or spans as state 0. Idle ones have layers of their own.
 * @param {Recording} recording @param {"waits" | "syscalls" | "spans"} table @returns {Layer[][]}
 */
export function layersOf(recording, table) {
  return recording.once(`layers of ${table}`, () => {
    const { waits, waitsSites, syscalls, spanParts } = recording.tables;
    if (table === "spans") {
      const all = spanPartsByThread(recording).map((rows) => new Occupancy(rows, spanParts.start, spanParts.duration));
      return all.map((occupancy) => (occupancy.total > 0 ? [{ state: 0, isIdle: false, occupancy }] : []));
    }
    const [{ site: siteOf, start }, { thread, isIdle }] = [recording.tables[table], recording.tables[`${table}Sites`]];
    const [durations, events] =
      table === "waits" ? [waits.blocked, waits.switches] : [syscalls.duration, syscalls.calls];
    /** @param {number} site */
    const stateOf = (site) => (table === "waits" ? STATE.blocked + waitsSites.reason[site] : 0);
    /** @type {Map<string, number>} */
    const groups = new Map();
    /** @type {number[]} */
    const firstSites = [];
    const groupOf = thread.map((id, site) => {
      const key = `${id} ${stateOf(site)} ${isIdle[site]}`;
      groups.set(key, groups.get(key) ?? firstSites.push(site) - 1);
      return groups.get(key) ?? 0;
    });
    const layers = recording.about.threads.map(() => /** @type {Layer[]} */ ([]));
    groupRows(siteOf, groupOf, groups.size, events).forEach((rows, group) => {
      const [site, occupancy] = [firstSites[group], new Occupancy(inTimeOrder(rows, start), start, durations)];
      layers[thread[site]].push({ state: stateOf(site), isIdle: isIdle[site] === 1, occupancy });
    });
    return layers;
  });
}

/** For each thread, its time on a CPU and its time on the run queue. @param {Recording} recording */
export function activityOf(recording) {
  return recording.once("activity", () => {
    const [{ slices, waits }, waitRows] = [recording.tables, rowsByThread(recording, "waits")];
    return rowsByThread(recording, "slices").map((rows, thread) => ({
      cpu: new Occupancy(rows, slices.start, slices.duration),
      runqueue: new Occupancy(waitRows[thread], waits.start, waits.runqueue, waits.blocked),
    }));
  });
}
