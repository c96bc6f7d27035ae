// How long a thread has been in a state by any moment. Drawing from that costs the same for any number of events.

import { STATE } from "./recording.mjs";
/** @import { Recording } from "./recording.mjs" */

/** Intervals in time order. */
export class Occupancy {
  #count = 0;
  /** For each interval: its start, and the time in all up to its end. */
  #values = new Float64Array(4);

  /** @param {number} start @param {number} duration */
  add(start, duration) {
    const at = 2 * this.#count++;
    if (at === this.#values.length) {
      const larger = new Float64Array(4 * at);
      larger.set(this.#values);
      this.#values = larger;
    }
    this.#values[at] = start;
    this.#values[at + 1] = duration + (at > 0 ? this.#values[at - 1] : 0);
  }

  get start() {
    return this.#values[0];
  }

  get total() {
    return this.#values[2 * this.#count - 1];
  }

  /** @param {number} time */
  until(time) {
    const values = this.#values;
    let low = 0;
    for (let high = this.#count; low < high; ) {
      const middle = (low + high) >> 1;
      if (values[2 * middle] <= time) low = middle + 1;
      else high = middle;
    }
    if (low === 0) return 0;
    const earlier = low > 1 ? values[2 * low - 3] : 0;
    return Math.min(earlier + (time - values[2 * low - 2]), values[2 * low - 1]);
  }
}

/** For each thread, one for each state that it was in. @param {Recording} recording */
export function occupancies(recording) {
  return recording.once("occupancies", () => {
    const { slices, slicesSites, waits, waitsSites } = recording.tables;
    const all = recording.about.threads.map(() => /** @type {(Occupancy | undefined)[]} */ ([]));
    for (let row = 0; row < slices.count; row++) {
      const states = all[slicesSites.thread[slices.site[row]]];
      (states[STATE.cpu] ??= new Occupancy()).add(slices.start[row], slices.duration[row]);
    }
    for (let row = 0; row < waits.count; row++) {
      // A total that a full buffer left is no interval.
      if (waits.switches[row] > 1) continue;
      const site = waits.site[row];
      const states = all[waitsSites.thread[site]];
      const start = waits.start[row];
      const blocked = waits.blocked[row];
      if (blocked > 0) (states[STATE.blocked + waitsSites.reason[site]] ??= new Occupancy()).add(start, blocked);
      (states[STATE.runqueue] ??= new Occupancy()).add(start + blocked, waits.runqueue[row]);
    }
    return all;
  });
}
