// Joins the state to the recordings: every change goes through here, into the URL and out to the views.

import { Diff } from "../query/diff.mjs";
import { MOST_FOCUSED, frameMatcher, framesOf, picksStacks } from "../query/filter.mjs";
import { hasKey, labelsOf } from "../query/labels.mjs";
import { eventAt } from "../query/moments.mjs";
import { readSearch } from "../query/patterns.mjs";
import { Query } from "../query/query.mjs";
import { reclaimScratch } from "../query/scratch.mjs";
import { filterOf, fromHash, openingState, stale, toHash } from "./state.mjs";
/** @import { Side } from "../query/diff.mjs" */
/** @import { Recording } from "../query/recording.mjs" */
/** @import { Filter, Span } from "../query/types.mjs" */
/** @import { State } from "./state.mjs" */

/** @typedef {{element: HTMLElement, render: () => void, focus?: () => void}} View */

/** Turns of the wheel that follow within this many milliseconds are one step for the back button. */
const GESTURE_PAUSE = 600;

/** Every name that some view shows. @param {Recording} recording */
function namesIn(recording) {
  const { processes, threads, modules, files, reasons, listed } = recording.about;
  return [
    ...[framesOf(recording), threads, modules, listed.locks.slice(1)].flatMap((all) => all.map(({ name }) => name)),
    ...processes.flatMap(({ label, shortLabel }) => [label, shortLabel]),
    ...[...reasons, ...listed.parks].map((reason) => `[wait ${reason}]`),
    ...[files, listed.files, listed.spans, listed.syscalls, "[run queue]", "[not recorded]"].flat(),
  ];
}

export class Session {
  /** @type {Query[]} */
  #queries = [];
  #filterText = "";
  #search = { typed: "", ...readSearch("", []) };
  #lastGesture = -Infinity;
  /** @type {string[]} What the last change asked for, and the recordings cannot give. */
  refusals = [];

  /** @param {Recording[]} recordings Two for a diff. @param {() => void} render */
  constructor(recordings, render) {
    this.recordings = recordings;
    this.render = render;
    this.isDiff = recordings.length > 1;
    /** Those that every recording holds, in one unit. */
    this.measures = recordings[0].measures.filter(({ name, unit }) =>
      recordings.every((recording) => recording.measure(name)?.unit === unit),
    );
    this.hasStacks = recordings.every(({ about }) => about.shape === "stacks");
    this.hasSpans = recordings.every((recording) => recording.builtIn("span-time"));
    this.knowsIdle = recordings.every(({ about }) => about.decisions.knowsIdle);
    this.opening = openingState(recordings[0].about, this.isDiff ? "diff" : "overview");
    this.state = this.#checked(fromHash(location.hash, this.opening));
    addEventListener("popstate", () => {
      // How the page looks is no step to go back over.
      const { theme, hidesThreads } = this.state;
      this.state = { ...fromHash(location.hash, this.opening), theme, hidesThreads };
      this.update({}, true);
    });
  }

