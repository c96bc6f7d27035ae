// The innermost functions that a table steps over, to reach the one that its reader means. As
// query/measure/wrappers.rs.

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

/**
 * For each entry of a measure, the node of its stack whose function is to answer for it.
 * @param {Query} query @param {Measure} measure
 */
export function blamedNodes(query, measure) {
  const [family, { count, stack }] = [familyOf(measure), query.weights(measure)];
  if (family !== "calls" && (!hasWrappers(measure) || query.filter.keepWrappers)) return stack;
  const blame = family === "calls" ? withoutInlined : withoutWrappers;
  return query.once(`blamed ${measure.name}`, () =>
    stack.subarray(0, count).map((node) => blame(query.recording, node)),
  );
}

/** As `Query.byStack`, with each amount at its blamed node. @param {Query} query @param {Measure} measure */
export function blamedStacks(query, measure) {
  const [entries, nodes] = [query.weights(measure), blamedNodes(query, measure)];
  if (nodes === entries.stack) return query.byStack(measure);
  return query.once(`blamed stacks ${measure.name}`, () => entries.sumBy(nodes, query.recording.callerOf.length));
}
