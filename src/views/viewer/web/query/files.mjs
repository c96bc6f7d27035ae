// System calls and waits by the file or socket that they were on, as query/shapes/table/files.rs.

import { keptWaits } from "./waits.mjs";
/** @import { Query } from "./query.mjs" */

/**
 * @typedef {object} FileRow A call on two files counts for both.
 * @property {string} name
 * @property {number} id
 * @property {number} calls Those that end in the query's span.
 * @property {number} cut Those that add to the time, but end after the span.
 * @property {number} errors
 * @property {number} time
 * @property {number} read
 * @property {number} written
 * @property {boolean} lacksBytes Some calls moved bytes that were not recorded.
 * @property {number} blocked
 */

/**
 * Visits each system call on a file that the filter keeps, with its time in the span, and whether it ends there.
 * @param {Query} query @param {(row: number, time: number, endsInside: boolean, isLeftOut: boolean) => void} visit
 */
function forEachCall({ tables: { syscalls: rows, syscallsSites: sites }, selection, filter, span }, visit) {
  const isKept = sites.call.map((call, site) => selection.select(sites.thread[site], sites.stack[site], call));
  const [from, until] = span;
  for (let row = 0; row < rows.count; row++) {
    if (rows.ends[row] === 0 || !isKept[rows.site[row]]) continue;
    // A total is no interval, so it cannot be clipped.
    const isTotal = rows.calls[row] > 1;
    const end = rows.start[row] + (isTotal ? 0 : rows.duration[row]);
    if (end < from || rows.start[row] >= until) continue;
    const time = isTotal ? rows.duration[row] : Math.min(end, until) - Math.max(rows.start[row], from);
    visit(row, time, end < until, filter.noIdle && sites.isIdle[rows.site[row]] === 1);
  }
}

/** The longest time first. @param {Query} query @returns {FileRow[]} */
export function fileTable(query) {
  return query.once("files", () => {
    const [{ listed }, { syscalls: rows, waitsSites }] = [query.recording.about, query.tables];
    const zero = { calls: 0, cut: 0, errors: 0, time: 0, read: 0, written: 0, lacksBytes: false, blocked: 0 };
    const files = listed.files.map((name, id) => ({ name, id, ...zero }));
    forEachCall(query, (row, time, endsInside, isLeftOut) => {
      let previous = 0;
      for (const { file: id, reads, writes } of listed.ends[rows.ends[row]]) {
        const file = files[id];
        // A read that waited for work was idle, but the bytes that it brought are not.
        if (id !== previous && !isLeftOut) {
          file.time += time;
          file.calls += endsInside ? rows.calls[row] : 0;
          file.errors += endsInside ? rows.errors[row] : 0;
          file.cut += endsInside ? 0 : 1;
        }
        previous = id;
        if (!endsInside || !(reads || writes)) continue;
        if (rows.bytes[row] === 0) file.lacksBytes = true;
        else file[reads ? "read" : "written"] += rows.bytes[row] - 1;
      }
    });
    for (const site of keptWaits(query)) files[waitsSites.file[site]].blocked += query.waits().blocked[site];
    return files
      .filter(({ id, calls, time, read, written, blocked }) => id > 0 && calls + time + read + written + blocked > 0)
      .sort((a, b) => b.time - a.time || b.blocked - a.blocked);
  });
}

/**
 * The system calls on one file that reach into the span, by program, call and call site, the longest first.
 * @param {Query} query @param {number} file
 */
export function usesOfFile(query, file) {
  const [{ recording }, { syscalls: rows, syscallsSites: sites }] = [query, query.tables];
  const isOnFile = recording.about.listed.ends.map((ends) => ends.some((end) => end.file === file));
  const [times, calls] = [new Float64Array(sites.count), new Float64Array(sites.count)];
  forEachCall(query, (row, time, _, isLeftOut) => {
    if (!isOnFile[rows.ends[row]] || isLeftOut) return;
    times[rows.site[row]] += time;
    calls[rows.site[row]] += rows.calls[row];
  });
  /** @type {Map<string, {program: string, call: string, site: number[], time: number, calls: number}>} */
  const uses = new Map();
  times.forEach((time, at) => {
    if (time + calls[at] === 0) return;
    const [program, call] = [recording.programOf(sites.thread[at]), recording.about.listed.syscalls[sites.call[at]]];
    const site = recording.callSite(sites.stack[at]);
    const key = `${call} ${site} ${program}`;
    const use = uses.get(key) ?? { program, call, site, time: 0, calls: 0 };
    uses.set(key, { ...use, time: use.time + time, calls: use.calls + calls[at] });
  });
  return [...uses.values()].sort((a, b) => b.time - a.time);
}
