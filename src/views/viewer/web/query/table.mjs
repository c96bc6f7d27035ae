// Groups weights into rows, as query/shapes/table/grouping.rs.

import { Sums, addFrom, exact } from "./amounts.mjs";
import { addCallees } from "./edges.mjs";
import { picksStacks } from "./filter.mjs";
import { keying, layerOf, outermostNodes } from "./keyings.mjs";
import { familyOf } from "./query.mjs";
import { STATE } from "./recording.mjs";
import { blamedNodes, blamedStacks } from "./wrappers.mjs";
/** @import { Amount, Entries } from "./amounts.mjs" */
/** @import { StackKey } from "./keyings.mjs" */
/** @import { Label } from "./labels.mjs" */
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Measure } from "./types.mjs" */

/** @typedef {{label: Label, own: Amount, total: Amount}} Row */
/** @typedef {StackKey | "process" | "thread" | "reason" | "syscall"} GroupBy */

/** @param {Label} label @param {Amount} amount @returns {Row} */
function flatRow(label, amount) {
  return { label, own: amount, total: amount };
}

/** @param {ReturnType<typeof keying>} keys @param {Sums} sums By node. @param {Uint8Array} [counts] By node. */
function sumByRow({ labels, rowOf }, sums, counts) {
  const rows = new Sums(labels.length);
  for (let node = 1; node < rowOf.length; node++) {
    if (sums.weight(node) > 0 && (!counts || counts[node])) rows.add(rowOf[node], sums, node);
  }
  return rows;
}

/** @param {Recording} recording @param {StackKey} by @param {Sums} own @param {Sums} under @returns {Row[]} */
function stackRows(recording, by, own, under) {
  const keys = keying(recording, by);
  const [owns, totals] = [sumByRow(keys, own), sumByRow(keys, under, outermostNodes(recording, by))];
  return keys.labels.map((label, row) => ({ label, own: owns.at(row), total: totals.at(row) }));
}

const INTERRUPT_ENTRY = /^(__do_softirq$|handle_softirqs$|__common_interrupt$|do_interrupt_handler$|__sysvec_)/;

/** @param {Recording} recording @param {number} stack */
function isInInterrupt(recording, stack) {
  const { places, nodes } = recording.tables;
  for (; stack && recording.kinds[recording.functionOf[stack]] === "kernel"; stack = recording.callerOf[stack]) {
    const isEntry = INTERRUPT_ENTRY.test(recording.nameAt(stack));
    if (isEntry && !places.isInlined[nodes.place[stack]]) return true;
  }
  return false;
}

/**
 * In a recording of a whole machine, idle time and interrupts have rows of their own. Elsewhere this gives null.
 * @param {Query} query @param {Measure} measure @param {"module" | "layer"} by
 */
function machineRows(query, measure, by) {
  const { recording } = query;
  const isIdle = recording.about.processes.map(({ pid, name }) => pid === 0 && /^(swapper|\[idle\]$)/.test(name));
  if (!isIdle.includes(true) && !recording.about.runs.some((run) => run.recorded.machine)) return null;
  const { count, stack, thread, amounts } = query.weights(measure);
  const [idle, interrupts, busy] = [exact(0), exact(0), new Sums(recording.callerOf.length)];
  for (let entry = 0; entry < count; entry++) {
    const layer = layerOf(recording, recording.functionOf[stack[entry]]);
    const mayInterrupt = layer === "modules" || (layer === "kernel" && recording.runOf(thread[entry]).recorded.machine);
    const isInterrupt = mayInterrupt && isInInterrupt(recording, stack[entry]);
    if (isInterrupt && layer === "kernel" && by === "layer") addFrom(interrupts, amounts, entry);
    else if (!isInterrupt && isIdle[recording.about.threads[thread[entry]].process]) addFrom(idle, amounts, entry);
    else busy.add(stack[entry], amounts, entry);
  }
  const apart = [
    flatRow({ name: by === "layer" ? "idle" : "[idle]" }, idle),
    flatRow({ name: "interrupts" }, interrupts),
  ];
  return [...stackRows(recording, by, busy, busy.accumulated(recording.callerOf)), ...apart];
}

