// The pieces of which the overview's cards and the panes of details are made.

import { STATE } from "../query/recording.mjs";
import { table } from "../query/table.mjs";
import { button, div, make, span } from "../ui/dom.mjs";
import { meter, stackedBar, swatch } from "../ui/parts.mjs";
import { percentage, quantity } from "../ui/text.mjs";
import { stateColour } from "../ui/theme.mjs";
/** @import { Query } from "../query/query.mjs" */
/** @import { Measure, Unit } from "../query/types.mjs" */
/** @import { Child } from "../ui/dom.mjs" */

/** Smaller shares are summed in a legend. */
const LEAST_NAMED = 0.01;

/** @param {string} title @param {string} note @param {[string, () => void] | null} more @param {Child[]} content */
export function card(title, note, more, ...content) {
  const head = div(
    "card-head",
    make("h2", "", title),
    span("dim", note),
    more && button("link more", more[1], `${more[0]} →`),
  );
  return make("section", { className: "card", ariaLabel: title }, head, ...content);
}

/** @typedef {{name: string, colour: string, weight: number, isRough?: boolean}} Part */

/** A bar and its legend. @param {Part[]} parts @param {Unit} unit */
export function breakdown(parts, unit) {
  const whole = parts.reduce((sum, { weight }) => sum + weight, 0);
  const shown = parts.filter(({ weight }) => weight > 0);
  const isSmall = (/** @type {{weight: number}} */ { weight }) => weight < LEAST_NAMED * whole;
  const small = shown.filter(isSmall);
  /** @type {Part} */
  const other = { name: "other", colour: "unknown", weight: small.reduce((sum, { weight }) => sum + weight, 0) };
  const entries = (small.length > 1 ? [...shown.filter((part) => !isSmall(part)), other] : shown).map(
    ({ name, colour, weight, isRough }) =>
      span(
        "",
        swatch(colour),
        `${name} `,
        make("strong", "", isRough && "~", percentage(weight, whole)),
        span("dim", ` ${quantity(weight, unit)}`),
      ),
  );
  return whole > 0 && div("breakdown", stackedBar(shown, whole, unit), div("legend", ...entries));
}

/**
 * Wall time by state. With `idle`, waits for work are one part.
 * @param {Query} query @param {Measure} measure @param {Float64Array} [idle] By state.
 */
export function stateBreakdown(query, measure, idle) {
  const parts = table(query, measure, "reason")
    .map(({ label: { name, state = 0 }, own }) => ({
      name,
      state,
      weight: own.weight - (idle?.[state] ?? 0),
      colour: stateColour(query.recording, state),
    }))
    .sort((a, b) => Math.min(a.state, STATE.blocked) - Math.min(b.state, STATE.blocked) || b.weight - a.weight);
  const waiting = { name: "idle", colour: "idle", weight: idle?.reduce((sum, time) => sum + time, 0) ?? 0 };
  return breakdown([...parts, waiting], measure.unit);
}

/** One line of a list. @param {number} fraction @param {string} figure @param {string} colour @param {Child[]} lines */
export function item(fraction, figure, colour, ...lines) {
  return div("item", meter(fraction, figure, colour), div("item-text", ...lines.map((line) => line && div("", line))));
}
