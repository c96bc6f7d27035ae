// A build of 25 files with `make -j2`, recorded with --heap.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { quantity } from "../../../src/views/viewer/web/ui/text.mjs";
import {
  cardOf,
  duration,
  exported,
  fieldOf,
  goTo,
  gridOf,
  inPage,
  reportOf,
  rowsOf,
  tableOf,
  textOf,
  textsDrawn,
  totalOf,
  wallprof,
} from "./support.mjs";

const build = exported("build.html", "build.data");
const report = (...flags) => reportOf("build.data", ...flags);

inPage("the Heap card has report's figures, and the notes have its warning", build, async (page) => {
  const [summary, card] = [wallprof("report", "build.data"), await cardOf(page, "Heap").innerText()];
  const [, held, site] = /([\d.]+ .?B) +held at the peak by (\S+)/.exec(summary);
  assert.ok(card.replaceAll("\n", " ").includes(`${held} of the sum of peaks, held by ${site}`), `${card}\n${summary}`);
  assert.ok(card.includes(`${quantity(report("--heap-over-time").peak_bytes, "bytes")}\nhighest at once`), card);
  assert.ok(card.includes(`${/peaks sum to ([\d.]+ .?B)/.exec(summary)[1]}\nsum of`), card);
  assert.ok((await textOf(page, ".overview .notes")).includes(/these (include the cost .*)/.exec(summary)[1]));
});

inPage("a sum of processes opens, and a picked one is explained by its own life", build, async (page) => {
  const sum = gridOf(page, "Processes").getByRole("row").filter({ hasText: "cc1" });
  await sum.getByRole("button", { name: "25 ×" }).click();
  const members = (await tableOf(page, "Processes")).filter((row) => /cc1 f\d+\.c$/.test(row.Process));
  assert.ok(members.length > 3);
  await gridOf(page, "Processes").getByRole("link", { name: /cc1 f/ }).first().click();
  const lives = (await tableOf(page, "Processes")).map((row) => row.Life);
  assert.ok(lives.includes(members[0].Life));
  const card = cardOf(page, "Why it took this long");
  const said = await card.locator(".card-head .dim").innerText();
  await card.getByRole("button").click();
  const flags = ["--critical-path", "--pid", await fieldOf(page, "pids"), "--time", await fieldOf(page, "time")];
  const { total } = report(...flags);
  assert.ok(said.startsWith(duration(total)) && total < report("--critical-path").total / 3, said);
});

inPage("processes sort by how long they lived", build, async (page) => {
  await gridOf(page, "Processes").getByRole("button", { name: "Life" }).click();
  const scales = { ns: 1, µs: 1e3, ms: 1e6, s: 1e9 };
  const lives = (await tableOf(page, "Processes")).map(({ Life }) => parseFloat(Life) * scales[Life.split(" ")[1]]);
  assert.deepEqual(
    lives,
    lives.toSorted((a, b) => b - a),
  );
  assert.ok(lives.length > 5 && (await rowsOf(page, "Processes")).every(([name]) => !name.includes("×")));
});

inPage("a link of the overview keeps the process that it names", build, async (page) => {
  await page.getByRole("link", { name: "cc1: on a CPU" }).click();
  assert.equal(await textOf(page, "#total"), totalOf(report("--comm=cc1")));
});

inPage("short processes share lanes, and each has its file's name", build, async (page) => {
  const { total } = report("--critical-path");
  const texts = await textsDrawn(page, () => goTo(page, `time=${(0.4 * total) / 1e9}..${(0.6 * total) / 1e9}`));
  assert.ok(texts.includes("25 ×") && texts.some((text) => /^(cc1 )?f\d+\.c$/.test(text)), String(texts));
  await goTo(page, "tab=flame");
  const { height } = await page.locator(".threads > div").boundingBox();
  assert.ok(height < 25 * 16, `${height} pixels`);
});

inPage(
  "the SVG sums processes by program, unless it is told not to",
  exported("build.svg", "build.data"),
  async (page) => {
    assert.equal(await page.locator("#frames text", { hasText: /^cc1( |$)/ }).count(), 1);
    assert.match(await page.locator("#header").textContent(), /summed by program/);
    exported("apart.svg", "build.data", "--label=command");
    assert.equal(readFileSync("apart.svg", "utf8").match(/<title>cc1 -/g).length, 25);
  },
);
