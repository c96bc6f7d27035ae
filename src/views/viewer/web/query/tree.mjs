// The top-down call tree, as query/shapes/tree_builder.rs.

import { Sums, addFrom, exact } from "./amounts.mjs";
import { labelsOf } from "./labels.mjs";
import { TreeNode, forLastSearch } from "./nodes.mjs";
import { Pairs } from "./pairs.mjs";
import { familyOf } from "./query.mjs";
import { CRITICAL_PATH, STATE } from "./recording.mjs";
import { integers } from "./scratch.mjs";
/** @import { Entries } from "./amounts.mjs" */
/** @import { Tree } from "./nodes.mjs" */
/** @import { Matcher } from "./patterns.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Measure } from "./types.mjs" */

const [LABEL, FIRST_CHILD, NEXT_SIBLING] = [0, 1, 2];

/** Every path that any query of a recording has met. A further query only has to sum along them. */
class Paths {
  #children = new Pairs();
  /** Where a stack leads from a start. Most are reached from one start only, which needs no hashing. */
  #otherEnds = new Pairs();
  /** @type {number[]} */
  #unwalked = [];
  count = 1;

  /** @param {Recording} recording */
  constructor(recording) {
    this.recording = recording;
    this.labels = labelsOf(recording);
    this.parents = new Int32Array(recording.callerOf.length);
    this.links = new Int32Array(3 * this.parents.length);
    this.firstEnds = new Int32Array(2 * recording.callerOf.length);
  }

  /** @param {number} parent @param {number} label */
  child(parent, label) {
    const known = this.#children.get(parent, label);
    if (known) return known;
    if (this.count === this.parents.length) [this.parents, this.links] = [doubled(this.parents), doubled(this.links)];
    const path = this.count++;
    this.parents[path] = parent;
    this.links[3 * path + LABEL] = label;
    this.links[3 * path + NEXT_SIBLING] = this.links[3 * parent + FIRST_CHILD];
    this.links[3 * parent + FIRST_CHILD] = path;
    this.#children.add(parent, label, path);
    return path;
  }

  /** @param {Entries} entries @param {Int32Array} starts By thread. @param {Int32Array} onTop By detail. */
  endsOf({ count, stack, thread, detail }, starts, onTop) {
    const ends = integers(stack.length);
    for (let entry = 0; entry < count; entry++) {
      const path = this.end(starts[thread[entry]], stack[entry]);
      ends[entry] = onTop[detail[entry]] < 0 ? path : this.child(path, onTop[detail[entry]]);
    }
    return ends;
  }

  /** @param {number} start @param {number} stack */
  end(start, stack) {
    const { firstEnds, recording } = this;
    if (firstEnds[2 * stack] === start && firstEnds[2 * stack + 1]) return firstEnds[2 * stack + 1];
    let path = 0;
    for (; stack !== 0; stack = recording.callerOf[stack]) {
      path = firstEnds[2 * stack + 1];
      if (path && firstEnds[2 * stack] !== start) path = this.#otherEnds.get(start, stack);
      if (path) break;
      this.#unwalked.push(stack);
    }
    path ||= start;
    for (let node = this.#unwalked.pop(); node !== undefined; node = this.#unwalked.pop()) {
      path = this.child(path, recording.functionOf[node]);
      if (firstEnds[2 * node + 1]) this.#otherEnds.add(start, node, path);
      else {
        firstEnds[2 * node] = start;
        firstEnds[2 * node + 1] = path;
      }
    }
    return path;
  }
}

/** @param {Int32Array} array */
function doubled(array) {
  const larger = new Int32Array(2 * array.length);
  larger.set(array);
  return larger;
}

/**
 * Which paths lead to a match, and the amount under matches.
 * @param {Paths} paths @param {Sums} own @param {Sums} total @param {Matcher} matches
 */
function search({ labels, links, parents }, own, total, matches) {
  const [count, byLabel] = [total.values.length / 3, Uint8Array.from(labels.all, ({ name }) => Number(matches(name)))];
  const [isUnder, leads, matched] = [new Uint8Array(count), new Uint8Array(count), exact(0)];
  for (let path = 1; path < count; path++) {
    leads[path] = total.weight(path) > 0 ? byLabel[links[3 * path + LABEL]] : 0;
    isUnder[path] = isUnder[parents[path]] | leads[path];
    if (isUnder[path]) addFrom(matched, own, path);
  }
  for (let path = count - 1; path > 0; path--) leads[parents[path]] |= leads[path];
  return { leads, matched };
}

/** For each detail of a measure's entries, the label that goes on top of the stack, or -1. */
function detailLabels(
  /** @type {Recording} */ recording,
  /** @type {Measure} */ measure,
  /** @type {boolean} */ states,
) {
  const labels = labelsOf(recording);
  const family = familyOf(measure);
  if (family === "syscalls")
    return recording.about.listed.syscalls.map((name) => labels.id(`[syscall ${name}]`, "marker"));
  if (family === "goroutines") return recording.about.listed.parks.map((name) => labels.id(`[wait ${name}]`, "marker"));
  return Array.from({ length: STATE.blocked + recording.about.reasons.length }, (_, state) => {
    if (family !== "waits" || state === STATE.cpu || !(states || measure.name === CRITICAL_PATH)) return -1;
    return labels.id(`[${state >= STATE.blocked ? "wait " : ""}${recording.stateName(state)}]`, "marker", { state });
  });
}

/**
 * Each path is a process, its stack, and then the system call. `states` ends each wait with its reason too.
 * @param {Query} query @param {Measure} measure @param {{states?: boolean, processLabels?: string[]}} options
 * @returns {Tree}
 */
export function callTree(query, measure, { states = false, processLabels } = {}) {
  const { recording } = query;
  const paths = recording.once("paths", () => new Paths(recording));
  const { labels } = paths;
  const starts = recording.about.threads.map(({ process }, thread) => {
    const { placeholder, label } = recording.about.processes[process];
    // An imported file that names no process gets none.
    if (placeholder && recording.runOf(thread).sampleCounts) return 0;
    return paths.child(0, labels.id(processLabels?.[process] ?? label, "process"));
  });
  const onTop = detailLabels(recording, measure, states);
  const entries = query.weights(measure);
  const ends = paths.endsOf(entries, Int32Array.from(starts), Int32Array.from(onTop));
  const own = new Sums(paths.count);
  own.addAll(ends, entries.amounts, entries.count);
  const total = own.accumulated(paths.parents);

  const found = forLastSearch((matches) => search(paths, own, total, matches));

  /** @param {number} path @param {TreeNode} node */
  const expand = (path, node) => {
    const children = [];
    for (let child = paths.links[3 * path + FIRST_CHILD]; child; child = paths.links[3 * child + NEXT_SIBLING]) {
      if (3 * child < total.values.length && total.weight(child) > 0) children.push(nodeAt(child, node));
    }
    return children;
  };
  /** @param {number} path @param {TreeNode | null} parent @returns {TreeNode} */
  const nodeAt = (path, parent) => {
    const label = parent ? labels.all[paths.links[3 * path + LABEL]] : { name: "all" };
    return new TreeNode(label, own.at(path), total.at(path), parent, {
      expand: (node) => expand(path, node),
      holds: (matches) => found(matches).leads[path] === 1,
    });
  };
  return { root: nodeAt(0, null), matched: (matches) => found(matches).matched };
}
