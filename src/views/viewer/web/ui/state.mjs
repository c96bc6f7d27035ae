// All that the reader has chosen, and its form in the URL.

/** @import { Description, Filter } from "../query/types.mjs" */

/**
 * @typedef {object} Choices
 * @property {string} tab
 * @property {string} metric
 * @property {string} search
 * @property {boolean} inverted
 * @property {boolean} sumsByName Processes of one name are one root of a tree.
 * @property {string[]} zoom The names on the path to the flame graph's root.
 * @property {string} by What the table's rows are.
 * @property {boolean} withCallees The table of events shows totals.
 * @property {string} sort A column, after `-` for the reverse of its usual order.
 * @property {string} function
 * @property {string} file
 * @property {string} call
 * @property {string} wait
 * @property {boolean} showsBefore In a diff, views of one recording show the first.
 * @property {boolean} hidesThreads
 * @property {string} theme
 */
/** @typedef {Filter & Choices} State */

/** @param {Description} about @param {string} tab @returns {State} */
export function openingState({ opening }, tab) {
  const selected = { function: "", file: "", call: "", wait: "" };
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
    if (name === "pids" || name === "tids") return [name, items.map(Number).filter(Number.isInteger)];
    return [name, Array.isArray(usual) ? items : typeof usual === "boolean" ? text === "true" : text];
  });
  return Object.fromEntries(entries);
}
