// Files and metrics that hold single calls and no stacks, as query/measure/edges.rs.

import { addFrom, exact } from "./amounts.mjs";
import { keying } from "./keyings.mjs";
import { familyOf } from "./query.mjs";
import { withoutInlined } from "./wrappers.mjs";
/** @import { Amount } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Row } from "./table.mjs" */
/** @import { Measure } from "./types.mjs" */

/** Each entry is a caller and a callee. @param {Query} query @param {Measure} measure */
function edgeWeights(query, measure) {
  const isCount = familyOf(measure) === "calls";
  return query.weights(isCount ? measure : { name: `edge of ${measure.name}`, unit: measure.unit, isEvent: true });
}

/**
 * Adds to each function's total the cost of its calls to others. In a ring of calls that is an upper bound.
 * @param {Query} query @param {Measure} measure @param {Row[]} rows One for each label of the keying by function.
 */
export function addCallees(query, measure, rows) {
  const { rowOf } = keying(query.recording, "function");
  const { count, stack, amounts } = edgeWeights(query, measure);
  const whole = query.weights(measure).total.weight;
  for (let entry = 0; entry < count; entry++) {
    const caller = query.recording.callerOf[stack[entry]];
    if (caller === 0 || rowOf[caller] === rowOf[stack[entry]]) continue;
    const row = rows[rowOf[caller]];
    row.total = exact(Math.min(whole, row.total.weight + amounts.weight(entry)));
  }
}

/**
 * The nodes at the other end of a function's calls, with the cost or number of those calls.
 * @param {Query} query @param {Measure} measure @param {number[]} ids
 * @param {"callers" | "callees"} side
 */
export function neighbours(query, measure, ids, side) {
  const { recording } = query;
  const { count, stack, amounts } = edgeWeights(query, measure);
  const isCount = familyOf(measure) === "calls";
  /** @type {Map<number, {node: number, amount: Amount}>} */
  const found = new Map();
  /** @param {number} node */
  const isWanted = (node) => ids.includes(recording.functionOf[node]);
  for (let entry = 0; entry < count; entry++) {
    const callee = isCount ? withoutInlined(recording, stack[entry]) : stack[entry];
    const caller = recording.callerOf[callee];
    const [own, node] = side === "callers" ? [callee, caller] : [caller, callee];
    // The cost of a call to itself lies inside the outer call's.
    if (caller === 0 || !isWanted(own) || (!isCount && isWanted(node))) continue;
    const sum = found.get(recording.functionOf[node]) ?? { node, amount: exact(0) };
    found.set(recording.functionOf[node], sum);
    addFrom(sum.amount, amounts, entry);
  }
  return [...found.values()];
}
