// viewer.mjs PAGE open|zoom: opens a page in headless Chromium, and prints as JSON how many seconds that took, and
// perhaps how long zooms take.

import { pathToFileURL } from "node:url";
import { VIEWPORT, launch } from "../../tests/viewer/browser.mjs";

const ZOOMS = 7;
const browser = await launch();
const page = await browser.newPage({ viewport: VIEWPORT });

/** The page's own clock, once what is pending has been painted. */
const PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))";

/** From the release of the mouse button to the next painted frame. */
async function timed(act) {
  await page.evaluate(`globalThis.spent = new Promise((done) =>
    addEventListener("pointerup", ({ timeStamp }) => done(${PAINTED}.then((now) => now - timeStamp)), true)); 0`);
  await act();
  return (await page.evaluate("spent")) / 1000;
}

/** Each zoom starts from the whole. */
async function zooms(field, act) {
  const times = [];
  for (let round = 0; round < ZOOMS; round++) {
    times.push(await timed(() => act(round)));
    if (!(await page.evaluate("location.hash")).includes(`${field}=`)) throw new Error(`the ${field} did not change`);
    await page.keyboard.press("Escape");
    await page.evaluate(PAINTED);
  }
  return times.sort((a, b) => a - b)[ZOOMS >> 1];
}

async function dragRange(round) {
  const { x, y, width } = await page.getByLabel("Chosen range").boundingBox();
  await page.mouse.move(x + (0.25 + 0.02 * round) * width, y + 8);
  await page.mouse.down();
  await page.mouse.move(x + (0.66 + 0.02 * round) * width, y + 8);
  await page.mouse.up();
}

async function allZooms() {
  const overviewRange = await zooms("time", dragRange);
  const flame = await timed(() => page.getByRole("tab", { name: "Flame graph" }).click());
  const flameRange = await zooms("time", dragRange);
  const frame = await zooms("zoom", (round) =>
    page.getByLabel("Flame graph").click({ position: { x: 2, y: 28 + 19 * (round % 3) } }),
  );
  return { flame, overviewRange, flameRange, frame };
}

await page.goto(pathToFileURL(process.argv[2]).href);
await page.locator("#total").waitFor();
const draw = (await page.evaluate(PAINTED)) / 1000;
console.log(JSON.stringify({ draw, ...(process.argv[3] === "zoom" && (await allZooms())) }));
await browser.close();
