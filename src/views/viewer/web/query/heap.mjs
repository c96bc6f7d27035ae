// The heap by site and over time, as query/tally/heap.rs and query/shapes/heap_history.rs.

import { floats } from "./scratch.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Span } from "./types.mjs" */

/** @param {Recording} recording @param {Span} span */
export function tallyHeap({ about, tables }, [from, until]) {
  const { heap: rows, heapSites: sites } = tables;
  const column = () => floats(sites.count);
  const sums = { allocations: column(), allocated: column(), temporary: column(), leaked: column(), peak: column() };
  const [live, peakNumber] = [column(), column()];
  const heaps = about.processes.map(() => ({ live: 0, peak: 0, peakNumber: 0 }));
  const heapOf = Array.from(sites.thread, (thread) => heaps[about.threads[thread].process]);
  /** Until a site changes, what it holds is what it held at its process's peak. @param {number} site */
  const catchUp = (site) => {
    if (peakNumber[site] === heapOf[site].peakNumber) return;
    sums.peak[site] = live[site];
    peakNumber[site] = heapOf[site].peakNumber;
  };
  for (let row = 0; row < rows.count; row++) {
    if (rows.time[row] >= until) continue;
    const site = rows.site[row];
    const heap = heapOf[site];
    catchUp(site);
    const before = live[site];
    live[site] = Math.max(0, before + rows.allocated[row] - rows.freed[row]);
    heap.live += live[site] - before;
    const isInside = rows.time[row] >= from;
    if (!isInside || heap.live > heap.peak) {
      heap.peak = heap.live;
      heap.peakNumber++;
    }
    if (!isInside) continue;
    sums.allocations[site] += rows.allocations[row];
    sums.allocated[site] += rows.allocated[row];
    sums.leaked[site] += rows.allocated[row] - rows.freed[row];
    sums.temporary[site] += rows.temporary[row];
  }
  for (let site = 0; site < sites.count; site++) {
    catchUp(site);
    if ((about.processes[about.threads[sites.thread[site]].process].end ?? Infinity) < from) sums.peak[site] = 0;
    sums.leaked[site] = Math.max(0, sums.leaked[site]);
  }
  return sums;
}

/** The rows in time order, which the file keeps only within a process, and then the end of each process. */
function changeOrder(/** @type {Recording} */ recording) {
  const { heap, heapSites } = recording.tables;
  const times = new Float64Array(heap.count + recording.about.processes.length);
  heap.time.forEach((time, row) => {
    times[row] = Math.min(time, recording.processOf(heapSites.thread[heap.site[row]]).end ?? Infinity);
  });
  times.set(
    recording.about.processes.map((process) => process.end ?? Number.MAX_VALUE),
    heap.count,
  );
  // An array's own sort is stable, and quick on sorted runs.
  const order = Int32Array.from(Array.from(times.keys()).sort((a, b) => times[a] - times[b]));
  return { times, order };
}

/**
 * The highest size in each of `count` equal spans, summed over processes.
 * @param {Query} query @param {number} count
 */
export function heapHistory({ recording, selection, span }, count) {
  const { heap, heapSites } = recording.tables;
  const { times, order } = recording.once("heap order", () => changeOrder(recording));
  const end = Math.min(recording.bounds[1], span[1]);
  const start = Math.min(span[0], end);
  const held = new Float64Array(recording.about.processes.length);
  let [size, position] = [0, 0];
  const applyNext = () => {
    const row = order[position++];
    let change = 0;
    if (row >= heap.count) change = -held[row - heap.count];
    else if (selection.select(heapSites.thread[heap.site[row]], heapSites.stack[heap.site[row]])) {
      change = heap.allocated[row] - heap.freed[row];
      held[recording.about.threads[heapSites.thread[heap.site[row]]].process] += change;
    }
    size = Math.max(0, size + change);
  };
  while (times[order[position]] < start) applyNext();
  const history = { peak: size, peakTime: start, highest: new Float64Array(count) };
  for (let index = 0; index < count; index++) {
    const edge = start + Math.floor(((end - start) * (index + 1)) / count);
    const until = index + 1 < count ? edge : Math.min(span[1], Number.MAX_VALUE);
    history.highest[index] = size;
    while (times[order[position]] < until) {
      applyNext();
      history.highest[index] = Math.max(history.highest[index], size);
      if (size > history.peak) [history.peak, history.peakTime] = [size, times[order[position - 1]]];
    }
  }
  return history;
}