  /** @param {string} pattern */
  #isPattern(pattern) {
    try {
      return this.recordings.every((recording) => frameMatcher(recording, pattern));
    } catch {
      return false;
    }
  }

  /** A URL can say anything. @param {State} state @returns {State} */
  #checked(state) {
    const { focus, ignore, time, metric, noKernel, noIdle, slowerThan } = state;
    const [hasTimes, end] = [this.recordings.every((each) => each.hasTimes), this.bounds[1]];
    const unreadable = [...focus, ...ignore].filter((pattern) => !this.#isPattern(pattern));
    /** @type {[boolean, string, Partial<State>][]} */
    const checks = [
      [!this.measures.some(({ name }) => name === metric), `has no metric ${metric}`, { metric: this.opening.metric }],
      [time !== null && !hasTimes, "has no times", { time: null }],
      [
        time !== null && hasTimes && (time[0] >= end || time[1] <= this.bounds[0]),
        "lies outside that range",
        { time: null },
      ],
      [
        (picksStacks(state) || noKernel) && !this.hasStacks,
        "has no stacks",
        { focus: [], ignore: [], noKernel: false },
      ],
      [unreadable.length > 0, `cannot read the pattern ${unreadable[0]}`, { focus: [], ignore: [] }],
      [
        focus.length > MOST_FOCUSED,
        `takes only ${MOST_FOCUSED} patterns to focus on`,
        { focus: focus.slice(0, MOST_FOCUSED) },
      ],
      [noIdle && !this.knowsIdle, "has no stacks of waits, to tell which are idle", { noIdle: false }],
      [slowerThan !== null && !this.hasSpans, "has no spans", { slowerThan: null }],
    ];
    const failed = checks.filter(([fails]) => fails);
    this.refusals = failed.map(([, why]) => `a choice was left out, since this page ${why}`);
    return Object.assign({ ...state }, ...failed.map(([, , instead]) => instead));
  }

  /** A `small` change, such as a step in a list, is no step for the back button. @param {Partial<State>} change */
  update(change, small = false) {
    this.state = this.#checked({ ...this.state, ...stale(this.state, change), ...change });
    this.#lastGesture = -Infinity;
    const hash = toHash(this.state, this.opening);
    try {
      if (hash !== (location.hash || "#")) history[small ? "replaceState" : "pushState"](null, "", hash);
    } catch {
      // Some browsers limit how often the URL may change, and mail programs may forbid it.
    }
    this.render();
  }

  /**
   * The change that adds a pattern to those that are on.
   * @param {"focus" | "ignore"} field @param {string} pattern @returns {Partial<State>}
   */
  withPattern(field, pattern) {
    return { [field]: [...new Set([...this.state[field], pattern])] };
  }

  /**
   * The change to the other recording of a diff, whose modules may have other names.
   * @param {boolean} showsBefore @returns {Partial<State>}
   */
  toSide(showsBefore) {
    const [key, { file, line }] = [this.state.function, this.state];
    const [here, there] = [this.shown.recording, this.recordings[showsBefore ? 0 : 1]].map((recording) =>
      labelsOf(recording).functions.find((label) => hasKey(label, key)),
    );
    return { showsBefore, function: there || !here ? key : here.name, file, line };
  }

  /** Each recording through the present filter. @returns {Side[]} */
  get sides() {
    const filter = filterOf(this.state);
    if (JSON.stringify(filter) !== this.#filterText) {
      this.#filterText = JSON.stringify(filter);
      reclaimScratch();
      this.#queries = this.recordings.map((recording) => new Query(recording, filter));
    }
    return this.#queries.map((query) => ({
      query,
      measure: query.recording.measure(this.state.metric) ?? query.recording.measures[0],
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

  get search() {
    const typed = this.state.search;
    if (typed !== this.#search.typed) {
      const names = this.recordings.flatMap((recording) => recording.once("names", () => namesIn(recording)));
      this.#search = { typed, ...readSearch(typed, names) };
    }
    return this.#search;
  }

  /** The single wait, system call or span that is chosen, if one is. */
  get event() {
    const [name, text] = this.state.event.split(":");
    const [table, row] = [
      /** @type {const} */ (["waits", "syscalls", "spans"]).find((each) => each === name),
      Number(text),
    ];
    const { recording } = this.shown;
    return table && recording.tables[table].start[row] !== undefined ? eventAt(recording, table, row) : null;
  }

  /** The times that the timeline can show. Two recordings share one axis. @returns {Span} */
  get bounds() {
    const all = this.recordings.map(({ bounds }) => bounds);
    return [Math.min(...all.map(([from]) => from)), Math.max(...all.map(([, until]) => until))];
  }

  /** The times on screen. @returns {Span} */
  get span() {
    const [from, until] = this.bounds;
    const [start, end] = this.state.time ?? [from, until];
    return [Math.max(start, from), Math.min(end, until)];
  }

  /**
   * A range of time, moved and cut to fit the recording.
   * @param {number} start @param {number} end @returns {Span | null}
   */
  fitted(start, end) {
    const [from, until] = this.bounds;
    const length = Math.max(100, Math.round(end - start));
    const first = Math.max(from, Math.min(Math.round(start), until - length));
    return length >= until - from ? null : [first, first + length];
  }

  /** For the wheel and for keys, which move the range many times in a row. @param {number} start @param {number} end */
  moveRange(start, end) {
    const time = this.fitted(start, end);
    if (String(time) === String(this.state.time)) return;
    this.update({ time }, performance.now() - this.#lastGesture < GESTURE_PAUSE);
    this.#lastGesture = performance.now();
  }

  /**
   * The change that keeps only these. Ids differ between the recordings of a diff, so there it goes by name.
   * @param {string | string[]} names @param {Partial<Filter>} ids @returns {Partial<State>}
   */
  onlyTasks(names, ids) {
    return { pids: [], tids: [], comms: [], ...(this.isDiff ? { comms: [...new Set([names].flat())] } : ids) };
  }

  /** The change that keeps only one program, such as `git clone`. @param {string} wanted @returns {Partial<State>} */
  onlyProgram(wanted) {
    const { query, recording } = this.shown;
    const threads = [...recording.about.threads.keys()];
    const ofProgram = threads.filter((thread) => recording.programOf(thread) === wanted);
    const kept = ofProgram.filter((thread) => query.selection.threads[thread]);
    if (ofProgram.length === 0 || kept.length === query.selection.threads.filter(Boolean).length) return {};
    const { program } = recording.processOf(ofProgram[0]);
    const named = query.with({ pids: [], tids: [], comms: [program] }).selection.threads;
    const pids = [...new Set(ofProgram.map((thread) => recording.processOf(thread).pid))];
    return this.onlyTasks(program, named.filter(Boolean).length === ofProgram.length ? { comms: [program] } : { pids });
  }
}
