// Quantities and how far they can be trusted, as `query::Amount`. Long lists are columns, and not objects.

import { UNCLEARED, floats, integers } from "./scratch.mjs";

/** @typedef {{weight: number, estimated: number, samples: number}} Amount */

export const FEW_SAMPLES = 25;

/** @param {number} weight @returns {Amount} */
export function exact(weight) {
  return { weight, estimated: 0, samples: 0 };
}

/** @param {Amount} one @param {Amount} other @returns {Amount} */
export function plus(one, other) {
  return {
    weight: one.weight + other.weight,
    estimated: one.estimated + other.estimated,
    samples: one.samples + other.samples,
  };
}

/** Most of it rests on few samples. @param {Amount} amount */
export function isRough({ weight, estimated, samples }) {
  return samples < FEW_SAMPLES && estimated > Math.floor(weight / 2);
}

/** @param {Amount} sum @param {Sums} sums @param {number} index */
export function addFrom(sum, sums, index) {
  sum.weight += sums.values[3 * index];
  sum.estimated += sums.values[3 * index + 1];
  sum.samples += sums.values[3 * index + 2];
}

/** A list of amounts. The parts of one lie together, since sums by stack are bound by cache misses. */
export class Sums {
  /** @param {number} count */
  constructor(count, isCleared = true) {
    this.values = floats(3 * count, isCleared);
  }

  /** @param {number} index */
  weight(index) {
    return this.values[3 * index];
  }

  /** @param {number} index @returns {Amount} */
  at(index) {
    const { values } = this;
    return { weight: values[3 * index], estimated: values[3 * index + 1], samples: values[3 * index + 2] };
  }

  /** @param {number} index @param {Sums} other @param {number} source */
  add(index, other, source) {
    this.values[3 * index] += other.values[3 * source];
    this.values[3 * index + 1] += other.values[3 * source + 1];
    this.values[3 * index + 2] += other.values[3 * source + 2];
  }

  /** Adds those of `other` at their keys. @param {Int32Array} keys @param {Sums} other @param {number} count */
  addAll(keys, other, count) {
    for (let index = 0; index < count; index++) this.add(keys[index], other, index);
  }

  /** Adds to each node's amount those of all below it. @param {Int32Array} parents Each is lower than its child. */
  accumulate(parents) {
    const { values } = this;
    for (let node = (values.length / 3 - 1) | 0; node > 0; node--) {
      const at = 3 * node;
      const parent = 3 * parents[node];
      values[parent] += values[at];
      values[parent + 1] += values[at + 1];
      values[parent + 2] += values[at + 2];
    }
    return this;
  }

  /** As `accumulate`, in a copy. @param {Int32Array} parents */
  accumulated(parents) {
    const sums = new Sums(this.values.length / 3, UNCLEARED);
    sums.values.set(this.values);
    return sums.accumulate(parents);
  }
}

/** One measure by thread and stack, as `query::Weights`. An entry's detail is its state or its system call. */
export class Entries {
  /** @param {number} capacity */
  constructor(capacity) {
    this.count = 0;
    this.stack = integers(capacity, UNCLEARED);
    this.thread = integers(capacity, UNCLEARED);
    this.detail = integers(capacity, UNCLEARED);
    this.amounts = new Sums(capacity, UNCLEARED);
    this.total = exact(0);
    /**
     * The first `count` entries are samples, each summed over the threads of a process, since most of a large
     * recording's stacks occur in many threads. Their `thread` is any of those, and `byThread` has each one's part.
     */
    this.pooled = { count: 0, byThread: new Sums(0) };
  }

  /** @param {number} stack @param {number} thread @param {number} detail @param {number} weight */
  push(stack, thread, detail, weight, estimated = 0, samples = 0) {
    const index = this.count++;
    this.stack[index] = stack;
    this.thread[index] = thread;
    this.detail[index] = detail;
    this.amounts.values[3 * index] = weight;
    this.amounts.values[3 * index + 1] = estimated;
    this.amounts.values[3 * index + 2] = samples;
    this.total.weight += weight;
    this.total.estimated += estimated;
    this.total.samples += samples;
  }

  /** Only for empty ones. @param {Entries} other */
  copy(other) {
    for (const column of /** @type {const} */ (["stack", "thread", "detail"]))
      this[column].set(other[column].subarray(0, other.count));
    this.amounts.values.set(other.amounts.values.subarray(0, 3 * other.count));
    [this.count, this.total, this.pooled] = [other.count, { ...other.total }, other.pooled];
  }

  /** @param {Int32Array} keys By entry, but not by thread. @param {number} count */
  sumBy(keys, count) {
    const sums = new Sums(count);
    sums.addAll(keys, this.amounts, this.count);
    return sums;
  }

  /** @param {number} threads */
  sumByThread(threads) {
    const sums = new Sums(threads);
    sums.values.set(this.pooled.byThread.values);
    for (let entry = this.pooled.count; entry < this.count; entry++) sums.add(this.thread[entry], this.amounts, entry);
    return sums;
  }

  /** `details` weights for each thread in turn. @param {number} threads @param {number} details */
  weightsByThread(threads, details) {
    const { count, thread, detail, amounts } = this;
    const weights = new Float64Array(threads * details);
    // The detail of a sample is 0.
    for (let id = 0; this.pooled.count > 0 && id < threads; id++)
      weights[id * details] = this.pooled.byThread.weight(id);
    for (let index = this.pooled.count; index < count; index++)
      weights[thread[index] * details + detail[index]] += amounts.weight(index);
    return weights;
  }
}

/**
 * `part * limit / sum`, rounded down as whole numbers would be.
 * @param {number} part @param {number} limit @param {number} sum
 */
export function scaled(part, limit, sum) {
  if (part === sum) return limit;
  const near = (part * limit) / sum;
  const whole = Math.floor(near);
  // The product is rounded, which matters only beside a whole number.
  const isSure = near - whole >= near * 1e-15 && whole + 1 - near >= near * 1e-15;
  return isSure ? whole : Number((BigInt(part) * BigInt(limit)) / BigInt(sum));
}

/** Scales parts that sum to `sum` so that they sum to exactly `limit`, if that is less. */
export class Shrinker {
  #taken = 0;
  #given = 0;

  /** @param {number} sum @param {number} limit */
  constructor(sum, limit) {
    this.sum = sum;
    this.limit = limit;
  }

  /** @param {number} part */
  shrink(part) {
    if (this.sum <= this.limit) return part;
    const before = this.#given;
    this.#given = scaled((this.#taken += part), this.limit, this.sum);
    return this.#given - before;
  }
}
