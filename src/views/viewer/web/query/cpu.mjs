// Samples, and CPU time as query/measure/cpu.rs: slices say how much each thread had, and samples what it was spent on.

import { Shrinker, Sums, addFrom } from "./amounts.mjs";
import { MARKER, STATE } from "./recording.mjs";
import { inBatches, sampleSums } from "./samples.mjs";
import { tallySlices } from "./tally.mjs";
/** @import { Entries } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */

/** @param {Query} query @param {string} name */
function onlyMetric({ recording }, name) {
  return Uint8Array.from(recording.about.metrics, (held) => Number(held === name));
}

/**
 * The number of samples for each of the query's sums. A row of an imported sum stands for many, or for an unknown
 * number, which counts as none.
 * @param {Query} query @param {string} name
 */
function importedCounts(query, name) {
  const [{ stack, thread, metric }, countName] = [query.tables.samplesSites, `samples of ${name}`];
  const [{ count, site, weight, rows }, isWanted, isCount] = [
    sampleSums(query),
    onlyMetric(query, name),
    onlyMetric(query, countName),
  ];
  const sites = site.subarray(0, count);
  /** @type {Map<string, number>} */
  const counts = new Map();
  sites.forEach((id, at) => isCount[metric[id]] && counts.set(`${thread[id]} ${stack[id]}`, weight[at]));
  let carried = 0;
  return Float64Array.from(sites, (id, at) => {
    const { sampleCounts, cpuPeriod } = query.recording.runOf(thread[id]);
    if (!sampleCounts || !isWanted[metric[id]]) return rows[at];
    if (sampleCounts.includes(name)) return weight[at];
    if (sampleCounts.includes(countName)) return counts.get(`${thread[id]} ${stack[id]}`) ?? 0;
    if (name !== "cpu" || cpuPeriod === 0) return 0;
    const samples = Math.floor((weight[at] + carried) / cpuPeriod);
    carried = (weight[at] + carried) % cpuPeriod;
    return samples;
  });
}

/** Fills empty entries with samples. It writes them itself, since a call would box each amount. */
class Pooler {
  #part = new Float64Array(1);

  /** @param {Query} query @param {string} name @param {Entries} entries @param {(Shrinker | null)[]} shrinkers */
  constructor(query, name, entries, shrinkers) {
    const { runs, threads } = query.recording.about;
    this.sums = sampleSums(query);
    this.sites = query.tables.samplesSites;
    this.counts = runs.some((run) => run.sampleCounts) ? importedCounts(query, name) : this.sums.rows;
    this.isWanted = onlyMetric(query, name);
    // In a file without times, a diff takes the least amount of any one thread for the size of a sample.
    this.processOf = Int32Array.from(threads, ({ process }, thread) => (query.recording.hasTimes ? process : thread));
    this.selection = query.selection;
    this.entries = entries;
    this.shrinkers = shrinkers;
  }

  /** Adds some of the sums. @param {number} first @param {number} end */
  add(first, end) {
    const { sums, sites, counts, isWanted, processOf, selection, entries, shrinkers } = this;
    const { stack: stacks, thread: threads } = entries;
    const { values } = entries.amounts;
    const { values: byThread } = entries.pooled.byThread;
    const part = this.#part;
    let last = entries.count - 1;
    for (let at = first; at < end; at++) {
      const site = sums.site[at];
      if (isWanted[sites.metric[site]] === 0) continue;
      const thread = sites.thread[site];
      const shrinker = shrinkers[thread];
      part[0] = sums.weight[at];
      if (shrinker !== null) shrinker.shrinkAt(part, 0);
      const weight = part[0];
      const shown = selection.select(thread, sites.stack[site], 0);
      if (weight === 0 || shown === 0) continue;
      if (last < 0 || stacks[last] !== shown || processOf[threads[last]] !== processOf[thread]) {
        stacks[++last] = shown;
        threads[last] = thread;
        values[3 * last] = values[3 * last + 1] = values[3 * last + 2] = 0;
      }
      const estimated = shrinker === null && (weight === counts[at] || counts[at] === 0) ? 0 : weight;
      values[3 * last] += weight;
      values[3 * last + 1] += estimated;
      values[3 * last + 2] += counts[at];
      byThread[3 * thread] += weight;
      byThread[3 * thread + 1] += estimated;
      byThread[3 * thread + 2] += counts[at];
    }
    entries.count = last + 1;
  }
}

/**
 * A thread that has a shrinker gets its samples scaled, in the order of their stacks.
 * @param {Query} query @param {string} name @param {Entries} entries Empty. @param {(Shrinker | null)[]} [shrinkers]
 */
export function addSamples(query, name, entries, shrinkers) {
  const { threads } = query.recording.about;
  entries.pooled.byThread = new Sums(threads.length);
  const pooler = new Pooler(query, name, entries, shrinkers ?? threads.map(() => null));
  inBatches(pooler.sums.count, (first, end) => pooler.add(first, end));
  entries.pooled.count = entries.count;
  entries.detail.fill(STATE.cpu, 0, entries.count);
  threads.forEach((_, thread) => addFrom(entries.total, entries.pooled.byThread, thread));
}

/** @param {Query} query @param {Uint8Array} isWanted By metric. @param {Float64Array} sums */
function addByThread(query, isWanted, sums) {
  const [{ count, site, weight }, { metric, thread }] = [sampleSums(query), query.tables.samplesSites];
  for (let at = 0; at < count; at++) sums[thread[site[at]]] += isWanted[metric[site[at]]] * weight[at];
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
  addByThread(query, onlyMetric(query, "cpu"), sampled);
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
