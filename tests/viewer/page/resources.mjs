// Files and resident memory, a Python script with its source, and a recording that lost events.

import assert from "node:assert/strict";
import { quantity } from "../../../src/views/viewer/web/ui/text.mjs";
import {
  chosenOf,
  colourAt,
  exported,
  frameAt,
  goTo,
  gridOf,
  inPage,
  openTab,
  press,
  reportOf,
  search,
  tableOf,
  textOf,
  textsDrawn,
  totalOf,
  visitAll,
} from "./support.mjs";

const files = exported("files.html", "files.data");
inPage("files have their bytes and their calls", `${files}#tab=files`, async (page) => {
  await search(page, "/(journal|index)$");
  const rows = (await tableOf(page, "Files")).map((row) => [row.File.split("/").at(-1), row.Read, row.Written]);
  assert.deepEqual(rows.sort(), [
    ["index", "250 kB", "1.00 MB"],
    ["journal", "0", "4.10 MB"],
  ]);
  await gridOf(page, "Files")
    .getByText(/journal$/)
    .click();
  assert.match(await textOf(page, ".details"), /1,000 × write.*append_journal/s);
});

inPage("the timeline has resident memory, as high as report says", files, async (page) => {
  const { peak_bytes } = reportOf("files.data", "--memory-over-time");
  const texts = await textsDrawn(page, () => goTo(page, "theme=light&noKernel=true"));
  assert.equal(texts[texts.indexOf("Resident") - 1], `up to ${quantity(peak_bytes, "bytes")}`);
  await visitAll(page, ["peak-resident-bytes"]);
});

const python = exported("python.html", "python.data", "--with-source");
inPage(
  "script frames have their own colour, and their source is not cut short",
  `${python}#tab=flame&focus=^crunch$`,
  async (page) => {
    assert.match(await textOf(page, "main .legend"), /Python\s+native\s+kernel/);
    const colours = {};
    for (let depth = 2; !colours.crunch; depth++) {
      const point = await frameAt(page, depth, 0.5);
      await page.getByLabel("Flame graph").hover(point);
      colours[await textOf(page, ".tooltip .name")] = await colourAt(page, "Flame graph", point);
      if (colours.crunch) await page.getByLabel("Flame graph").click(point);
    }
    const isGreen = ([red, green, blue]) => green > red && green > blue;
    assert.deepEqual([isGreen(colours.crunch), isGreen(colours._start)], [true, false]);
    await press(page, "Source");
    assert.match((await chosenOf(page, "Lines")).at(-1), /^ +for number in .*the end of a long line$/);
    const cell = gridOf(page, "Lines").locator("[aria-selected=true] > :last-child");
    assert.ok(await cell.evaluate(({ scrollWidth, clientWidth }) => scrollWidth <= clientWidth));
  },
);

inPage(
  "lost events are told of on every tab, and what is left is right",
  exported("lost.html", "lost.data"),
  async (page) => {
    const expected = reportOf("lost.data", "--metric=syscalls");
    const loss = expected.warnings.find((line) => /dropped|lost/.test(line));
    assert.ok((await textOf(page, ".overview .notes")).includes(loss), loss);
    await page.selectOption("#metric", "syscalls");
    assert.equal(await textOf(page, "#total"), totalOf(expected));
    await openTab(page, "System calls");
    assert.match(await textOf(page, ".tabs-end"), /^\d notes?/);
    await gridOf(page, "System calls").getByText("write", { exact: true }).click();
    assert.match(await textOf(page, ".details"), /known only as a sum/);
    await visitAll(page, ["wall", "critical-path"]);
  },
);
