// What the tests in the browser share.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { quantity } from "../../../src/views/viewer/web/ui/text.mjs";
import { IS_FIREFOX, VIEWPORT, launch } from "../browser.mjs";

/** Only a failure waits this long. */
const PATIENCE = Number(process.env.VIEWER_PATIENCE ?? 120_000);
/** Where the timeline's plots start and end in VIEWPORT, and the height of a frame of the flame graph. */
export const [PLOT_LEFT, PLOT_RIGHT, FRAME_HEIGHT] = [250, VIEWPORT.width - 16, 19];
const browser = await launch();
/** All tests share it, since a new one takes longer than most of them. */
const page = await browser.newPage({ viewport: VIEWPORT, colorScheme: "light" });
page.setDefaultTimeout(PATIENCE);
after(() => browser.close());

export const wallprof = (...words) =>
  execFileSync("./wallprof", words, { encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 30 });
export const reportOf = (file, ...flags) => JSON.parse(wallprof("report", file, "--json", ...flags));
export const totalOf = ({ metric, total, unit }) => `${metric} ${quantity(total, unit)}`;
export const duration = (time) => quantity(time, "nanoseconds");

export function exported(name, ...words) {
  wallprof("export", ...words, "-o", name);
  return pathToFileURL(name).href;
}

/** Any error, dialog or request beside the page's own fails the test. */
export function inPage(name, address, use) {
  test(name, async () => {
    const problems = [];
    page.on("console", (message) => problems.push(message.text()));
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("dialog", (dialog) => problems.push(dialog.message()) && dialog.dismiss());
    const isOwn = (url) => url.split("#")[0] === address.split("#")[0] || url.startsWith("data:image/svg+xml");
    page.on("request", (request) => isOwn(request.url()) || problems.push(request.url()));
    try {
      await page.goto(address);
      await page.locator("#total, .empty strong, #search").first().waitFor();
      await use(page);
    } finally {
      await page.goto("about:blank");
      await page.setViewportSize(VIEWPORT);
      if (!IS_FIREFOX) await page.emulateMedia({ colorScheme: "light" });
      ["console", "pageerror", "dialog", "request"].forEach((event) => page.removeAllListeners(event));
      assert.deepEqual(problems, []);
    }
  });
}

export const openTab = (page, name) => page.getByRole("tab", { name, exact: true }).click();
export const press = (page, name) => page.getByRole("button", { name, exact: true }).first().click();
export const textOf = (page, selector) => page.locator(selector).first().innerText();
export const cardOf = (page, name) => page.getByRole("region", { name, exact: true });
export const search = (page, text) => page.getByLabel("Search", { exact: true }).fill(text);
export const fieldOf = (page, name) =>
  page.evaluate((field) => new URLSearchParams(location.hash.slice(1)).get(field), name);
export const gridOf = (page, name) => page.getByRole("grid", { name, exact: true });
export const clickCell = (page, grid, text) => gridOf(page, grid).getByText(text, { exact: true }).first().click();
export const rowsOf = (page, name, which = ".grid-body .row") =>
  gridOf(page, name)
    .locator(which)
    .evaluateAll((rows) => rows.map((row) => Array.from(row.children, (cell) => cell.textContent)));
export const chosenOf = async (page, name) => (await rowsOf(page, name, "[aria-selected=true]"))[0];

/** The rows on screen, each as an object with the columns' titles for keys. */
export async function tableOf(page, name) {
  const [titles] = await rowsOf(page, name, ".head");
  return (await rowsOf(page, name)).map((row) =>
    Object.fromEntries(titles.map((title, at) => [title.replace(/ [▾▴]$/, ""), row[at]])),
  );
}

/** Changes the URL as a reader would, and waits until the page has followed. */
export const goTo = (page, hash) =>
  page.evaluate(
    (next) =>
      new Promise((done) => {
        addEventListener("hashchange", () => done(), { once: true });
        location.hash = next;
      }),
    hash,
  );

/** The back button. */
export const goBack = (page) =>
  page.evaluate(
    () =>
      new Promise((done) => {
        addEventListener("popstate", () => done(), { once: true });
        history.back();
      }),
  );

/** `share` is how far across the graph the point lies. */
export async function frameAt(page, depth, share) {
  const { width } = await page.getByLabel("Flame graph").boundingBox();
  return { position: { x: Math.round(share * width), y: FRAME_HEIGHT * depth + 9 } };
}

/** A point of the lanes. `span` is the time on screen. */
export function laneAt(y, time, [from, until]) {
  return { position: { x: Math.round(PLOT_LEFT + ((time - from) / (until - from)) * (PLOT_RIGHT - PLOT_LEFT)), y } };
}

/** The red, green, blue and opacity of a point of a canvas. */
export const colourAt = (page, label, { position }) =>
  page.getByLabel(label, { exact: true }).evaluate((canvas, { x, y }) => {
    const copy = new OffscreenCanvas(1, 1).getContext("2d");
    copy.drawImage(canvas, -x, -y);
    return [...copy.getImageData(0, 0, 1, 1).data];
  }, position);

/** All that is written on canvases while `act` runs. */
export async function textsDrawn(page, act) {
  await page.evaluate(() => {
    const { fillText } = CanvasRenderingContext2D.prototype;
    globalThis.drawn = [];
    CanvasRenderingContext2D.prototype.fillText = function (...values) {
      globalThis.drawn.push(values[0]);
      fillText.apply(this, values);
    };
  });
  await act();
  return page.evaluate("drawn");
}

/** Opens every tab with some metrics. Each must show rows, a picture or a reason why not. */
export async function visitAll(page, metrics) {
  for (const metric of metrics) {
    await page.selectOption("#metric", metric);
    for (const name of await page.getByRole("tab").allTextContents()) {
      await openTab(page, name);
      assert.ok((await page.locator("main :is(.grid-body .row, canvas, .card, .empty):visible").count()) > 0, name);
      assert.doesNotMatch(await textOf(page, "body"), /NaN|undefined|Infinity|\[object/, `${metric} in ${name}`);
    }
  }
}
