// The chain of work and waits that the end of the run had to wait for, as query/measure/critical_path/.

import { Shrinker } from "./amounts.mjs";
import { picksTasks } from "./filter.mjs";
import { storedRows } from "./histories.mjs";
import { Running, Walker, partsOfSums } from "./path_walk.mjs";
import { MARKER, STATE } from "./recording.mjs";
import { floats, integers } from "./scratch.mjs";
/** @import { Entries } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Span } from "./types.mjs" */

/** The end of a thread's last slice in the query's span, or 0. @param {Query} query @param {number} thread */
function lastRanIn({ recording, span: [from, until] }, thread) {
  const [{ start, duration }, rows] = [recording.tables.slices, storedRows(recording, "slices")[thread]];
  const row = rows.findLast((each) => start[each] < until && start[each] + duration[each] >= from);
  return row === undefined ? 0 : Math.min(start[row] + duration[row], until);
}

/**
 * Each thread to walk back from, with the stretch of time to explain: one for each run, or for each slow span.
 * @param {Query} query @returns {{thread: number, stretch: Span}[]}
 */
function pathEnds(query) {
  const { recording, selection, filter, span, tail } = query;
  const { runs, threads, listed } = recording.about;
  const chosen = [...threads.keys()].filter((thread) => selection.threads[thread]);
  if (tail) return chosen.flatMap((thread) => tail.parts(thread, ...span).map((stretch) => ({ thread, stretch })));
  const isChosen = picksTasks(filter);
  // A path through one thread stops where the span does.
  const [from, until] = filter.tids.length > 0 ? span : [0, Infinity];
  return runs.flatMap((run, id) => {
    const kept = chosen.filter(
      (thread) => recording.processOf(thread).run === id && !recording.processOf(thread).placeholder,
    );
    if (!run.recorded.switches || kept.length === 0) return [];
    const ofRoot = kept.filter((thread) => recording.processOf(thread).pid === recording.processOf(kept[0]).pid);
    const hasEnded = ofRoot.every((thread) => threads[thread].end !== null);
    /** @param {number} thread */
    const last = (thread) => {
      const { end } = threads[thread];
      if (end !== null && end >= from && end < until) return end;
      return filter.tids.length > 0 ? lastRanIn(query, thread) : (listed.lastRan[thread] ?? 0);
    };
    const thread = (!isChosen && run.launched && hasEnded ? ofRoot : kept).reduce((a, b) =>
      last(b) >= last(a) ? b : a,
    );
    return [{ thread, stretch: [span[0], Math.min((isChosen ? threads[thread].end : null) ?? run.duration, until)] }];
  });
}

/** @typedef {ReturnType<typeof pathEnds>} Ends */

/** @param {Recording} recording @param {Ends} ends @param {Span} window */
function walk(recording, ends, window) {
  const running = recording.about.threads.map(() => new Running());
  const walker = new Walker(recording, running);
  for (const { thread, stretch } of ends) walker.walkBack(thread, stretch, window);
  if (ends.length > 1) running.forEach((each) => each.sort());
  return { sums: walker.sums, checkpoints: walker.checkpoints, running };
}

/**
 * A path with one end is the same for every range, so it is walked once. The sums of a range are then those from its
 * start on, less those from its end on, and each takes only the short walk from a checkpoint.
 * @param {Query} query @param {Ends[number]} only
 */
function partOfWholePath({ recording, span }, { thread, stretch: [, end] }) {
  /** @type {{key?: string, whole?: ReturnType<typeof walk>}} */
  const kept = recording.once("whole path", () => ({}));
  const [key, until] = [`${thread} ${end}`, Math.min(end, recording.window[1])];
  if (!kept.whole || kept.key !== key)
    [kept.key, kept.whole] = [key, walk(recording, [{ thread, stretch: [0, end] }], recording.window)];
  const { checkpoints, running } = kept.whole;
  const [sums, later] = span.map((time) => {
    const [walker, checkpoint] = [new Walker(recording, null), checkpoints.findLast(({ now }) => now >= time)];
    if (checkpoint) walker.resume(checkpoint, [time, until]);
    else walker.walkBack(thread, [0, end], [time, until]);
    return walker.sums;
  });
  return { sums: sums.map((time, index) => time - later[index]), running };
}

/** @param {Query} query */
export function criticalPath(query) {
  return query.once("path", () => {
    const [{ recording, filter, span }, ends] = [query, pathEnds(query)];
    const isWhole = ends.length === 1 && !query.tail && filter.tids.length === 0 && span[0] < span[1];
    const { sums, running } = isWhole ? partOfWholePath(query, ends[0]) : walk(recording, ends, span);
    const parts = partsOfSums(recording, sums);
    if (filter.noIdle)
      recording.tables.waitsSites.isIdle.forEach((isIdle, site) => isIdle && (parts.blocked[site] = 0));
    return { ...parts, stretches: running };
  });
}

/** By site. A sample counts once for each walk that passes it. @param {Query} query @param {Running[]} running */
function samplesOnPath({ recording, span: [from, until] }, running) {
  const { samples, samplesSites } = recording.tables;
  const isCpu = recording.about.metrics.map((name) => name === "cpu");
  const [weights, counts] = [floats(samplesSites.count), integers(samplesSites.count)];
  for (let row = 0; row < samples.count; row++) {
    const site = samples.site[row];
    if (samples.time[row] < from || samples.time[row] >= until || !isCpu[samplesSites.metric[site]]) continue;
    const walks = running[samplesSites.thread[site]].depthAt(samples.time[row]);
    weights[site] += walks * samples.weight[row];
    counts[site] += Math.min(1, walks);
  }
  return { weights, counts };
}

/**
 * Filters on tasks have chosen where the path ends, and drop none of it.
 * @param {Query} query @param {Entries} entries
 */
export function addCriticalPath(query, entries) {
  const [{ waitsSites, samplesSites }, path] = [query.recording.tables, criticalPath(query)];
  /** @param {number} stack @param {number} thread @param {number} state @param {number} time */
  const add = (stack, thread, state, time, count = 0) => {
    const shown = time > 0 && query.selection.selectStack(stack);
    if (shown) entries.push(shown, thread, state, time, count ? time : 0, count);
  };
  waitsSites.stack.forEach((stack, site) => {
    add(stack, waitsSites.thread[site], STATE.blocked + waitsSites.reason[site], path.blocked[site]);
    add(stack, waitsSites.thread[site], STATE.runqueue, path.runqueue[site]);
  });
  const shrinkers = Array.from(path.running, (time, thread) => new Shrinker(0, Math.min(path.timed[thread], time)));
  const { weights, counts } = samplesOnPath(query, path.stretches);
  weights.forEach((weight, site) => (shrinkers[samplesSites.thread[site]].sum += weight));
  shrinkers.forEach(({ sum, limit: cpu }, thread) => {
    add(MARKER.unsampled, thread, STATE.cpu, cpu - sum);
    add(MARKER.noStack, thread, STATE.unrecorded, path.running[thread] - cpu + path.unrecorded[thread]);
  });
  counts.forEach((count, site) => {
    const thread = samplesSites.thread[site];
    if (count > 0) add(samplesSites.stack[site], thread, STATE.cpu, shrinkers[thread].shrink(weights[site]), count);
  });
}
