// Where each process's time went, with similar processes summed, as query/explain/process_tree.rs.

import { picksStacks } from "./filter.mjs";
import { depthFirst, listedThreads } from "./processes.mjs";
import { STATE } from "./recording.mjs";
import { floats } from "./scratch.mjs";
import { keptWaits } from "./waits.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { Measure } from "./types.mjs" */

/**
 * @typedef {object} ProcessRow One process, or several similar ones.
 * @property {string} key The same whatever the filter.
 * @property {string} label
 * @property {string} brief
 * @property {string} program
 * @property {number[]} pids
 * @property {number} depth
 * @property {number} threads
 * @property {number} life
 * @property {Float64Array} states The amount of its threads in each state.
 * @property {number} idle The part of the blocked time in which they waited for work.
 * @property {Float64Array} lead As `states`, for its busiest thread, and then the idle part of each state. Threads that
 *   only wait for work would outweigh the one that does it.
 * @property {ProcessRow[]} members Empty unless it sums several.
 */
/** @typedef {{row: ProcessRow, size: number, isSum: boolean, children: Group[]}} Group */

/** More siblings than this that run one program are summed. */
const MAX_SIMILAR = 4;

/** @param {Float64Array} sums @param {Float64Array} amounts */
function addAll(sums, amounts) {
  amounts.forEach((amount, index) => (sums[index % sums.length] += amount));
}

/** A row for each process, or null if the filter leaves nothing of it. @param {Query} query @param {Measure} measure */
export function processRows(query, measure) {
  return query.once(`process rows ${measure.name}`, () => {
    const [{ processes, threads, reasons, listed }, { waitsSites }] = [query.recording.about, query.tables];
    const count = STATE.blocked + reasons.length;
    // Other measures have calls or reasons to park for details, and only their sum is shown.
    const details = Math.max(count, listed.syscalls.length, listed.parks.length);
    const [weights, idle] = [
      query.weights(measure).weightsByThread(threads.length, details),
      floats(threads.length * count),
    ];
    for (const site of measure.name === "wall" ? keptWaits(query).filter((at) => waitsSites.isIdle[at]) : [])
      idle[waitsSites.thread[site] * count + STATE.blocked + waitsSites.reason[site]] += query.waits().blocked[site];
    /** @param {number} thread */
    const statesOf = (thread) => weights.subarray(thread * details, (thread + 1) * details);
    /** @param {number} thread */
    const idleOf = (thread) => idle.subarray(thread * count, (thread + 1) * count);
    return listedThreads(query).map((ids, id) => {
      if (ids.length === 0) return null;
      const { command: label, brief, program, pid } = processes[id];
      const [states, lead, idleSum] = [new Float64Array(count), new Float64Array(2 * count), new Float64Array(1)];
      for (const thread of ids) {
        addAll(states, statesOf(thread));
        addAll(idleSum, idleOf(thread));
      }
      // A pattern that leaves nothing of a process would give a row of zeros.
      if (picksStacks(query.filter) && !states.some(Boolean)) return null;
      const busiest = ids.reduce((a, b) => (statesOf(b)[STATE.cpu] > statesOf(a)[STATE.cpu] ? b : a));
      lead.set(statesOf(busiest).subarray(0, count));
      lead.set(idleOf(busiest), count);
      const [start, end] = query.livesOf(ids);
      const figures = { threads: ids.length, life: Math.max(0, end - start), states, idle: idleSum[0], lead };
      /** @type {ProcessRow} */
      const row = { key: String(id), label, brief, program, pids: [pid], depth: 0, members: [], ...figures };
      return row;
    });
  });
}

/** @param {ProcessRow[]} members @returns {ProcessRow} */
function summed(members) {
  const [first] = members;
  const [states, lead] = [new Float64Array(first.states.length), new Float64Array(first.lead.length)];
  for (const member of members) {
    addAll(states, member.states);
    addAll(lead, member.lead);
  }
  const [threads, life, idle] = /** @type {const} */ (["threads", "life", "idle"]).map((field) =>
    members.reduce((sum, member) => sum + member[field], 0),
  );
  const label = members.every((member) => member.label === first.label) ? first.label : `${first.program} …`;
  const pids = members.flatMap((member) => member.pids);
  return { ...first, label, brief: label, pids, threads, life, states, idle, lead, members };
}

/** Each row is followed by its children, the busiest first. @param {Query} query @param {Measure} measure */
export function processTree(query, measure) {
  const [{ processes }, rows] = [query.recording.about, processRows(query, measure)];
  /** @type {Map<string, number>} */
  const similar = new Map();
  const keys = processes.map(({ parent, program }) => `${parent} ${program}`);
  keys.forEach((key, id) => similar.set(key, (similar.get(key) ?? 0) + Number(rows[id] !== null)));
  /** @type {Group[]} */
  const roots = [];
  /** @type {(Group | undefined)[]} A process that is not listed has the group of its nearest ancestor. */
  const groupOf = [];
  processes.forEach(({ parent, program }, id) => {
    const [above, row] = [(groupOf[id] = parent === null ? undefined : groupOf[parent]), rows[id]];
    if (!row) return;
    const [siblings, isSum] = [above?.children ?? roots, above?.isSum || (similar.get(keys[id]) ?? 0) > MAX_SIMILAR];
    let group = isSum ? siblings.find((other) => other.isSum && other.row.program === program) : undefined;
    if (!group) {
      const [depth, key] = [above ? above.row.depth + 1 : 0, `${above?.row.key} ${isSum ? program : id}`];
      siblings.push((group = { row: { ...row, depth, key, members: [] }, size: 0, isSum, children: [] }));
    }
    group.row.members.push(row);
    groupOf[id] = group;
  });
  /** @param {Group[]} groups */
  const sort = (groups) => groups.sort((a, b) => b.size - a.size);
  for (const group of depthFirst(roots, ({ children }) => children).reverse()) {
    const { members, depth, key } = group.row;
    group.row = { ...(members.length > 1 ? summed(members) : members[0]), depth, key };
    group.size = sort(group.children).reduce((sum, child) => sum + child.size, group.row.states[STATE.cpu]);
  }
  return depthFirst(sort(roots), ({ children }) => children).map(({ row }) => row);
}
