// The rows of the timeline. A thread has one of its own, but a build's many short processes share a few.

import { threadsInTreeOrder } from "./processes.mjs";
/** @import { Recording } from "./recording.mjs" */

/**
 * @typedef {object} Lane
 * @property {number[]} threads In time order. Their lives do not overlap.
 * @property {number} depth In the tree of processes.
 * @property {boolean} isFirst Of its process, or of the lanes that share a title.
 * @property {string} title Set if the lane is shared: the program or the name of its threads.
 * @property {number} sharers How many threads the lanes with this title hold.
 */

/** A thread is short if it lives for less than this part of the recording. */
const SHORT = 0.2;
/** More short threads than this of one program share lanes. */
const MOST_APART = 4;

const OTHERS = "other short ones";

/** @param {Recording} recording @returns {Lane[]} */
export function lanesOf(recording) {
  return recording.once("lanes", () => {
    const [ordered, [from, until]] = [threadsInTreeOrder(recording), recording.bounds];
    /** @type {Map<string, number[]>} */
    const short = new Map();
    const titles = ordered.map(({ thread, isFirst }) => {
      const [start, end] = recording.lifeOf(thread);
      if (end - start >= SHORT * (until - from)) return "";
      const stem = recording.about.threads[thread].name.replace(/[\d#-]+$/, "");
      const title = recording.processOf(thread).program + (isFirst ? "" : `/${stem}`);
      (short.get(title) ?? short.set(title, []).get(title))?.push(thread);
      return title;
    });
    // Programs that run only a few times, as in a shell script, share lanes with each other.
    const rare = [...titles.keys()].filter((index) => (short.get(titles[index])?.length ?? Infinity) <= MOST_APART);
    for (const index of rare) titles[index] = OTHERS;
    short.set(
      OTHERS,
      rare.map((index) => ordered[index].thread),
    );
    return ordered.flatMap(({ thread, depth, isFirst }, index) => {
      const [title, sharers] = [titles[index], short.get(titles[index]) ?? []];
      if (sharers.length <= MOST_APART) return [{ threads: [thread], depth, isFirst, title: "", sharers: 1 }];
      if (sharers[0] !== thread) return [];
      const lanes = pack(recording, sharers);
      return lanes.map((threads, rank) => ({ threads, depth, isFirst: rank === 0, title, sharers: sharers.length }));
    });
  });
}

/**
 * Each thread goes into a lane that is free when it starts.
 * @param {Recording} recording @param {number[]} threads
 */
function pack(recording, threads) {
  const lives = threads.map((thread) => ({ thread, life: recording.lifeOf(thread), lane: -1 }));
  const byEnd = lives.toSorted((a, b) => a.life[1] - b.life[1]);
  const [lanes, free] = [/** @type {number[][]} */ ([]), /** @type {number[]} */ ([])];
  let ended = 0;
  for (const next of lives.sort((a, b) => a.life[0] - b.life[0])) {
    for (; byEnd[ended].lane >= 0 && byEnd[ended].life[1] <= next.life[0]; ended++) free.push(byEnd[ended].lane);
    next.lane = free.pop() ?? lanes.push([]) - 1;
    lanes[next.lane].push(next.thread);
  }
  return lanes;
}
