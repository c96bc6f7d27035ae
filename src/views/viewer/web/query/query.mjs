// A recording seen through a filter. This folder mirrors src/query/, touches no DOM, and computes every number shown.
// Loops over all rows end small functions. Browsers optimise those once, and large ones again at every zoom.

import { Entries } from "./amounts.mjs";
import { addCpu, addSamples } from "./cpu.mjs";
import { addCriticalPath } from "./critical_path.mjs";
import { Selection } from "./filter.mjs";
import { tallyHeap } from "./heap.mjs";
import { CRITICAL_PATH, MARKER, Memo, STATE, WAKER } from "./recording.mjs";
import { tallyResident } from "./resident.mjs";
import { tailOf } from "./tail.mjs";
import { overlap, tallyIntervals, tallyPoints, tallySpans, tallySyscalls, tallyWaits } from "./tally.mjs";
/** @import { Recording } from "./recording.mjs" */
/** @import { Filter, Measure, Span, Table } from "./types.mjs" */

/** @type {Record<string, "calls" | "time" | "errors">} */
const SYSCALL_SUMS = { syscalls: "calls", "syscall-time": "time", "syscall-errors": "errors" };
/** @type {Record<string, keyof ReturnType<typeof tallyHeap>>} */
const HEAP_SUMS = {
  "alloc-count": "allocations",
  "alloc-bytes": "allocated",
  "leaked-bytes": "leaked",
  "peak-bytes": "peak",
  temporary: "temporary",
};
const SPAN_TIME = "span-time";
/** @type {Record<string, "end" | "peak">} */
const RESIDENT_SUMS = { "resident-bytes": "end", "peak-resident-bytes": "peak" };
const GOROUTINE_WAIT = "goroutine-wait";
const OF_WAITS = ["wait", "runqueue", "wall", "switches", "preemptions", CRITICAL_PATH];

/** Which rows a measure comes from. @param {Measure} measure */
export function familyOf({ name, isEvent }) {
  if (isEvent || name === "cpu") return "samples";
  if (OF_WAITS.includes(name)) return "waits";
  if (name === SPAN_TIME) return "spans";
  if (name === GOROUTINE_WAIT) return "goroutines";
  if (name in RESIDENT_SUMS) return "resident";
  return name in SYSCALL_SUMS ? "syscalls" : name in HEAP_SUMS ? "heap" : "calls";
}

/** An imported file has the heap's metrics as events of the same names. @param {Measure} measure */
export function hasWrappers(measure) {
  return Object.hasOwn({ ...HEAP_SUMS, ...RESIDENT_SUMS }, measure.name) || familyOf(measure) === "goroutines";
}

export class Query extends Memo {
  /** @param {Recording} recording @param {Filter} filter */
  constructor(recording, filter) {
    super();
    this.recording = recording;
    this.filter = filter;
    this.selection = new Selection(recording, filter);
    const [from, until] = recording.window;
    /** @type {Span} */
    this.span = filter.time ? [Math.max(from, filter.time[0]), Math.min(until, filter.time[1])] : [from, until];
    this.tail = filter.slowerThan === null ? null : tailOf(recording, filter.slowerThan);
    /** The recording's rows, or what is left of them inside slow spans. */
    this.tables = this.tail?.tables ?? recording.tables;
  }

  /** The same with another filter. @param {Partial<Filter>} change */
  with(change) {
    return new Query(this.recording, { ...this.filter, ...change });
  }

  /** The recording's row for one of `tables`. @param {"waits" | "syscalls" | "spans"} table @param {number} row */
  originOf(table, row) {
    return this.tail ? this.tail.origins[table][row] : row;
  }

  /** Rows that sum what happened over some milliseconds lie in no one span. @param {Measure} measure */
  allows(measure) {
    return !this.tail || !["heap", "resident", "calls"].includes(familyOf(measure));
  }

  /** A measure of wallprof's own, if the recording has it and the filter allows it. @param {string} name */
  builtIn(name) {
    const measure = this.recording.builtIn(name);
    return measure && this.allows(measure) ? measure : undefined;
  }

  /**
   * From the first start of some threads to their last end, within the span.
   * @param {number[]} threads @returns {Span}
   */
  livesOf(threads) {
    const lives = threads.map((thread) => this.recording.lifeOf(thread));
    const [start, end] = lives.reduce((a, b) => [Math.min(a[0], b[0]), Math.max(a[1], b[1])], [Infinity, 0]);
    return [Math.max(start, this.span[0]), Math.min(end, this.span[1])];
  }

  /** The wall time that the filter leaves, over all runs. */
  duration() {
    return this.recording.about.runs.reduce((sum, run) => sum + overlap(...this.span, 0, run.duration), 0);
  }

