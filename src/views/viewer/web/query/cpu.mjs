// Samples, and CPU time as query/measure/cpu.rs: slices say how much each thread had, and samples what it was spent on.

import { Shrinker, Sums, addFrom, scaled } from "./amounts.mjs";
import { MARKER, STATE } from "./recording.mjs";
import { BATCH, samplesOf } from "./samples.mjs";
import { UNCLEARED, integers } from "./scratch.mjs";
import { tallySlices } from "./tally.mjs";
/** @import { Entries } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Strand } from "./samples.mjs" */

/**
 * The number of samples at each site of a metric. A row of an imported sum stands for many, or for an unknown number,
 * which counts as none.
 * @param {Query} query @param {string} name
 */
function importedCounts(query, name) {
  const [{ samples, samplesSites }, countName] = [query.tables, `samples of ${name}`];
  const { stack, thread } = samplesSites;
  /** @param {string} metric */
  const sumsOf = (metric) => {
    const { rows, strands } = samplesOf(query, metric);
    /** @type {Map<number, {weight: number, rows: number}>} */
    const sums = new Map();
    for (const row of strands.flatMap(({ first, end }) => Array.from(rows.subarray(first, end)))) {
      const sum = sums.get(samples.site[row]) ?? { weight: 0, rows: 0 };
      sums.set(samples.site[row], { weight: sum.weight + samples.weight[row], rows: sum.rows + 1 });
    }
    return [...sums].sort(([a], [b]) => stack[a] - stack[b] || thread[a] - thread[b]);
  };
  const stated = new Map(sumsOf(countName).map(([site, { weight }]) => [`${thread[site]} ${stack[site]}`, weight]));
  const counts = new Float64Array(samplesSites.count);
  let carried = 0;
  for (const [site, { weight, rows }] of sumsOf(name)) {
    const { sampleCounts, cpuPeriod } = query.recording.runOf(thread[site]);
    if (!sampleCounts) counts[site] = rows;
    else if (sampleCounts.includes(name)) counts[site] = weight;
    else if (sampleCounts.includes(countName)) counts[site] = stated.get(`${thread[site]} ${stack[site]}`) ?? 0;
    else if (name === "cpu" && cpuPeriod > 0) {
      counts[site] = Math.floor((weight + carried) / cpuPeriod);
      carried = (weight + carried) % cpuPeriod;
    }
  }
  return counts;
}

const [SUM, LIMIT, TAKEN, GIVEN] = [0, 1, 2, 3];

/** Fills empty entries with samples. It scales and writes amounts itself, since a call would box each. */
class Pooler {
  /** What a `Shrinker` would hold for the strand that is being added. */
  #scale = new Float64Array(4);
  /** The process that is being added, and its first entry. */
  #process = -1;
  #firstEntry = 0;

  /** @param {Query} query @param {string} name @param {Int32Array} rows @param {Entries} entries */
  constructor(query, name, rows, entries) {
    const { about, callerOf } = query.recording;
    this.query = query;
    this.rows = rows;
    this.counts = about.runs.some((run) => run.sampleCounts) ? importedCounts(query, name) : null;
    this.entries = entries;
    /** By stack. It is never cleared, so an entry counts only if it is that stack's. */
    this.entryOf = integers(callerOf.length, UNCLEARED);
  }

