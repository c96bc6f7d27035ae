// The colours of theme.css, for things that are chosen or drawn by the program.

import { STATE } from "../query/recording.mjs";
/** @import { Label } from "../query/labels.mjs" */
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

/** @type {Record<string, string>} */
export const LANGUAGES = { python: "Python", java: "Java", javascript: "JavaScript" };

/** The name of the colour of a function or a module. @param {Label} label */
export function codeColour({ kind, language }) {
  return language && language in LANGUAGES ? language : kind === "user" || kind === "kernel" ? kind : "unknown";
}

/** @type {Record<string, string>} */
const known = {};

/** Gives the present value of a colour, for a canvas. */
export function palette() {
  const root = document.documentElement;
  // Asking the browser makes it lay the page out first.
  return (/** @type {string} */ name) =>
    (known[`${root.dataset.theme} ${name}`] ??= getComputedStyle(root).getPropertyValue(`--${name}`));
}

export const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  return document.documentElement.dataset.theme === "dark";
}

/** @param {string} chosen Empty follows the system. */
export function applyTheme(chosen) {
  const [{ dataset }, theme] = [document.documentElement, chosen || (prefersDark.matches ? "dark" : "light")];
  if (dataset.theme !== theme) dataset.theme = theme;
}
