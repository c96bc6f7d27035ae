// Holds the viewer's queries to wallprof's own numbers. `numbers.mjs FILE` compares with `report`, and
// `numbers.mjs A B` with `diff`. It runs in a folder that has ./wallprof, and prints how many rows it compared.

import assert from "node:assert/strict";
import { isRough } from "../../src/views/viewer/web/query/amounts.mjs";
import { decode } from "../../src/views/viewer/web/query/decode.mjs";
import { Diff } from "../../src/views/viewer/web/query/diff.mjs";
import { eventColumns, eventTable, quotient } from "../../src/views/viewer/web/query/events.mjs";
import { callerTree, relatives } from "../../src/views/viewer/web/query/inverted.mjs";
import { layersOf } from "../../src/views/viewer/web/query/occupancy.mjs";
import { Query, familyOf } from "../../src/views/viewer/web/query/query.mjs";
import { CRITICAL_PATH, Recording } from "../../src/views/viewer/web/query/recording.mjs";
import { reclaimScratch } from "../../src/views/viewer/web/query/scratch.mjs";
import { callStats } from "../../src/views/viewer/web/query/syscalls.mjs";
import { hasTotals, ownTable, table } from "../../src/views/viewer/web/query/table.mjs";
import { Coverage } from "../../src/views/viewer/web/query/tracks.mjs";
import { callTree } from "../../src/views/viewer/web/query/tree.mjs";
import { ask, assertSameRows, compared, files, wallprof } from "./numbers/asking.mjs";
import { compareFiles, compareHistory, compareLocks, compareLongestSpan, compareSpans } from "./numbers/objects.mjs";

const NO_FILTER = {
  pids: [],
  tids: [],
  comms: [],
  time: null,
  focus: [],
  ignore: [],
  noKernel: false,
  keepWrappers: false,
  noIdle: false,
  slowerThan: null,
};

function compareTable(query, measure, by) {
  const report = ask("report", query, measure, `--by=${by}`);
  assert.equal(query.weights(measure).total.weight, report.total, report.words);
  if (["function", "module", "layer"].includes(by)) {
    const owns = report.rows.filter((row) => row.self > 0).map((row) => [row.name, row.self]);
    assertSameRows(
      ownTable(query, measure, by).map(({ label, own }) => [label.name, own.weight]),
      owns,
      report.words,
    );
  }
  const isOfTasks = by === "process" || by === "thread";
  const withTotals = report.rows.every(({ total }) => total !== null);
  if (by === "function" && familyOf(measure) !== "calls" && report.rows.length > 0)
    assert.equal(hasTotals(query.recording, by), withTotals);
  assertSameRows(
    table(query, measure, by).map(({ label, own, total }) => [
      isOfTasks ? [label.pid, label.tid] : label.name,
      own.weight,
      withTotals && [total.weight, isRough(total)],
    ]),
    report.rows
      .filter((row) => row.total === null || row.self + row.total > 0)
      .map((row) => [isOfTasks ? [row.pid, row.tid] : row.name, row.self, withTotals && [row.total, row.few_samples]]),
    report.words,
  );
}

function compareEvents(query, by) {
  const [report, { ratios }] = [ask("report", query, null, "--events", `--by=${by}`), query.recording.about.events];
  const names = eventColumns(query).map(({ measure }) => measure.name);
  const isOfTasks = by === "process" || by === "thread";
  for (const side of hasTotals(query.recording, by) ? ["self", "total"] : ["self"]) {
    const ours = ({ label, own, total }) => {
      const amounts = side === "self" ? own : total;
      const found = ratios.map((ratio) => quotient(query, ratio, amounts, label));
      return [
        isOfTasks ? [label.pid, label.tid] : label.name,
        amounts.map(({ weight }) => weight),
        found.map((each) => [each?.value, each?.isRough]),
      ];
    };
    const theirs = (row) => [
      isOfTasks ? [row.pid, row.tid] : row.name,
      names.map((name) => row.columns[name][side]),
      ratios.map(({ name }) => [row.ratios[name][side], row.ratios[name][`${side}_few_samples`]]),
    ];
    assertSameRows(eventTable(query, by).map(ours), report.rows.map(theirs), report.words);
  }
}

