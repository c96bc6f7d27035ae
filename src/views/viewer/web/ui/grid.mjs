// A table of any length: only the rows on screen are elements. It sorts, and follows the arrow keys.

import { button, div, fill, make, onResize, refill, styled } from "./dom.mjs";
/** @import { Child } from "./dom.mjs" */
/** @import { Session } from "./session.mjs" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {number | string} width Pixels for a figure, which goes to the right; a CSS track for anything else.
 * @property {(row: Row) => Child} cell
 * @property {(row: Row) => number | string} [order] Numbers sort downwards, and names upwards.
 * @property {number} [leaves] When the table is too narrow, columns with this leave it, the highest first.
 */

/**
 * @template Row
 * @typedef {object} Behaviour
 * @property {string} name
 * @property {Session} [session] Keeps the order. Without it there is no sorting.
 * @property {number} [rowHeight]
 * @property {(row: Row) => void} [onSelect]
 * @property {(row: Row) => void} [onOpen] For Enter and a double click.
 * @property {(row: Row, key: string) => boolean} [onKey] Says whether it used the key.
 * @property {(row: Row) => string} [classOf]
 */

/** Around the cells of a row, in pixels. */
const PADDING = 16;
/** A table that has just grown shows these at once, and the rest when it has been measured. */
const LEAST_DRAWN = 12;

/** The least that a column takes, in pixels. @param {number | string} width */
function leastOf(width) {
  return typeof width === "number" ? width : Number(/(\d+)px/.exec(width)?.[1] ?? 0);
}

/** @template Row @param {Column<Row>[]} columns @param {number} room @returns {Column<Row>[]} */
function fitting(columns, room) {
  const [rank, needed] = [
    Math.max(...columns.map(({ leaves = 0 }) => leaves)),
    columns.reduce((sum, { width }) => sum + leastOf(width), PADDING),
  ];
  if (needed <= room || rank === 0) return columns;
  return fitting(
    columns.filter(({ leaves }) => leaves !== rank),
    room,
  );
}

/** @template Row */
export class Grid {
  /** @type {Row[]} */
  rows = [];
  selected = -1;
  /** @type {Column<Row>[]} */
  #columns = [];
  /** @type {Column<Row>[]} Those that there is room for. */
  #shown = [];
  #head = make("div", { className: "row head", role: "row" });
  #body = div("grid-body");
  #emptyText = "";
  #choice = "";
  /** Asking the element would lay the page out at each change. */
  #size = { width: 0, height: 0 };

