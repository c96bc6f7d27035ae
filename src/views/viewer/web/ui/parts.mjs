// Small pieces that several views share.

import { labelsOf } from "../query/labels.mjs";
import { escaped } from "../query/patterns.mjs";
import { button, div, link, make, rove, span, styled } from "./dom.mjs";
import { baseName, count, percentage, quantity, share } from "./text.mjs";
/** @import { Amount } from "../query/amounts.mjs" */
/** @import { Label } from "../query/labels.mjs" */
/** @import { Matcher } from "../query/patterns.mjs" */
/** @import { Unit } from "../query/types.mjs" */
/** @import { Child } from "./dom.mjs" */
/** @import { Column } from "./grid.mjs" */
/** @import { Session } from "./session.mjs" */
/** @import { State } from "./state.mjs" */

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
  const group = div(
    "segmented",
    ...options.map(([value, text]) =>
      make("button", { ariaPressed: String(value === chosen), onclick: () => choose(value) }, text),
    ),
  );
  return rove(group, "[aria-pressed=true]");
}

/** @param {string} title @param {Child[]} advice */
export function emptyState(title, ...advice) {
  return div("empty", make("strong", "", title), div("", ...advice));
}

/** @param {(string | false | null | undefined)[]} lines */
export function notes(lines) {
  return lines.map((line) => line && div("note", line));
}

/** @param {Label} label */
function inkOf({ kind = "user", language }) {
  return `${kind} ${language ?? ""}`;
}

/** @param {Label} label @param {Matcher | null} matches */
export function nameOf(label, matches = null) {
  const { name } = label;
  return make("span", { className: `name ${inkOf(label)} ${matches?.(name) ? "match" : ""}`, title: name }, name);
}

/** @param {Session} session @param {number[]} functions */
export function namesOf({ shown: { recording } }, functions) {
  return functions.map((id) => recording.about.functions[id]);
}

/** The change that shows a function with its callers. @param {Label} label @returns {Partial<State>} */
export function toFunction({ key }) {
  return { tab: "functions", by: "function", function: key, search: "" };
}

/**
 * `inner ‹ caller ‹ outer`, each a link to its row in the table of functions.
 * @param {Session} session @param {number[]} functions @param {string} metric
 * @param {string} [program] The links keep only this one.
 */
export function chain(session, functions, metric, program) {
  const links = functions.map((id) => {
    const label = labelsOf(session.shown.recording).all[id];
    const follow = () => session.update({ ...toFunction(label), metric, ...(program && session.onlyProgram(program)) });
    return link(`name ${inkOf(label)}`, follow, label.name);
  });
  return span("chain", ...links.flatMap((each, index) => [index > 0 && span("dim", " ‹ "), each]));
}

/** The ways to go on from a function, or from a line of it. @param {Session} session @param {Label} label */
export function functionActions(session, label) {
  const { function: name, key = "" } = label;
  if (name === undefined) return [];
  // A diff goes by name, since two builds may call their modules differently.
  const pattern = key === name || session.isDiff ? `^${escaped(name)}$` : key;
  return [
    session.state.tab !== "functions" && button("", () => session.update(toFunction(label)), "Callers"),
    button("", () => session.update(toSource(session, label)), "Source"),
    session.hasStacks && button("", () => session.update(session.withPattern("focus", pattern)), "Focus"),
    session.hasStacks &&
      button("", () => session.update({ ...session.withPattern("ignore", pattern), zoom: [] }), "Ignore"),
  ];
}

/** The choice of a function, or of a line of it. @param {Session} session @param {Label} label */
export function placeOf({ shown: { recording } }, { key = "", file, line }) {
  return { function: key, file: recording.about.files[file ?? 0], line: String(line ?? "") };
}

/** @param {Session} session @param {Label} label @returns {Partial<State>} */
export function toSource(session, label) {
  return { tab: "source", ...placeOf(session, label) };
}

/**
 * A count, with the events that add to its row's time but are counted in another range.
 * @param {number} whole @param {number} cut
 */
export function countWithCut(whole, cut) {
  const title = "Cut by the range or the recording. Only the time inside counts.";
  const rest = cut > 0 && make("span", { className: "dim", title }, `${whole ? " + " : ""}${count(cut)} cut`);
  return span("", (whole > 0 || cut === 0) && count(whole), rest);
}

/**
 * @template {{cut: number}} Row
 * @param {string} title @param {Row[]} all @param {(row: Row) => number} pick @returns {Column<Row>}
 */
export function countColumn(title, all, pick) {
  const [most, cut] = all.reduce(([a, b], row) => [Math.max(a, pick(row)), Math.max(b, row.cut)], [0, 0]);
  const width = Math.max(72, 18 + 8 * count(most).length + (cut && 44 + 8 * count(cut).length));
  return { title, width, order: pick, cell: (row) => countWithCut(pick(row), row.cut) };
}

/**
 * @template Row @param {string} title @param {(row: Row) => string} pick @param {string} width @returns {Column<Row>}
 */
export function textColumn(title, pick, width, className = "") {
  return { title, width, order: pick, cell: (row) => make("span", { className, title: pick(row) }, pick(row)) };
}

/**
 * The chosen row, or the first if the reader has chosen none. A choice is never replaced by another.
 * @template Row @param {string} choice @param {Row[]} all @param {Row[]} listed Those that the search leaves.
 * @param {(row: Row) => boolean} isChosen
 */
export function chosenRow(choice, all, listed, isChosen) {
  return choice === "" ? listed.at(0) : all.find(isChosen);
}

/** Stands in for the details of a choice that the filters leave out. @param {string} what */
export function leftOut(what) {
  return emptyState(`${what} is not here`, "The filters leave it out, or this recording lacks it.");
}

/** For a table without rows. @param {Session} session @param {string} otherwise */
export function whyEmpty({ search }, otherwise) {
  return search.matches ? `Nothing here matches the search for ${search.typed.trim()}.` : otherwise;
}

/** Pixels for a column of amounts, since counts are written in full. @param {number} largest @param {Unit} unit */
export function figureWidth(largest, unit) {
  return Math.max(88, 18 + 8.5 * quantity(largest, unit).length);
}

/**
 * An amount and its share of the whole. Null is not known.
 * @template Row @param {string} title @param {(row: Row) => Amount | null} pick @param {number} whole
 * @param {Unit} unit @param {number} leaves When the share leaves a narrow table.
 * @returns {Column<Row>[]}
 */
export function amountColumns(title, pick, whole, unit, leaves = 1) {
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
      leaves,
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
