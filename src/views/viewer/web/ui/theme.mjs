// The colours of theme.css, for things that are chosen or drawn by the program.

import { STATE } from "../query/recording.mjs";
/** @import { Recording } from "../query/recording.mjs" */

/** @type {Record<string, string>} Like reasons share a colour, since few colours can be told apart. */
const REASON_COLOURS = {
  lock: "lock",
  GIL: "lock",
  GC: "heap",
  safepoint: "heap",
  "pipe read": "pipe",
  "pipe full": "pipe",
  socket: "socket",
  poll: "poll",
  disk: "disk",
  "page fault": "disk",
  device: "disk",
  timer: "timer",
  child: "child",
};

/** The name of a state's colour. @param {Recording} recording @param {number} state */
export function stateColour(recording, state) {
  if (state < STATE.blocked) return ["cpu", "runqueue", "unknown"][state];
  return REASON_COLOURS[recording.stateName(state)] ?? "blocked";
}

/** Gives the present value of a colour, for a canvas. */
export function palette() {
  const style = getComputedStyle(document.documentElement);
  return (/** @type {string} */ name) => style.getPropertyValue(`--${name}`);
}

export const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  return document.documentElement.dataset.theme === "dark";
}

/** @param {string} chosen Empty follows the system. */
export function applyTheme(chosen) {
  document.documentElement.dataset.theme = chosen || (prefersDark.matches ? "dark" : "light");
}