/** @param {Query} query @param {Measure} measure @param {"process" | "thread"} by */
function taskRows(query, measure, by) {
  const { processes, threads, runs } = query.recording.about;
  const entries = query.weights(measure);
  const byThread = entries.sumByThread(threads.length);
  const isTimed = ["cpu", "wall"].includes(measure.name) && !picksStacks(query.filter);
  const amounts = (by === "thread" ? threads : processes).map(() => exact(0));
  threads.forEach(({ process }, id) => addFrom(amounts[by === "thread" ? id : process], byThread, id));
  return amounts.map((amount, id) => {
    const thread = by === "thread" ? threads[id] : null;
    const { command, pid, placeholder, run } = processes[thread ? thread.process : id];
    // A thread's whole time comes from its slices, however few samples it has.
    if (isTimed && runs[run].recorded.switches) amount.estimated = 0;
    return flatRow(
      { name: thread?.name || command, kind: "process", ...(placeholder ? {} : { pid, tid: thread?.tid }) },
      amount,
    );
  });
}

/** @param {Query} query @param {Measure} measure @param {GroupBy} by @returns {Row[]} */
function unsortedRows(query, measure, by) {
  const { recording } = query;
  const entries = query.weights(measure);
  if (by === "process" || by === "thread") return taskRows(query, measure, by);
  if (by === "syscall") {
    const sums = entries.sumBy(entries.detail, recording.about.listed.syscalls.length);
    return recording.about.listed.syscalls.map((name, call) => flatRow({ name }, sums.at(call)));
  }
  if (by === "reason" && familyOf(measure) === "goroutines") {
    const sums = entries.sumBy(entries.detail, recording.about.listed.parks.length);
    return recording.about.listed.parks.map((name, park) => flatRow({ name }, sums.at(park)));
  }
  if (by === "reason") {
    const count = STATE.blocked + recording.about.reasons.length;
    const sums = entries.sumBy(entries.detail, count);
    // The time in a state is measured, however few samples it has.
    return Array.from({ length: count }, (_, state) =>
      flatRow({ name: recording.stateName(state), state }, { ...sums.at(state), estimated: 0 }),
    );
  }
  const own = blamedStacks(query, measure);
  const under = query.once(`under ${measure.name}`, () => own.accumulated(recording.callerOf));
  const apart = by === "module" || by === "layer" ? machineRows(query, measure, by) : null;
  const rows = apart ?? stackRows(recording, by, own, under);
  // A call's stack is one edge, so a sum over stacks would mix the calls that a function gets and makes.
  if (familyOf(measure) === "calls") return rows.map((row) => flatRow(row.label, row.own));
  if (by === "function" && recording.about.shape === "edges") addCallees(query, measure, rows);
  // The root of a cut stack is no layer.
  return by === "layer" ? rows.filter((row) => row.own.weight > 0 || row.label.name !== "[truncated]") : rows;
}

/** All rows, the largest own amount first. @param {Query} query @param {Measure} measure @param {GroupBy} by */
export function table(query, measure, by) {
  return query.once(`table ${by} ${measure.name}`, () => {
    const rows = unsortedRows(query, measure, by).filter((row) => row.total.weight > 0);
    return rows.sort((a, b) => b.own.weight - a.own.weight || b.total.weight - a.total.weight);
  });
}

/**
 * @param {Sums} sums @param {Entries} entries @param {Int32Array} nodes By entry. @param {Int32Array} keyOf By node.
 */
function addByNode(sums, { count, amounts }, nodes, keyOf) {
  for (let entry = 0; entry < count; entry++) sums.add(keyOf[nodes[entry]], amounts, entry);
}

/**
 * One pass by function serves modules and layers too.
 * @param {Query} query @param {Measure} measure @param {StackKey} by
 */
function ownRows(query, measure, by) {
  const [{ functionOf, about }, { labels, rowOfFunction }] = [query.recording, keying(query.recording, by)];
  const byFunction = query.once(`by function ${measure.name}`, () => {
    const sums = new Sums(about.functions.length);
    addByNode(sums, query.weights(measure), blamedNodes(query, measure), functionOf);
    return sums;
  });
  const sums = new Sums(labels.length);
  sums.addAll(rowOfFunction, byFunction, rowOfFunction.length);
  return labels.map((label, row) => ({ label, own: sums.at(row) }));
}

/**
 * The rows of `table` that have an own amount. It is quicker, since it sums no totals.
 * @param {Query} query @param {Measure} measure @param {"function" | "module" | "layer"} by
 * @returns {Omit<Row, "total">[]}
 */
export function ownTable(query, measure, by) {
  return query.once(`own table ${by} ${measure.name}`, () => {
    const rows = (by !== "function" && machineRows(query, measure, by)) || ownRows(query, measure, by);
    return rows.filter((row) => row.own.weight > 0).sort((a, b) => b.own.weight - a.own.weight);
  });
}

/** False where the file cannot say what callees add. @param {Recording} recording @param {GroupBy} by */
export function hasTotals({ about: { shape } }, by) {
  return shape === "stacks" || (shape === "edges" && by === "function");
}
