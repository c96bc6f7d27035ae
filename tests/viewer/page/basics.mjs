// The main job of each view, and that names stay text.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { quantity } from "../../../src/views/viewer/web/ui/text.mjs";
import { IS_FIREFOX } from "../browser.mjs";
import {
  clickCell,
  exported,
  fieldOf,
  goBack,
  gridOf,
  inPage,
  openTab,
  reportOf,
  rowsOf,
  textOf,
  totalOf,
} from "./support.mjs";

const TABS = ["Overview", "Flame graph", "Call tree", "Functions", "Source", "System calls", "Waits"];
const [served, offline] = [process.argv[2], exported("page.html", "everything.data")];
const report = (...flags) => reportOf("everything.data", ...flags);

inPage("it opens on the answer", offline, async (page) => {
  const card = (name) => page.getByRole("region", { name }).innerText();
  assert.match(await card("Why it took this long"), /orders: on a CPU/);
  assert.match(await card("Time of all threads"), /pipe read/);
  assert.match(await card("Top functions"), /burn ‹ checksum ‹ serve/);
  assert.match(await card("User, kernel and modules"), /user.*kernel/s);
  assert.match(await card("System calls"), /57 calls, 2 failed/);
  assert.match(await card("Heap"), /5\.00 kB\s+not freed by parse_order/);
  assert.equal((await rowsOf(page, "Processes")).length, 2);
  await page.getByRole("link", { name: "burn", exact: true }).first().click();
  assert.match((await rowsOf(page, "Callers"))[0].at(-1), /checksum/);
});

inPage("every metric has report's total, and each kind draws in every view", offline, async (page) => {
  const metrics = await page.locator("#metric option").allTextContents();
  assert.equal(metrics.length, 17);
  for (const metric of metrics) {
    await page.selectOption("#metric", metric);
    assert.equal(await textOf(page, "#total"), totalOf(report("--metric", metric)));
    if (["critical-path", "syscall-time", "peak-bytes", "calls"].includes(metric)) await page.keyboard.type("2345671");
  }
});

inPage("events stand side by side, with their ratios", offline, async (page) => {
  await page.getByRole("region", { name: "Ratios of events" }).getByRole("button").click();
  for (const [title, side] of [
    ["Self", "self"],
    ["Total", "total"],
  ]) {
    await page.getByRole("button", { name: title, exact: true }).click();
    const { rows, columns, ratios } = report("--events", "--sort", side);
    const [first] = await rowsOf(page, "Events");
    const row = rows.find(({ name }) => name === first[0]);
    assert.equal(row[side], rows[0][side]);
    assert.equal(first.length, columns.length + ratios.length + 2);
    assert.deepEqual(
      first.slice(-columns.length).map((text) => text.replace("~", "")),
      columns.map(({ name, unit }) => quantity(row.columns[name][side], unit)),
    );
  }
});

inPage("a dragged range filters the other views, and outlives a reload", offline, async (page) => {
  await openTab(page, "Functions");
  const { x, y, width } = await page.getByLabel("Threads", { exact: true }).boundingBox();
  await page.mouse.move(x + 0.45 * width, y + 8);
  await page.mouse.down();
  await page.mouse.move(x + 0.7 * width, y + 8, { steps: 3 });
  await page.mouse.up();
  await page.getByRole("switch", { name: "Kernel" }).click();
  const flags = ["--time", await fieldOf(page, "time"), "--no-kernel"];
  const expected = report(...flags);
  assert.ok(expected.total > 0 && expected.total < report().total);
  const assertFiltered = async () => {
    assert.equal(await textOf(page, "#total"), totalOf(expected));
    const [first] = await rowsOf(page, "Functions");
    assert.deepEqual([first[0], first[4]], [quantity(expected.rows[0].self, "nanoseconds"), expected.rows[0].name]);
  };
  await assertFiltered();
  await page.reload();
  await assertFiltered();
  await openTab(page, "System calls");
  const times = (await rowsOf(page, "System calls")).map(([name, time]) => [name, time]);
  const { rows } = report(...flags, "--metric=syscall-time", "--by=syscall");
  assert.ok(rows.length > 0);
  assert.deepEqual(
    times,
    rows.map(({ name, self }) => [name, quantity(self, "nanoseconds")]),
  );
  await page.locator(".chip").click();
  assert.equal(await textOf(page, "#total"), totalOf(report()));
  await goBack(page);
  assert.equal(await textOf(page, "#total"), totalOf(expected));
});

const OPENING = ["--metric", "wall", "--time", "30ms..100ms", "--pid", "17865", "--focus", "^ser[[:alpha:]]e$"];
inPage("flags say how it opens", exported("part.html", "everything.data", ...OPENING), async (page) => {
  assert.equal(await textOf(page, "#total"), totalOf(report(...OPENING)));
  await page.keyboard.press("0");
  assert.equal(await textOf(page, "#total"), totalOf(report(...OPENING.slice(0, 4))));
});

inPage("a click keeps a process or a thread", offline, async (page) => {
  await gridOf(page, "Processes").getByRole("link").last().click();
  assert.equal(await textOf(page, "#total"), totalOf(report("--pid", "17865")));
  await page.getByLabel("Threads", { exact: true }).click({ position: { x: 40, y: 8 } });
  assert.equal(await textOf(page, "#total"), totalOf(report("--tid", "17860")));
});

