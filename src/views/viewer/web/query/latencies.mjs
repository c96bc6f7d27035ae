// How long single system calls or spans took.

/** The upper bounds of the histogram's buckets: 1, 2 and 5 times each power of ten, from 200 ns to 10 s. */
export const BUCKETS = [2, 3, 4, 5, 6, 7, 8, 9].flatMap((power) => [2, 5, 10].map((step) => step * 10 ** power));

/**
 * @typedef {object} Latencies A percentile is the shortest duration that this share did not exceed.
 * @property {number} timed How many there were.
 * @property {number} median
 * @property {number} p99
 * @property {number} max
 * @property {Float64Array} histogram
 */

/** The value that would be at `rank` if the list were sorted. It reorders the list. */
function select(/** @type {Float64Array} */ values, /** @type {number} */ rank) {
  for (let low = 0, high = values.length - 1; low < high; ) {
    const pivot = values[rank];
    let [left, right] = [low, high];
    while (left <= right) {
      while (values[left] < pivot) left++;
      while (values[right] > pivot) right--;
      if (left > right) break;
      const value = values[left];
      values[left++] = values[right];
      values[right--] = value;
    }
    if (right < rank) low = left;
    if (rank < left) high = right;
  }
  return values[rank] ?? 0;
}

/** It reorders the list. @param {Float64Array} durations @returns {Latencies} */
export function latenciesOf(durations) {
  const [timed, histogram] = [durations.length, new Float64Array(BUCKETS.length + 1)];
  let max = 0;
  for (let index = 0; index < timed; index++) {
    let bucket = 0;
    while (bucket < BUCKETS.length && durations[index] > BUCKETS[bucket]) bucket++;
    histogram[bucket]++;
    if (durations[index] > max) max = durations[index];
  }
  const [median, p99] = [50, 99].map((share) => select(durations, Math.ceil((timed * share) / 100) - 1));
  return { timed, median, p99, max, histogram };
}

/** Keeps the rows with the largest values, the largest first. */
export class Longest {
  /** @type {{row: number, value: number}[]} */
  #found = [];
  #least = -1;

  /** @param {number} capacity */
  constructor(capacity) {
    this.capacity = capacity;
  }

  /** @param {number} row @param {number} value */
  offer(row, value) {
    if (value > this.#least && this.#found.push({ row, value }) > 2 * this.capacity) this.#cut();
  }

  #cut() {
    this.#found = this.#found.sort((a, b) => b.value - a.value).slice(0, this.capacity);
    this.#least = this.#found[this.capacity - 1]?.value ?? -1;
  }

  rows() {
    this.#cut();
    return this.#found.map(({ row }) => row);
  }
}
