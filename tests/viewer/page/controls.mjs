// The keys, the back button, the focus, a narrow window, and figures that a range cuts.

import assert from "node:assert/strict";
import {
  cardOf,
  duration,
  exported,
  fieldOf,
  goBack,
  goTo,
  gridOf,
  inPage,
  laneAt,
  openTab,
  press,
  reportOf,
  rowsOf,
  tableOf,
  textOf,
  textsDrawn,
} from "./support.mjs";

const orders = exported("controls.html", "everything.data");
const hasFocus = (page, selector) => page.locator(selector).evaluate((element) => element === document.activeElement);

inPage("letters in the Metric list choose a metric, and are no shortcuts", orders, async (page) => {
  await page.locator("#metric").focus();
  const start = performance.now();
  await page.keyboard.type("wall");
  // After a second without a key the list starts a new word, so a busy machine may choose any metric.
  const expected = performance.now() - start < 1000 ? /^#metric=wall$/ : /^#metric=[a-z-]+$/;
  assert.match(await page.evaluate("location.hash"), expected);
  await page.keyboard.press("Escape");
  await page.keyboard.press("2");
  assert.equal(await fieldOf(page, "tab"), "flame");
});

inPage("Back undoes a zoom by key or wheel, and leaves the theme", `${orders}#tab=flame`, async (page) => {
  await page.keyboard.press("w");
  assert.ok(await fieldOf(page, "time"));
  await press(page, "Dark");
  await goBack(page);
  assert.equal(await page.evaluate("location.hash"), "#tab=flame&theme=dark");
  await page.getByLabel("Chosen range").hover({ position: { x: 600, y: 8 } });
  await page.keyboard.down("Control");
  await page.mouse.wheel(0, -100);
  await page.keyboard.up("Control");
  await page.locator(".chip").waitFor();
  await goBack(page);
  assert.equal(await page.evaluate("location.hash"), "#tab=flame&theme=dark");
});

inPage("the focus stays in the view, which is near the search box", `${orders}#tab=flame`, async (page) => {
  await page.keyboard.type("/serve");
  for (let presses = 0; presses < 3; presses++) await page.keyboard.press("Tab");
  assert.ok(await hasFocus(page, ".flame"));
  await page.keyboard.type("/serve\n");
  assert.ok(await hasFocus(page, ".flame"));
  await page.keyboard.press("4");
  await page.keyboard.press("Enter");
  assert.ok(await hasFocus(page, "[aria-label=Lines]"));
  await page.keyboard.press("1");
  await cardOf(page, "Top functions").getByRole("link").first().press("Enter");
  assert.ok(await hasFocus(page, "[aria-label=Functions]"));
});

inPage("at 800 pixels, each table's main columns are in sight", orders, async (page) => {
  await page.setViewportSize({ width: 800, height: 900 });
  const main = {
    Overview: ["Processes", "Life"],
    "Call tree": ["Call tree", "Process, then its calls"],
    Functions: ["Functions", "Module"],
    "System calls": ["System calls", "Longest"],
    Waits: ["Waits", "Woken by"],
    Files: ["Files", "File"],
  };
  for (const [tab, [grid, title]] of Object.entries(main)) {
    await openTab(page, tab);
    assert.equal(await gridOf(page, grid).getByRole("columnheader", { name: title, exact: true }).count(), 1, tab);
    const widths = await gridOf(page, grid).evaluate((element) => [
      element.scrollWidth - element.clientWidth,
      document.body.scrollWidth,
    ]);
    assert.deepEqual(widths, [0, 800], tab);
  }
});

inPage("the Process list names a picked pid", `${orders}#pids=17865`, async (page) => {
  assert.equal(await page.locator("#program").evaluate((list) => list.selectedOptions[0].text), "orders 17865");
  await page.selectOption("#program", "");
  assert.equal(await fieldOf(page, "pids"), null);
});

inPage("filters that match nothing say so, and show no zeros", orders, async (page) => {
  const reasons = {
    "focus=nowhere": /No function matches nowhere/,
    "pids=1": /No thread has/,
    "focus=^checksum$&time=0..0.005": /No event passes/,
  };
  for (const [filter, reason] of Object.entries(reasons)) {
    await goTo(page, filter);
    assert.match(await textOf(page, "main"), reason);
    assert.equal(await page.locator(".card:visible").count(), 0);
  }
  await goTo(page, "pids=1");
  await press(page, "Take the filters off");
  assert.equal(await page.evaluate("location.hash"), "");
});

const [longest] = reportOf("everything.data", "--slowest=1", "--metric=syscall-time").rows;
inPage("a row that the range cuts says so", orders, async (page) => {
  await goTo(page, `tab=waits&time=${(longest.start + 2e6) / 1e9}..${(longest.start + 7e6) / 1e9}&pids=${longest.pid}`);
  assert.deepEqual(
    (await tableOf(page, "Waits")).map((row) => [row.Blocked, row.Waits]),
    [["5.00 ms", "1 cut"]],
  );
  assert.match(await textOf(page, ".details h2"), /5\.00 ms of it in the range/);
  await openTab(page, "System calls");
  assert.deepEqual(
    (await tableOf(page, "System calls")).map((row) => [row.Time, row.Calls, row.Longest]),
    [["5.00 ms", "1 cut", "≥ 5.00 ms"]],
  );
});

inPage("the longest system call is a link to its place on the timeline", `${orders}#tab=syscalls`, async (page) => {
  const texts = await textsDrawn(page, () => gridOf(page, "System calls").getByRole("link").first().click());
  assert.ok(texts.includes(longest.name), String(texts));
  assert.match(
    await textOf(page, ".details"),
    new RegExp(`^This call ${duration(longest.duration)}.*child.*main`, "s"),
  );
  const span = (await fieldOf(page, "time")).split("..").map((seconds) => seconds * 1e9);
  assert.ok(span[0] < longest.start && longest.start + longest.duration < span[1]);
  const event = await fieldOf(page, "event");
  await goTo(page, `time=${await fieldOf(page, "time")}`);
  await page.getByLabel("Threads", { exact: true }).click(laneAt(22, longest.start + longest.duration / 2, span));
  assert.deepEqual([await fieldOf(page, "tab"), await fieldOf(page, "event")], ["syscalls", event]);
  assert.ok((await rowsOf(page, "System calls")).length > 0);
});
