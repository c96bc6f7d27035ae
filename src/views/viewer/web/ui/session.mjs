// Joins the state to the recordings: every change goes through here, into the URL and out to the views.

import { Diff } from "../query/diff.mjs";
import { matcher } from "../query/filter.mjs";
import { Query } from "../query/query.mjs";
import { reclaimScratch } from "../query/scratch.mjs";
import { fromHash, openingState, toHash } from "./state.mjs";
/** @import { Side } from "../query/diff.mjs" */
/** @import { Recording } from "../query/recording.mjs" */
/** @import { Filter, Span } from "../query/types.mjs" */
/** @import { State } from "./state.mjs" */

/** @typedef {{element: HTMLElement, render: () => void, focus?: () => void}} View */

export class Session {
  /** @type {Query[]} */
  #queries = [];
  #filterText = "";

  /** @param {Recording[]} recordings Two for a diff. @param {() => void} render */
  constructor(recordings, render) {
    this.recordings = recordings;
    this.render = render;
    this.isDiff = recordings.length > 1;
    /** Those that every recording holds, in one unit. */
    this.measures = recordings[0].measures.filter(({ name, unit }) =>
      recordings.every((recording) => recording.measure(name)?.unit === unit),
    );
    this.opening = openingState(recordings[0].about, this.isDiff ? "diff" : "overview");
    this.state = this.#checked(fromHash(location.hash, this.opening));
    addEventListener("popstate", () => {
      this.state = this.#checked(fromHash(location.hash, this.opening));
      render();
    });
  }

  /** A URL can say anything. @param {State} state @returns {State} */
  #checked(state) {
    const [focus, ignore] = [state.focus, state.ignore].map((text) =>
      this.matcher(text) && this.hasStacks ? text : "",
    );
    const time = this.recordings.every(({ hasTimes }) => hasTimes) ? state.time : null;
    const metric = this.measures.some(({ name }) => name === state.metric) ? state.metric : this.opening.metric;
    return { ...state, focus, ignore, time, metric, noKernel: state.noKernel && this.hasStacks };
  }

  /** A `small` change, such as a step in a list, is no step for the back button. @param {Partial<State>} change */
  update(change, small = false) {
    const sort = change.tab && change.tab !== this.state.tab ? "" : this.state.sort;
    this.state = this.#checked({ ...this.state, sort, ...change });
    const hash = toHash(this.state, this.opening);
    try {
      if (hash !== (location.hash || "#")) history[small ? "replaceState" : "pushState"](null, "", hash);
    } catch {
      // Some browsers limit how often the URL may change, and mail programs may forbid it.
    }
    this.render();
  }

  get hasStacks() {
    return this.recordings.every(({ about }) => about.shape === "stacks");
  }

  /** Each recording through the present filter. @returns {Side[]} */
  get sides() {
    const { pids, tids, comms, time, focus, ignore, noKernel, keepWrappers, metric } = this.state;
    /** @type {Filter} */
    const filter = { pids, tids, comms, time, focus, ignore, noKernel, keepWrappers };
    if (JSON.stringify(filter) !== this.#filterText) {
      this.#filterText = JSON.stringify(filter);
      reclaimScratch();
      this.#queries = this.recordings.map((recording) => new Query(recording, filter));
    }
    return this.#queries.map((query) => ({
      query,
      measure: query.recording.measure(metric) ?? query.recording.measures[0],
    }));
  }

  /** The one that views of a single recording show. */
  get shown() {
    const side = this.sides[this.isDiff && !this.state.showsBefore ? 1 : 0];
    return { ...side, recording: side.query.recording };
  }

  get diff() {
    return this.sides[0].query.once(`diff ${this.state.metric}`, () => new Diff(this.sides));
  }

  /** The times on screen. @returns {Span} */
  get span() {
    const [from, until] = this.shown.recording.bounds;
    const [start, end] = this.state.time ?? [from, until];
    return start < until && end > from ? [Math.max(start, from), Math.min(end, until)] : [from, until];
  }

  /** Chooses a range of time, moved and cut to fit the recording. @param {number} start @param {number} end */
  setRange(start, end, small = false) {
    const [from, until] = this.shown.recording.bounds;
    const length = Math.max(100, Math.round(end - start));
    const first = Math.max(from, Math.min(Math.round(start), until - length));
    this.update({ time: length >= until - from ? null : [first, first + length] }, small);
  }

  /** Null for an empty pattern or a bad one. @param {string} pattern */
  matcher(pattern) {
    try {
      const matchers = this.recordings.map((recording) => matcher(recording, pattern));
      return pattern ? (/** @type {string} */ name) => matchers.some((matches) => matches(name)) : null;
    } catch {
      return null;
    }
  }

  /** Keeps only these. Ids differ between the recordings of a diff, so there it goes by name. */
  pickTasks(/** @type {string} */ name, /** @type {Partial<Filter>} */ ids, /** @type {Partial<State>} */ more = {}) {
    this.update({ pids: [], tids: [], comms: [], ...(this.isDiff ? { comms: [name] } : ids), ...more });
  }
}
