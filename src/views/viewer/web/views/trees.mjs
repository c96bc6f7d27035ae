// The tree that the flame graph and the call tree show.

import { exact } from "../query/amounts.mjs";
import { matchingLabels } from "../query/diff.mjs";
import { invertedTree } from "../query/inverted.mjs";
import { callTree } from "../query/tree.mjs";
import { segmented } from "../ui/parts.mjs";
/** @import { TreeNode } from "../query/nodes.mjs" */
/** @import { Session } from "../ui/session.mjs" */

/**
 * Finds the node of `other` that has the same path as a node of `root`.
 * @param {TreeNode} root @param {TreeNode} other
 */
function twinFinder(root, other) {
  /** @type {Map<TreeNode, TreeNode | undefined>} */
  const twins = new Map([[root, other]]);
  /** @param {TreeNode} node */
  const keyOf = ({ label }) => `${label.kind} ${label.name}`;
  return (/** @type {TreeNode} */ node) => {
    for (const { parent } of twins.has(node) ? [] : node.path().filter((step) => !twins.has(step))) {
      const candidates = new Map(
        parent &&
          twins
            .get(parent)
            ?.children()
            .map((twin) => [keyOf(twin), twin]),
      );
      parent?.children().forEach((child) => twins.set(child, candidates.get(keyOf(child))));
    }
    return twins.get(node);
  };
}

/**
 * In a diff, `changeOf` compares a node with the one on the same path in the other recording.
 * @param {Session} session
 */
export function shownTree(session) {
  const {
    sides,
    state: { inverted, metric, showsBefore, sumsByName },
    shown,
  } = session;
  return shown.query.once(`tree ${metric} ${inverted} ${sumsByName}`, () => {
    const names = sumsByName ? [shown.recording.about.processes.map(({ shortLabel }) => shortLabel)] : [];
    const labels = session.isDiff ? matchingLabels(sides) : names;
    /** @param {number} side */
    const treeOf = (side, query = sides[side].query) =>
      inverted
        ? invertedTree(query, sides[side].measure)
        : callTree(query, sides[side].measure, { states: true, processLabels: labels[side] });
    if (!session.isDiff) return { root: treeOf(0), changeOf: null };
    const { diff } = session;
    const roots = [treeOf(0), treeOf(1)];
    const root = roots[showsBefore ? 0 : 1];
    const [before, after] = roots.map((tree, side) => {
      const [amountAt, delayAt] = [tree, treeOf(side, diff.delays[side])].map((other) => twinFinder(root, other));
      return (/** @type {TreeNode} */ node) => ({
        ...(amountAt(node)?.total ?? exact(0)),
        delay: delayAt(node)?.total.weight ?? 0,
      });
    });
    return {
      root,
      changeOf: (/** @type {TreeNode} */ node) => (node === root ? diff.total : diff.change(before(node), after(node))),
    };
  });
}

/** As far as the names lead. @param {TreeNode} root @param {string[]} names */
export function follow(root, names) {
  let node = root;
  for (const name of names) {
    const child = node.children().find(({ label }) => label.name === name);
    if (!child) break;
    node = child;
  }
  return node;
}

/** @param {TreeNode} node */
export function namesTo(node) {
  return node.path().map(({ label }) => label.name);
}

/** @param {Session} session */
export function treeSwitches(session) {
  const { inverted, sumsByName } = session.state;
  const canSum = session.shown.recording.about.processes.length > 1;
  return [
    segmented(
      [
        [false, "Top-down"],
        [true, "Inverted"],
      ],
      inverted,
      (chosen) => session.update({ inverted: chosen, zoom: [] }),
    ),
    canSum &&
      !inverted &&
      !session.isDiff &&
      segmented(
        [
          [false, "By command"],
          [true, "By program"],
        ],
        sumsByName,
        (chosen) => session.update({ sumsByName: chosen, zoom: [] }),
      ),
  ];
}
