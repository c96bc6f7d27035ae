// Holds the viewer's queries to wallprof's own numbers. `numbers.mjs FILE` compares with `report`, and
// `numbers.mjs A B` with `diff`. It runs in a folder that has ./wallprof, and prints how many rows it compared.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { isRough } from "../../src/views/viewer/web/query/amounts.mjs";
import { decode } from "../../src/views/viewer/web/query/decode.mjs";
import { Diff } from "../../src/views/viewer/web/query/diff.mjs";
import { eventColumns, eventTable, quotient } from "../../src/views/viewer/web/query/events.mjs";
import { heapHistory } from "../../src/views/viewer/web/query/heap.mjs";
import { callerTree, relatives } from "../../src/views/viewer/web/query/inverted.mjs";
import { Query, familyOf } from "../../src/views/viewer/web/query/query.mjs";
import { CRITICAL_PATH, Recording } from "../../src/views/viewer/web/query/recording.mjs";
import { reclaimScratch } from "../../src/views/viewer/web/query/scratch.mjs";
import { callStats } from "../../src/views/viewer/web/query/syscalls.mjs";
import { hasTotals, ownTable, table } from "../../src/views/viewer/web/query/table.mjs";
import { Coverage } from "../../src/views/viewer/web/query/tracks.mjs";
import { callTree } from "../../src/views/viewer/web/query/tree.mjs";

const NO_FILTER = {
  pids: [],
  tids: [],
  comms: [],
  time: null,
  focus: "",
  ignore: "",
  noKernel: false,
  keepWrappers: false,
};
const files = process.argv.slice(2);
let compared = 0;

function wallprof(...words) {
  const { status, stdout, stderr } = spawnSync("./wallprof", words, { encoding: "utf8", maxBuffer: 1 << 30 });
  assert.equal(status, 0, `wallprof ${words.join(" ")}: ${stderr}`);
  return stdout;
}

function flagsOf({ pids, tids, comms, time, focus, ignore, noKernel, keepWrappers }) {
  const values = {
    pid: pids.join(),
    tid: tids.join(),
    comm: comms.join(),
    focus,
    ignore,
    time: time?.map((end) => `${end}ns`).join(".."),
  };
  const flags = Object.entries(values).flatMap(([name, value]) => (value ? `--${name}=${value}` : []));
  return [...flags, ...(noKernel ? ["--no-kernel"] : []), ...(keepWrappers ? ["--keep-wrappers"] : [])];
}

function ask(command, query, measure, ...flags) {
  const words = [command, ...files, "--json", `--metric=${measure.name}`, ...flagsOf(query.filter), ...flags];
  return { ...JSON.parse(wallprof(...words)), words: words.join(" ") };
}

/** Rows are lists of values, in any order. */
function assertSameRows(ours, theirs, what) {
  const [a, b] = [ours, theirs].map((rows) => rows.map((row) => JSON.stringify(row)).sort());
  const only = (rows, others) =>
    rows
      .filter((row) => !others.has(row))
      .slice(0, 5)
      .join("\n");
  if (a.join() !== b.join())
    assert.fail(`${what}\nthe viewer alone has:\n${only(a, new Set(b))}\nwallprof alone has:\n${only(b, new Set(a))}`);
  compared += a.length;
}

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
  const words = ["report", ...files, "--json", "--events", `--by=${by}`, ...flagsOf(query.filter)];
  const [report, { ratios }] = [JSON.parse(wallprof(...words)), query.recording.about.events];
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
    assertSameRows(eventTable(query, by).map(ours), report.rows.map(theirs), words.join(" "));
  }
}

function compareTree(report, root) {
  const below = (node, path) =>
    node.children().flatMap((child) => {
      const here = `${path};${child.label.name}`;
      return [[here, child.own.weight, child.total.weight], ...below(child, here)];
    });
  const paths = [""];
  const theirs = report.rows.map(({ name, depth, self, total }) => [
    (paths[depth + 1] = `${paths[depth]};${name}`),
    self,
    total,
  ]);
  assertSameRows(below(root, ""), theirs, report.words);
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
    const ours = relatives(query, measure, name, "callers").map(({ label, total }) => [label.name, total.weight]);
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
    if (name) compareTree(ask("report", query, measure, `--callers=${name}`), callerTree(query, measure, name));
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
  selection.threads.forEach((isKept, thread) => isKept && coverage.addThread(recording, thread, true));
  for (const { label, own } of table(query, measure, "reason")) {
    const area = coverage.states[label.state].reduce((sum, part) => sum + part, 0) * ((until - from) / columns);
    assert.ok(
      Math.abs(area - own.weight) <= 1e-4 * own.weight + 1,
      `${label.name} is drawn as ${area}, not ${own.weight}`,
    );
  }
}

function compareHeapHistory(query) {
  const words = ["report", ...files, "--json", "--heap-over-time", "-n7", ...flagsOf(query.filter)];
  const [report, ours] = [JSON.parse(wallprof(...words)), heapHistory(query, 7)];
  assertSameRows(
    [[ours.peak, ...ours.highest]],
    [[report.peak_bytes, ...report.rows.map((row) => row.highest_bytes)]],
    words.join(" "),
  );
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
  if (about.shape === "stacks") filters.push({ noKernel: true }, { focus: "^main$|read", ignore: "write|^b" });
  if (process.placeholder) return filters;
  filters.push({ comms: [process.name] });
  if (recordings.length > 1) return filters;
  filters.push({ pids: [process.pid] }, { tids: [thread.tid] });
  if (hasTimes) filters.push({ pids: [about.processes[0].pid, process.pid], time: time(0.5, 1), noKernel: true });
  if (hasTimes) filters.push({ tids: [about.threads[0].tid, thread.tid], time: time(0.2, 0.6) });
  return filters;
}

const page = wallprof("export", ...files, "-f", "html");
const packed = [...page.matchAll(/<script type="application\/gzip">([^<]*)</g)];
const recordings = await Promise.all(packed.map(async ([, text]) => new Recording(...(await decode(text)))));
assert.equal(recordings.length, files.length);

filtersFor(recordings).forEach((filter, round) => {
  reclaimScratch();
  const queries = recordings.map((recording) => new Query(recording, { ...NO_FILTER, ...filter }));
  const [query] = queries;
  if (queries.length === 1 && query.recording.about.events)
    compareEvents(query, ["function", "line", "module", "layer", "process", "thread"][round % 6]);
  recordings[0].measures.forEach((measure, index) => {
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
    if (measure.name === "wall" && filter.time) compareTracks(query, measure);
    if (measure.name === "peak-bytes") compareHeapHistory(query);
  });
});
assert.ok(compared > 0);
console.log(`${compared} rows of ${recordings[0].measures.map(({ name }) => name).join(", ")}`);
