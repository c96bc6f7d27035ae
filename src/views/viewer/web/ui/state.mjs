// All that the reader has chosen, and its form in the URL.

/** @import { Description, Filter } from "../query/types.mjs" */

/**
 * @typedef {object} Choices
 * @property {string} tab
 * @property {string} metric
 * @property {string} search
 * @property {boolean} inverted
 * @property {boolean} sumsByName Processes of one name are one root of a tree.
 * @property {string[]} zoom The keys or names on the path to the flame graph's root.
 * @property {string} by What the table's rows are.
 * @property {boolean} withCallees The table of events shows totals.
 * @property {string} sort A column, after `-` for the reverse of its usual order.
 * @property {string} function The key of a label. This and the choices below are empty until the reader makes one.
 * @property {string} file Of source.
 * @property {string} line
 * @property {string} call
 * @property {string} wait
 * @property {string} span
 * @property {string} lock
 * @property {string} path Of a file that the program used.
 * @property {string} event A single row, such as `waits:12`.
 * @property {boolean} showsBefore In a diff, views of one recording show the first.
 * @property {boolean} hidesThreads
 * @property {string} theme
 */
/** @typedef {Filter & Choices} State */

/** @param {Description} about @param {string} tab @returns {State} */
export function openingState({ opening }, tab) {
  const selected = { function: "", file: "", line: "", call: "", wait: "", span: "", lock: "", path: "", event: "" };
  const looks = {
    inverted: false,
    zoom: [],
    by: "function",
    withCallees: false,
    sort: "",
    showsBefore: false,
    hidesThreads: false,
    theme: "",
  };
  return { tab, ...opening, time: null, search: "", ...selected, ...looks };
}

/** @type {Partial<State>} */
export const NO_FILTERS = {
  time: null,
  pids: [],
  tids: [],
  comms: [],
  focus: [],
  ignore: [],
  slowerThan: null,
  search: "",
  zoom: [],
};

/** @param {State} state @returns {Filter} */
export function filterOf({ pids, tids, comms, time, focus, ignore, noKernel, keepWrappers, noIdle, slowerThan }) {
  return { pids, tids, comms, time, focus, ignore, noKernel, keepWrappers, noIdle, slowerThan };
}

/** Takes back the choices that a change makes meaningless. @param {State} state @param {Partial<State>} change */
export function stale(state, change) {
  /** @param {keyof State} name */
  const changes = (name) => name in change && change[name] !== state[name];
  return {
    ...(changes("tab") && { sort: "" }),
    ...("function" in change && { file: "", line: "" }),
    ...(("wait" in change || "call" in change || "span" in change) && { event: "" }),
    // These are numbers within one recording. No wait has the number 0, so the view says that the choice is gone.
    ...(changes("showsBefore") && { event: "", wait: state.wait && "0" }),
  };
}

/** Only what differs from the opening state. @param {State} state @param {State} opening */
export function toHash(state, opening) {
  const fields = new URLSearchParams();
  for (const name of /** @type {(keyof State)[]} */ (Object.keys(state))) {
    const value = state[name];
    if (JSON.stringify(value) === JSON.stringify(opening[name])) continue;
    if (name === "time") fields.set(name, state.time?.map((time) => (time / 1e9).toFixed(9)).join("..") ?? "");
    else if (Array.isArray(value)) (value.length ? value : [""]).forEach((item) => fields.append(name, String(item)));
    else fields.set(name, String(value));
  }
  return `#${fields}`;
}

/** Whatever cannot be read keeps its opening value. @param {string} hash @param {State} opening @returns {State} */
export function fromHash(hash, opening) {
  const fields = new URLSearchParams(hash.slice(1));
  const entries = Object.entries(opening).map(([name, usual]) => {
    const [text, items] = [fields.get(name), fields.getAll(name).filter(Boolean)];
    if (text === null) return [name, usual];
    if (name === "time") {
      const span = text.split("..").map((seconds) => Math.round(Number(seconds) * 1e9));
      return [name, span.length === 2 && span.every(Number.isFinite) && span[0] < span[1] ? span : null];
    }
    if (name === "slowerThan") return [name, /^\d+$/.test(text) ? Number(text) : null];
    if (name === "pids" || name === "tids") return [name, items.map(Number).filter(Number.isInteger)];
    return [name, Array.isArray(usual) ? items : typeof usual === "boolean" ? text === "true" : text];
  });
  return Object.fromEntries(entries);
}
