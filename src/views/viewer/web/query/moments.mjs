// Single waits, system calls and spans: which one holds a moment, and what is known of each.

import { rowsByThread, rowsNear } from "./histories.mjs";
import { layersOf } from "./occupancy.mjs";
import { STATE } from "./recording.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Span } from "./types.mjs" */

/** @typedef {"waits" | "syscalls" | "spans"} EventTable */
/**
 * @typedef {object} Event One row of the recording. A wait's duration is the time for which it was blocked.
 * @property {EventTable} table
 * @property {number} row
 * @property {number} site
 * @property {number} thread
 * @property {number} stack
 * @property {string} name
 * @property {number} start
 * @property {number} duration
 */

/** @param {Recording} recording @param {EventTable} table @param {number} row @returns {Event} */
export function eventAt({ tables, about: { listed, reasons } }, table, row) {
  const [site, start, { thread, stack }] = [tables[table].site[row], tables[table].start[row], tables[`${table}Sites`]];
  const duration = (table === "waits" ? tables.waits.blocked : tables[table].duration)[row];
  const name =
    table === "waits"
      ? reasons[tables.waitsSites.reason[site]]
      : table === "spans"
        ? listed.spans[tables.spansSites.name[site]]
        : listed.syscalls[tables.syscallsSites.call[site]];
  return { table, row, site, thread: thread[site], stack: stack[site], name, start, duration };
}

/**
 * Some threads' system calls, or the parts of their spans, that may reach into a stretch of time.
 * @param {Query} query @param {"syscalls" | "spans"} table @param {number[]} threads @param {Span} span
 */
export function piecesNear({ recording, filter }, table, threads, [from, until]) {
  const { spanParts, syscalls } = recording.tables;
  const { start, duration } = table === "spans" ? spanParts : syscalls;
  const layers = threads.flatMap((thread) => layersOf(recording, table)[thread]);
  const shown = layers.filter(({ isIdle }) => !(isIdle && filter.noIdle));
  /** @param {number} row */
  const eventOf = (row) => eventAt(recording, table, table === "spans" ? spanParts.span[row] : row);
  return {
    lists: shown.map(({ occupancy }) => rowsNear(occupancy.rows, start, from, until)),
    start,
    duration,
    eventOf,
  };
}

/**
 * The system call or innermost span with the most time in a short stretch, such as that of one pixel.
 * @param {Query} query @param {"syscalls" | "spans"} table @param {number} thread @param {Span} span
 */
export function eventIn(query, table, thread, span) {
  const { lists, start, duration, eventOf } = piecesNear(query, table, [thread], span);
  let [best, most] = [-1, -1];
  for (const row of lists.flatMap((rows) => [...rows])) {
    const inside = Math.min(start[row] + duration[row], span[1]) - Math.max(start[row], span[0]);
    if (inside >= 0 && inside > most) [best, most] = [row, inside];
  }
  return best < 0 ? null : eventOf(best);
}

/**
 * What a thread was doing at a moment, if that is known. `wait` is set if it was blocked.
 * @param {Recording} recording @param {number} thread @param {number} time
 * @returns {{state: number, duration: number, wait?: Event} | null}
 */
export function stateAt(recording, thread, time) {
  const { slices, waits, waitsSites } = recording.tables;
  for (const row of rowsNear(rowsByThread(recording, "waits")[thread], waits.start, time, time)) {
    const woken = waits.start[row] + waits.blocked[row];
    if (time < waits.start[row] || time >= woken + waits.runqueue[row]) continue;
    if (time >= woken) return { state: STATE.runqueue, duration: waits.runqueue[row] };
    const wait = eventAt(recording, "waits", row);
    return { state: STATE.blocked + waitsSites.reason[wait.site], duration: wait.duration, wait };
  }
  for (const row of rowsNear(rowsByThread(recording, "slices")[thread], slices.start, time, time)) {
    const [start, duration] = [slices.start[row], slices.duration[row]];
    if (time >= start && time < start + duration) return { state: STATE.cpu, duration };
  }
  return null;
}
