// Sums rows by block. Rows are roughly in time order, so most blocks lie wholly outside a span or wholly inside it. The
// first are skipped, and the sums of the second are the same for every span, and are kept.

import { floats } from "./scratch.mjs";
/** @import { Numbers, Span } from "./types.mjs" */

/** @typedef {{first: number, last: number, times: Span, sums: Map<string, Float64Array>}} Block */
/** @typedef {(first: number, last: number, span: Float64Array, sums: Float64Array) => void} AddRows */

const LEAST_ROWS = 4096;
/** A block has so many rows for each of its sums, so that keeping those costs little. */
const ROWS_FOR_A_SUM = 8;
/** @type {WeakMap<Numbers, Block[]>} By the column of starts. */
const known = new WeakMap();

/** @param {Numbers[]} columns @param {number} first @param {number} last @returns {Span} */
function timesOf([start, length, more], first, last) {
  let least = Infinity;
  let most = 0;
  for (let row = first; row < last; row++) {
    const end = start[row] + length[row] + (more ? more[row] : 0);
    if (start[row] < least) least = start[row];
    if (end > most) most = end;
  }
  return [least, most];
}

/** @param {Numbers[]} columns @param {number} size */
function blocksOf(columns, size) {
  const [[start], rows] = [columns, Math.max(LEAST_ROWS, ROWS_FOR_A_SUM * size)];
  /** @type {Block[]} */
  const blocks =
    known.get(start) ??
    Array.from({ length: Math.ceil(start.length / rows) }, (_, index) => {
      const [first, last] = [index * rows, Math.min(start.length, (index + 1) * rows)];
      return { first, last, times: timesOf(columns, first, last), sums: new Map() };
    });
  known.set(start, blocks);
  return blocks;
}

/**
 * @param {Numbers[]} columns The rows' starts, and one or two columns that add up to their lengths.
 * @param {number} size How many sums there are. @param {Span} span @param {AddRows} add
 * @param {string} variant Tells apart different ways to add the same rows.
 */
export function sumInBlocks(columns, size, [from, until], add, variant = "") {
  const [sums, span] = [floats(size), Float64Array.of(from, until)];
  for (const { first, last, times, sums: kept } of blocksOf(columns, size)) {
    if (times[0] >= until || times[1] < from) continue;
    if (times[0] < from || times[1] >= until) {
      add(first, last, span, sums);
      continue;
    }
    const whole = kept.get(variant) ?? new Float64Array(size);
    if (!kept.has(variant)) add(first, last, span, whole);
    kept.set(variant, whole);
    for (let index = 0; index < size; index++) sums[index] += whole[index];
  }
  return sums;
}

/**
 * Names equal parts of an array.
 * @template {string} Name @param {Float64Array} sums @param {readonly Name[]} names
 * @returns {Record<Name, Float64Array>}
 */
export function partsOf(sums, names) {
  const length = sums.length / names.length;
  const parts = names.map((name, index) => [name, sums.subarray(index * length, (index + 1) * length)]);
  return Object.fromEntries(parts);
}
