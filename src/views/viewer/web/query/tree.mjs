// The top-down call tree, as query/shapes/tree_builder.rs.

import { addFrom, exact } from "./amounts.mjs";
import { labelsOf } from "./labels.mjs";
import { TreeNode, forLastSearch } from "./nodes.mjs";
import { Pairs } from "./pairs.mjs";
import { familyOf } from "./query.mjs";
import { CRITICAL_PATH, STATE } from "./recording.mjs";
import { UNCLEARED, floats, integers } from "./scratch.mjs";
/** @import { Entries, Sums } from "./amounts.mjs" */
/** @import { Split, Tree } from "./nodes.mjs" */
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
    const [{ firstEnds }, ends] = [this, integers(stack.length, UNCLEARED)];
    for (let entry = 0; entry < count; entry++) {
      const start = starts[thread[entry]];
      const first = firstEnds[2 * stack[entry]] === start ? firstEnds[2 * stack[entry] + 1] : 0;
      const path = first || this.#end(start, stack[entry]);
      ends[entry] = onTop[detail[entry]] < 0 ? path : this.child(path, onTop[detail[entry]]);
    }
    return ends;
  }

  /** @param {number} start @param {number} stack */
  #end(start, stack) {
    const { firstEnds, recording } = this;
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

/** @param {Float64Array} weights By path. @param {Int32Array} ends By entry. @param {Entries} entries */
function addWeights(weights, ends, { count, amounts: { values } }) {
  for (let entry = 0; entry < count; entry++) weights[ends[entry]] += values[3 * entry];
}

/** @param {Float64Array} weights @param {Int32Array} parents Each is lower than its child. */
function accumulate(weights, parents) {
  for (let path = weights.length - 1; path > 0; path--) weights[parents[path]] += weights[path];
}

/**
 * Which paths lead to a match, and the amount under matches.
 * @param {Paths} paths @param {Sums} total @param {Matcher} matches
 */
function search({ labels, links, parents }, total, matches) {
  const [count, byLabel] = [total.values.length / 3, Uint8Array.from(labels.all, ({ name }) => Number(matches(name)))];
  const [isUnder, leads, matched] = [new Uint8Array(count), new Uint8Array(count), exact(0)];
  for (let path = 1; path < count; path++) {
    leads[path] = total.weight(path) > 0 ? byLabel[links[3 * path + LABEL]] : 0;
    isUnder[path] = isUnder[parents[path]] | leads[path];
    if (leads[path] && !isUnder[parents[path]]) addFrom(matched, total, path);
  }
  for (let path = count - 1; path > 0; path--) leads[parents[path]] |= leads[path];
  return { leads, matched };
}

/** The source of one tree's nodes, which go by their paths. */
class SummedPaths {
  /** @type {Sums | undefined} A flame graph is drawn from weights alone, which are a third of the work. */
  #totals;

  /** @param {Paths} paths @param {Entries} entries @param {Int32Array} ends By entry. */
  constructor(paths, entries, ends) {
    this.paths = paths;
    this.entries = entries;
    this.ends = ends;
    this.weights = floats(paths.count);
    addWeights(this.weights, ends, entries);
    accumulate(this.weights, paths.parents);
    this.found = forLastSearch((matches) => search(paths, this.#allTotals(), matches));
  }

  #allTotals() {
    return (this.#totals ??= this.entries.sumBy(this.ends, this.weights.length).accumulate(this.paths.parents));
  }

  /** @param {TreeNode} node @param {number} least @returns {Split} */
  split(node, least) {
    const {
      weights,
      paths: { links, labels },
    } = this;
    const large = [];
    let rest = 0;
    let others = 0;
    for (let path = links[3 * node.id + FIRST_CHILD]; path; path = links[3 * path + NEXT_SIBLING]) {
      const weight = path < weights.length ? weights[path] : 0;
      if (weight >= least) large.push(new TreeNode(labels.all[links[3 * path + LABEL]], weight, node, this, path));
      else if (weight > 0) {
        rest += weight;
        others++;
      }
    }
    return { large, rest, others };
  }

  /** @param {TreeNode} node */
  expand(node) {
    return this.split(node, 1).large;
  }

  /** @param {TreeNode} node */
  totalOf({ id }) {
    return id === 0 ? this.entries.total : this.#allTotals().at(id);
  }

  /** @param {TreeNode} node @param {Matcher} matches */
  holds({ id }, matches) {
    return this.found(matches).leads[id] === 1;
  }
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
  const source = new SummedPaths(paths, entries, ends);
  const root = new TreeNode({ name: "all" }, source.weights[0], null, source);
  return { root, matched: (matches) => source.found(matches).matched };
}
