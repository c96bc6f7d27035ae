// The innermost functions that a table steps over, to reach the one that its reader means. As
// query/measure/wrappers.rs.

import { Sums } from "./amounts.mjs";
import { familyOf, hasWrappers } from "./query.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Measure } from "./types.mjs" */

/** @param {Recording} recording @param {number} stack */
export function withoutInlined({ tables, callerOf }, stack) {
  while (tables.places.isInlined[tables.nodes.place[stack]]) stack = callerOf[stack];
  return stack;
}

/** @param {Recording} recording @param {number} stack */
export function withoutWrappers(recording, stack) {
  const {
    callerOf,
    functionOf,
    tables: {
      functions: { isWrapper, module },
    },
  } = recording;
  const [inner, outer] = [functionOf[stack], functionOf[callerOf[stack]]];
  // In a stripped library, a wrapper's own helper has no name.
  const isHelper = callerOf[stack] && isWrapper[outer] && module[inner] === module[outer];
  let node = isHelper && recording.nameAt(stack).includes("+0x") ? callerOf[stack] : stack;
  while (node !== 0 && isWrapper[functionOf[node]]) node = callerOf[node];
  return node !== 0 && recording.kinds[functionOf[node]] !== "marker" ? node : stack;
}

/** As `Query.byStack`, with each amount at the function that is to answer for it. */
export function blamedStacks(/** @type {Query} */ query, /** @type {Measure} */ measure) {
  const family = familyOf(measure);
  if (family !== "calls" && (!hasWrappers(measure) || query.filter.keepWrappers)) return query.byStack(measure);
  return query.once(`blamed ${measure.name}`, () => {
    const { count, stack, amounts } = query.weights(measure);
    const blame = family === "calls" ? withoutInlined : withoutWrappers;
    const sums = new Sums(query.recording.callerOf.length);
    for (let entry = 0; entry < count; entry++) sums.add(blame(query.recording, stack[entry]), amounts, entry);
    return sums;
  });
}
