// The chain of work and waits that the end of the run had to wait for, as query/measure/critical_path/.

import { Shrinker } from "./amounts.mjs";
import { picksTasks } from "./filter.mjs";
import { countBefore, rowsByThread } from "./histories.mjs";
import { MARKER, STATE, WAKER } from "./recording.mjs";
import { floats, integers } from "./scratch.mjs";
import { overlap } from "./tally.mjs";
/** @import { Entries } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Span } from "./types.mjs" */

/** The end of a thread's last slice in the query's span, or 0. @param {Query} query @param {number} thread */
function lastRanIn({ recording, span: [from, until] }, thread) {
  const [{ start, duration }, rows] = [recording.tables.slices, rowsByThread(recording, "slices")[thread]];
  const row = rows[countBefore(rows, start, until) - 1];
  return start[row] + duration[row] >= from ? Math.min(start[row] + duration[row], until) : 0;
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

/** The stretches in which the path is on one thread, and that is in no wait. Those of different walks may overlap. */
class Running {
  count = 0;
  length = 0;
  /** How much of it lies in slices. */
  timed = 0;

  /** @param {number} capacity */
  constructor(capacity) {
    this.starts = floats(capacity);
    this.ends = floats(capacity);
  }

  grow() {
    const [starts, ends] = [this.starts, this.ends];
    [this.starts, this.ends] = [floats(2 * this.count), floats(2 * this.count)];
    this.starts.set(starts);
    this.ends.set(ends);
  }

  /** A single walk leaves the latest first by itself. */
  sort() {
    for (const edges of [this.starts, this.ends]) edges.subarray(0, this.count).sort().reverse();
  }

  /** @param {Float64Array} edges @param {number} time */
  #countAfter(edges, time) {
    let low = 0;
    for (let high = this.count; low < high; ) {
      const middle = (low + high) >> 1;
      if (edges[middle] > time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** How many of them hold a moment. @param {number} time */
  depthAt(time) {
    return this.#countAfter(this.ends, time) - this.#countAfter(this.starts, time);
  }
}

const [NOW, FROM, UNTIL] = [0, 1, 2];

class Path {
  /** Where the walk is, and the times that it books. Plain variables would be boxed at each step. */
  #times = new Float64Array(3);
  #walk = 0;

  /** @param {Query} query */
  constructor({ recording, span }) {
    const [{ waitsSites }, { length }] = [recording.tables, recording.about.threads];
    this.recording = recording;
    this.span = span;
    this.waits = rowsByThread(recording, "waits");
    this.slices = rowsByThread(recording, "slices");
    /** For each thread: the last walk that reached it, and how many of its rows that has not passed. */
    this.lastWalk = new Int32Array(length);
    this.waitsLeft = new Int32Array(length);
    this.slicesLeft = new Int32Array(length);
    /** The time on the path, by site. */
    this.blocked = floats(waitsSites.count);
    this.runqueue = floats(waitsSites.count);
    /** By thread. */
    this.unrecorded = floats(length);
    this.running = this.waits.map((rows) => new Running(rows.length + 1));
  }

  /** @param {number} thread @param {Span} stretch */
  walkBack(thread, [start, end]) {
    const [{ threads }, times] = [this.recording.about, this.#times];
    const [from, until] = [Math.max(start, this.span[0]), Math.min(end, this.span[1])];
    times.set([Math.min(threads[thread].end ?? Infinity, end), from, until]);
    this.#walk++;
    this.unrecorded[thread] += overlap(from, until, times[NOW], end - times[NOW]);
    for (;;) {
      thread = this.#followWaits(thread);
      if (times[NOW] <= from) return;
      const { start: born, creator } = threads[thread];
      this.#runBack(thread, born);
      if (creator === null) break;
      thread = creator;
    }
    this.unrecorded[thread] += overlap(from, until, 0, times[NOW]);
  }

  /** @param {number} thread */
  #reach(thread) {
    const { waits, slices } = this.recording.tables;
    this.lastWalk[thread] = this.#walk;
    this.waitsLeft[thread] = countBefore(this.waits[thread], waits.start, this.#times[NOW]);
    this.slicesLeft[thread] = countBefore(this.slices[thread], slices.start, this.#times[NOW]);
  }

  /** Moves back to `time` on a thread that is in no wait. @param {number} thread @param {number} time */
  #runBack(thread, time) {
    const times = this.#times;
    const from = Math.max(time, times[FROM]);
    const until = Math.min(times[NOW], times[UNTIL]);
    if (time < times[NOW]) times[NOW] = time;
    if (until <= from) return;
    const running = this.running[thread];
    if (running.count === running.starts.length) running.grow();
    running.starts[running.count] = from;
    running.ends[running.count++] = until;
    running.length += until - from;
    const { start, duration } = this.recording.tables.slices;
    const rows = this.slices[thread];
    let left = this.slicesLeft[thread];
    while (left > 0 && start[rows[left - 1]] >= until) left--;
    this.slicesLeft[thread] = left;
    for (; left > 0; left--) {
      const row = rows[left - 1];
      if (start[row] + duration[row] <= from) break;
      running.timed += Math.min(start[row] + duration[row], until) - Math.max(start[row], from);
    }
  }

  /** Goes back to the first time to book, or to a thread with no earlier wait. @param {number} thread */
  #followWaits(thread) {
    const { start, blocked, runqueue, site: siteOf } = this.recording.tables.waits;
    const { wakerKind, waker, reason } = this.recording.tables.waitsSites;
    const { pauses } = this.recording.about;
    const { waits, waitsLeft, lastWalk } = this;
    const times = this.#times;
    while (times[NOW] > times[FROM]) {
      if (lastWalk[thread] !== this.#walk) this.#reach(thread);
      if (waitsLeft[thread] === 0) break;
      const row = waits[thread][--waitsLeft[thread]];
      if (start[row] >= times[NOW]) continue;
      const site = siteOf[row];
      const woken = start[row] + blocked[row];
      const isFollowed = wakerKind[site] === WAKER.thread && !pauses[reason[site]];
      const isHandedOver = isFollowed && times[NOW] >= woken && blocked[row] > 0;
      if (start[row] < times[UNTIL]) {
        this.#runBack(thread, woken + runqueue[row]);
        const until = Math.min(times[NOW], times[UNTIL]);
        this.runqueue[site] += Math.max(0, until - Math.max(woken, times[FROM]));
        if (!isHandedOver)
          this.blocked[site] += Math.max(0, Math.min(woken, until) - Math.max(start[row], times[FROM]));
      }
      times[NOW] = isHandedOver ? woken : start[row];
      if (isHandedOver) thread = waker[site];
    }
    return thread;
  }
}

/** @param {Query} query */
export function criticalPath(query) {
  return query.once("path", () => {
    const path = new Path(query);
    for (const { thread, stretch } of pathEnds(query)) path.walkBack(thread, stretch);
    if (query.tail) path.running.forEach((running) => running.sort());
    if (query.filter.noIdle)
      query.tables.waitsSites.isIdle.forEach((isIdle, site) => isIdle && (path.blocked[site] = 0));
    return path;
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
  const shrinkers = path.running.map(({ timed, length }) => new Shrinker(0, Math.min(timed, length)));
  const { weights, counts } = samplesOnPath(query, path.running);
  weights.forEach((weight, site) => (shrinkers[samplesSites.thread[site]].sum += weight));
  shrinkers.forEach(({ sum, limit: cpu }, thread) => {
    add(MARKER.unsampled, thread, STATE.cpu, cpu - sum);
    add(MARKER.noStack, thread, STATE.unrecorded, path.running[thread].length - cpu + path.unrecorded[thread]);
  });
  counts.forEach((count, site) => {
    const thread = samplesSites.thread[site];
    if (count > 0) add(samplesSites.stack[site], thread, STATE.cpu, shrinkers[thread].shrink(weights[site]), count);
  });
}
