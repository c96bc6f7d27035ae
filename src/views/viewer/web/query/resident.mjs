// Resident memory by site and over time, as query/tally/resident.rs and query/shapes/resident_history.rs.

import { groupRows } from "./histories.mjs";
import { listedThreads } from "./processes.mjs";
import { floats } from "./scratch.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Span } from "./types.mjs" */

/** @param {Recording} recording @param {Span} span */
export function tallyResident({ about, tables }, [from, until]) {
  const { resident: rows, residentSites: sites } = tables;
  const [end, peak, peakNumber] = [floats(sites.count), floats(sites.count), floats(sites.count)];
  const sizes = about.processes.map(() => ({ bytes: 0, peak: 0, peakNumber: 0 }));
  const sizeOf = Array.from(sites.thread, (thread) => sizes[about.threads[thread].process]);
  /** Until a site changes, what it holds is what it held at its process's peak. @param {number} site */
  const catchUp = (site) => {
    if (peakNumber[site] === sizeOf[site].peakNumber) return;
    peak[site] = end[site];
    peakNumber[site] = sizeOf[site].peakNumber;
  };
  for (let row = 0; row < rows.count; row++) {
    if (rows.time[row] >= until) continue;
    const site = rows.site[row];
    const size = sizeOf[site];
    catchUp(site);
    size.bytes += rows.bytes[row] - end[site];
    end[site] = rows.bytes[row];
    if (rows.time[row] < from || size.bytes > size.peak) {
      size.peak = size.bytes;
      size.peakNumber++;
    }
  }
  for (let site = 0; site < sites.count; site++) {
    catchUp(site);
    const hasEnded = (about.processes[about.threads[sites.thread[site]].process].end ?? Infinity) < from;
    if (hasEnded) [end[site], peak[site]] = [0, 0];
  }
  return { end, peak };
}

/** @typedef {{process: number, time: number, bytes: number, highest: number}} Reading */

/**
 * One process's readings in the span. The first may be its size when the span opened.
 * @param {Query} query @param {number} process @param {Int32Array} rows @returns {Reading[]}
 */
function readingsOf({ recording, tables: { sizes }, span: [from, until] }, process, rows) {
  const all = Array.from(
    rows.filter((row) => sizes.time[row] < until),
    (row) => ({ process, time: sizes.time[row], bytes: sizes.bytes[row], highest: sizes.highest[row] }),
  );
  // The row for an end is missing if recording was off then.
  const [{ end }, last] = [recording.about.processes[process], all.at(-1)];
  if (end !== null && end < until && last?.bytes)
    all.push({ process, time: Math.max(end, last.time), bytes: 0, highest: 0 });
  const earlier = all.findLast(({ time }) => time < from);
  const opening = earlier ? [{ ...earlier, time: from, highest: earlier.bytes }] : [];
  const readings = [...opening, ...all.filter(({ time }) => time >= from)];
  return readings.some(({ highest }) => highest > 0) ? readings : [];
}

/**
 * The highest size in each of `count` equal spans, summed over processes. Filters on stacks have no effect.
 * @param {Query} query @param {number} count
 */
export function residentHistory(query, count) {
  const { recording, tables, span } = query;
  const { length } = recording.about.processes;
  const [rows, listed] = [groupRows(tables.sizes.site, tables.sizesSites.process, length), listedThreads(query)];
  const byProcess = listed.flatMap((threads, process) =>
    threads.length ? [readingsOf(query, process, rows[process])] : [],
  );
  // The sort is stable, so of two programs that meet at an `exec`, the old one goes first.
  const readings = byProcess.flat().sort((a, b) => a.time - b.time);
  const end = Math.min(recording.bounds[1], span[1]);
  const [start, held, highest] = [Math.min(span[0], end), new Float64Array(length), new Float64Array(count)];
  for (let index = 0, next = 0, size = 0; index < count; index++) {
    const until = index + 1 < count ? start + Math.floor(((end - start) * (index + 1)) / count) : Infinity;
    for (highest[index] = size; readings[next]?.time < until; next++) {
      const { process, bytes, highest: most } = readings[next];
      highest[index] = Math.max(highest[index], size - held[process] + most);
      size += bytes - held[process];
      held[process] = bytes;
    }
  }
  const measured = byProcess.filter((each) => each.length > 0).length;
  return { peak: Math.max(...highest), highest, measured, unmeasured: byProcess.length - measured };
}
