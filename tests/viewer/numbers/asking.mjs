// Asks ./wallprof what a query of the viewer asks, and compares the answers.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";

export const files = process.argv.slice(2);
export let compared = 0;

export function wallprof(...words) {
  const { status, stdout, stderr } = spawnSync("./wallprof", words, { encoding: "utf8", maxBuffer: 1 << 30 });
  assert.equal(status, 0, `wallprof ${words.join(" ")}: ${stderr}`);
  return stdout;
}

function flagsOf({ pids, tids, comms, time, focus, ignore, noKernel, keepWrappers, noIdle, slowerThan }) {
  const values = {
    pid: pids.join(),
    tid: tids.join(),
    comm: comms.join(),
    focus: focus[0],
    ignore: ignore.join("|"),
    time: time?.map((end) => `${end}ns`).join(".."),
    "slower-than": slowerThan !== null && `${slowerThan}ns`,
  };
  const switches = { "no-kernel": noKernel, "keep-wrappers": keepWrappers, "no-idle": noIdle };
  return [
    ...Object.entries(values).flatMap(([name, value]) => (value ? `--${name}=${value}` : [])),
    ...Object.entries(switches).flatMap(([name, isOn]) => (isOn ? `--${name}` : [])),
  ];
}

/** `measure` is null for a view that has its own. */
export function ask(command, query, measure, ...flags) {
  const words = [
    command,
    ...files,
    "--json",
    ...(measure ? [`--metric=${measure.name}`] : []),
    ...flagsOf(query.filter),
    ...flags,
  ];
  return { ...JSON.parse(wallprof(...words)), words: words.join(" ") };
}

/** Rows are lists of values, in any order. */
export function assertSameRows(ours, theirs, what) {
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
