// How long a thread has been in a state by any moment. Drawing from that costs the same for any number of events.

import { groupRows, rowsByThread, spanPartsByThread } from "./histories.mjs";
import { STATE } from "./recording.mjs";
/** @import { Recording } from "./recording.mjs" */
/** @import { Numbers } from "./types.mjs" */

/** A running sum is kept for one row in so many. One for each would double the memory of a large recording. */
const STEP = 16;

export class Occupancy {
  #rows;
  #starts;
  #durations;
  #delays;
  #sums;

  /**
   * @param {Int32Array} rows Intervals in time order. @param {Numbers} starts @param {Numbers} durations
   * @param {Numbers} [delays] How much later than its start each interval begins.
   */
  constructor(rows, starts, durations, delays) {
    this.#rows = rows;
    this.#starts = starts;
    this.#durations = durations;
    this.#delays = delays;
    const sums = (this.#sums = new Float64Array(Math.ceil(rows.length / STEP) + 1));
    for (let step = 1, index = 0; step < sums.length; step++) {
      sums[step] = sums[step - 1];
      for (const end = Math.min(step * STEP, rows.length); index < end; index++) sums[step] += durations[rows[index]];
    }
    this.start = starts[rows[0]] ?? 0;
    this.total = sums[sums.length - 1];
  }

  /** @param {number} time */
  until(time) {
    const [rows, starts, durations] = [this.#rows, this.#starts, this.#durations];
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
 * For each thread, a layer for each reason that it was blocked for.
 * @param {Recording} recording @returns {Layer[][]}
 */
export function blockedLayers(recording) {
  return recording.once("blocked layers", () => {
    const { waits, waitsSites: sites } = recording.tables;
    /** @type {Map<string, number>} */
    const groups = new Map();
    /** @type {number[]} */
    const firstSites = [];
    const groupOf = sites.thread.map((thread, site) => {
      const key = `${thread} ${sites.reason[site]} ${sites.isIdle[site]}`;
      groups.set(key, groups.get(key) ?? firstSites.push(site) - 1);
      return groups.get(key) ?? 0;
    });
    const layers = recording.about.threads.map(() => /** @type {Layer[]} */ ([]));
    groupRows(waits.site, groupOf, groups.size, waits.switches).forEach((rows, group) => {
      const [site, occupancy] = [firstSites[group], new Occupancy(rows, waits.start, waits.blocked)];
      const [state, isIdle] = [STATE.blocked + sites.reason[site], sites.isIdle[site] === 1];
      layers[sites.thread[site]].push({ state, isIdle, occupancy });
    });
    return layers;
  });
}

/** For each thread. @param {Recording} recording @param {"cpu" | "runqueue" | "syscalls" | "spans"} what */
export function occupancies(recording, what) {
  return recording.once(`occupancies ${what}`, () => {
    const { slices, waits, syscalls, spanParts } = recording.tables;
    if (what === "runqueue")
      return rowsByThread(recording, "waits").map(
        (rows) => new Occupancy(rows, waits.start, waits.runqueue, waits.blocked),
      );
    const { start, duration } = { cpu: slices, syscalls, spans: spanParts }[what];
    const all =
      what === "spans" ? spanPartsByThread(recording) : rowsByThread(recording, what === "cpu" ? "slices" : what);
    return all.map((rows) => new Occupancy(rows, start, duration));
  });
}
