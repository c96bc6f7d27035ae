// The chain of work and waits that the end of the run had to wait for, as query/critical_path/.

import { Shrinker } from "./amounts.mjs";
import { picksTasks } from "./filter.mjs";
import { MARKER, STATE, WAKER } from "./recording.mjs";
import { floats, integers } from "./scratch.mjs";
import { Spans } from "./spans.mjs";
import { overlap } from "./tally.mjs";
/** @import { Entries } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Tables } from "./types.mjs" */

/** For each thread, the end of its last slice in a span. @param {Tables} tables @param {number[]} span */
function lastRanIn({ slices: { count, site, start, duration }, slicesSites: { thread } }, [from, until]) {
  /** @type {number[]} */
  const ends = [];
  for (let row = 0; row < count; row++) {
    const end = start[row] + duration[row];
    if (start[row] < until && end >= from) ends[thread[site[row]]] = Math.min(end, until);
  }
  return ends;
}

/** For each run, the thread and the time to walk back from. @param {Query} query */
function pathEnds({ recording, selection, filter, span }) {
  const { runs, threads, listed } = recording.about;
  const isChosen = picksTasks(filter);
  // A path through one thread stops where the span does.
  const [from, until] = filter.tids.length > 0 ? span : [0, Infinity];
  const lastRan = filter.tids.length > 0 ? lastRanIn(recording.tables, span) : listed.lastRan;
  return runs.flatMap((run, id) => {
    const kept = [...threads.keys()].filter((thread) => {
      const process = recording.processOf(thread);
      return process.run === id && !process.placeholder && selection.threads[thread];
    });
    if (!run.recorded.switches || kept.length === 0) return [];
    const ofRoot = kept.filter((thread) => recording.processOf(thread).pid === recording.processOf(kept[0]).pid);
    const hasEnded = ofRoot.every((thread) => threads[thread].end !== null);
    /** @param {number} thread */
    const last = (thread) => {
      const { end } = threads[thread];
      return end !== null && end >= from && end < until ? end : (lastRan[thread] ?? 0);
    };
    const thread = (!isChosen && run.launched && hasEnded ? ofRoot : kept).reduce((a, b) =>
      last(b) >= last(a) ? b : a,
    );
    return [{ thread, end: Math.min((isChosen ? threads[thread].end : null) ?? run.duration, until) }];
  });
}

class Path {
  /** A plain variable would be boxed at each step. */
  #now = new Float64Array(1);

  /** @param {Query} query */
  constructor({ recording, span }) {
    const { waitsSites } = recording.tables;
    this.recording = recording;
    this.span = Float64Array.from(span);
    this.histories = recording.rowsByThread("waits");
    this.unvisited = Int32Array.from(this.histories, (rows) => rows.length);
    /** The time on the path, by site. */
    this.blocked = floats(waitsSites.count);
    this.runqueue = floats(waitsSites.count);
    /** By thread. */
    this.unrecorded = floats(this.histories.length);
    /** When the path is on a thread that is in no wait. */
    this.spans = Array.from(this.histories, (rows) => new Spans(rows.length + 1));
  }

  /** @param {number} thread @param {number} end */
  walkBack(thread, end) {
    const { threads } = this.recording.about;
    let now = Math.min(threads[thread].end ?? Infinity, end);
    this.unrecorded[thread] += overlap(this.span[0], this.span[1], now, end - now);
    for (;;) {
      this.#now[0] = now;
      thread = this.#followWaits(thread);
      now = this.#now[0];
      if (now <= this.span[0]) return;
      const { start, creator } = threads[thread];
      this.spans[thread].add(Math.max(start, this.span[0]), Math.min(now, this.span[1]));
      now = Math.min(now, start);
      if (creator === null) break;
      thread = creator;
    }
    this.unrecorded[thread] += overlap(this.span[0], this.span[1], 0, now);
  }

  /** Goes back to the span's start, or to a thread with no earlier wait. @param {number} thread */
  #followWaits(thread) {
    const { start, blocked, runqueue, switches, site: siteOf } = this.recording.tables.waits;
    const { wakerKind, waker, reason } = this.recording.tables.waitsSites;
    const { pauses } = this.recording.about;
    const { histories, unvisited, span } = this;
    const now = this.#now;
    while (now[0] > span[0] && unvisited[thread] > 0) {
      const row = histories[thread][--unvisited[thread]];
      if (start[row] >= now[0] || switches[row] > 1) continue;
      const site = siteOf[row];
      const resumed = Math.min(now[0], start[row] + blocked[row] + runqueue[row]);
      const woken = Math.min(now[0], start[row] + blocked[row]);
      const isFollowed = wakerKind[site] === WAKER.thread && !pauses[reason[site]];
      const isHandedOver = isFollowed && now[0] >= start[row] + blocked[row] && blocked[row] > 0;
      if (start[row] < span[1]) {
        this.spans[thread].add(Math.max(resumed, span[0]), Math.min(now[0], span[1]));
        this.runqueue[site] += overlap(span[0], span[1], woken, resumed - woken);
        if (!isHandedOver) this.blocked[site] += overlap(span[0], span[1], start[row], woken - start[row]);
      }
      now[0] = isHandedOver ? woken : start[row];
      if (isHandedOver) thread = waker[site];
    }
    return thread;
  }
}

/** @param {Query} query */
export function criticalPath(query) {
  return query.once("path", () => {
    const path = new Path(query);
    for (const { thread, end } of pathEnds(query)) path.walkBack(thread, end);
    return path;
  });
}

/** By thread. @param {Tables} tables @param {Spans[]} spans @param {number} from @param {number} until */
function timeInSlices({ slices: { count, site, start, duration }, slicesSites: { thread } }, spans, from, until) {
  const times = new Float64Array(spans.length);
  for (let row = 0; row < count; row++) {
    if (start[row] >= until || start[row] + duration[row] <= from) continue;
    times[thread[site[row]]] += spans[thread[site[row]]].cover(start[row], duration[row]);
  }
  return times;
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
  const { waitsSites, samples, samplesSites } = recording.tables;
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
  const shrinkers = Array.from(
    timeInSlices(recording.tables, path.spans, from, until),
    (time) => new Shrinker(0, time),
  );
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
