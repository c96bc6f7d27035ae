// request_server, recorded with its spans and system calls: idle threads, a lock, and a few slow requests.

import assert from "node:assert/strict";
import {
  cardOf,
  chosenOf,
  clickCell,
  duration,
  exported,
  fieldOf,
  goTo,
  gridOf,
  inPage,
  laneAt,
  openTab,
  press,
  reportOf,
  tableOf,
  textOf,
  textsDrawn,
  totalOf,
  visitAll,
  wallprof,
} from "./support.mjs";

const server = exported("server.html", "server.data");
const report = (...flags) => reportOf("server.data", ...flags);
const squeezed = (text) => text.replace(/\s+/g, " ");

inPage("a server's overview has report's findings, and calls no idle wait a lock", server, async (page) => {
  const findings = squeezed(await cardOf(page, "Findings").innerText());
  for (const line of wallprof("report", "server.data").match(/^(delayed|idle) .*|.*lock store_lock.*/gm))
    assert.ok(findings.includes(squeezed(line).trim()), `${line}\n${findings}`);
  assert.equal(await cardOf(page, "Why it took this long").count(), 0);
  assert.equal((await tableOf(page, "Processes"))[0]["Busiest thread is in"], "waiting for work");
  assert.doesNotMatch(await cardOf(page, "Time of all threads").innerText(), /next_request/);
});

inPage("the Idle switch is --no-idle", `${server}#metric=wall&tab=waits`, async (page) => {
  const hasIdle = async () => (await tableOf(page, "Waits")).some((row) => row.Reason.startsWith("idle"));
  assert.ok(await hasIdle());
  await page.getByRole("switch", { name: "Idle" }).click();
  assert.equal(await textOf(page, "#total"), totalOf(report("--metric=wall", "--no-idle")));
  assert.ok(!(await hasIdle()));
});

const FLAGS = ["--no-idle", "--slower-than=10ms", "--metric=critical-path"];
inPage(
  "both filters can be flags, and be taken off again",
  exported("flags.html", "server.data", ...FLAGS),
  async (page) => {
    assert.equal(await textOf(page, "#total"), totalOf(report(...FLAGS)));
    await visitAll(page, ["wall"]);
    await page.keyboard.type("0l");
    assert.equal(await textOf(page, "#total"), totalOf(report("--metric=wall")));
  },
);

inPage("a lock has its holder, and leads to its longest wait", `${server}#tab=locks`, async (page) => {
  const { self, waits, holder } = report("--by=lock").rows.find(({ name }) => name === "store_lock");
  await clickCell(page, "Locks", "store_lock");
  assert.deepEqual((await chosenOf(page, "Locks")).slice(0, 4), [duration(self), String(waits), "store_lock", holder]);
  assert.match(await textOf(page, ".details"), /Held in.*compact_store.*Waited in.*lookup ‹ handle_request/s);
  await press(page, "Longest wait");
  assert.match(await textOf(page, ".details"), /^This wait.*On store_lock.*Woken by.*compact_store/s);
});

inPage("the tail of the histogram filters every view", `${server}#tab=spans&metric=wall`, async (page) => {
  const figures = async () =>
    (await tableOf(page, "Spans")).map((row) => [row.Span, row.Count, row.Median, row.Longest]);
  const expected = (...flags) =>
    report("--by=span", "--sort=total", ...flags).rows.map((row) => [
      row.name,
      row.calls.toLocaleString("en"),
      duration(row.p50),
      duration(row.max),
    ]);
  assert.deepEqual(await figures(), expected());
  await page.getByTitle("Keep only spans over 10 ms").click();
  const tail = "--slower-than=10ms";
  assert.deepEqual(await figures(), expected(tail));
  assert.equal(await textOf(page, "#total"), totalOf(report(tail, "--metric=wall")));
  await openTab(page, "System calls");
  const calls = (await tableOf(page, "System calls")).reduce((sum, row) => sum + Number(row.Calls), 0);
  assert.equal(calls, report(tail, "--metric=syscalls").total);
  await openTab(page, "Waits");
  assert.ok((await tableOf(page, "Waits")).every((row) => !row.At.includes("next_request")));
});

inPage("a span shows what happened inside it, and lies on the timeline", `${server}#tab=spans`, async (page) => {
  const [{ start, duration: length, tid }] = report("--slowest=1", "--metric=span-time").rows;
  assert.match(
    await textOf(page, ".side .details"),
    new RegExp(`^handle_request ${duration(length)}.*thread ${tid}`, "s"),
  );
  await goTo(page, "tab=spans&span=lookup");
  assert.match(await textOf(page, ".side .details"), /^lookup.*lock in futex on store_lock.*System calls: \d futex/s);
  await gridOf(page, "Longest spans").locator(".grid-body .row").first().click();
  assert.ok((await textsDrawn(page, () => press(page, "Zoom to the span"))).includes("lookup"));

  const span = [start - length, start + 2 * length];
  await goTo(page, `tids=${tid}&time=${span[0] / 1e9}..${span[1] / 1e9}`);
  const lanes = page.getByLabel("Threads", { exact: true });
  for (let y = 2; (await fieldOf(page, "tab")) !== "spans"; y += 6) {
    await lanes.hover(laneAt(y, start + length / 2, span));
    const isIt = new RegExp(`^(handle_request|lookup), .*tid ${tid}`, "s").test(await textOf(page, ".tooltip"));
    if (isIt) await lanes.click(laneAt(y, start + length / 2, span));
  }
  assert.match(await textOf(page, ".side .details"), new RegExp(`thread ${tid}`));
});
