// Small pieces that several views share.

import { button, div, link, make, span, styled } from "./dom.mjs";
import { baseName, count, percentage, quantity, share } from "./text.mjs";
/** @import { Amount } from "../query/amounts.mjs" */
/** @import { Label } from "../query/keyings.mjs" */
/** @import { Unit } from "../query/types.mjs" */
/** @import { Child } from "./dom.mjs" */
/** @import { Column } from "./grid.mjs" */
/** @import { Session } from "./session.mjs" */

/** @param {string} colour The name of one in theme.css. */
export function swatch(colour) {
  return styled(span("swatch"), { background: `var(--${colour})` });
}

/** Text in front of a bar. @param {number} fraction @param {string} text */
export function meter(fraction, text, colour = "accent") {
  return styled(span("meter", text), { "--fraction": `${100 * (fraction || 0)}%`, "--colour": `var(--${colour})` });
}

/** @param {{name: string, colour: string, weight: number}[]} parts @param {number} whole @param {Unit} unit */
export function stackedBar(parts, whole, unit) {
  return div(
    "stacked",
    ...parts
      .filter(({ weight }) => weight > 0)
      .map(({ name, colour, weight }) => {
        const part = make("span", { title: `${name}: ${quantity(weight, unit)}, ${percentage(weight, whole)}` });
        return styled(part, { width: `${(100 * weight) / whole}%`, background: `var(--${colour})` });
      }),
  );
}

/** @template T @param {[T, string][]} options @param {T} chosen @param {(value: T) => void} choose */
export function segmented(options, chosen, choose) {
  return div(
    "segmented",
    ...options.map(([value, text]) =>
      make("button", { ariaPressed: String(value === chosen), onclick: () => choose(value) }, text),
    ),
  );
}

/** @param {string} title @param {Child[]} advice */
export function emptyState(title, ...advice) {
  return div("empty", make("strong", "", title), div("", ...advice));
}

/** @param {Label} label @param {((name: string) => boolean) | null} matches */
export function nameOf({ name, kind }, matches = null) {
  return make("span", { className: `name ${kind ?? ""} ${matches?.(name) ? "match" : ""}`, title: name }, name);
}

/** `inner ‹ caller ‹ outer`, each a link to its row in the table of functions. */
export function chain(/** @type {Session} */ session, /** @type {string[]} */ names, metric = session.state.metric) {
  const links = names.map((name) =>
    link("name", () => session.update({ tab: "functions", by: "function", function: name, metric, search: "" }), name),
  );
  return span("chain", ...links.flatMap((each, index) => [index > 0 && span("dim", " ‹ "), each]));
}

/** The ways to go on from a function. @param {Session} session @param {Label} label */
export function functionActions(session, { function: name }) {
  if (name === undefined) return [];
  const pattern = `^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;
  const { tab } = session.state;
  return [
    tab !== "functions" &&
      button("", () => session.update({ tab: "functions", by: "function", function: name }), "Callers"),
    button("", () => session.update({ tab: "source", function: name, file: "" }), "Source"),
    session.hasStacks && button("", () => session.update({ focus: pattern }), "Focus"),
    session.hasStacks && button("", () => session.update({ ignore: pattern, zoom: [] }), "Ignore"),
  ];
}

/** Pixels for a column of amounts, since counts are written in full. @param {number} largest @param {Unit} unit */
export function figureWidth(largest, unit) {
  return Math.max(88, 18 + 8.5 * quantity(largest, unit).length);
}

/**
 * An amount and its share of the whole. Null is not known.
 * @template Row @param {string} title @param {(row: Row) => Amount | null} pick @param {number} whole
 * @param {Unit} unit
 * @returns {Column<Row>[]}
 */
export function amountColumns(title, pick, whole, unit) {
  /** @param {(amount: Amount) => Child} show @returns {(row: Row) => Child} */
  const cell = (show) => (row) => {
    const amount = pick(row);
    return amount?.weight ? show(amount) : span("dim", amount ? "0" : "-");
  };
  return [
    {
      title,
      width: figureWidth(whole, unit),
      order: (row) => pick(row)?.weight ?? 0,
      cell: cell(({ weight }) => quantity(weight, unit)),
    },
    {
      title: "",
      width: 92,
      cell: (row) => (pick(row)?.weight ? cell((part) => meter(part.weight / whole, share(part, whole)))(row) : ""),
    },
  ];
}

/** @param {Amount} amount @param {number} whole @param {Unit} unit */
export function describeAmount(amount, whole, unit) {
  const samples = amount.estimated > 0 ? `, ${count(amount.samples)} sampled` : "";
  return `${quantity(amount.weight, unit)}  (${share(amount, whole)}${samples})`;
}

/** `main.c:12`, or nothing. @param {string} path @param {number} line */
export function shortPlace(path, line) {
  return path && `${baseName(path)}:${line}`;
}