  /** @param {Behaviour<Row>} behaviour */
  constructor(behaviour) {
    this.behaviour = behaviour;
    this.rowHeight = behaviour.rowHeight ?? 24;
    this.element = make(
      "div",
      { className: "grid", role: "grid", ariaLabel: behaviour.name, tabIndex: 0 },
      this.#head,
      this.#body,
    );
    styled(this.element, { "--row": `${this.rowHeight}px` });
    this.element.addEventListener("scroll", () => this.draw());
    this.element.addEventListener("keydown", (event) => {
      const isOwn = event.target === this.element && !event.altKey;
      if (isOwn && this.#press(event.key)) event.preventDefault();
    });
    onResize(this.element, () => {
      this.#measure();
      this.#drawHead();
      // A table that comes back from another tab has lost its place.
      if (this.element.scrollTop === 0) this.reveal(this.selected, true);
      this.draw();
    });
  }

  /** @param {Column<Row>[]} columns @param {Row[]} rows @param {(row: Row) => boolean} isSelected */
  show(columns, rows, isSelected = () => false, emptyText = "Nothing matches the filters.") {
    const { session } = this.behaviour;
    const sort = session?.state.sort ?? "";
    const order = columns.find(({ title }) => title === sort.replace(/^-/, ""))?.order;
    const sign = sort.startsWith("-") ? -1 : 1;
    this.rows = !order
      ? rows
      : [...rows].sort((first, second) => {
          const [a, b] = [order(first), order(second)];
          return sign * (typeof a === "number" ? Number(b) - a : a < String(b) ? -1 : Number(a > String(b)));
        });
    [this.#columns, this.#emptyText] = [columns, emptyText];
    styled(this.#body, { height: `${this.rows.length * this.rowHeight}px` });
    this.selected = this.rows.findIndex(isSelected);
    if (this.#size.width === 0) this.#measure();
    this.#drawHead();
    this.draw(this.rows.length * this.rowHeight < this.#size.height ? 0 : undefined);
  }

  #measure() {
    this.#size = { width: this.element.clientWidth, height: this.element.clientHeight };
  }

  #drawHead() {
    const { session } = this.behaviour;
    const sort = session?.state.sort ?? "";
    const columns = (this.#shown = fitting(this.#columns, this.#size.width || Infinity));
    const tracks = columns.map(({ width }) => (typeof width === "number" ? `${width}px` : width));
    styled(this.element, { "--columns": tracks.join(" ") });
    refill(
      this.#head,
      ...columns.map(({ title, width, order }) => {
        const arrow = sort === title ? " ▾" : sort === `-${title}` ? " ▴" : "";
        const resort = () => {
          this.element.scrollTop = 0;
          // A third click gives the usual order again.
          session?.update({ sort: sort === title ? `-${title}` : arrow ? "" : title }, true);
        };
        const className = typeof width === "number" ? "figure" : "";
        return make(
          "div",
          { className, role: "columnheader" },
          session && order ? button("plain", resort, title + arrow) : title,
        );
      }),
    );
  }

  draw(scrollTop = this.element.scrollTop) {
    const first = Math.floor(scrollTop / this.rowHeight);
    const shown = this.rows
      .slice(first, first + Math.max(this.#size.height / this.rowHeight + 2, LEAST_DRAWN))
      .map((row, offset) => {
        const index = first + offset;
        const cells = this.#shown.map(({ width, cell }) =>
          make("div", { className: typeof width === "number" ? "figure" : "", role: "gridcell" }, cell(row)),
        );
        const className = `row ${this.behaviour.classOf?.(row) ?? ""}`;
        const line = make("div", { className, role: "row", ariaSelected: String(index === this.selected) }, ...cells);
        line.addEventListener("click", ({ target, detail }) => {
          if (target instanceof Element && target.closest("button, a")) return;
          if (detail === 2) this.behaviour.onOpen?.(row);
          else this.select(index);
        });
        return styled(line, { top: `${index * this.rowHeight}px` });
      });
    // A link in a row that is drawn anew would take the focus away with it.
    if (this.#body.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    fill(this.#body, ...shown, this.rows.length === 0 && div("empty", this.#emptyText));
  }

  /** Scrolls to a row, if it is off screen. @param {number} index */
  reveal(index, centred = false) {
    const { element, rowHeight } = this;
    const [top, room] = [index * rowHeight, element.clientHeight - this.#head.offsetHeight - rowHeight];
    if (index < 0 || (top >= element.scrollTop && top <= element.scrollTop + room)) return;
    element.scrollTop = centred ? top - room / 2 : top < element.scrollTop ? top : top - room;
    this.draw();
  }

  /** Scrolls to the selected row if another view or the URL has chosen anew. @param {string} choice */
  revealChoice(choice) {
    if (choice !== this.#choice) this.reveal(this.selected, true);
    this.#choice = choice;
  }

  /** @param {number} index */
  select(index) {
    if (this.rows.length === 0) return;
    this.selected = Math.max(0, Math.min(index, this.rows.length - 1));
    this.reveal(this.selected);
    this.draw();
    this.behaviour.onSelect?.(this.rows[this.selected]);
  }

  /** @param {string} key */
  #press(key) {
    const page = Math.floor(this.element.clientHeight / this.rowHeight) - 1;
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[key];
    const row = this.rows[this.selected];
    if (step) this.select(this.selected + step);
    else if (row && key === "Enter") this.behaviour.onOpen?.(row);
    else return Boolean(row && this.behaviour.onKey?.(row, key));
    return true;
  }
}
