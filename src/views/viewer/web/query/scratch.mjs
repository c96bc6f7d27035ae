// Arrays that last as long as one filter. On a large recording, touching fresh memory costs more than the sums do, so
// the next filter's queries get the same memory again.

/** Smaller arrays are cheap, and a build has thousands. */
const GRAIN = 512;

/** @type {ArrayBuffer[]} */
let taken = [];
/** @type {ArrayBuffer[]} */
let free = [];

/** @param {number} bytes @param {boolean} isCleared If not, it may hold anything. */
function take(bytes, isCleared) {
  if (bytes < GRAIN) return new ArrayBuffer(bytes);
  const size = Math.ceil(bytes / GRAIN) * GRAIN;
  const index = free.findIndex(({ byteLength }) => byteLength === size);
  const buffer = index < 0 ? new ArrayBuffer(size) : free.splice(index, 1)[0];
  if (index >= 0 && isCleared) new Uint8Array(buffer).fill(0);
  taken.push(buffer);
  return buffer;
}

/** For an array in which nothing is read before it is written. */
export const UNCLEARED = false;

/** Only for what a query computes once. @param {number} length */
export function floats(length, isCleared = true) {
  return new Float64Array(take(8 * length, isCleared), 0, length);
}

/** As `floats`. @param {number} length */
export function integers(length, isCleared = true) {
  return new Int32Array(take(4 * length, isCleared), 0, length);
}

/** For a query that is dropped at once. It may not call on others. @template T @param {() => T} use */
export function withOwnScratch(use) {
  const before = taken.length;
  const result = use();
  free.push(...taken.splice(before));
  return result;
}

/** No earlier query, nor a tree that it gave, may be used after this. */
export function reclaimScratch() {
  [taken, free] = [[], taken];
}
