// Trees that go from functions to their callers, and the direct callees of one function.

import { addFrom, exact, plus } from "./amounts.mjs";
import { neighbours } from "./edges.mjs";
import { labelsOf } from "./labels.mjs";
import { TreeNode, forLastSearch } from "./nodes.mjs";
import { familyOf } from "./query.mjs";
import { blamedStacks } from "./wrappers.mjs";
/** @import { Amount, Sums } from "./amounts.mjs" */
/** @import { Label } from "./labels.mjs" */
/** @import { Tree } from "./nodes.mjs" */
/** @import { Matcher } from "./patterns.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Measure } from "./types.mjs" */

/** For each stack, whether it holds a matching function. @param {Recording} recording @param {Matcher} matches */
function matchingStacks({ about, callerOf, functionOf }, matches) {
  const byFunction = Uint8Array.from(about.functions, (name) => Number(matches(name)));
  const byStack = new Uint8Array(callerOf.length);
  for (let node = 1; node < byStack.length; node++)
    byStack[node] = byStack[callerOf[node]] | byFunction[functionOf[node]];
  return byStack;
}

/**
 * @param {Recording} recording @param {Sums} sums @param {(stack: number) => number} startOf 0 drops the stack.
 * @returns {Tree}
 */
function treeFrom(recording, sums, startOf) {
  const [{ callerOf, functionOf }, labels] = [recording, labelsOf(recording).all];
  const matching = forLastSearch((matches) => matchingStacks(recording, matches));
  /**
   * Groups stacks by the function that each has reached. A function's direct calls to itself are left out.
   * @param {number[]} walks Pairs of a stack and the node of it that has been reached. @param {TreeNode} parent
   */
  const expand = (walks, parent) => {
    /** @type {Map<number, {total: Amount, rest: number[]}>} */
    const groups = new Map();
    for (let at = 0; at < walks.length; at += 2) {
      const stack = walks[at];
      let node = walks[at + 1];
      const id = functionOf[node];
      let group = groups.get(id);
      if (!group) groups.set(id, (group = { total: exact(0), rest: [] }));
      while (node !== 0 && functionOf[node] === id) node = callerOf[node];
      addFrom(group.total, sums, stack);
      if (node !== 0) group.rest.push(stack, node);
    }
    return Array.from(groups, ([id, { total, rest }]) => nodeOf(labels[id], total, parent, rest));
  };
  /**
   * @param {Label} label @param {Amount} total @param {TreeNode | null} parent @param {number[]} walks
   * @returns {TreeNode}
   */
  const nodeOf = (label, total, parent, walks) =>
    new TreeNode(label, total.weight, parent, {
      expand: (node) => expand(walks, node),
      totalOf: () => total,
      holds: (_, matches) =>
        (parent && matches(label.name)) || walks.some((node, at) => at % 2 && matching(matches)[node]),
    });
  /** @type {number[]} */
  const walks = [];
  const total = exact(0);
  for (let stack = 1; stack < callerOf.length; stack++) {
    if (sums.weight(stack) === 0 || startOf(stack) === 0) continue;
    walks.push(stack, startOf(stack));
    addFrom(total, sums, stack);
  }
  /** @param {Matcher} matches */
  const matched = (matches) => {
    const [sum, isMatch] = [exact(0), matching(matches)];
    for (let at = 0; at < walks.length; at += 2) if (isMatch[walks[at + 1]]) addFrom(sum, sums, walks[at]);
    return sum;
  };
  return { root: nodeOf({ name: "all" }, total, null, walks), matched };
}

/**
 * The root's children are the rows of the function table, by own amount.
 * @param {Query} query @param {Measure} measure
 */
export function invertedTree(query, measure) {
  return treeFrom(query.recording, blamedStacks(query, measure), (stack) => stack);
}

/**
 * For each stack: the innermost node of some functions, and the node that it calls. 0 is none.
 * @param {Recording} recording @param {number[]} ids
 */
function innermost({ about, callerOf, functionOf }, ids) {
  const isWanted = new Uint8Array(about.functions.length);
  ids.forEach((id) => (isWanted[id] = 1));
  const [own, callee] = [new Int32Array(callerOf.length), new Int32Array(callerOf.length)];
  for (let node = 1; node < own.length; node++) {
    const caller = callerOf[node];
    own[node] = isWanted[functionOf[node]] ? node : own[caller];
    if (own[node] !== node && own[node] !== 0) callee[node] = callee[caller] || node;
  }
  return { own, callee };
}

/**
 * As `report --callers`: a stack counts once, from the innermost call of one of the functions.
 * @param {Query} query @param {Measure} measure @param {number[]} ids
 */
export function callerTree(query, measure, ids) {
  const { own } = innermost(query.recording, ids);
  return treeFrom(query.recording, query.byStack(measure), (stack) => own[stack]);
}

/**
 * The functions next to some, the largest first. Where there are stacks, callers have callers in turn.
 * @param {Query} query @param {Measure} measure @param {number[]} ids @param {"callers" | "callees"} side
 */
export function relatives(query, measure, ids, side) {
  const { recording } = query;
  const isCount = familyOf(measure) === "calls";
  if (recording.about.shape === "stacks" && !isCount) return relativesInStacks(query, measure, ids, side);
  const labels = labelsOf(recording).all;
  const totals = new Map(
    neighbours(query, measure, ids, side).map(({ node, amount }) => [labels[recording.functionOf[node]], amount]),
  );
  // A joined file may have runs with stacks too.
  for (const { label, total } of isCount ? [] : relativesInStacks(query, measure, ids, side))
    totals.set(label, plus(totals.get(label) ?? exact(0), total));
  const nodes = Array.from(totals, ([label, total]) => TreeNode.alone(label, total));
  return nodes.sort((a, b) => b.weight - a.weight);
}

/** @param {Query} query @param {Measure} measure @param {number[]} ids @param {"callers" | "callees"} side */
function relativesInStacks(query, measure, ids, side) {
  const { recording } = query;
  if (side === "callers")
    return callerTree(query, measure, ids)
      .root.children()
      .flatMap((node) => node.children());
  const { callee } = innermost(recording, ids);
  const callees = treeFrom(recording, query.byStack(measure), (stack) => callee[stack]).root.children();
  return callees.map(({ label, total }) => TreeNode.alone(label, total));
}
