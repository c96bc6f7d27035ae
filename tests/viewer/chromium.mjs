// Starts the machine's own Chromium, for the tests and the benchmark.

import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

export const VIEWPORT = { width: 1400, height: 900 };

export function launch() {
  return chromium.launch({ executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim() });
}
