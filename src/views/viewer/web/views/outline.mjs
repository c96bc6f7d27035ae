// A tree as a table whose rows open and close.

import { hasKey } from "../query/labels.mjs";
import { make, span, styled } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { nameOf } from "../ui/parts.mjs";
/** @import { TreeNode } from "../query/nodes.mjs" */
/** @import { Matcher } from "../query/patterns.mjs" */
/** @import { Behaviour, Column } from "../ui/grid.mjs" */

/** `key` is the same for the same path in any tree, so that rows stay open when a filter changes. */
/** @typedef {{node: TreeNode, level: number, key: number, isOpen: boolean}} Line */

const INDENT = 12;
/** Where the largest child holds this much of a row, opening the row opens the child too. */
const DOMINANT = 0.4;
const DEEPEST_UNASKED = 200;
/** A search opens the ways to its matches, the largest first, until there are this many rows. */
const MOST_OPENED = 2000;

export class Outline {
  /** @type {Map<string, number>} */
  #keys = new Map();
  /** @type {Map<number, boolean>} What the reader opened or closed. */
  #chosen = new Map();
  #selectedKey = -1;
  /** @type {Matcher | null} */
  #matches = null;
  /** @type {() => void} */
  #redraw = () => {};

  /** @param {Behaviour<Line>} behaviour */
  constructor(behaviour) {
    /** @type {Grid<Line>} */
    this.grid = new Grid({
      onOpen: (line) => this.#set(line, !line.isOpen),
      ...behaviour,
      onSelect: (line) => {
        this.#selectedKey = line.key;
        behaviour.onSelect?.(line);
      },
      onKey: (line, key) => {
        const { rows, selected } = this.grid;
        const parent = rows.findLastIndex(({ level }, index) => index < selected && level < line.level);
        if (key === (line.isOpen ? "ArrowLeft" : "ArrowRight")) this.#set(line, !line.isOpen);
        else if (key === "ArrowRight") this.grid.select(selected + 1);
        else if (key === "ArrowLeft" && parent >= 0) this.grid.select(parent);
        return key === "ArrowLeft" || key === "ArrowRight";
      },
    });
  }

  /** @param {Line} line @param {boolean} isOpen */
  #set({ key }, isOpen) {
    this.#chosen.set(key, isOpen);
    this.#selectedKey = key;
    this.#redraw();
  }

  /** @param {number} above The key of its parent's line. @param {TreeNode} node */
  #keyOf(above, { label }) {
    const path = `${above} ${label.kind} ${label.key ?? label.name}`;
    const key = this.#keys.get(path) ?? this.#keys.size + 1;
    this.#keys.set(path, key);
    return key;
  }

  /** Opens and selects the row to which some keys of labels lead, if it is there. @param {string[]} keys */
  openPath(keys) {
    let [nodes, above] = [this.grid.rows.filter(({ level }) => level === 0).map(({ node }) => node), 0];
    for (const key of keys) {
      const node = nodes.find(({ label }) => hasKey(label, key));
      if (!node) return;
      [nodes, above] = [node.children(), this.#keyOf(above, node)];
      this.#chosen.set(above, true);
    }
    if (above === 0) return;
    this.#selectedKey = above;
    this.#redraw();
    this.grid.reveal(this.grid.selected, true);
  }

  /** @param {TreeNode[]} roots @param {boolean} opensLargest */
  #lines(roots, opensLargest) {
    /** @type {Line[]} */
    const lines = [];
    const pending = roots
      .map((node, rank) => ({ node, level: 0, above: 0, isLed: opensLargest && rank === 0 }))
      .reverse();
    for (let next = pending.pop(); next; next = pending.pop()) {
      const { node, level, above, isLed } = next;
      const [key, matches] = [this.#keyOf(above, node), this.#matches];
      const isOpenUnasked = matches
        ? lines.length < MOST_OPENED && !matches(node.label.name) && node.holds(matches)
        : isLed && level < DEEPEST_UNASKED;
      const isOpen = (this.#chosen.get(key) ?? isOpenUnasked) && node.children().length > 0;
      lines.push({ node, level, key, isOpen });
      const children = isOpen ? node.children() : [];
      for (let rank = children.length - 1; rank >= 0; rank--) {
        const isDominant = rank === 0 && children[0].weight >= DOMINANT * node.weight;
        // A way through the kernel is long, and seldom what was asked.
        const entersKernel = node.label.kind === "user" && children[rank].label.kind === "kernel";
        pending.push({ node: children[rank], level: level + 1, above: key, isLed: isDominant && !entersKernel });
      }
    }
    return lines;
  }

  /** @param {string} title @param {Matcher | null} matches @returns {Column<Line>} */
  nameColumn(title, matches, width = "minmax(160px, 1fr)") {
    /** @param {Line} line */
    const cell = (line) => {
      const isLeaf = line.node.children().length === 0;
      const onclick = () => {
        this.#set(line, !line.isOpen);
        this.grid.element.focus();
      };
      const twisty = isLeaf
        ? span("twisty")
        : make(
            "button",
            { className: "plain twisty", tabIndex: -1, ariaExpanded: String(line.isOpen), onclick },
            line.isOpen ? "▾" : "▸",
          );
      // Deep rows keep room for their names.
      return styled(span("chain", twisty, nameOf(line.node.label, matches)), {
        "padding-left": `min(${line.level * INDENT}px, 70%)`,
      });
    };
    return { title, width, cell };
  }

  /**
   * @param {Column<Line>[]} columns @param {TreeNode[]} roots
   * @param {{opensLargest: boolean, emptyText: string, matches?: Matcher | null}} options
   */
  show(columns, roots, { opensLargest, emptyText, matches = null }) {
    const isNewSearch = matches !== null && matches !== this.#matches;
    this.#matches = matches;
    // A row that the reader closed must not hide a match.
    if (isNewSearch) this.#chosen.clear();
    this.#redraw = () =>
      this.grid.show(columns, this.#lines(roots, opensLargest), ({ key }) => key === this.#selectedKey, emptyText);
    this.#redraw();
    const first = isNewSearch ? this.grid.rows.findIndex(({ node }) => matches(node.label.name)) : -1;
    if (first >= 0) this.grid.select(first);
  }
}
