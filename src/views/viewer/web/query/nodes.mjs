// What all trees share: their nodes, which are made only when they are looked at.

import { exact, plus } from "./amounts.mjs";
/** @import { Amount } from "./amounts.mjs" */
/** @import { Label } from "./labels.mjs" */
/** @import { Matcher } from "./patterns.mjs" */

/**
 * @typedef {object} Source Where a node gets what it does not hold. Many nodes can share one.
 * @property {(node: TreeNode) => TreeNode[]} expand
 * @property {(node: TreeNode, least: number) => Split} [split] If it has a quicker way than `expand`.
 * @property {(node: TreeNode) => Amount} totalOf
 * @property {(node: TreeNode, matches: Matcher) => boolean} holds Whether the node or one under it matches.
 */
/**
 * @typedef {{large: TreeNode[], rest: number, others: number}} Split The children that have some
 *   least weight, and the sum and the number of the others.
 */
/** @typedef {{root: TreeNode, matched: (matches: Matcher) => Amount}} Tree A match under another counts once. */

/** @param {TreeNode} a @param {TreeNode} b */
function bySize(a, b) {
  return b.weight - a.weight || (a.label.name < b.label.name ? -1 : 1);
}

export class TreeNode {
  /** @type {TreeNode[] | null} */
  #children = null;
  #source;

  /**
   * @param {Label} label @param {number} weight That of its total. @param {TreeNode | null} parent
   * @param {Source} source @param {number} id What the source knows it by.
   */
  constructor(label, weight, parent, source, id = 0) {
    this.label = label;
    this.weight = weight;
    this.parent = parent;
    /** @type {number} The root's is 0. */
    this.depth = parent ? parent.depth + 1 : 0;
    this.id = id;
    this.#source = source;
  }

  /** A node without parent or children. @param {Label} label @param {Amount} total */
  static alone(label, total) {
    return new TreeNode(label, total.weight, null, { expand: () => [], totalOf: () => total, holds: () => false });
  }

  /** @returns {Amount} */
  get total() {
    return this.#source.totalOf(this);
  }

  /** What none of its children has. */
  get own() {
    const below = this.children().reduce((sum, child) => plus(sum, child.total), exact(0));
    const { weight, estimated, samples } = this.total;
    return { weight: weight - below.weight, estimated: estimated - below.estimated, samples: samples - below.samples };
  }

  /** The largest first. */
  children() {
    return (this.#children ??= this.#source.expand(this).sort(bySize));
  }

  /** The largest first. They need not be the same objects as `children`. @param {number} least @returns {Split} */
  split(least) {
    const split = this.#source.split?.(this, least);
    if (split) return { ...split, large: split.large.sort(bySize) };
    const rest = this.children().reduce((sum, { weight }) => sum + (weight < least ? weight : 0), 0);
    const large = this.children().filter(({ weight }) => weight >= least);
    return { large, rest, others: this.children().length - large.length };
  }

  /** Whether it or a node under it matches. @param {Matcher} matches */
  holds(matches) {
    return this.#source.holds(this, matches);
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
