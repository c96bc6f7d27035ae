// The rows of each thread in time order, and searches in them.

/** @import { Recording } from "./recording.mjs" */
/** @import { Numbers } from "./types.mjs" */

/**
 * The rows of each group, in their order.
 * @param {Numbers} site For each row. @param {Int32Array} groupOf For each site. @param {number} groups
 * @param {Numbers} [events] For each row, how many events it sums. Rows with several are left out.
 * @returns {Int32Array[]}
 */
export function groupRows(site, groupOf, groups, events) {
  const ends = new Int32Array(groups + 1);
  for (let row = 0; row < site.length; row++) if (!events || events[row] < 2) ends[groupOf[site[row]] + 1]++;
  for (let group = 0; group < groups; group++) ends[group + 1] += ends[group];
  const rows = new Int32Array(ends[groups]);
  for (let row = 0; row < site.length; row++) if (!events || events[row] < 2) rows[ends[groupOf[site[row]]]++] = row;
  return Array.from({ length: groups }, (_, group) => rows.subarray(group && ends[group - 1], ends[group]));
}

/**
 * What a full buffer left is stored late. Other rows are in order already, and are then returned as they are.
 * @param {Int32Array} rows @param {Numbers} starts
 */
export function inTimeOrder(rows, starts) {
  for (let index = 1; index < rows.length; index++)
    if (starts[rows[index]] < starts[rows[index - 1]]) return rows.toSorted((a, b) => starts[a] - starts[b]);
  return rows;
}

/**
 * The rows of each thread in the order of the file, without the totals of several waits, which have no place in time.
 * @param {Recording} recording @param {"samples" | "slices" | "waits"} name
 */
export function storedRows(recording, name) {
  return recording.once(`stored ${name}`, () => {
    const { tables, about } = recording;
    const events = name === "waits" ? tables.waits.switches : undefined;
    return groupRows(tables[name].site, tables[`${name}Sites`].thread, about.threads.length, events);
  });
}

/** The same in time order. @param {Recording} recording @param {"slices" | "waits"} name */
export function rowsByThread(recording, name) {
  return recording.once(`${name} by thread`, () =>
    storedRows(recording, name).map((rows) => inTimeOrder(rows, recording.tables[name].start)),
  );
}

/** As `rowsByThread`, for the parts of spans. @param {Recording} recording */
export function spanPartsByThread(recording) {
  const { spanParts, spans, spansSites } = recording.tables;
  const threadOf = Int32Array.from(spans.site, (site) => spansSites.thread[site]);
  return groupRows(spanParts.span, threadOf, recording.about.threads.length).map((rows) =>
    inTimeOrder(rows, spanParts.start),
  );
}

/**
 * Splits rows in time order into lists in which none overlap. Only a total of CPU time overlaps other slices.
 * @param {Int32Array} rows @param {Numbers} starts @param {Numbers} durations @returns {Int32Array[]}
 */
export function withoutOverlaps(rows, starts, durations) {
  /** @type {Set<number>} */
  const overlapping = new Set();
  for (let index = 1; index < rows.length; index++) {
    const before = rows[index - 1];
    if (starts[rows[index]] < starts[before] + durations[before]) overlapping.add(before);
  }
  if (overlapping.size === 0) return [rows];
  return [false, true].flatMap((isIt) =>
    withoutOverlaps(
      rows.filter((row) => overlapping.has(row) === isIt),
      starts,
      durations,
    ),
  );
}

/**
 * The first index for which something holds that then holds for all later ones, or `count`.
 * @param {number} count @param {(index: number) => boolean} holds
 */
export function firstWhere(count, holds) {
  let low = 0;
  for (let high = count; low < high; ) {
    const middle = (low + high) >> 1;
    if (holds(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** How many rows start before `time`. @param {Int32Array} rows @param {Numbers} starts @param {number} time */
export function countBefore(rows, starts, time) {
  return firstWhere(rows.length, (index) => starts[rows[index]] >= time);
}

/**
 * The rows that may reach into a stretch of time, of some that do not overlap.
 * @param {Int32Array} rows @param {Numbers} starts @param {number} from @param {number} until
 */
export function rowsNear(rows, starts, from, until) {
  return rows.subarray(Math.max(0, countBefore(rows, starts, from) - 1), countBefore(rows, starts, until + 1));
}
