// Samples, and CPU time as query/measure/cpu.rs: slices say how much each thread had, and samples what it was spent on.

import { Shrinker } from "./amounts.mjs";
import { MARKER, STATE } from "./recording.mjs";
import { tallyPoints, tallySlices } from "./tally.mjs";
/** @import { Entries } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Tables } from "./types.mjs" */

/** @param {Query} query */
function sampleSums(query) {
  const { samples, samplesSites } = query.tables;
  return query.once("samples", () => tallyPoints(samples, samplesSites.count, query.span));
}

/**
 * A thread that has a shrinker gets its samples scaled, in the order of their stacks.
 * @param {Query} query @param {string} name @param {Entries} entries @param {(Shrinker | null)[]} shrinkers
 */
export function addSamples(query, name, entries, shrinkers = []) {
  const { recording, selection } = query;
  const { count, stack, thread, metric } = recording.tables.samplesSites;
  const isWanted = recording.about.metrics.map((held) => held === name);
  const hasTotals = recording.about.runs.some((run) => run.sampleCounts);
  const sums = sampleSums(query);
  const countName = `samples of ${name}`;
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (let site = 0; hasTotals && site < count; site++) {
    if (recording.about.metrics[metric[site]] !== countName) continue;
    counts.set(`${thread[site]} ${stack[site]}`, sums.weight[site]);
  }
  let carried = 0;
  for (let site = 0; site < count; site++) {
    let samples = sums.rows[site];
    if (samples === 0 || !isWanted[metric[site]]) continue;
    let weight = sums.weight[site];
    const run = hasTotals ? recording.runOf(thread[site]) : null;
    // A row of an imported sum stands for many samples, or for an unknown number, which counts as none.
    if (run?.sampleCounts?.includes(name)) samples = weight;
    else if (run?.sampleCounts?.includes(countName)) samples = counts.get(`${thread[site]} ${stack[site]}`) ?? 0;
    else if (run?.sampleCounts && name === "cpu" && run.cpuPeriod > 0) {
      samples = Math.floor((weight + carried) / run.cpuPeriod);
      carried = (weight + carried) % run.cpuPeriod;
    } else if (run?.sampleCounts) samples = 0;
    const shrinker = shrinkers[thread[site]];
    const isCount = !shrinker && (weight === samples || samples === 0);
    if (shrinker) weight = shrinker.shrink(weight);
    const shown = weight > 0 && selection.select(thread[site], stack[site]);
    if (shown) entries.push(shown, thread[site], STATE.cpu, weight, isCount ? 0 : weight, samples);
  }
}

/**
 * @param {Tables["samplesSites"]} sites @param {Float64Array} weights @param {Uint8Array} isWanted By metric.
 * @param {Float64Array} sums
 */
function addByThread({ count, thread, metric }, weights, isWanted, sums) {
  for (let site = 0; site < count; site++) sums[thread[site]] += isWanted[metric[site]] * weights[site];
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
  const isCpu = Uint8Array.from(about.metrics, (name) => Number(name === "cpu"));
  addByThread(tables.samplesSites, sampleSums(query).weight, isCpu, sampled);
  return { timed, sampled, cpus };
}

/** Time that no sample explains gets entries of its own. @param {Query} query @param {Entries} entries */
export function addCpu(query, entries) {
  const { recording, selection } = query;
  const { runs, threads, listed } = recording.about;
  const { timed, sampled, cpus } = query.once("accounts", () => accounts(query));
  const hasSlices = listed.lastRan.map((end) => end !== null && !query.tail);
  if (query.tail) query.tables.slices.site.forEach((site) => (hasSlices[query.tables.slicesSites.thread[site]] = true));
  const shrinkers = hasSlices.map((isTimed, id) => (isTimed ? new Shrinker(sampled[id], timed[id]) : null));
  addSamples(query, "cpu", entries, shrinkers);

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
