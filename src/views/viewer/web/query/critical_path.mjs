// The chain of work and waits that the end of the run had to wait for, as query/critical_path/.

import { Shrinker } from "./amounts.mjs";
import { picksTasks } from "./filter.mjs";
import { MARKER, STATE, WAKER } from "./recording.mjs";
import { floats, integers } from "./scratch.mjs";
import { overlap } from "./tally.mjs";
/** @import { Entries } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */

/** The spans in which the path is on one thread and that is in no wait, the latest first. */
class Spans {
  count = 0;
  length = 0;
  #cursor = 0;

  /** @param {number} capacity */
  constructor(capacity) {
    this.edges = floats(2 * capacity);
  }

  /** @param {number} start @param {number} end */
  add(start, end) {
    if (end <= start) return;
    this.edges[2 * this.count] = start;
    this.edges[2 * this.count++ + 1] = end;
    this.length += end - start;
  }

  /** The latest to begin by `time`. It is often beside the last one found, as slices come in order. */
  #latestFrom(/** @type {number} */ time) {
    const { edges, count } = this;
    let low = Math.max(0, this.#cursor - 2);
    let high = Math.min(count, this.#cursor + 1);
    if (low > 0 && edges[2 * low - 2] <= time) low = 0;
    if (high < count && edges[2 * high] > time) high = count;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (edges[2 * middle] > time) low = middle + 1;
      else high = middle;
    }
    return (this.#cursor = low);
  }

  /** How much of an interval they cover. @param {number} start @param {number} duration */
  cover(start, duration) {
    const { edges, count } = this;
    let at = this.#latestFrom(start + duration);
    let covered = 0;
    for (; at < count && edges[2 * at + 1] > start; at++)
      covered += overlap(edges[2 * at], edges[2 * at + 1], start, duration);
    return covered;
  }
}

/** For each run, the thread and the time to walk back from. @param {Query} query */
function pathEnds({ recording, selection, filter }) {
  const { runs, threads, listed } = recording.about;
  const isChosen = picksTasks(filter);
  return runs.flatMap((run, id) => {
    const kept = [...threads.keys()].filter((thread) => {
      const process = recording.processOf(thread);
      return process.run === id && !process.placeholder && selection.threads[thread];
    });
    if (!run.recorded.switches || kept.length === 0) return [];
    const ofRoot = kept.filter((thread) => recording.processOf(thread).pid === recording.processOf(kept[0]).pid);
    const hasEnded = ofRoot.every((thread) => threads[thread].end !== null);
    /** @param {number} thread */
    const last = (thread) => threads[thread].end ?? listed.lastRan[thread] ?? 0;
    const thread = (!isChosen && run.launched && hasEnded ? ofRoot : kept).reduce((a, b) =>
      last(b) >= last(a) ? b : a,
    );
    return [{ thread, end: (isChosen ? threads[thread].end : null) ?? run.duration }];
  });
}

/** @param {Query} query */
function walk(query) {
  const {
    recording,
    span: [from, until],
  } = query;
  const { waits, waitsSites: sites } = recording.tables;
  const { threads } = recording.about;
  const histories = recording.rowsByThread("waits");
  const unvisited = histories.map((rows) => rows.length);
  const path = {
    blocked: floats(sites.count),
    runqueue: floats(sites.count),
    unrecorded: floats(threads.length),
    spans: histories.map((rows) => new Spans(rows.length + 1)),
  };
  for (const end of pathEnds(query)) {
    let { thread } = end;
    let now = Math.min(threads[thread].end ?? Infinity, end.end);
    path.unrecorded[thread] += overlap(from, until, now, end.end - now);
    while (now > from) {
      let row = -1;
      while (row < 0 && unvisited[thread] > 0) {
        row = histories[thread][--unvisited[thread]];
        if (waits.start[row] >= now || waits.switches[row] > 1) row = -1;
      }
      const woken = row < 0 ? 0 : waits.start[row] + waits.blocked[row];
      const resumed = Math.min(now, row < 0 ? threads[thread].start : woken + waits.runqueue[row]);
      path.spans[thread].add(Math.max(resumed, from), Math.min(now, until));
      if (row < 0) {
        const { creator } = threads[thread];
        if (creator === null) path.unrecorded[thread] += overlap(from, until, 0, resumed);
        now = creator === null ? 0 : resumed;
        thread = creator ?? thread;
        continue;
      }
      const site = waits.site[row];
      now = Math.min(woken, resumed);
      path.runqueue[site] += overlap(from, until, now, resumed - now);
      if (sites.wakerKind[site] === WAKER.thread && now === woken && waits.blocked[row] > 0) thread = sites.waker[site];
      else {
        path.blocked[site] += overlap(from, until, waits.start[row], now - waits.start[row]);
        now = waits.start[row];
      }
    }
  }
  return path;
}

/** @param {Query} query */
export function criticalPath(query) {
  return query.once("path", () => walk(query));
}

/**
 * Filters on tasks have chosen where the path ends, and drop none of it.
 * @param {Query} query @param {Entries} entries
 */
export function addCriticalPath(query, entries) {
  const {
    recording,
    selection,
    span: [from, until],
  } = query;
  const { waitsSites, slices, slicesSites, samples, samplesSites } = recording.tables;
  const path = criticalPath(query);
  /** @param {number} stack @param {number} thread @param {number} state @param {number} time */
  const add = (stack, thread, state, time, count = 0) => {
    const shown = time > 0 && selection.selectStack(stack);
    if (shown) entries.push(shown, thread, state, time, count ? time : 0, count);
  };
  waitsSites.stack.forEach((stack, site) => {
    add(stack, waitsSites.thread[site], STATE.blocked + waitsSites.reason[site], path.blocked[site]);
    add(stack, waitsSites.thread[site], STATE.runqueue, path.runqueue[site]);
  });
  const shrinkers = path.spans.map(() => new Shrinker(0, 0));
  for (let row = 0; row < slices.count; row++) {
    if (slices.start[row] >= until || slices.start[row] + slices.duration[row] <= from) continue;
    const thread = slicesSites.thread[slices.site[row]];
    shrinkers[thread].limit += path.spans[thread].cover(slices.start[row], slices.duration[row]);
  }
  const isCpu = recording.about.metrics.map((name) => name === "cpu");
  const [weights, counts] = [floats(samplesSites.count), integers(samplesSites.count)];
  for (let row = 0; row < samples.count; row++) {
    if (samples.time[row] < from || samples.time[row] >= until) continue;
    const site = samples.site[row];
    if (!isCpu[samplesSites.metric[site]] || !path.spans[samplesSites.thread[site]].cover(samples.time[row], 1))
      continue;
    weights[site] += samples.weight[row];
    counts[site]++;
    shrinkers[samplesSites.thread[site]].sum += samples.weight[row];
  }
  path.spans.forEach(({ length: spanned }, thread) => {
    const cpu = (shrinkers[thread].limit = Math.min(shrinkers[thread].limit, spanned));
    add(MARKER.unsampled, thread, STATE.cpu, cpu - shrinkers[thread].sum);
    add(MARKER.noStack, thread, STATE.unrecorded, spanned - cpu + path.unrecorded[thread]);
  });
  counts.forEach((count, site) => {
    const thread = samplesSites.thread[site];
    if (count > 0) add(samplesSites.stack[site], thread, STATE.cpu, shrinkers[thread].shrink(weights[site]), count);
  });
}
