// Spans of time that do not overlap, the latest first.

import { floats } from "./scratch.mjs";
import { overlap } from "./tally.mjs";

export class Spans {
  count = 0;
  length = 0;
  #cursor = 0;

  /** @param {number} capacity */
  constructor(capacity) {
    this.edges = floats(2 * capacity);
  }

  /** @param {number} start @param {number} end */
  add(start, end) {
    if (end <= start) return;
    this.edges[2 * this.count] = start;
    this.edges[2 * this.count++ + 1] = end;
    this.length += end - start;
  }

  /** The latest to begin by `time`. It is often beside the last one found, as slices come in order. */
  #latestFrom(/** @type {number} */ time) {
    const { edges, count } = this;
    let low = Math.max(0, this.#cursor - 2);
    let high = Math.min(count, this.#cursor + 1);
    if (low > 0 && edges[2 * low - 2] <= time) low = 0;
    if (high < count && edges[2 * high] > time) high = count;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (edges[2 * middle] > time) low = middle + 1;
      else high = middle;
    }
    return (this.#cursor = low);
  }

  /** How much of an interval they cover. @param {number} start @param {number} duration */
  cover(start, duration) {
    const { edges, count } = this;
    let at = this.#latestFrom(start + duration);
    let covered = 0;
    for (; at < count && edges[2 * at + 1] > start; at++)
      covered += overlap(edges[2 * at], edges[2 * at + 1], start, duration);
    return covered;
  }
}
