// A tree as a table whose rows open and close.

import { make, span, styled } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { nameOf } from "../ui/parts.mjs";
/** @import { TreeNode } from "../query/nodes.mjs" */
/** @import { Behaviour, Column } from "../ui/grid.mjs" */

/** `key` is the same for the same path in any tree, so that rows stay open when a filter changes. */
/** @typedef {{node: TreeNode, level: number, key: number, isOpen: boolean}} Line */

const INDENT = 12;
/** Where the largest child holds this much of a row, opening the row opens the child too. */
const DOMINANT = 0.4;
const DEEPEST_UNASKED = 200;

export class Outline {
  /** @type {Map<string, number>} */
  #keys = new Map();
  /** @type {Map<number, boolean>} What the reader opened or closed. */
  #chosen = new Map();
  #selectedKey = -1;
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

  /** @param {TreeNode[]} roots @param {boolean} opensLargest */
  #lines(roots, opensLargest) {
    /** @type {Line[]} */
    const lines = [];
    const pending = roots
      .map((node, rank) => ({ node, level: 0, above: 0, isLed: opensLargest && rank === 0 }))
      .reverse();
    for (let next = pending.pop(); next; next = pending.pop()) {
      const { node, level, above, isLed } = next;
      const path = `${above} ${node.label.kind} ${node.label.name}`;
      const key = this.#keys.get(path) ?? this.#keys.size + 1;
      this.#keys.set(path, key);
      const isOpen = (this.#chosen.get(key) ?? (isLed && level < DEEPEST_UNASKED)) && node.children().length > 0;
      lines.push({ node, level, key, isOpen });
      const children = isOpen ? node.children() : [];
      for (let rank = children.length - 1; rank >= 0; rank--) {
        const isDominant = rank === 0 && children[0].total.weight >= DOMINANT * node.total.weight;
        // A way through the kernel is long, and seldom what was asked.
        const entersKernel = node.label.kind === "user" && children[rank].label.kind === "kernel";
        pending.push({ node: children[rank], level: level + 1, above: key, isLed: isDominant && !entersKernel });
      }
    }
    return lines;
  }

  /** @param {string} title @param {((name: string) => boolean) | null} matches @returns {Column<Line>} */
  nameColumn(title, matches) {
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
    return { title, width: "minmax(160px, 1fr)", cell };
  }

  /**
   * @param {Column<Line>[]} columns @param {TreeNode[]} roots @param {boolean} opensLargest @param {string} [emptyText]
   */
  show(columns, roots, opensLargest, emptyText) {
    this.#redraw = () =>
      this.grid.show(columns, this.#lines(roots, opensLargest), ({ key }) => key === this.#selectedKey, emptyText);
    this.#redraw();
  }
}
