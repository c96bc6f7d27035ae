// Recordings from perf events and from ptrace, one of which has a mark.

import assert from "node:assert/strict";
import {
  cardOf,
  exported,
  goTo,
  inPage,
  openTab,
  reportOf,
  textOf,
  textsDrawn,
  totalOf,
  visitAll,
} from "./support.mjs";

inPage(
  "without eBPF, every tab works, and those that lack data say why",
  exported("marked.html", "marked.data"),
  async (page) => {
    assert.equal(await cardOf(page, "Why it took this long").count(), 0);
    assert.ok((await textsDrawn(page, () => goTo(page, "metric=wall&time=0.001..9"))).includes("sent"));
    await goTo(page, "metric=wall&noIdle=true");
    assert.equal(await textOf(page, "#total"), totalOf(reportOf("marked.data", "--metric=wall", "--no-idle")));
    await openTab(page, "Waits");
    assert.match(await textOf(page, ".details"), /Wakers need eBPF/);
    await visitAll(page, ["cpu", "critical-path"]);
  },
);

inPage(
  "a page that starts at a mark holds only what follows",
  exported("sent.html", "marked.data", "--time=sent..", "--metric=wall"),
  async (page) => {
    assert.equal(await textOf(page, "#total"), totalOf(reportOf("marked.data", "--time=sent..", "--metric=wall")));
    await visitAll(page, ["wall"]);
  },
);

inPage("so does a file that joins two sources", exported("merged.html", "merged.data"), async (page) => {
  assert.equal(await textOf(page, "#total"), totalOf(reportOf("merged.data")));
  await visitAll(page, ["syscall-time"]);
});
