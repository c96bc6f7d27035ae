// What changed between two recordings, and which changes chance could explain. query/diff/ gives the reasons.

import { Delays } from "./delays.mjs";
import { picksStacks } from "./filter.mjs";
import { familyOf } from "./query.mjs";
import { CRITICAL_PATH } from "./recording.mjs";
import { noPart, partsByName } from "./sides.mjs";
import { table } from "./table.mjs";
/** @import { Amount } from "./amounts.mjs" */
/** @import { Label } from "./labels.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { FunctionParts } from "./sides.mjs" */
/** @import { Measure } from "./types.mjs" */

/** @typedef {{before: number, after: number, margin: number, size: number, isReal: boolean}} Change */
/** @typedef {{label: Label, own: Change, total: Change, direct: Change}} DiffRow */
/** @typedef {{query: Query, measure: Measure}} Side */

const FALSE_ALARM_RATE = 0.01;
const TIME_TOLERANCE = 0.1;
const TIME_FLOOR_NANOSECONDS = 2e6;
const TIME_FLOOR_FRACTION = 0.05;

/** @param {Measure} measure */
function isOfCpu({ name, isEvent }) {
  return !isEvent && ["cpu", "wall", CRITICAL_PATH].includes(name);
}

/** @param {Side} side @returns {(amount: Amount) => number} */
function varianceOf({ query, measure }) {
  const { runs } = query.recording.about;
  let period = isOfCpu(measure) ? runs.reduce((longest, run) => Math.max(longest, run.cpuPeriod), 0) : 0;
  if (period === 0 && runs.every((run) => run.duration === 0)) {
    const { count, amounts } = query.weights(measure);
    for (let entry = 0; entry < count; entry++) period = Math.min(period || Infinity, amounts.weight(entry));
  }
  const coversAll = isOfCpu(measure) && measure.name === "cpu";
  return ({ weight, estimated, samples }) =>
    (period || estimated / Math.max(samples, 1)) * (coversAll ? weight : estimated);
}

/** Functions whose own waits changed, then real changes of own cost, then callers, then noise. @param {DiffRow} row */
function rank({ own, total, direct }) {
  if (direct.isReal && (own.isReal || total.isReal)) return [3, direct.size];
  if (!own.isReal && total.isReal) return [1, total.size ** 2 / Math.max(total.before, total.after)];
  return [own.isReal ? 2 : 0, own.size];
}

/** How many CPUs the targets ran on. @param {Query} query */
function cpusOf({ tail, tables: { slices, slicesSites } }) {
  return new Set(tail ? Array.from(slices.site, (site) => slicesSites.cpu[site]) : slicesSites.cpu).size;
}

export class Diff {
  /** @param {Side[]} sides Before, and after. */
  constructor(sides) {
    const cpus = Math.max(...sides.map(({ query }) => cpusOf(query)));
    this.delays = sides.map(({ query, measure }) => new Delays(query, measure, cpus));
    /** False if a file cannot say what callees add. A row's total is then its own change. */
    this.hasTotals =
      sides.every(({ query }) => query.recording.about.shape !== "flat") || familyOf(sides[1].measure) === "calls";
    const [old, fresh] = sides.map(({ query, measure }, side) => partsByName(query, measure, this.delays[side]));
    const keys = new Set([...old.keys(), ...fresh.keys()]);
    const [before, after] = sides.map(({ query, measure }, side) => ({
      ...query.weights(measure).total,
      delay: this.delays[side].weights().total.weight,
    }));
    this.variances = sides.map(varianceOf);
    this.threshold = Math.sqrt(2 * Math.log(Math.max(keys.size, 1) / FALSE_ALARM_RATE));
    this.tolerance = sides[1].measure.unit === "nanoseconds" ? TIME_TOLERANCE : 0;
    const slack = this.tolerance * before.weight;
    this.floor = slack > 0 ? Math.max(TIME_FLOOR_NANOSECONDS, slack * TIME_FLOOR_FRACTION) : 0;
    const ranked = Array.from(keys, (key) => {
      const [a, b] = [old.get(key), fresh.get(key)];
      const { label } = /** @type {FunctionParts} */ (b ?? a);
      const floor = label.name === "[unsampled]" ? Math.max(this.floor, slack) : this.floor;
      const own = this.change(a?.own, b?.own, floor);
      const total = this.hasTotals ? this.change(a?.total, b?.total, floor) : own;
      const row = { label, own, total, direct: this.change(a?.direct, b?.direct, floor) };
      return { row, order: rank(row) };
    });
    ranked.sort(
      (a, b) => b.order[0] - a.order[0] || b.order[1] - a.order[1] || (a.row.label.name < b.row.label.name ? -1 : 1),
    );
    /** @type {DiffRow[]} The largest real change first. */
    this.rows = ranked.map(({ row }) => row);
    const isTimed = sides.every(
      ({ query, measure }) =>
        isOfCpu(measure) &&
        !picksStacks(query.filter) &&
        query.recording.about.runs.every((run) => run.recorded.switches),
    );
    this.total = this.change(before, after, this.floor, isTimed);
  }

  /** @returns {Change} */
  change(before = noPart(), after = noPart(), floor = this.floor, isTimed = false) {
    const variance = isTimed ? 0 : this.variances[0](before) + this.variances[1](after);
    const noise = Math.hypot(this.threshold * Math.sqrt(variance), this.tolerance * before.weight);
    const larger = Number(after.weight > before.weight);
    const delay = Math.min((larger ? after : before).delay, this.delays[larger].limit);
    const [margin, size] = [Math.floor(Math.max(noise, floor)) + delay, Math.abs(after.weight - before.weight)];
    return { before: before.weight, after: after.weight, margin, size, isReal: size > margin };
  }
}

/**
 * Processes go by name, since arguments often differ. If each side's largest program is missing from the other, the
 * two are taken as builds of one.
 * @param {Side[]} sides
 */
export function matchingLabels(sides) {
  const labels = sides.map(({ query }) => query.recording.about.processes.map((process) => process.shortLabel));
  const [old, fresh] = sides.map(({ query, measure }, side) => {
    const pid = table(query, measure, "process").at(0)?.label.pid;
    const label = query.recording.about.processes.findLast((process) => process.pid === pid)?.shortLabel;
    return label && !labels[1 - side].includes(label) ? label : "";
  });
  return labels.map((all) =>
    all.map((label) => (old && fresh && [old, fresh].includes(label) ? `${old} → ${fresh}` : label)),
  );
}