  /** @param {Strand} strand @param {number} limit Its weight is scaled down to this. */
  add(strand, limit) {
    const { hasTimes, about } = this.query.recording;
    // In a file without times, a diff takes the least amount of any one thread for the size of a sample.
    const process = hasTimes ? about.threads[strand.thread].process : strand.thread;
    if (process !== this.#process) [this.#process, this.#firstEntry] = [process, this.entries.count];
    this.#scale.set([strand.weight, limit, 0, 0]);
    for (let at = strand.first; at < strand.end; ) at = this.#addBatch(strand.thread, at, strand.end);
  }

  /**
   * Adds some whole sites, and returns where it stopped.
   * @param {number} thread @param {number} at @param {number} end
   */
  #addBatch(thread, at, end) {
    const { rows, counts, entries, entryOf } = this;
    const { selection, tables } = this.query;
    const { site: siteOf, weight: weightOf } = tables.samples;
    const { stack: stackOf } = tables.samplesSites;
    const { stack: stacks, thread: threads } = entries;
    const { values } = entries.amounts;
    const firstEntry = this.#firstEntry;
    const sum = this.#scale[SUM];
    const limit = this.#scale[LIMIT];
    let taken = this.#scale[TAKEN];
    let given = this.#scale[GIVEN];
    let next = entries.count;
    let allEstimated = 0;
    let allWeight = 0;
    let allSamples = 0;
    for (const stop = Math.min(at + BATCH, end); at < stop; ) {
      const first = at;
      const site = siteOf[rows[at]];
      let weight = weightOf[rows[at]];
      for (at++; at < end && siteOf[rows[at]] === site; at++) weight += weightOf[rows[at]];
      if (sum > limit) {
        weight = scaled((taken += weight), limit, sum) - given;
        given += weight;
      }
      const shown = selection.selectStack(stackOf[site], 0);
      if (weight === 0 || shown === 0) continue;
      const samples = counts === null ? at - first : counts[site];
      const estimated = limit === Infinity && (weight === samples || samples === 0) ? 0 : weight;
      const entry = entryOf[shown];
      if (entry >= firstEntry && entry < next && stacks[entry] === shown) {
        values[3 * entry] += weight;
        values[3 * entry + 1] += estimated;
        values[3 * entry + 2] += samples;
      } else {
        stacks[next] = shown;
        threads[next] = thread;
        values[3 * next] = weight;
        values[3 * next + 1] = estimated;
        values[3 * next + 2] = samples;
        entryOf[shown] = next++;
      }
      allWeight += weight;
      allEstimated += estimated;
      allSamples += samples;
    }
    this.#scale[TAKEN] = taken;
    this.#scale[GIVEN] = given;
    entries.count = next;
    const { values: byThread } = entries.pooled.byThread;
    byThread[3 * thread] += allWeight;
    byThread[3 * thread + 1] += allEstimated;
    byThread[3 * thread + 2] += allSamples;
    return at;
  }
}

/**
 * @param {Query} query @param {string} name @param {Entries} entries Empty.
 * @param {Float64Array} [limits] For each thread, the time that its samples are scaled down to, or Infinity if it was
 *   not timed.
 */
export function addSamples(query, name, entries, limits) {
  const [{ threads }, { rows, strands }] = [query.recording.about, samplesOf(query, name)];
  entries.pooled.byThread = new Sums(threads.length);
  const pooler = new Pooler(query, name, rows, entries);
  for (const strand of strands)
    if (query.selection.threads[strand.thread]) pooler.add(strand, limits?.[strand.thread] ?? Infinity);
  entries.pooled.count = entries.count;
  entries.detail.fill(STATE.cpu, 0, entries.count);
  threads.forEach((_, thread) => addFrom(entries.total, entries.pooled.byThread, thread));
}

/** For each thread: its time in slices and in samples, and on how many CPUs it ran. @param {Query} query */
function accounts(query) {
  const [{ about }, { tables }] = [query.recording, query];
  const column = () => new Float64Array(about.threads.length);
  const [timed, sampled, cpus] = [column(), column(), column()];
  tallySlices(tables, query.span).forEach((time, site) => {
    timed[tables.slicesSites.thread[site]] += time;
    cpus[tables.slicesSites.thread[site]] += Number(time > 0);
  });
  for (const { thread, weight } of samplesOf(query, "cpu").strands) sampled[thread] += weight;
  return { timed, sampled, cpus };
}

/** Time that no sample explains gets entries of its own. @param {Query} query @param {Entries} entries */
export function addCpu(query, entries) {
  const { recording, selection } = query;
  const { runs, threads, listed } = recording.about;
  const { timed, sampled, cpus } = query.once("accounts", () => accounts(query));
  const hasSlices = listed.lastRan.map((end) => end !== null && !query.tail);
  if (query.tail) query.tables.slices.site.forEach((site) => (hasSlices[query.tables.slicesSites.thread[site]] = true));
  const limits = timed.map((time, thread) => (hasSlices[thread] ? time : Infinity));
  addSamples(query, "cpu", entries, limits);

  const unexplained = timed.map((time, thread) => Math.max(0, time - sampled[thread]));
  const kernels = runs.map((run) => new Shrinker(0, run.usage?.system_ns ?? 0));
  // Where the timer fired only in user mode, more than one period on each CPU is time in the kernel.
  const presumed = unexplained.map((time, thread) => {
    const { recorded, cpuPeriod } = recording.runOf(thread);
    const part = recorded.kernel || cpuPeriod === 0 ? 0 : Math.max(0, time - cpuPeriod * cpus[thread]);
    kernels[recording.processOf(thread).run].sum += part;
    return part;
  });
  threads.forEach((_, thread) => {
    const kernel = kernels[recording.processOf(thread).run].shrink(presumed[thread]);
    for (const [stack, time] of [
      [MARKER.kernelUnsampled, kernel],
      [MARKER.unsampled, unexplained[thread] - kernel],
    ]) {
      if (time > 0 && selection.select(thread, stack)) entries.push(stack, thread, STATE.cpu, time);
    }
  });
}
