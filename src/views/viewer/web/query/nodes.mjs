// What all trees share: their nodes, which are made only when they are looked at.

/** @import { Amount } from "./amounts.mjs" */
/** @import { Label } from "./labels.mjs" */
/** @import { Matcher } from "./patterns.mjs" */

/**
 * @typedef {object} Below What lies under a node.
 * @property {(node: TreeNode) => TreeNode[]} expand
 * @property {(matches: Matcher) => boolean} holds Whether the node or one under it matches.
 */
/** @typedef {{root: TreeNode, matched: (matches: Matcher) => Amount}} Tree A match under another counts once. */

/** @type {Below} */
const NOTHING = { expand: () => [], holds: () => false };

export class TreeNode {
  /** @type {TreeNode[] | null} */
  #children = null;
  #below;

  /** @param {Label} label @param {Amount} own @param {Amount} total @param {TreeNode | null} parent */
  constructor(label, own, total, parent, below = NOTHING) {
    this.label = label;
    this.own = own;
    this.total = total;
    this.parent = parent;
    /** @type {number} The root's is 0. */
    this.depth = parent ? parent.depth + 1 : 0;
    this.#below = below;
  }

  /** The largest first. */
  children() {
    this.#children ??= this.#below
      .expand(this)
      .sort((a, b) => b.total.weight - a.total.weight || (a.label.name < b.label.name ? -1 : 1));
    return this.#children;
  }

  /** Whether it or a node under it matches. @param {Matcher} matches */
  holds(matches) {
    return this.#below.holds(matches);
  }

  /** The nodes from below the root down to this one. */
  path() {
    const path = [];
    for (let node = /** @type {TreeNode} */ (this); node.parent; node = node.parent) path.push(node);
    return path.reverse();
  }
}

/**
 * Keeps the result for the last search.
 * @template T @param {(matches: Matcher) => T} compute @returns {(matches: Matcher) => T}
 */
export function forLastSearch(compute) {
  /** @type {[Matcher, T] | undefined} */
  let last;
  return (matches) => (last?.[0] === matches ? last : (last = [matches, compute(matches)]))[1];
}
