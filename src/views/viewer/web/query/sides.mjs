// One recording's amounts for each function of a comparison, as query/diff/sides.rs.

import { addFrom, exact } from "./amounts.mjs";
import { canBeDelayed } from "./delays.mjs";
import { familyOf } from "./query.mjs";
import { table } from "./table.mjs";
/** @import { Amount } from "./amounts.mjs" */
/** @import { Label } from "./labels.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Measure } from "./types.mjs" */

/** @typedef {Amount & {delay: number}} Part An amount, and how much of it may be delay. */
/** @typedef {{label: Label, own: Part, total: Part, direct: Part}} FunctionParts As `Side` in Rust. */

/** @returns {Part} */
export function noPart() {
  return { ...exact(0), delay: 0 };
}

/** For each stack, its innermost node in user code outside the C library, or 0. @param {Recording} recording */
function programParts(recording) {
  const { callerOf, functionOf, kinds } = recording;
  const isOfProgram = kinds.map((kind, id) => kind === "user" && !recording.isInLibc(id));
  const parts = new Int32Array(callerOf.length);
  for (let node = 1; node < parts.length; node++)
    parts[node] = isOfProgram[functionOf[node]] ? node : parts[callerOf[node]];
  return parts;
}

/** By name, and by whether it is the kernel's. @param {Query} query @param {Measure} measure @param {Query} delays */
export function partsByName(query, measure, delays) {
  const { recording } = query;
  const hasCostsOfCalls = recording.about.shape === "edges" && familyOf(measure) !== "calls";
  /** @type {Map<string, FunctionParts>} */
  const all = new Map();
  /** @param {Label} label */
  const partsOf = (label) => {
    const key = `${label.kind === "kernel"} ${label.name}`;
    const parts = all.get(key) ?? { label, own: noPart(), total: noPart(), direct: noPart() };
    all.set(key, parts);
    return parts;
  };
  for (const row of table(query, measure, hasCostsOfCalls ? "function" : "name")) {
    const { own, total } = partsOf(row.label);
    for (const field of /** @type {const} */ (["weight", "estimated", "samples"])) {
      own[field] += row.own[field];
      total[field] += row.total[field];
    }
  }
  if (!canBeDelayed(measure)) return all;
  for (const row of table(delays, measure, "name")) {
    const { own, total } = partsOf(row.label);
    [own.delay, total.delay] = [row.own.weight, row.total.weight];
  }
  const [sums, delayed] = [query.byStack(measure), delays.byStack(measure)];
  recording
    .once("program parts", () => programParts(recording))
    .forEach((node, stack) => {
      if (node === 0 || sums.weight(stack) === 0) return;
      const { direct } = partsOf({ name: recording.nameAt(node) });
      addFrom(direct, sums, stack);
      direct.delay += delayed.weight(stack);
    });
  return all;
}
