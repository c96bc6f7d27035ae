// How much of a timed metric the rest of the machine may have caused. query/diff/delays.rs gives the reasons.

import { Entries } from "./amounts.mjs";
import { Query } from "./query.mjs";
import { CRITICAL_PATH, STATE } from "./recording.mjs";
import { overlap } from "./tally.mjs";
/** @import { Measure } from "./types.mjs" */

const SPANS = 256;
const SCHEDULING_DEVIATIONS = 3;

/** @param {Measure} measure */
export function canBeDelayed({ name, isEvent }) {
  return (
    !isEvent &&
    ["wait", "runqueue", "wall", CRITICAL_PATH, "syscall-time", "span-time", "goroutine-wait"].includes(name)
  );
}

/** Of all targets, whatever the filter keeps. @param {Query} query @param {number} cpus */
function queueing({ recording: { about }, tables, span: [from, until] }, cpus) {
  const { slices, slicesSites, waits, waitsSites } = tables;
  const runs = about.runs.map(({ duration }) => ({
    duration,
    width: Math.floor(duration / SPANS) + 1,
    running: new Float64Array(SPANS),
    queued: new Float64Array(SPANS),
  }));
  const runOf = about.threads.map(({ process }) => runs[about.processes[process].run]);
  /** @param {(typeof runs)[number]} run @param {Float64Array} spans @param {number} start @param {number} length */
  const spread = ({ width, duration }, spans, start, length) => {
    const end = Math.min(start + length, until, duration);
    for (let time = Math.max(start, from), index = Math.floor(time / width); time < end; time = ++index * width) {
      spans[index] += Math.min((index + 1) * width, end) - time;
    }
  };
  for (let row = 0; row < slices.count; row++) {
    const run = runOf[slicesSites.thread[slices.site[row]]];
    spread(run, run.running, slices.start[row], slices.duration[row]);
  }
  const found = { foreign: 0, squares: 0, overslept: new Float64Array(about.threads.length) };
  const timer = about.reasons.indexOf("timer");
  for (let row = 0; row < waits.count; row++) {
    const site = waits.site[row];
    const thread = waitsSites.thread[site];
    const start = waits.start[row] + waits.blocked[row];
    const queued = overlap(from, until, start, waits.runqueue[row]);
    spread(runOf[thread], runOf[thread].queued, start, waits.runqueue[row]);
    found.squares += queued ** 2 / Math.max(1, waits.switches[row]);
    if (waitsSites.reason[site] === timer) found.overslept[thread] += queued;
  }
  for (const { width, running, queued } of runs) {
    const capacity = width * Math.max(1, cpus);
    queued.forEach((time, index) => {
      const lost = Math.max(0, capacity - running[index]);
      found.foreign += Math.max(Math.min(time, lost), Math.floor((time * lost) / capacity));
    });
  }
  return found;
}

/** A query whose weights are the parts of another's that may be delay, so that it gives the same tables and trees. */
export class Delays extends Query {
  #entries = new Entries(0);
  /** Time on the run queue while the targets did not fill their CPUs themselves. */
  foreign = 0;
  /** The most that any sum of the weights can be. */
  limit = 0;

  /** @param {Query} query @param {Measure} measure @param {number} cpus How many the targets could use. */
  constructor(query, measure, cpus) {
    super(query.recording, query.filter);
    if (!canBeDelayed(measure)) return;
    const { threads, reasons, listed } = query.recording.about;
    const { foreign, squares, overslept } = queueing(query, cpus);
    const { name } = measure;
    this.foreign = foreign;
    this.limit =
      name === "runqueue" ? foreign + Math.floor(SCHEDULING_DEVIATIONS * Math.sqrt(squares)) : foreign * threads.length;

    const timer = STATE.blocked + reasons.indexOf("timer");
    /** @param {number} thread @param {number} detail */
    const mostOf = (thread, detail) => {
      if (name === "runqueue") return Infinity;
      if (name === "goroutine-wait" || name === "span-time") return foreign;
      if (name !== "syscall-time") return detail === STATE.cpu || detail === timer ? 0 : foreign;
      return listed.syscalls[detail].includes("nanosleep") ? Math.min(foreign, overslept[thread]) : foreign;
    };
    const { count, stack, thread, detail, amounts } = query.weights(measure);
    const allDetails = STATE.blocked + reasons.length + listed.syscalls.length + listed.parks.length;
    const details = name === "wait" || name === "wall" ? 1 : allDetails;
    /** @type {Map<number, number>} Several entries here can be one in Rust, and then share its bound. */
    const given = new Map();
    this.#entries = new Entries(count);
    for (let entry = 0; entry < count; entry++) {
      const key = (stack[entry] * threads.length + thread[entry]) * details + (detail[entry] % details);
      const before = given.get(key) ?? 0;
      const part = Math.min(amounts.weight(entry), mostOf(thread[entry], detail[entry]) - before);
      if (part <= 0) continue;
      given.set(key, before + part);
      this.#entries.push(stack[entry], thread[entry], detail[entry], part);
    }
  }

  weights() {
    return this.#entries;
  }
}