/** `report` sums functions of one name on one path, whatever their modules. */
function compareTree(report, { root }) {
  const sums = new Map();
  const visit = (node, path) => {
    for (const child of node.children()) {
      const here = `${path};${child.label.name}${child.label.kind === "kernel" ? "_[k]" : ""}`;
      const [own, total] = sums.get(here) ?? [0, 0];
      sums.set(here, [own + child.own.weight, total + child.total.weight]);
      visit(child, here);
    }
  };
  visit(root, "");
  const paths = [""];
  const theirs = report.rows.map(({ name, kind, depth, self, total }) => [
    (paths[depth + 1] = `${paths[depth]};${name}${kind === "kernel" ? "_[k]" : ""}`),
    [self, total],
  ]);
  assertSameRows([...sums], theirs, report.words);
}

/** `report --callers` takes every function of a name. */
function functionsNamed({ recording }, name) {
  return recording.about.functions.flatMap((other, id) => (other === name ? id : []));
}

/** What can be asked of a measure beside its table of functions. */
function furtherViews(query, measure) {
  const groupings = ["line", "module", "layer", "process", "thread"];
  if (["waits", "goroutines"].includes(familyOf(measure))) groupings.push("reason");
  if (familyOf(measure) === "syscalls") groupings.push("syscall");
  const views = groupings.map((by) => () => compareTable(query, measure, by));
  const directCallers = () => {
    const name = table(query, measure, "function")[0]?.label.name;
    if (!name) return;
    const { rows, words } = ask("report", query, measure, `--callers=${name}`);
    const ours = relatives(query, measure, functionsNamed(query, name), "callers").map(({ label, total }) => [
      label.name,
      total.weight,
    ]);
    assertSameRows(
      ours,
      rows.filter(({ depth }) => depth === 1).map((row) => [row.name, row.total]),
      words,
    );
  };
  if (query.recording.about.shape === "edges") return [...views, directCallers];
  if (query.recording.about.shape !== "stacks") return views;
  const callers = () => {
    const name = table(query, measure, "function").find(({ label }) => label.kind === "user")?.label.name;
    if (name)
      compareTree(
        ask("report", query, measure, `--callers=${name}`),
        callerTree(query, measure, functionsNamed(query, name)),
      );
  };
  return [...views, callers, () => compareTree(ask("report", query, measure, "--tree"), callTree(query, measure))];
}

function compareSyscalls(query, measure) {
  const { rows, words } = ask("report", query, measure, "--by=syscall");
  const figures = (all) =>
    all.filter(({ calls }) => calls > 0).map(({ name, calls, errors, time }) => [name, calls, errors, time]);
  assertSameRows(figures(callStats(query)), figures(rows), words);
}

/** The area of each state in the timeline's tracks is its time. */
function compareTracks(query, measure) {
  const { recording, selection, span } = query;
  // The totals that a full buffer leaves have no place in time.
  if (recording.tables.waits.switches.some((count) => count > 1)) return;
  const [from, until, columns] = [span[0], Math.min(span[1], recording.bounds[1]), 97];
  const coverage = new Coverage([from, until], columns);
  for (const thread of [...selection.threads.keys()].filter((id) => selection.threads[id])) {
    coverage.addActive(recording, thread);
    for (const isIdle of query.filter.noIdle ? [false] : [false, true])
      coverage.addLayers(layersOf(recording, "waits")[thread], isIdle);
  }
  for (const { label, own } of table(query, measure, "reason")) {
    const area = coverage.states[label.state].reduce((sum, part) => sum + part, 0) * ((until - from) / columns);
    assert.ok(
      Math.abs(area - own.weight) <= 1e-4 * own.weight + 1,
      `${label.name} is drawn as ${area}, not ${own.weight}`,
    );
  }
}

function compareDiff(sides) {
  const [report, diff] = [ask("diff", sides[0].query, sides[0].measure), new Diff(sides)];
  const ours = (change) => [change.before, change.after, change.margin, change.isReal];
  const theirs = (change) => change && [change.before, change.after, change.margin, change.significant];
  assert.deepEqual(ours(diff.total), theirs(report.total), report.words);
  assertSameRows(
    diff.rows.map(({ label, own, total }) => [label.name, ours(own), diff.hasTotals ? ours(total) : null]),
    report.rows.map((row) => [row.name, theirs(row.self), theirs(row.total)]),
    report.words,
  );
  // Rows that rank alike may come in either order.
  const sizes = diff.rows.map(({ own, total }) => own.isReal || total.isReal);
  assert.deepEqual(
    sizes,
    report.rows.map((row) => row.self.significant || Boolean(row.total?.significant)),
    report.words,
  );
  if (sizes[0]) assert.equal(diff.rows[0].label.name, report.rows[0].name, report.words);
}

