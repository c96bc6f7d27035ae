// The trees of two recordings as one. Each node is as large as both together, so that removed work shows like added.

import { exact, plus } from "./amounts.mjs";
import { joinedLabel } from "./labels.mjs";
import { TreeNode } from "./nodes.mjs";
/** @import { Change, Diff } from "./diff.mjs" */

/** @typedef {TreeNode[][]} Twins The nodes on one path of names: in A, in B, in A's delays and in B's. */

/** @param {TreeNode[]} nodes */
function sum(nodes) {
  return nodes.reduce((all, node) => plus(all, node.total), exact(0));
}

/** @param {Diff} diff @param {TreeNode[]} roots In the order of `Twins`. */
export function mergedTree(diff, roots) {
  /** @type {Map<TreeNode, Twins>} */
  const twinsOf = new Map();
  /** @param {Twins} twins @param {TreeNode} parent */
  const expand = (twins, parent) => {
    /** @type {Map<string, Twins>} */
    const groups = new Map();
    twins.forEach((nodes, side) => {
      for (const child of nodes.flatMap((node) => node.children())) {
        const key = `${child.label.kind} ${child.label.name}`;
        (groups.get(key) ?? groups.set(key, [[], [], [], []]).get(key))?.[side].push(child);
      }
    });
    return Array.from(groups.values(), (group) => nodeOf(group, parent));
  };
  /** @param {Twins} twins @param {TreeNode | null} parent @returns {TreeNode} */
  const nodeOf = (twins, parent) => {
    const both = [...twins[0], ...twins[1]];
    const node = new TreeNode(joinedLabel(both.map(({ label }) => label)), sum(both).weight, parent, {
      expand: (self) => expand(twins, self),
      totalOf: () => sum(both),
      holds: (_, matches) => both.some((twin) => twin.holds(matches)),
    });
    twinsOf.set(node, twins);
    return node;
  };
  /** @param {TreeNode} node @returns {Change} */
  const changeOf = (node) => {
    const twins = /** @type {Twins} */ (twinsOf.get(node));
    const [before, after] = [0, 1].map((side) => ({
      ...sum(twins[side]),
      delay: sum(twins[2 + side]).weight,
    }));
    return node.parent ? diff.change(before, after) : diff.total;
  };
  const root = nodeOf(
    roots.map((each) => [each]),
    null,
  );
  return { root, changeOf };
}
