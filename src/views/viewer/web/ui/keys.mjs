// The keys that work everywhere, and the box that lists them.

import { button, div, make, span } from "./dom.mjs";
import { NO_FILTERS } from "./state.mjs";
import { isDark } from "./theme.mjs";
/** @import { Session } from "./session.mjs" */

const HELP = [
  ["1 … 9", "Go to a tab"],
  ["[  ]", "Previous and next tab"],
  ["m  M", "Next and previous metric"],
  ["/", "Search. Then Enter keeps the matching stacks, and Shift+Enter drops them. ↓ goes to the view"],
  ["k", "Kernel frames on and off"],
  ["l", "Idle waits on and off"],
  ["i", "Invert the flame graph and the call tree"],
  ["w  s", "Zoom in and out of time"],
  ["a  d", "Earlier and later"],
  ["0", "Take all filters off"],
  ["↑ ↓ ← →", "Move in a table, a tree or the flame graph"],
  ["Enter", "Open the row, or zoom to the frame"],
  ["Esc", "Leave the search, the zoom, then the time range"],
  ["b", "In a diff, show the other recording"],
  ["t", "Light and dark"],
  ["Alt+←", "Undo, as the browser's back button"],
];

export function createHelp() {
  const list = div("facts", ...HELP.flatMap(([keys, text]) => [make("kbd", "", keys), span("", text)]));
  const dialog = make(
    "dialog",
    "",
    make("h2", "", "Keys"),
    list,
    button("", () => dialog.close(), "Close"),
  );
  return dialog;
}

/**
 * @param {Session} session
 * @param {{tabs: string[], search: HTMLInputElement, help: HTMLDialogElement, focusView: () => void}} page
 */
export function listenToKeys(session, { tabs, search, help, focusView }) {
  /** @param {number} step */
  const nextMetric = (step) => {
    const names = session.measures.map(({ name }) => name);
    session.update({ metric: names.at((names.indexOf(session.state.metric) + step) % names.length) });
  };
  /** Moves each end of the range by a part of its length. @param {number} left @param {number} right */
  const moveRange = (left, right) => {
    const [start, end] = session.span;
    session.moveRange(start + left * (end - start), end + right * (end - start));
  };
  /** @param {number} index */
  const openTab = (index) => {
    session.update({ tab: tabs.at(index % tabs.length) });
    focusView();
  };
  /** @type {Record<string, () => void>} */
  const actions = {
    m: () => nextMetric(1),
    M: () => nextMetric(-1),
    "/": () => search.select(),
    k: () => session.update({ noKernel: !session.state.noKernel }),
    l: () => session.update({ noIdle: !session.state.noIdle }),
    "[": () => openTab(tabs.indexOf(session.state.tab) - 1),
    "]": () => openTab(tabs.indexOf(session.state.tab) + 1),
    i: () => session.update({ inverted: !session.state.inverted, zoom: [] }),
    w: () => moveRange(0.25, -0.25),
    s: () => moveRange(-0.5, 0.5),
    a: () => moveRange(-0.25, -0.25),
    d: () => moveRange(0.25, 0.25),
    0: () => session.update(NO_FILTERS),
    b: () => session.isDiff && session.update(session.toSide(!session.state.showsBefore)),
    t: () => session.update({ theme: isDark() ? "light" : "dark" }, true),
    "?": () => help.showModal(),
    Escape: () => {
      if (document.activeElement instanceof HTMLSelectElement) return focusView();
      const { search: text, zoom, tab } = session.state;
      const isSearching = text !== "" || document.activeElement === search;
      session.update(isSearching ? { search: "" } : zoom.length > 0 && tab === "flame" ? { zoom: [] } : { time: null });
      search.blur();
      focusView();
    },
  };
  tabs.forEach((_, index) => (actions[index + 1] = () => openTab(index)));
  addEventListener("keydown", (event) => {
    // In a list, letters choose an option.
    const isTyping =
      (event.target === search && event.key !== "Escape") ||
      (event.target instanceof HTMLSelectElement && event.key !== "/" && event.key !== "Escape");
    if (event.ctrlKey || event.metaKey || event.altKey || isTyping || help.open || !Object.hasOwn(actions, event.key))
      return;
    event.preventDefault();
    actions[event.key]();
  });
}