function filtersFor(recordings) {
  const [{ about, hasTimes }] = recordings;
  const end = Math.min(...recordings.map(({ bounds }) => bounds[1]));
  const time = (from, until) => [Math.round(from * end), Math.round(until * end)];
  const [process, thread] = [about.processes.at(-1), about.threads[about.threads.length >> 1]];
  const filters = [{}];
  if (hasTimes) filters.push({ time: time(0.31, 0.74) }, { time: time(0, 0.45), keepWrappers: true });
  if (about.shape === "stacks") filters.push({ noKernel: true }, { focus: ["^main$|read"], ignore: ["write", "^b"] });
  const { decisions, listed } = about;
  if (decisions.knowsIdle && listed.waits.length > 1)
    filters.push({ noIdle: true }, { noIdle: true, time: time(0.23, 0.8) });
  if (listed.spans.length > 1) {
    const durations = Float64Array.from(recordings[0].tables.spans.duration).sort();
    const [usual, slow] = [0.5, 0.99].map((share) => durations[Math.floor(share * (durations.length - 1))]);
    filters.push({ slowerThan: slow }, { slowerThan: usual, time: time(0.27, 0.66), noIdle: decisions.knowsIdle });
  }
  if (process.placeholder) return filters;
  filters.push({ comms: [process.name] });
  if (recordings.length > 1) return filters;
  filters.push({ pids: [process.pid] }, { tids: [thread.tid] });
  if (hasTimes) filters.push({ pids: [about.processes[0].pid, process.pid], time: time(0.5, 1), noKernel: true });
  if (hasTimes) filters.push({ tids: [about.threads[0].tid, thread.tid], time: time(0.2, 0.6) });
  return filters;
}

const page = wallprof("export", ...files, "-f", "html");
const packed = page.match(/^<div class="recording".*/gm).map((line) => line.match(/(?<=>)[^<]+/g));
const recordings = await Promise.all(packed.map(async (pieces) => new Recording(...(await decode(pieces)))));
assert.equal(recordings.length, files.length);

filtersFor(recordings).forEach((filter, round) => {
  reclaimScratch();
  const queries = recordings.map((recording) => new Query(recording, { ...NO_FILTER, ...filter }));
  const [query] = queries;
  if (queries.length === 1 && query.recording.about.events)
    compareEvents(query, ["function", "line", "module", "layer", "process", "thread"][round % 6]);
  recordings[0].measures.forEach((measure, index) => {
    if (!query.allows(measure)) return;
    if (measure.name === CRITICAL_PATH && queries.some((each) => each.lacksWakers())) return;
    if (queries.length > 1)
      return compareDiff(queries.map((each) => ({ query: each, measure: each.recording.measure(measure.name) })));
    compareTable(query, measure, "function");
    // Each measure meets every filter and, by turns, every view. ALL_VIEWS=1 takes all their pairs.
    const views = furtherViews(query, measure);
    const takesAll = process.env.ALL_VIEWS || (round === 0 && index === 0);
    (takesAll ? views : [views[(round + index) % views.length]]).forEach((compare) => compare());
    if (measure.isEvent) return;
    if (measure.name === "syscalls") compareSyscalls(query, measure);
    if (measure.name === "wall" && filter.time && !query.tail) compareTracks(query, measure);
    if (measure.name === "peak-bytes") compareHistory(query, "--heap-over-time");
    if (measure.name === "cpu") compareHistory(query, "--memory-over-time");
    if (measure.name === "wait") compareLocks(query, measure);
    if (measure.name === "wait" || measure.name === "syscall-time") compareFiles(query, measure);
    if (measure.name === "span-time") compareSpans(query, measure);
    if (measure.name === "span-time" && round === 0) compareLongestSpan(query, measure);
  });
});
assert.ok(compared > 0);
console.log(`${compared} rows of ${recordings[0].measures.map(({ name }) => name).join(", ")}`);
