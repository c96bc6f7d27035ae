// Nothing is left blank in a flame graph, and a diff says what it compared.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import {
  chosenOf,
  colourAt,
  exported,
  frameAt,
  goTo,
  inPage,
  openTab,
  rowsOf,
  search,
  textOf,
  wallprof,
} from "./support.mjs";

const small = Array.from({ length: 2000 }, (_, index) => `app;main;small${index};leaf${index} 1\n`);
writeFileSync("narrow", `app;main;large 1000\napp;main 1000\n${small.join("")}`);
inPage(
  "narrow frames are drawn as one, and self time is not",
  `${exported("narrow.html", "narrow")}#tab=flame`,
  async (page) => {
    const [rest, own] = [await frameAt(page, 3, 0.5), await frameAt(page, 3, 0.9)];
    const plain = await colourAt(page, "Flame graph", rest);
    assert.deepEqual([plain[3], (await colourAt(page, "Flame graph", own))[3]], [255, 0]);
    await page.getByLabel("Flame graph").hover(rest);
    assert.match(await textOf(page, ".tooltip"), /^2,000 frames, too narrow to draw\s+Total\s+2,000/);
    await search(page, "^leaf7$");
    const lit = await colourAt(page, "Flame graph", rest);
    assert.ok(lit[3] === 255 && String(lit) !== String(plain));
    await search(page, "");
    await page.getByLabel("Flame graph").click(rest);
    await page.getByLabel("Flame graph").click(rest);
    assert.match((await chosenOf(page, "Call tree")).at(-2), /small0$/);
  },
);

writeFileSync("before", "app;main;parse 1000\napp;main;print 1000\napp;main;retry 4000\n");
writeFileSync("after", "app;main;parse 6000\napp;main;print 1000\n");
const diff = exported("diff.html", "before", "after");
inPage("a diff names what grew", diff, async (page) => {
  const [first] = await rowsOf(page, "Changes");
  assert.deepEqual([first[0], first[1], first[2], first[6]], ["1,000", "6,000", "+5,000", "parse"]);
  await page.keyboard.press("b");
  assert.match(await textOf(page, "#total"), / 6,000$/);
  await search(page, "nowhere");
  assert.match(await textOf(page, ".grid .empty"), /Nothing here matches the search/);
  await search(page, "print");
  assert.match(await textOf(page, ".grid .empty"), /No matching function differs/);
});

inPage("the diff's flame graph and call tree show removed work", `${diff}#tab=flame`, async (page) => {
  await page.getByLabel("Flame graph").hover(await frameAt(page, 3, 0.1));
  assert.match(await textOf(page, ".tooltip"), /^parse.*1,000 → 6,000/s);
  await page.getByLabel("Flame graph").hover(await frameAt(page, 3, 0.7));
  assert.match(await textOf(page, ".tooltip"), /^retry.*4,000 → 0.*gone/s);
  await openTab(page, "Call tree");
  assert.deepEqual((await rowsOf(page, "Call tree")).find((row) => row[3] === "retry").slice(0, 3), [
    "4,000",
    "0",
    "−4,000",
  ]);
});

const sample = (time) => `app 1 [000] ${time.toFixed(6)}: 1000000 cpu-clock:\n\t1234 work+0x1 (/opt/app)\n\n`;
for (const [name, count] of Object.entries({ short: 100, long: 300 }))
  writeFileSync(name, Array.from({ length: count }, (_, index) => sample(1 + index / 1000)).join(""));
inPage(
  "nothing is called new in a range that the first recording never reached",
  exported("uneven.html", "short", "long"),
  async (page) => {
    assert.match(wallprof("diff", "short", "long"), /work/);
    await goTo(page, "time=0.2..0.25");
    assert.match(await textOf(page, "main"), /^The range lies past the end of short/);
    await goTo(page, "time=0.05..0.25");
    assert.match(await textOf(page, "body > .notes"), /A ended at .* within the range/);
  },
);
