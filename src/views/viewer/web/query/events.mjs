// The table of events, as query/shapes/table/events.rs. Which columns and ratios it has is decided there.

import { FEW_SAMPLES, exact, plus } from "./amounts.mjs";
import { table } from "./table.mjs";
/** @import { Amount } from "./amounts.mjs" */
/** @import { Label } from "./labels.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { GroupBy } from "./table.mjs" */
/** @import { Measure, Ratio } from "./types.mjs" */

/** @typedef {{label: Label, own: Amount[], total: Amount[]}} EventRow With an amount for each column. */
/** @typedef {{value: number, isRough: boolean}} Quotient */

/** An event that never had a counter is not known. @param {Query} query */
export function eventColumns(query) {
  return query.once("event columns", () =>
    (query.recording.about.events?.columns ?? []).map(({ name, coverage }) => {
      const measure = /** @type {Measure} */ (query.recording.measure(name));
      return { measure, total: query.weights(measure).total, isKnown: coverage !== 0 };
    }),
  );
}

/** Whether the row holds what no sample stands for. @param {Label} label */
export function isUnsampled({ name, module }) {
  return !module && name === "[unsampled]";
}

/**
 * Null if it is not known.
 * @param {Query} query @param {Ratio} ratio @param {Amount[]} amounts @param {Label} [label]
 */
export function quotient(query, { numerator, denominator, factor }, amounts, label) {
  const columns = eventColumns(query);
  const [above, below] = [amounts[numerator].weight, amounts[denominator].weight];
  if (below === 0 || !columns[numerator].isKnown || (label && isUnsampled(label))) return null;
  /** @param {number} index */
  const variance = (index) => {
    const { weight, estimated } = amounts[index].weight > 0 ? amounts[index] : columns[index].total;
    return weight > 0 && estimated <= Math.floor(weight / 2) ? 0 : 1 / amounts[index].samples;
  };
  return { value: (above / below) * factor, isRough: variance(numerator) + variance(denominator) > 1 / FEW_SAMPLES };
}

/** All rows, in no order. @param {Query} query @param {GroupBy} by @returns {EventRow[]} */
export function eventTable(query, by) {
  return query.once(`events ${by}`, () => {
    const columns = eventColumns(query);
    /** @type {Map<string, EventRow>} */
    const rows = new Map();
    columns.forEach(({ measure }, column) => {
      for (const { label, own, total } of table(query, measure, by)) {
        const key = JSON.stringify([label.name, label.module, label.function, label.pid, label.tid]);
        const row = rows.get(key) ?? { label, own: columns.map(() => exact(0)), total: columns.map(() => exact(0)) };
        rows.set(key, row);
        row.own[column] = plus(row.own[column], own);
        row.total[column] = plus(row.total[column], total);
      }
    });
    return [...rows.values()];
  });
}