  waits() {
    return this.once("waits", () => tallyWaits(this.tables, this.span, this.filter.noIdle));
  }

  syscalls() {
    return this.once("syscalls", () => tallySyscalls(this.tables, this.span));
  }

  hasWakers() {
    return this.recording.tables.waitsSites.wakerKind.some((kind) => kind !== WAKER.unknown);
  }

  /** Threads blocked, and the source did not see what woke them, so there is no critical path. */
  lacksWakers() {
    const { stack, wakerKind } = this.recording.tables.waitsSites;
    const { blocked, runqueue, switches } = this.waits();
    const isBlindOrOutside = (/** @type {number} */ at, /** @type {number} */ site) =>
      (at === MARKER.noStack && wakerKind[site] === WAKER.unknown) ||
      blocked[site] + runqueue[site] + switches[site] === 0;
    return stack.every(isBlindOrOutside) && blocked.some(Boolean);
  }

  /** @param {Measure} measure */
  weights(measure) {
    return this.once(`weights ${measure.name}`, () => {
      const { tables, about } = this.recording;
      const family = familyOf(measure);
      const sampled = tables.samplesSites.count + 2 * about.threads.length;
      const hasCpu = family === "samples" || measure.name === "wall" || measure.name === CRITICAL_PATH;
      const entries = new Entries(hasCpu ? sampled + 2 * tables.waitsSites.count : tables[`${family}Sites`].count);
      if (this.allows(measure)) this.#fill(entries, measure);
      return entries;
    });
  }

  /** The amount of each stack, summed over threads and details. @param {Measure} measure */
  byStack(measure) {
    const entries = this.weights(measure);
    return this.once(`by stack ${measure.name}`, () => entries.sumBy(entries.stack, this.recording.callerOf.length));
  }

  /** @param {Entries} entries @param {Measure} measure */
  #fill(entries, { name, isEvent }) {
    const [{ tables }, { about }] = [this, this.recording];
    // An idle wait keeps its time on the run queue, so the tally leaves out the rest.
    const dropsIdle = this.filter.noIdle && !OF_WAITS.includes(name);
    /**
     * @param {Table<"stack" | "thread"> & {isIdle?: Int32Array}} sites @param {Float64Array} sums
     * @param {(site: number) => number} detailOf
     */
    const add = (sites, sums, detailOf = () => 0) => {
      for (let site = 0; site < sites.count; site++) {
        if (sums[site] === 0 || (dropsIdle && sites.isIdle?.[site])) continue;
        const detail = detailOf(site);
        const shown = this.selection.select(sites.thread[site], sites.stack[site], name in SYSCALL_SUMS ? detail : 0);
        if (shown) entries.push(shown, sites.thread[site], detail, sums[site]);
      }
    };
    const { reason } = tables.waitsSites;
    /** @param {Float64Array} sums */
    const addWaits = (sums) => add(tables.waitsSites, sums, (site) => STATE.blocked + reason[site]);
    if (isEvent) addSamples(this, name, entries);
    else if (name === "cpu") addCpu(this, entries);
    else if (name === "wait") addWaits(this.waits().blocked);
    else if (name === "runqueue" || name === "switches") addWaits(this.waits()[name]);
    else if (name === "preemptions") {
      addWaits(this.waits().switches.map((count, site) => (about.reasons[reason[site]] === "preempted" ? count : 0)));
    } else if (name === "wall") {
      entries.copy(this.weights({ name: "cpu", unit: "nanoseconds", isEvent: false }));
      addWaits(this.waits().blocked);
      add(tables.waitsSites, this.waits().runqueue, () => STATE.runqueue);
    } else if (name === CRITICAL_PATH) addCriticalPath(this, entries);
    else if (name in SYSCALL_SUMS) {
      add(tables.syscallsSites, this.syscalls()[SYSCALL_SUMS[name]], (site) => tables.syscallsSites.call[site]);
    } else if (name in RESIDENT_SUMS) {
      const sums = this.once("resident", () => tallyResident(this.recording, this.span));
      add(tables.residentSites, sums[RESIDENT_SUMS[name]]);
    } else if (name in HEAP_SUMS) {
      add(tables.heapSites, this.once("heap", () => tallyHeap(this.recording, this.span))[HEAP_SUMS[name]]);
    } else if (name === SPAN_TIME) {
      add(tables.spansSites, tallySpans(tables, this.span));
    } else if (name === GOROUTINE_WAIT) {
      const sites = tables.goroutinesSites;
      add(sites, tallyIntervals(tables.goroutines, sites.count, this.span), (site) => sites.park[site]);
    } else add(tables.callsSites, tallyPoints(tables.calls, tables.callsSites.count, this.span));
  }
}
