// The page shows what was chosen or says why it cannot, and keeps functions of one name apart.

import assert from "node:assert/strict";
import { IS_FIREFOX } from "../browser.mjs";
import { namesakes } from "./namesakes.mjs";
import {
  chosenOf,
  clickCell,
  exported,
  fieldOf,
  frameAt,
  goTo,
  gridOf,
  inPage,
  laneAt,
  openTab,
  press,
  reportOf,
  rowsOf,
  search,
  tableOf,
  textOf,
} from "./support.mjs";

const [served, orders] = [process.argv[2], exported("orders.html", "everything.data")];
const lastCells = async (page, grid) => (await rowsOf(page, grid)).map((row) => row.at(-1).replace(/^[▾▸]/, ""));

inPage("Callers shows the chosen function, although the search hides it", `${namesakes}#tab=flame`, async (page) => {
  await search(page, "^inflate$");
  await page.getByLabel("Flame graph").click(await frameAt(page, 3, 0.1));
  await press(page, "Callers");
  assert.match(await textOf(page, ".side .status"), /^unpack/);
  assert.deepEqual(await lastCells(page, "Callers"), ["main"]);
  await search(page, "^inflate$");
  assert.match(await textOf(page, ".side .status"), /^unpack/);
  assert.equal(await chosenOf(page, "Functions"), undefined);
});

inPage("a choice that a filter leaves out gives a message, and no other row", namesakes, async (page) => {
  await goTo(page, "tab=functions&function=unpack&comms=cc1");
  assert.match(await textOf(page, ".side"), /^unpack has no cpu here/);
  assert.equal(await chosenOf(page, "Functions"), undefined);
  await openTab(page, "Source");
  assert.match(await textOf(page, "[aria-label=Lines]"), /unpack has no cpu here/);
  await goTo(page, "tab=flame&zoom=git&zoom=main&zoom=unpack&ignore=inflate");
  assert.match(await textOf(page, "main .note"), /unpack has no cpu here, so this shows its caller main/);
  await goTo(page, "metric=wall&focus=(");
  assert.match(await textOf(page, "body > .notes"), /no metric wall.*cannot read the pattern \(/s);
});

inPage("a chosen wait or system call is never replaced", orders, async (page) => {
  await openTab(page, "Waits");
  await gridOf(page, "Waits").getByText("pipe read").click();
  await search(page, "nap");
  assert.match(await textOf(page, ".details"), /Waited in.*serve/s);
  await search(page, "");
  await page.getByLabel("Threads", { exact: true }).click({ position: { x: 40, y: 8 } });
  assert.match(await textOf(page, ".details"), /The chosen wait is not here/);
  await goTo(page, "tab=syscalls&call=wait4&pids=17865");
  assert.match(await textOf(page, ".details"), /wait4 is not here/);
});

inPage("a click on the timeline opens that wait, and not the longest like it", orders, async (page) => {
  const naps = reportOf("everything.data", "--slowest=9", "--metric=wait", "--focus=^nap$").rows;
  const seen = [];
  for (const { start, duration } of naps.filter((nap) => nap.duration > 1e7)) {
    const span = [start - 1e6, start + duration + 1e6];
    await goTo(page, `time=${span[0] / 1e9}..${span[1] / 1e9}`);
    await page.getByLabel("Threads", { exact: true }).click(laneAt(8, start + duration / 2, span));
    const [, shown] = /^This wait .* at ([\d.]+) ms/.exec(await textOf(page, ".details h2"));
    assert.ok(Math.abs(shown * 1e6 - start) <= 1e6, `${shown} ms is not ${start} ns`);
    seen.push(await fieldOf(page, "event"));
  }
  assert.equal(new Set(seen).size, 2);
});

inPage("a row of the Line table opens its own line", `${served}#tab=functions&by=line&metric=wait`, async (page) => {
  const lines = (await tableOf(page, "Functions")).map((row) => /^orders\.c:(\d+)\s+main$/.exec(row.Line)?.[1]);
  await search(page, "^main$");
  const ofMain = (await tableOf(page, "Functions")).map((row) => /^orders\.c:(\d+)/.exec(row.Line)[1]);
  assert.ok(ofMain.length >= 3 && lines.length > ofMain.length);
  for (const line of ofMain) {
    await gridOf(page, "Functions").getByText(`orders.c:${line}`).dblclick();
    // Firefox's driver makes two single clicks of that.
    if (IS_FIREFOX) await page.keyboard.press("Enter");
    assert.equal((await chosenOf(page, "Lines")).at(-2), line);
    await openTab(page, "Functions");
  }
});

inPage("Source keeps no unrelated file", `${served}#tab=source&metric=wait`, async (page) => {
  await clickCell(page, "Source files", "orders.c");
  await openTab(page, "Functions");
  await clickCell(page, "Functions", "__schedule");
  await openTab(page, "Source");
  assert.deepEqual(await rowsOf(page, "Lines"), []);
  assert.match(await textOf(page, "[aria-label=Lines]"), /No source lines are known for __schedule/);
});

inPage(
  "functions of one name keep their own modules and callers",
  `${namesakes}#tab=functions&search=xmalloc`,
  async (page) => {
    const callers = { cc1: "parse", "libbfd.so": "bfd_open", make: "update" };
    assert.deepEqual(
      (await tableOf(page, "Functions")).map((row) => row.Module),
      Object.keys(callers),
    );
    for (const [module, caller] of Object.entries(callers)) {
      await clickCell(page, "Functions", module);
      assert.deepEqual(await lastCells(page, "Callers"), [caller, "main"]);
    }
    await clickCell(page, "Functions", "libbfd.so");
    await page.reload();
    await page.locator(".side").getByRole("button", { name: "Focus" }).click();
    assert.equal(await textOf(page, "#total"), "cpu 6.00 ms");
    await goTo(page, "tab=tree&search=^main$");
    const mains = (await rowsOf(page, "Call tree")).filter((row) => row[4].endsWith("main"));
    assert.deepEqual(
      mains.map((row) => row[5]),
      ["git", "cc1", "as", "make"],
    );
  },
);

inPage(
  "a click on the kernel's read zooms to it, and not to the C library's",
  `${namesakes}#tab=flame`,
  async (page) => {
    await page.getByLabel("Flame graph").click(await frameAt(page, 3, 0.52));
    assert.match(await textOf(page, "[role=status]"), /^read\s+15\.0 ms.*kernel/);
    await page.reload();
    assert.match(await textOf(page, "[role=status]"), /^read\s+15\.0 ms/);
    // A link from before modules were told apart still leads somewhere.
    await goTo(page, "tab=flame&zoom=git&zoom=main&zoom=read");
    assert.match(await textOf(page, "[role=status]"), /^read\s+20\.0 ms/);
  },
);
