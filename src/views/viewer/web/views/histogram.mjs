// The latencies of system calls and spans, as columns of a table and as a histogram.

import { BUCKETS } from "../query/latencies.mjs";
import { div, make, span, styled } from "../ui/dom.mjs";
import { count, duration } from "../ui/text.mjs";
/** @import { Latencies } from "../query/latencies.mjs" */
/** @import { Child } from "../ui/dom.mjs" */
/** @import { Column } from "../ui/grid.mjs" */

/** @param {number} bound */
function round(bound) {
  return duration(bound).replace(/\.0+ /, " ");
}

/** All buckets, so that rows can be compared. @param {Latencies} latencies */
function sparkline({ histogram }) {
  const most = Math.max(...histogram);
  return div(
    "spark",
    ...Array.from(histogram, (calls) => styled(span(""), { height: calls ? `${10 + (90 * calls) / most}%` : "0" })),
  );
}

/**
 * With `tail`, a click on a bar chooses it and all slower ones.
 * @param {Latencies} latencies @param {{least: number | null, choose: (least: number | null) => void}} [tail]
 */
export function histogramOf({ histogram }, tail) {
  const [first, last, most] = [histogram.findIndex(Boolean), histogram.findLastIndex(Boolean), Math.max(...histogram)];
  const bars = Array.from(histogram.subarray(first, last + 1), (calls, offset) => {
    const [lower, upper] = [BUCKETS[first + offset - 1] ?? 0, BUCKETS[first + offset]];
    const cells = [
      span("dim", upper ? `≤ ${round(upper)}` : "longer"),
      styled(span("histogram-bar"), { width: calls ? `max(3px, ${(100 * calls) / most}%)` : "0" }),
      span(calls ? "" : "dim", count(calls)),
    ];
    if (!tail) return div("bucket", ...cells);
    const { least, choose } = tail;
    const [title, ariaPressed] = [
      `Keep only spans over ${round(lower)}`,
      String(least !== null && (upper ?? Infinity) > least),
    ];
    return make(
      "button",
      { className: "plain bucket", title, ariaPressed, onclick: () => choose(lower === least ? null : lower) },
      ...cells,
    );
  });
  return div("histogram", ...bars);
}

/** @template {Latencies & {clipped?: number}} Row @param {(row: Row) => Child} longest @returns {Column<Row>[]} */
export function latencyColumns(longest) {
  /** Only a part of a clipped call counts, so many of them make a percentile too low. @param {Row} row */
  const bound = ({ clipped = 0, timed }) => (100 * clipped >= timed ? "≥ " : "");
  /** @param {string} title @param {"median" | "p99" | "max"} field @param {number} leaves @returns {Column<Row>} */
  const column = (title, field, leaves) => ({
    title,
    width: 84,
    leaves,
    order: (row) => row[field],
    cell: (row) => (row.timed === 0 ? "-" : field === "max" ? longest(row) : bound(row) + duration(row[field])),
  });
  return [
    column("Median", "median", 1),
    column("99%", "p99", 2),
    column("Longest", "max", 0),
    { title: "200 ns … 10 s", width: "146px", leaves: 3, cell: sparkline },
  ];
}
