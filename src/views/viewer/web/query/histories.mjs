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
 * The rows of each thread, without the totals that a full buffer left, which have no place in time. Only samples are
 * not in time order.
 * @param {Recording} recording @param {"samples" | "slices" | "waits"} name
 */
export function rowsByThread(recording, name) {
  return recording.once(`${name} by thread`, () => {
    const { tables, about } = recording;
    const events = name === "waits" ? tables.waits.switches : undefined;
    return groupRows(tables[name].site, tables[`${name}Sites`].thread, about.threads.length, events);
  });
}

/** As `rowsByThread`, for the parts of spans. @param {Recording} recording */
export function spanPartsByThread(recording) {
  return recording.once("span parts by thread", () => {
    const { spanParts, spans, spansSites } = recording.tables;
    const threadOf = Int32Array.from(spans.site, (site) => spansSites.thread[site]);
    const all = groupRows(spanParts.span, threadOf, recording.about.threads.length);
    return all.map((rows) => rows.sort((a, b) => spanParts.start[a] - spanParts.start[b]));
  });
}

/** How many rows start before `time`. @param {Int32Array} rows @param {Numbers} starts @param {number} time */
export function countBefore(rows, starts, time) {
  let low = 0;
  for (let high = rows.length; low < high; ) {
    const middle = (low + high) >> 1;
    if (starts[rows[middle]] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * The rows that may reach into a stretch of time, of some that do not overlap.
 * @param {Int32Array} rows @param {Numbers} starts @param {number} from @param {number} until
 */
export function rowsNear(rows, starts, from, until) {
  return rows.subarray(Math.max(0, countBefore(rows, starts, from) - 1), countBefore(rows, starts, until + 1));
}
