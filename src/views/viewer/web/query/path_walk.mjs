// The walk back in time that finds the critical path, as query/measure/critical_path/mod.rs.

import { countBefore, firstWhere, rowsByThread, rowsNear, storedRows, withoutOverlaps } from "./histories.mjs";
import { WAKER } from "./recording.mjs";
import { latestSample } from "./samples.mjs";
import { overlap } from "./tally.mjs";
/** @import { Recording } from "./recording.mjs" */
/** @import { Span } from "./types.mjs" */

/** Which of many equal parts of a recording have a sample. Most short stretches have none, and need not be kept. */
class SampledTimes {
  #hasSample = new Uint8Array(1 << 22);

  /** @param {Recording} recording */
  constructor(recording) {
    const { time } = recording.tables.samples;
    this.scale = (this.#hasSample.length - 1) / (latestSample(recording) + 1);
    for (let row = 0; row < time.length; row++) this.#hasSample[Math.floor(time[row] * this.scale)] = 1;
  }

  /** @param {number} first @param {number} last Times, multiplied by `scale` and rounded down. */
  mayHold(first, last) {
    for (let part = first; part <= last && part < this.#hasSample.length; part++)
      if (this.#hasSample[part]) return true;
    return false;
  }
}

/**
 * The stretches in which the path is on one thread that is in no wait, as far as they may hold samples. Those of
 * different walks may overlap.
 */
export class Running {
  count = 0;
  starts = new Float64Array(4);
  ends = new Float64Array(4);

  grow() {
    const [starts, ends] = [this.starts, this.ends];
    [this.starts, this.ends] = [new Float64Array(2 * this.count), new Float64Array(2 * this.count)];
    this.starts.set(starts);
    this.ends.set(ends);
  }

  /** A single walk leaves the latest first by itself. */
  sort() {
    for (const edges of [this.starts, this.ends]) edges.subarray(0, this.count).sort().reverse();
  }

  /** @param {Float64Array} edges @param {number} time */
  #countAfter(edges, time) {
    return firstWhere(this.count, (index) => edges[index] <= time);
  }

  /** How many of them hold a moment. @param {number} time */
  depthAt(time) {
    return this.#countAfter(this.ends, time) - this.#countAfter(this.starts, time);
  }
}

/** Names the parts of what a walk has booked. @param {Recording} recording @param {Float64Array} sums */
export function partsOfSums({ tables, about }, sums) {
  let end = 0;
  /** @param {number} length */
  const next = (length) => sums.subarray(end, (end += length));
  const [sites, threads] = [tables.waitsSites.count, about.threads.length];
  return {
    /** By site. */
    blocked: next(sites),
    runqueue: next(sites),
    /** By thread: the time in no wait, the part of that in slices, and the time outside its life. */
    running: next(threads),
    timed: next(threads),
    unrecorded: next(threads),
  };
}

/** @typedef {{now: number, thread: number, sums: Float64Array, cursors: Int32Array}} Checkpoint */

const [NOW, FROM, UNTIL, GOAL] = [0, 1, 2, 3];
/** For each thread: the last walk that reached it, and how many of its waits and slices that has not passed. */
const [LAST_WALK, WAITS_LEFT, SLICES_LEFT] = [0, 1, 2];
const LEAST_STEPS_BETWEEN_CHECKPOINTS = 2048;

export class Walker {
  /**
   * Where the walk is, the times that it books, and where it goes next. Plain variables would be boxed at each step.
   */
  #times = new Float64Array(4);
  #walk = 0;
  #steps = 0;
  /** @type {Checkpoint[]} The latest first. */
  checkpoints = [];

  /** @param {Recording} recording @param {Running[] | null} running Set if the walk is to fill them. */
  constructor(recording, running) {
    const [{ waitsSites }, { length }] = [recording.tables, recording.about.threads];
    this.recording = recording;
    this.running = running;
    this.sampled = recording.once("sampled times", () => new SampledTimes(recording));
    this.waits = storedRows(recording, "waits");
    const { start, duration } = recording.tables.slices;
    /** For each thread, lists of slices. All but the first are rare. */
    this.slices = recording.once("slices apart", () =>
      rowsByThread(recording, "slices").map((rows) => withoutOverlaps(rows, start, duration)),
    );
    this.cursors = new Int32Array(3 * length);
    this.sums = new Float64Array(2 * waitsSites.count + 3 * length);
    this.parts = partsOfSums(recording, this.sums);
  }

  /**
   * Books the path within `window`, from the end of a stretch to its start.
   * @param {number} thread @param {Span} stretch @param {Span} window
   */
  walkBack(thread, [start, end], window) {
    const now = Math.min(this.recording.about.threads[thread].end ?? Infinity, end);
    const [from, until] = [Math.max(start, window[0]), Math.min(end, window[1])];
    this.#times.set([now, from, until]);
    this.#walk++;
    this.parts.unrecorded[thread] += overlap(from, until, now, end - now);
    this.#goOn(thread);
  }

  /** Goes on from where another walker's only walk once was. @param {Checkpoint} checkpoint @param {Span} window */
  resume({ now, thread, sums, cursors }, window) {
    this.#times.set([now, ...window]);
    this.#walk++;
    this.sums.set(sums);
    this.cursors.set(cursors);
    this.#goOn(thread);
  }

  /** @param {number} thread */
  #goOn(thread) {
    const times = this.#times;
    for (;;) {
      thread = this.#followWaits(thread);
      if (times[NOW] <= times[FROM]) return;
      const { start, creator } = this.recording.about.threads[thread];
      times[GOAL] = start;
      this.#runBack(thread);
      if (creator === null) break;
      thread = creator;
    }
    this.parts.unrecorded[thread] += overlap(times[FROM], times[UNTIL], 0, times[NOW]);
  }

  /** @param {number} thread */
  #reach(thread) {
    const [{ waits, slices }, now] = [this.recording.tables, this.#times[NOW]];
    const rows = this.waits[thread];
    // Waits that are not in time order are passed one by one, as in Rust.
    const waitsLeft =
      rows === rowsByThread(this.recording, "waits")[thread] ? countBefore(rows, waits.start, now) : rows.length;
    this.cursors.set([this.#walk, waitsLeft, countBefore(this.slices[thread][0], slices.start, now)], 3 * thread);
  }

  /** @param {number} thread */
  #leaveCheckpoint(thread) {
    this.checkpoints.push({ now: this.#times[NOW], thread, sums: this.sums.slice(), cursors: this.cursors.slice() });
    this.#steps = 0;
  }

  /** Moves back to the goal on a thread that is in no wait. @param {number} thread */
  #runBack(thread) {
    const times = this.#times;
    const from = Math.max(times[GOAL], times[FROM]);
    const until = Math.min(times[NOW], times[UNTIL]);
    if (times[GOAL] < times[NOW]) times[NOW] = times[GOAL];
    if (until <= from) return;
    this.parts.running[thread] += until - from;
    const { scale } = this.sampled;
    if (this.running && this.sampled.mayHold(Math.floor(from * scale), Math.floor(until * scale))) {
      const running = this.running[thread];
      if (running.count === running.starts.length) running.grow();
      running.starts[running.count] = from;
      running.ends[running.count++] = until;
    }
    const { start, duration } = this.recording.tables.slices;
    if (this.slices[thread].length > 1) this.#addOverlapping(thread, from, until);
    const rows = this.slices[thread][0];
    let left = this.cursors[3 * thread + SLICES_LEFT];
    while (left > 0 && start[rows[left - 1]] >= until) left--;
    for (this.cursors[3 * thread + SLICES_LEFT] = left; left > 0; left--) {
      const row = rows[left - 1];
      if (start[row] + duration[row] <= from) break;
      this.parts.timed[thread] += Math.min(start[row] + duration[row], until) - Math.max(start[row], from);
    }
  }

  /** @param {number} thread @param {number} from @param {number} until */
  #addOverlapping(thread, from, until) {
    const { start, duration } = this.recording.tables.slices;
    for (const row of this.slices[thread].slice(1).flatMap((rows) => [...rowsNear(rows, start, from, until)]))
      this.parts.timed[thread] += overlap(from, until, start[row], duration[row]);
  }

  /** Goes back to the first time to book, or to a thread with no earlier wait. @param {number} thread */
  #followWaits(thread) {
    const { start, blocked, runqueue, site: siteOf } = this.recording.tables.waits;
    const { wakerKind, waker, reason } = this.recording.tables.waitsSites;
    const { pauses } = this.recording.about;
    const { waits, cursors, parts } = this;
    const times = this.#times;
    // So all checkpoints together are smaller than the waits.
    const mostSteps = Math.max(LEAST_STEPS_BETWEEN_CHECKPOINTS, this.sums.length);
    while (times[NOW] > times[FROM]) {
      if (++this.#steps > mostSteps) this.#leaveCheckpoint(thread);
      if (cursors[3 * thread + LAST_WALK] !== this.#walk) this.#reach(thread);
      if (cursors[3 * thread + WAITS_LEFT] === 0) break;
      const row = waits[thread][--cursors[3 * thread + WAITS_LEFT]];
      if (start[row] >= times[NOW]) continue;
      const site = siteOf[row];
      const woken = start[row] + blocked[row];
      const isFollowed = wakerKind[site] === WAKER.thread && !pauses[reason[site]];
      const isHandedOver = isFollowed && times[NOW] >= woken && blocked[row] > 0;
      if (start[row] < times[UNTIL]) {
        times[GOAL] = woken + runqueue[row];
        this.#runBack(thread);
        const until = Math.min(times[NOW], times[UNTIL]);
        parts.runqueue[site] += Math.max(0, until - Math.max(woken, times[FROM]));
        if (!isHandedOver)
          parts.blocked[site] += Math.max(0, Math.min(woken, until) - Math.max(start[row], times[FROM]));
      }
      times[NOW] = isHandedOver ? woken : start[row];
      if (isHandedOver) thread = waker[site];
    }
    return thread;
  }
}
