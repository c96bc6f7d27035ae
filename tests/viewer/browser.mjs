// Starts the machine's own browser, for the tests and the benchmark. VIEWER_BROWSER is `chromium` or `firefox-esr`.

import { execFileSync } from "node:child_process";
import { chromium, firefox } from "playwright-core";

export const VIEWPORT = { width: 1400, height: 900 };
const NAME = process.env.VIEWER_BROWSER ?? "chromium";
export const IS_FIREFOX = NAME.startsWith("firefox");

export function launch() {
  const executablePath = execFileSync("sh", ["-c", 'command -v "$0"', NAME], { encoding: "utf8" }).trim();
  if (!IS_FIREFOX) return chromium.launch({ executablePath });
  // Starting a process for each file would take longer than the tests do.
  const firefoxUserPrefs = { "dom.ipc.keepProcessesAlive.file": 1, "dom.ipc.processPrelaunch.enabled": false };
  // This channel drives an ordinary Firefox, through WebDriver BiDi.
  return firefox.launch({ channel: "moz-firefox", executablePath, firefoxUserPrefs });
}
