// How long a thread has been in a state by any moment. Drawing from that costs the same for any number of events.

import { groupRows, rowsByThread, spanPartsByThread } from "./histories.mjs";
import { STATE } from "./recording.mjs";
/** @import { Recording } from "./recording.mjs" */
/** @import { Numbers } from "./types.mjs" */

/** A running sum is kept for one row in so many. One for each would double the memory of a large recording. */
const STEP = 16;

export class Occupancy {
  #starts;
  #durations;
  #delays;
  #sums;

  /**
   * @param {Int32Array} rows Intervals in time order. @param {Numbers} starts @param {Numbers} durations
   * @param {Numbers} [delays] How much later than its start each interval begins.
   */
  constructor(rows, starts, durations, delays) {
    this.#starts = starts;
    this.#durations = durations;
    this.#delays = delays;
    const sums = (this.#sums = new Float64Array(Math.ceil(rows.length / STEP) + 1));
    for (let step = 1, index = 0; step < sums.length; step++) {
      sums[step] = sums[step - 1];
      for (const end = Math.min(step * STEP, rows.length); index < end; index++) sums[step] += durations[rows[index]];
    }
    this.rows = rows;
    this.start = starts[rows[0]] ?? 0;
    this.total = sums[sums.length - 1];
  }

  /** @param {number} time */
  until(time) {
    const [rows, starts, durations] = [this.rows, this.#starts, this.#durations];
    let low = 0;
    for (let high = rows.length; low < high; ) {
      const middle = (low + high) >> 1;
      if (starts[rows[middle]] <= time) low = middle + 1;
      else high = middle;
    }
    if (low-- === 0) return 0;
    let sum = this.#sums[Math.floor(low / STEP)];
    for (let index = low - (low % STEP); index < low; index++) sum += durations[rows[index]];
    const row = rows[low];
    return sum + Math.max(0, Math.min(time - starts[row] - (this.#delays?.[row] ?? 0), durations[row]));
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
      const [site, occupancy] = [firstSites[group], new Occupancy(rows, start, durations)];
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
