// What all trees share: their nodes, which are made only when they are looked at, and their labels.

/** @import { Amount } from "./amounts.mjs" */
/** @import { Label } from "./keyings.mjs" */
/** @import { Kind, Recording } from "./recording.mjs" */

export class TreeNode {
  /** @type {TreeNode[] | null} */
  #children = null;
  #expand;

  /**
   * @param {Label} label @param {Amount} own @param {Amount} total @param {TreeNode | null} parent
   * @param {(node: TreeNode) => TreeNode[]} expand
   */
  constructor(label, own, total, parent, expand) {
    this.label = label;
    this.own = own;
    this.total = total;
    this.parent = parent;
    /** @type {number} The root's is 0. */
    this.depth = parent ? parent.depth + 1 : 0;
    this.#expand = expand;
  }

  /** The largest first. */
  children() {
    this.#children ??= this.#expand(this).sort(
      (a, b) => b.total.weight - a.total.weight || (a.label.name < b.label.name ? -1 : 1),
    );
    return this.#children;
  }

  /** The nodes from below the root down to this one. */
  path() {
    const path = [];
    for (let node = /** @type {TreeNode} */ (this); node.parent; node = node.parent) path.push(node);
    return path.reverse();
  }
}

/** Functions of one name and kind share a label, whatever their modules. */
export class Labels {
  /** @type {Label[]} */
  all = [];
  /** @type {Map<string, number>} */
  #ids = new Map();

  /** @param {Recording} recording */
  constructor(recording) {
    this.ofFunction = Int32Array.from(recording.about.functions, (name, id) =>
      this.id(name, recording.kinds[id], { function: name, module: recording.moduleName(id) }),
    );
  }

  /** @param {string} name @param {Kind} kind @param {Partial<Label>} more */
  id(name, kind, more = {}) {
    const id = this.#ids.get(`${kind} ${name}`) ?? this.all.push({ name, kind, ...more }) - 1;
    this.#ids.set(`${kind} ${name}`, id);
    return id;
  }
}

/** @param {Recording} recording */
export function labelsOf(recording) {
  return recording.once("labels", () => new Labels(recording));
}
