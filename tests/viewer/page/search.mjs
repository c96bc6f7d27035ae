// A search finds the same in the viewer and in the SVG, says what it found, and leads there.

import assert from "node:assert/strict";
import { namesakes, namesakesSvg } from "./namesakes.mjs";
import { chosenOf, fieldOf, inPage, openTab, rowsOf, search, textOf } from "./support.mjs";

const SHARES = {
  git: "60.0%",
  "libz.so.1.2.13+0xaa60": "25.0%",
  " libz.so.1.2.13+0xa ": "25.0%",
  "^do_syscall_64$": "15.0%",
  "do_syscall_64_[k]": "15.0%",
  "(?i)XMALLOC": "40.0%",
  "^(read|parse)$": "65.0%",
};

inPage("the share that matches is the share that lights up", `${namesakes}#tab=flame`, async (page) => {
  for (const [text, share] of Object.entries(SHARES)) {
    await search(page, text);
    assert.equal((await textOf(page, "#matched")).replace("~", ""), `${share} match`, text);
  }
  await search(page, "nowhere");
  assert.equal(await textOf(page, "#matched"), "no match");
  await search(page, "^(read");
  assert.match(await page.getByRole("alert").innerText(), /^not a regular expression: unterminated/);
  await openTab(page, "Functions");
  await search(page, "nowhere");
  assert.match(await textOf(page, ".grid .empty"), /Nothing here matches the search for nowhere/);
});

inPage("the SVG, opened from a file, finds the same and zooms", namesakesSvg, async (page) => {
  const matched = () => page.locator("#matched").textContent();
  for (const [text, share] of Object.entries({ ...SHARES, "_\\[k\\]": "15.0%" })) {
    await page.locator("#search").fill(text);
    assert.equal(await matched(), `matched ${share}`, text);
  }
  await page.locator("#search").fill("^(read");
  assert.match(await matched(), /^not a regular expression/);
  const frame = page.locator("#frames > svg", { hasText: "unpack" });
  await frame.locator("rect").click();
  assert.equal(await frame.getAttribute("width"), "100%");
});

inPage("Enter keeps what a pasted name or a process's name found", `${namesakes}#tab=flame`, async (page) => {
  await page.keyboard.type("/libz.so.1.2.13+0xaa60\n");
  assert.equal(await textOf(page, "#total"), "cpu 25.0 ms");
  await page.keyboard.type("0/^cc1$\n");
  assert.deepEqual([await textOf(page, "#total"), await fieldOf(page, "pids")], ["cpu 30.0 ms", "11"]);
});

inPage("a search in the call tree opens the rows that lead to it", `${namesakes}#tab=tree`, async (page) => {
  const names = async () => (await rowsOf(page, "Call tree")).map((row) => row.at(-2).replace(/^[▾▸]/, ""));
  await search(page, "bfd_open");
  assert.deepEqual(await names(), ["as", "main", "bfd_open"]);
  assert.match((await chosenOf(page, "Call tree")).at(-2), /bfd_open$/);
  await page.getByRole("button", { name: "Inverted" }).click();
  assert.deepEqual(await names(), ["xmalloc", "bfd_open"]);
});

inPage("a second pattern adds to the first, and each comes off alone", `${namesakes}#tab=flame`, async (page) => {
  await page.keyboard.type("/xmalloc\n/^parse$|^read$\n");
  assert.equal(await textOf(page, "#total"), "cpu 30.0 ms");
  await page.locator(".chip").first().click();
  assert.equal(await textOf(page, "#total"), "cpu 65.0 ms");
  for (const pattern of ["parse", "do_syscall"]) {
    await search(page, pattern);
    await page.keyboard.press("Shift+Enter");
  }
  assert.equal(await textOf(page, "#total"), "cpu 20.0 ms");
});

inPage("a search that cannot be kept, or that report would read otherwise, says so", namesakes, async (page) => {
  await page.keyboard.type("/[wait lock]\n");
  assert.match(await page.getByRole("alert").innerText(), /only functions and processes can be kept/);
  await search(page, "[[:digit:]]");
  assert.match(await page.getByRole("alert").innerText(), /does not know \[:digit:\]/);
});
