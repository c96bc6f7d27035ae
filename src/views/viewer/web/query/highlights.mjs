// The few functions and call sites that the overview names, as query/explain/highlights.rs.

import { addFrom, exact } from "./amounts.mjs";
import { familyOf, hasWrappers } from "./query.mjs";
import { ownTable } from "./table.mjs";
import { blamedNodes, withoutWrappers } from "./wrappers.mjs";
/** @import { Amount } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Measure } from "./types.mjs" */

const CALLERS = 3;

/**
 * The entries whose functions are wanted.
 * @param {number} count @param {Int32Array} nodes By entry. @param {Int32Array} functionOf @param {Uint8Array} isWanted
 */
function entriesOf(count, nodes, functionOf, isWanted) {
  const found = [];
  for (let entry = 0; entry < count; entry++) if (isWanted[functionOf[nodes[entry]]]) found.push(entry);
  return found;
}

/** The functions with the largest own amounts, each with its most usual callers in user code. */
export function hotFunctions(/** @type {Query} */ query, /** @type {Measure} */ measure, /** @type {number} */ count) {
  const { recording } = query;
  const { callerOf, functionOf } = recording;
  const [rows, entries] = [ownTable(query, measure, "function").slice(0, count), query.weights(measure)];
  const [nodes, isWanted] = [blamedNodes(query, measure), new Uint8Array(recording.about.functions.length)];
  rows.forEach(({ label: { id = 0 } }) => (isWanted[id] = 1));
  const found = entriesOf(entries.count, nodes, functionOf, isWanted);
  return rows.map((row) => {
    /** @type {{id: number, weight: number}[]} */
    const callers = [];
    let walks = found
      .filter((entry) => functionOf[nodes[entry]] === row.label.id)
      .map((entry) => ({ weight: entries.amounts.weight(entry), node: recording.userParts()[nodes[entry]] }));
    for (let previous = row.label.id; callers.length < CALLERS; ) {
      /** @type {Map<number, number>} */
      const weights = new Map();
      for (const walk of walks) {
        while (walk.node !== 0 && functionOf[walk.node] === previous) walk.node = callerOf[walk.node];
        const id = functionOf[walk.node];
        if (walk.node !== 0) weights.set(id, (weights.get(id) ?? 0) + walk.weight);
      }
      if (weights.size === 0) break;
      const [id, weight] = [...weights].reduce((a, b) => (b[1] > a[1] ? b : a));
      callers.push({ id, weight });
      walks = walks.filter(({ node }) => node !== 0 && functionOf[node] === id);
      previous = id;
    }
    return { ...row, callers };
  });
}

/**
 * The functions that name a stack, as in `top_sites`.
 * @param {Query} query @param {Measure} measure @param {number} stack
 */
function siteOf({ recording, filter }, measure, stack) {
  const blamed = hasWrappers(measure) && !filter.keepWrappers ? withoutWrappers(recording, stack) : stack;
  // Memory that no stack accounts for is often most of it, as after attaching.
  const isNamedRest = familyOf(measure) === "resident" && recording.callerOf[stack] === 0;
  if (blamed === stack && !isNamedRest) return recording.callSite(stack);
  return recording.nodesOf(blamed, CALLERS).map((node) => recording.functionOf[node]);
}

/**
 * The call sites of memory or of system calls, the largest first. With `call`, only those of that one.
 * @param {Query} query @param {Measure} measure @param {number} [call]
 */
export function topSites(query, measure, call) {
  const { count, stack, detail, amounts } = query.weights(measure);
  /** @type {Map<string, {site: number[], amount: Amount}>} */
  const sites = new Map();
  // The entries of one stack lie together as a rule, and finding a site is slow.
  for (let entry = 0, last = -1, amount = exact(0); entry < count; entry++) {
    if (call !== undefined && detail[entry] !== call) continue;
    if (stack[entry] !== last) {
      const site = siteOf(query, measure, (last = stack[entry]));
      amount = sites.get(site.join())?.amount ?? exact(0);
      sites.set(site.join(), { site, amount });
    }
    addFrom(amount, amounts, entry);
  }
  return [...sites.values()].sort((a, b) => b.amount.weight - a.amount.weight);
}