inPage("the flame graph zooms, inverts and searches", offline, async (page) => {
  await openTab(page, "Flame graph");
  const frameAt = (depth) => ({ position: { x: 30, y: 19 * depth + 9 } });
  await page.getByLabel("Flame graph").hover(frameAt(1));
  assert.match(await textOf(page, ".tooltip"), /^orders/);
  await page.keyboard.press("i");
  await page.getByLabel("Flame graph").click(frameAt(1));
  assert.match(
    await textOf(page, "[role=status]"),
    new RegExp(`^burn\\s+${quantity(report().rows[0].self, "nanoseconds")}`),
  );
  await page.keyboard.press("ArrowDown");
  assert.match(await textOf(page, "[role=status]"), /^checksum/);
  await page.keyboard.press("Escape");
  assert.equal(await fieldOf(page, "zoom"), null);
  await page.keyboard.type("/^(ser");
  assert.equal(await page.getByLabel("Search").getAttribute("aria-invalid"), "true");
  await page.keyboard.type("ve)$\n");
  assert.equal(await textOf(page, "#total"), totalOf(report("--focus", "^serve$")));
});

inPage("trees open and tables sort", offline, async (page) => {
  await page.keyboard.press("3");
  assert.ok((await rowsOf(page, "Call tree")).some((row) => row[4].endsWith("burn")));
  for (const key of ["ArrowDown", "ArrowLeft"]) await page.keyboard.press(key);
  assert.equal((await rowsOf(page, "Call tree")).length, 1);
  await page.keyboard.press("4");
  await gridOf(page, "Functions").getByRole("button", { name: "Total" }).click();
  assert.equal(
    (await rowsOf(page, "Functions"))[0][2],
    quantity(report("--sort", "total").rows[0].total, "nanoseconds"),
  );
  await clickCell(page, "Functions", "serve");
  assert.match((await rowsOf(page, "Callers"))[0].at(-1), /main/);
  assert.match((await rowsOf(page, "Callees"))[0].at(-1), /checksum/);
});

inPage("a system call shows its latencies and errors", offline, async (page) => {
  await openTab(page, "System calls");
  await clickCell(page, "System calls", "read");
  assert.match(await textOf(page, ".histogram"), /≤ 50 ms\s+1$/);
  await clickCell(page, "System calls", "openat");
  assert.match(await textOf(page, ".details"), /1\s+ENOENT.*serve/s);
});

inPage("a wait leads to its waker", offline, async (page) => {
  await openTab(page, "Waits");
  await gridOf(page, "Waits").getByText("pipe read").click();
  assert.match(await textOf(page, ".details"), /Woken by.*send_order.*Waited in.*serve/s);
  await page.getByRole("button", { name: "Go to the waker" }).click();
  const flags = ["--metric", "wall", "--tid", "17860", "--time", await fieldOf(page, "time")];
  assert.deepEqual([await fieldOf(page, "tids"), await textOf(page, "#total")], ["17860", totalOf(report(...flags))]);
});

inPage("it follows the system's theme until one is chosen", offline, async (page) => {
  const isDark = () => getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128;
  assert.equal(await page.evaluate(isDark), false);
  // Firefox cannot be told to act as if the system's theme had changed.
  if (IS_FIREFOX) await page.keyboard.press("t");
  else await page.emulateMedia({ colorScheme: "dark" });
  await page.getByRole("button", { name: "Light" }).waitFor();
  assert.equal(await page.evaluate(isDark), true);
  await page.getByRole("button", { name: "Light" }).click();
  await page.reload();
  await page.locator("#total").waitFor();
  assert.equal(await page.evaluate(isDark), false);
});

inPage("view has the source text", served, async (page) => {
  await page.selectOption("#metric", "leaked-bytes");
  await openTab(page, "Source");
  assert.match(await textOf(page, "[aria-label=Lines] [aria-selected=true]"), /^5\.00 kB.*held = malloc\(100\);/s);
});

inPage("an export has none unless asked", offline, async (page) => {
  await page.selectOption("#metric", "leaked-bytes");
  await openTab(page, "Source");
  assert.match(await textOf(page, "main"), /--with-source/);
  assert.doesNotMatch(await textOf(page, "main"), /malloc\(100\)/);
});

writeFileSync("large", "app;main 9876543210987\n");
inPage("a large count is not cut short", exported("large.html", "large"), async (page) => {
  await openTab(page, "Functions");
  const cell = gridOf(page, "Functions").getByText("9,876,543,210,987").first();
  assert.ok(await cell.evaluate(({ scrollWidth, clientWidth }) => scrollWidth <= clientWidth));
});

const HOSTILE = ["</script><script>alert(1)</script>", "<img src=x onerror=alert(2)>", `"'><!--&lt`, "__proto__"];
writeFileSync("<b>hostile", HOSTILE.map((name, index) => `${HOSTILE[0]};main;${name} ${9 - index}\n`).join(""));
inPage("names stay text", exported("hostile.html", "<b>hostile"), async (page) => {
  for (const name of TABS) {
    await openTab(page, name);
    assert.equal(await page.locator("img, b, script").count(), 0);
  }
  await openTab(page, "Functions");
  assert.deepEqual(
    (await rowsOf(page, "Functions")).slice(0, HOSTILE.length).map((row) => row[4]),
    HOSTILE,
  );
  await clickCell(page, "Functions", HOSTILE[1]);
  await page.getByRole("button", { name: "Focus" }).click();
  await page.reload();
  assert.match(await textOf(page, "#total"), / 8$/);
  assert.match(await textOf(page, ".chip"), /<img src=x/);
});

writeFileSync("controls", "a\u009b\u202ez;main;b\u200f\u061cy 9\n");
inPage("controls in names are shown as escapes", exported("escapes.html", "controls"), async (page) => {
  for (const name of TABS) {
    await openTab(page, name);
    assert.doesNotMatch(await page.content(), /[\u0080-\u009f\p{Bidi_Control}]/u);
  }
  await openTab(page, "Functions");
  assert.equal((await rowsOf(page, "Functions"))[0][4], "b\\u{200f}\\u{61c}y");
});
