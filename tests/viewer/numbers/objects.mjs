// The tables whose rows are no functions: locks, files, spans and the critical path's waits, and memory over time.

import assert from "node:assert/strict";
import { fileTable } from "../../../src/views/viewer/web/query/files.mjs";
import { heapHistory } from "../../../src/views/viewer/web/query/heap.mjs";
import { lockTable } from "../../../src/views/viewer/web/query/locks.mjs";
import { eventAt } from "../../../src/views/viewer/web/query/moments.mjs";
import { STATE } from "../../../src/views/viewer/web/query/recording.mjs";
import { residentHistory } from "../../../src/views/viewer/web/query/resident.mjs";
import { longestSpans, spanStats } from "../../../src/views/viewer/web/query/spans.mjs";
import { table } from "../../../src/views/viewer/web/query/table.mjs";
import { ask, assertSameRows } from "./asking.mjs";

export function compareLocks(query, measure) {
  const [{ rows, words }, { functions }] = [ask("report", query, measure, "--by=lock"), query.recording.about];
  const sorted = (parties) => parties.map(String).sort();
  const ours = (parties) =>
    sorted(parties.map(({ program, site, blocked }) => [program, site.map((id) => functions[id]), blocked]));
  const theirs = (parties) => sorted(parties.map(({ program, stack, self }) => [program, stack, self]));
  assertSameRows(
    lockTable(query).rows.map((lock) => [
      lock.name,
      lock.kind,
      lock.blocked,
      lock.waits,
      lock.isIdle,
      lock.holder || "-",
      ours(lock.waiters),
      ours(lock.holders),
    ]),
    rows.map((row) => [
      row.name,
      row.kind,
      row.self,
      row.waits,
      row.idle,
      row.holder,
      theirs(row.waiters),
      theirs(row.holders),
    ]),
    words,
  );
}

export function compareFiles(query, measure) {
  const [{ rows, words }, files] = [ask("report", query, measure, "--by=file"), fileTable(query)];
  const bytes = (file) => (file.lacksBytes ? [null, null] : [file.read, file.written]);
  const [ours, theirs] =
    measure.name === "wait"
      ? [files.map(({ name, blocked }) => [name, blocked]), rows.map(({ name, self }) => [name, self])]
      : [
          files.map((file) => [file.name, file.time, file.calls, file.errors, ...bytes(file)]),
          rows.map((row) => [row.name, row.time, row.calls, row.errors, row.read_bytes, row.written_bytes]),
        ];
  assertSameRows(
    ours.filter(([, time]) => time > 0),
    theirs,
    words,
  );
}

export function compareSpans(query, measure) {
  const { rows, words } = ask("report", query, measure, "--by=span");
  assertSameRows(
    spanStats(query).map(({ name, own, total, timed, median, p99, max }) => [
      name,
      own,
      total,
      timed,
      ...[median, p99, max].map((time) => (timed ? time : undefined)),
    ]),
    rows.map((row) => [row.name, row.self, row.total, row.calls, row.p50, row.p99, row.max]),
    words,
  );
}

/** The longest span, and what its thread did meanwhile. */
export function compareLongestSpan(query, measure) {
  const { recording } = query;
  const [{ rows, words }, all] = [ask("report", query, measure, "--slowest=1"), spanStats(query)];
  const longest = all.map(({ id }) => eventAt(recording, "spans", longestSpans(query, id, 1)[0]));
  const [{ start, duration, thread }] = longest.sort((a, b) => b.duration - a.duration);
  const inside = query.with({ time: [start, start + duration], tids: [recording.about.threads[thread].tid] });
  const times = [0, 0, 0];
  for (const { label, own } of table(inside, recording.builtIn("wall"), "reason"))
    times[label.state < STATE.blocked ? label.state : 2] += own.weight;
  assert.deepEqual(
    [start, duration, ...times],
    ["start", "duration", "cpu", "runqueue", "wait"].map((field) => rows[0][field]),
    words,
  );
}

export function compareHistory(query, flag) {
  const ours = (flag === "--heap-over-time" ? heapHistory : residentHistory)(query, 7);
  if (ours.measured === 0) return assert.throws(() => ask("report", query, null, flag), /wallprof: .*(resident|size)/);
  const report = ask("report", query, null, flag, "-n7");
  assertSameRows(
    [[ours.peak, ...ours.highest]],
    [[report.peak_bytes, ...report.rows.map((row) => row.highest_bytes)]],
    report.words,
  );
}
