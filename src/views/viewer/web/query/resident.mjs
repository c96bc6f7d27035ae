// Resident memory by site, as query/tally/resident.rs.

import { floats } from "./scratch.mjs";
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
