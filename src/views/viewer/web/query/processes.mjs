// Where each process's time went, with similar processes summed, as query/explain/process_tree.rs.

import { STATE } from "./recording.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Measure } from "./types.mjs" */

/**
 * @typedef {object} ProcessGroup
 * @property {string} label
 * @property {string} program
 * @property {number[]} pids
 * @property {number} depth
 * @property {number} threads
 * @property {Float64Array} states The amount of its threads in each state.
 * @property {number} size The CPU time of it and its descendants.
 * @property {ProcessGroup[]} children
 * @property {boolean} isSum
 */

/** More siblings than this that run one program are summed. */
const MAX_SIMILAR = 4;

/** @param {Query} query @param {number} thread */
export function isAlive({ recording, span }, thread) {
  const { start, end } = recording.about.threads[thread];
  return start < span[1] && (end ?? Infinity) >= span[0];
}

/** For each process, its kept threads that are alive in the span. @param {Query} query */
function listedThreads(query) {
  const { processes, threads } = query.recording.about;
  const listed = processes.map(() => /** @type {number[]} */ ([]));
  threads.forEach(({ process }, id) => {
    if (query.selection.threads[id] && isAlive(query, id) && !processes[process].placeholder) listed[process].push(id);
  });
  return listed;
}

/** One that goes on through `exec` counts once. @param {Query} query */
export function taskCounts(query) {
  const { processes } = query.recording.about;
  const listed = listedThreads(query);
  const repeats = processes.filter(
    ({ parent, pid }, id) =>
      listed[id].length &&
      parent !== null &&
      listed[parent].length &&
      processes[parent].replaced &&
      processes[parent].pid === pid,
  );
  return {
    processes: listed.filter((ids) => ids.length).length - repeats.length,
    threads: listed.flat().length - repeats.length,
  };
}

/** @template T @param {T[]} roots @param {(item: T) => T[]} childrenOf */
function depthFirst(roots, childrenOf) {
  const [ordered, pending] = [/** @type {T[]} */ ([]), [...roots].reverse()];
  for (let item = pending.pop(); item !== undefined; item = pending.pop()) {
    ordered.push(item);
    for (const child of [...childrenOf(item)].reverse()) pending.push(child);
  }
  return ordered;
}

/** Each group is followed by its children, the busiest first. @param {Query} query @param {Measure} measure */
export function processTree(query, measure) {
  const { processes, threads, reasons } = query.recording.about;
  const listed = listedThreads(query);
  /** @type {Map<string, number>} */
  const similar = new Map();
  const keys = processes.map(({ parent, program }) => `${parent} ${program}`);
  keys.forEach((key, id) => similar.set(key, (similar.get(key) ?? 0) + Math.min(1, listed[id].length)));
  /**
   * @param {string} label @param {string} program @param {number} depth @param {boolean} isSum @returns {ProcessGroup}
   */
  const newGroup = (label, program, depth, isSum) => {
    const states = new Float64Array(STATE.blocked + reasons.length);
    return { label, program, depth, isSum, states, pids: [], threads: 0, size: 0, children: [] };
  };
  const root = newGroup("", "", -1, false);
  /** @type {ProcessGroup[]} A process that is not listed has the group of its nearest ancestor. */
  const groupOf = [];
  processes.forEach(({ parent, program, command, pid }, id) => {
    const above = (groupOf[id] = parent === null ? root : groupOf[parent]);
    if (listed[id].length === 0) return;
    const joins = above.isSum || (similar.get(keys[id]) ?? 0) > MAX_SIMILAR;
    let group = joins ? above.children.find((other) => other.isSum && other.program === program) : undefined;
    if (!group) above.children.push((group = newGroup(command, program, above.depth + 1, joins)));
    if (group.label !== command) group.label = `${program} …`;
    group.pids.push(pid);
    group.threads += listed[id].length;
    groupOf[id] = group;
  });
  const details = Math.max(root.states.length, query.recording.about.listed.syscalls.length);
  const weights = query.weights(measure).weightsByThread(threads.length, details);
  threads.forEach(({ process }, thread) => {
    const { states } = listed[process].length ? groupOf[process] : root;
    // Other measures have calls for details, and only their sum is shown.
    for (let detail = 0; detail < details; detail++)
      states[detail % states.length] += weights[thread * details + detail];
  });
  for (const group of depthFirst([root], ({ children }) => children).reverse()) {
    group.size = group.children.reduce((sum, child) => sum + child.size, group.states[STATE.cpu]);
    group.children.sort((a, b) => b.size - a.size);
  }
  return depthFirst(root.children, ({ children }) => children);
}

/**
 * The threads that have events. The busiest tree comes first, and in it children follow in the order of their starts.
 * @param {Recording} recording
 */
export function threadsInTreeOrder(recording) {
  return recording.once("thread order", () => {
    const { processes, threads } = recording.about;
    const nodes = processes.map(() => ({
      depth: 0,
      samples: 0,
      threads: /** @type {number[]} */ ([]),
      children: /** @type {number[]} */ ([]),
    }));
    const { samplesSites, slicesSites, waitsSites, samples } = recording.tables;
    const seen = new Uint8Array(threads.length);
    for (const sites of [samplesSites, slicesSites, waitsSites]) sites.thread.forEach((thread) => (seen[thread] = 1));
    threads.forEach(({ process }, id) => seen[id] && nodes[process].threads.push(id));
    processes.forEach(({ parent }, id) => {
      if (parent === null) return;
      nodes[parent].children.push(id);
      nodes[id].depth = nodes[parent].depth + 1;
    });
    const roots = [...processes.keys()].filter((id) => processes[id].parent === null);
    if (roots.length > 1) {
      samples.site.forEach((site) => nodes[threads[samplesSites.thread[site]].process].samples++);
      for (let id = processes.length - 1; id >= 0; id--) {
        const { parent } = processes[id];
        if (parent !== null) nodes[parent].samples += nodes[id].samples;
      }
      roots.sort((a, b) => nodes[b].samples - nodes[a].samples);
    }
    return depthFirst(roots, (id) => nodes[id].children).flatMap((id) =>
      nodes[id].threads.map((thread, rank) => ({ thread, depth: nodes[id].depth, isFirst: rank === 0 })),
    );
  });
}
