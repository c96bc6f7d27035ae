// Trees that go from functions to their callers, and the direct callees of one function.

import { addFrom, exact } from "./amounts.mjs";
import { neighbours } from "./edges.mjs";
import { TreeNode, labelsOf } from "./nodes.mjs";
import { familyOf } from "./query.mjs";
import { blamedStacks } from "./wrappers.mjs";
/** @import { Amount, Sums } from "./amounts.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Measure } from "./types.mjs" */

/**
 * Groups stacks by the function that each has reached. A function's direct calls to itself are left out.
 * @param {Recording} recording @param {Sums} sums @param {TreeNode} parent
 * @param {number[]} walks Pairs of a stack and the node of it that has been reached.
 * @returns {TreeNode[]}
 */
function groupWalks(recording, sums, parent, walks) {
  const { callerOf, functionOf } = recording;
  const labels = labelsOf(recording);
  /** @type {Map<number, {own: Amount, total: Amount, rest: number[]}>} */
  const groups = new Map();
  for (let at = 0; at < walks.length; at += 2) {
    const stack = walks[at];
    let node = walks[at + 1];
    const id = functionOf[node];
    let group = groups.get(labels.ofFunction[id]);
    if (!group) groups.set(labels.ofFunction[id], (group = { own: exact(0), total: exact(0), rest: [] }));
    while (node !== 0 && functionOf[node] === id) node = callerOf[node];
    addFrom(group.total, sums, stack);
    if (node === 0) addFrom(group.own, sums, stack);
    else group.rest.push(stack, node);
  }
  return Array.from(
    groups,
    ([label, { own, total, rest }]) =>
      new TreeNode(labels.all[label], own, total, parent, (node) => groupWalks(recording, sums, node, rest)),
  );
}

/** @param {Recording} recording @param {Sums} sums @param {(stack: number) => number} startOf 0 drops the stack. */
function treeFrom(recording, sums, startOf) {
  /** @type {number[]} */
  const walks = [];
  const total = exact(0);
  for (let stack = 1; stack < recording.callerOf.length; stack++) {
    if (sums.weight(stack) === 0 || startOf(stack) === 0) continue;
    walks.push(stack, startOf(stack));
    addFrom(total, sums, stack);
  }
  return new TreeNode({ name: "all" }, exact(0), total, null, (root) => groupWalks(recording, sums, root, walks));
}

/**
 * The root's children are the rows of the function table, by own amount.
 * @param {Query} query @param {Measure} measure
 */
export function invertedTree(query, measure) {
  return treeFrom(query.recording, blamedStacks(query, measure), (stack) => stack);
}

/** For each stack: the innermost node of that name, and the node that it calls. 0 is none. */
function innermost(/** @type {Recording} */ { about, callerOf, functionOf }, /** @type {string} */ name) {
  const isWanted = Uint8Array.from(about.functions, (other) => Number(other === name));
  const [own, callee] = [new Int32Array(callerOf.length), new Int32Array(callerOf.length)];
  for (let node = 1; node < own.length; node++) {
    const caller = callerOf[node];
    own[node] = isWanted[functionOf[node]] ? node : own[caller];
    if (own[node] !== node && own[node] !== 0) callee[node] = callee[caller] || node;
  }
  return { own, callee };
}

/** As `report --callers`: a stack counts once, from the function's innermost call. */
export function callerTree(/** @type {Query} */ query, /** @type {Measure} */ measure, /** @type {string} */ name) {
  const { own } = innermost(query.recording, name);
  return treeFrom(query.recording, query.byStack(measure), (stack) => own[stack]);
}

/**
 * The functions next to one, the largest first. Where there are stacks, callers have callers in turn.
 * @param {Query} query @param {Measure} measure @param {string} name @param {"callers" | "callees"} side
 */
export function relatives(query, measure, name, side) {
  const { recording } = query;
  const isCount = familyOf(measure) === "calls";
  if (recording.about.shape === "stacks" && !isCount) return relativesInStacks(query, measure, name, side);
  const labels = labelsOf(recording);
  const all = neighbours(query, measure, name, side).map(({ node, amount }) => ({
    label: labels.all[labels.ofFunction[recording.functionOf[node]]],
    total: amount,
  }));
  // A joined file may have runs with stacks too.
  for (const { label, total } of isCount ? [] : relativesInStacks(query, measure, name, side)) {
    const known = all.find((other) => other.label === label);
    if (!known) all.push({ label, total });
    else
      for (const field of /** @type {const} */ (["weight", "estimated", "samples"])) known.total[field] += total[field];
  }
  const nodes = all.map(({ label, total }) => new TreeNode(label, total, total, null, () => []));
  return nodes.sort((a, b) => b.total.weight - a.total.weight);
}

/** @param {Query} query @param {Measure} measure @param {string} name @param {"callers" | "callees"} side */
function relativesInStacks(query, measure, name, side) {
  const { recording } = query;
  if (side === "callers")
    return callerTree(query, measure, name)
      .children()
      .flatMap((node) => node.children());
  const { callee } = innermost(recording, name);
  const callees = treeFrom(recording, query.byStack(measure), (stack) => callee[stack]).children();
  return callees.map(({ label, total }) => new TreeNode(label, total, total, null, () => []));
}

/** The amount in stacks that hold a matching function, each counted once. */
export function matchedAmount(
  /** @type {Query} */ query,
  /** @type {Measure} */ measure,
  /** @type {(name: string) => boolean} */ matches,
) {
  const { about, callerOf, functionOf } = query.recording;
  const byFunction = Uint8Array.from(about.functions, (name) => Number(matches(name)));
  const byStack = new Uint8Array(callerOf.length);
  for (let node = 1; node < byStack.length; node++)
    byStack[node] = byStack[callerOf[node]] | byFunction[functionOf[node]];
  const isOfCalls = familyOf(measure) === "syscalls";
  const byCall = about.listed.syscalls.map((name) => isOfCalls && matches(`[syscall ${name}]`));
  const { count, stack, detail, amounts } = query.weights(measure);
  const sum = exact(0);
  for (let entry = 0; entry < count; entry++)
    if (byStack[stack[entry]] || byCall[detail[entry]]) addFrom(sum, amounts, entry);
  return sum;
}
