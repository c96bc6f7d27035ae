// The few functions and call sites that the overview names, as query/explain/highlights.rs.

import { addFrom, exact } from "./amounts.mjs";
import { keying } from "./keyings.mjs";
import { familyOf, hasWrappers } from "./query.mjs";
import { ownTable } from "./table.mjs";
import { blamedStacks, withoutWrappers } from "./wrappers.mjs";
/** @import { Amount, Sums } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Measure } from "./types.mjs" */

const CALLERS = 3;

/** Those whose rows have ranks. @param {Int32Array} rowOf @param {Int32Array} rankOf @param {Sums} sums */
function stacksOfRows(rowOf, rankOf, sums) {
  const stacks = [];
  for (let stack = 1; stack < rowOf.length; stack++) {
    if (rankOf[rowOf[stack]] >= 0 && sums.weight(stack) > 0) stacks.push(stack);
  }
  return stacks;
}

/** The functions with the largest own amounts, each with its most usual callers in user code. */
export function hotFunctions(/** @type {Query} */ query, /** @type {Measure} */ measure, /** @type {number} */ count) {
  const { recording } = query;
  const { callerOf, functionOf } = recording;
  const { labels, rowOf } = keying(recording, "function");
  const rows = ownTable(query, measure, "function").slice(0, count);
  const rankOf = Int32Array.from(labels, (label) => rows.findIndex((row) => row.label === label));
  const sums = blamedStacks(query, measure);
  const found = stacksOfRows(rowOf, rankOf, sums);
  return rows.map((row, rank) => {
    /** @type {{id: number, weight: number}[]} */
    const callers = [];
    let walks = found
      .filter((stack) => rankOf[rowOf[stack]] === rank)
      .map((stack) => ({ stack, node: recording.userParts()[stack] }));
    for (let previous = functionOf[walks[0].stack]; callers.length < CALLERS; ) {
      /** @type {Map<number, number>} */
      const weights = new Map();
      for (const walk of walks) {
        while (walk.node !== 0 && functionOf[walk.node] === previous) walk.node = callerOf[walk.node];
        const id = functionOf[walk.node];
        if (walk.node !== 0) weights.set(id, (weights.get(id) ?? 0) + sums.weight(walk.stack));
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
