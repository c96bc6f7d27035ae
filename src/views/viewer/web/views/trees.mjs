// The tree that the flame graph and the call tree show.

import { matchingLabels } from "../query/diff.mjs";
import { invertedTree } from "../query/inverted.mjs";
import { hasKey } from "../query/labels.mjs";
import { mergedTree } from "../query/merged_tree.mjs";
import { callTree } from "../query/tree.mjs";
import { make } from "../ui/dom.mjs";
import { segmented } from "../ui/parts.mjs";
import { share } from "../ui/text.mjs";
/** @import { TreeNode } from "../query/nodes.mjs" */
/** @import { Session } from "../ui/session.mjs" */

/**
 * In a diff, `root` joins the `trees` of both recordings, and `changeOf` compares them at a node.
 * @param {Session} session
 */
export function shownTree(session) {
  const { sides, state } = session;
  const { inverted, metric, sumsByName } = state;
  return sides[0].query.once(`tree ${metric} ${inverted} ${sumsByName}`, () => {
    const names = sumsByName ? [sides[0].query.recording.about.processes.map(({ shortLabel }) => shortLabel)] : [];
    const labels = session.isDiff ? matchingLabels(sides) : names;
    /** @param {number} side */
    const treeOf = (side, query = sides[side].query) =>
      inverted
        ? invertedTree(query, sides[side].measure)
        : callTree(query, sides[side].measure, { states: true, processLabels: labels[side] });
    const trees = sides.map((_, side) => treeOf(side));
    if (!session.isDiff) return { trees, root: trees[0].root, changeOf: null };
    const delays = session.diff.delays.map((query, side) => treeOf(side, query));
    const roots = [...trees, ...delays].map(({ root }) => root);
    return { trees, ...mergedTree(session.diff, roots) };
  });
}

/** As far as the keys lead. @param {TreeNode} root @param {string[]} keys */
export function follow(root, keys) {
  let node = root;
  for (const key of keys) {
    const child = node.children().find(({ label }) => hasKey(label, key) || label.key === key);
    if (!child) break;
    node = child;
  }
  return node;
}

/** @param {TreeNode} node */
export function keysTo(node) {
  return node.path().map(({ label }) => label.key ?? label.name);
}

/** How much of the tree the search lights up. @param {Session} session */
export function matchedShare(session) {
  const { matches } = session.search;
  if (!matches) return null;
  const { trees, root } = shownTree(session);
  const shares = trees.map((tree) => share(tree.matched(matches), tree.root.weight)).join(" → ");
  return make("span", { className: "match", id: "matched" }, root.holds(matches) ? `${shares} match` : "no match");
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
