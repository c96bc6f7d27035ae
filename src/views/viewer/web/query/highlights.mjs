// The few functions and call sites that the overview names, as query/explain/highlights.rs.

import { addFrom, exact } from "./amounts.mjs";
import { keying } from "./keyings.mjs";
import { ownTable } from "./table.mjs";
import { blamedStacks } from "./wrappers.mjs";
/** @import { Amount, Sums } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Measure } from "./types.mjs" */

const CALLERS = 3;

/** The names of the innermost few user functions. The C library's inner workings are the same at every site. */
export function callSite(/** @type {Recording} */ recording, /** @type {number} */ stack) {
  const { callerOf, functionOf } = recording;
  const user = recording.userParts()[stack];
  let [entry, outside] = [user, user];
  for (; outside !== 0 && recording.isInLibc(functionOf[outside]); outside = callerOf[outside]) entry = outside;
  if (outside === 0 || recording.kinds[functionOf[outside]] === "marker") entry = user;
  const nodes = recording.nodesOf(entry, CALLERS).filter((node) => recording.kinds[functionOf[node]] !== "marker");
  return nodes.map((node) => recording.nameAt(node));
}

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
    /** @type {{name: string, weight: number}[]} */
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
      callers.push({ name: recording.about.functions[id], weight });
      walks = walks.filter(({ node }) => node !== 0 && functionOf[node] === id);
      previous = id;
    }
    return { ...row, callers };
  });
}

/** The call sites of one system call, the largest first. */
export function sitesOfCall(/** @type {Query} */ query, /** @type {Measure} */ measure, /** @type {number} */ call) {
  const { count, stack, detail, amounts } = query.weights(measure);
  /** @type {Map<string, {site: string[], amount: Amount}>} */
  const sites = new Map();
  for (let entry = 0; entry < count; entry++) {
    if (detail[entry] !== call) continue;
    const site = callSite(query.recording, stack[entry]);
    const sum = sites.get(site.join("\0")) ?? { site, amount: exact(0) };
    sites.set(site.join("\0"), sum);
    addFrom(sum.amount, amounts, entry);
  }
  return [...sites.values()].sort((a, b) => b.amount.weight - a.amount.weight);
}
