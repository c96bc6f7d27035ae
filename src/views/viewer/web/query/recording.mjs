// One recording, and what follows from it whatever the filter.

/** @import { Description, Measure, Span, Tables } from "./types.mjs" */
/** @typedef {"process" | "user" | "kernel" | "marker"} Kind */

/** The stacks of `profile::Marker`. Each one's module is one lower. */
export const MARKER = { truncated: 1, unsampled: 3, kernelUnsampled: 4, noStack: 5 };
/** What a thread was doing. A wait is `blocked` plus the index of its reason. */
export const STATE = { cpu: 0, runqueue: 1, unrecorded: 2, blocked: 3 };
export const WAKER = { unknown: 0, interrupt: 1, timer: 2, outside: 3, thread: 4 };
export const CRITICAL_PATH = "critical-path";

/** Computes each thing once. */
export class Memo {
  /** @type {Map<string, unknown>} */
  #results = new Map();

  /** @template T @param {string} key @param {() => T} compute @returns {T} */
  once(key, compute) {
    if (!this.#results.has(key)) this.#results.set(key, compute());
    return /** @type {T} */ (this.#results.get(key));
  }
}

export class Recording extends Memo {
  /** @param {Description} about @param {Tables} tables */
  constructor(about, tables) {
    super();
    this.about = about;
    this.tables = tables;
    this.callerOf = tables.nodes.caller;
    this.functionOf = tables.nodes.place.map((place) => tables.places.function[place]);
    /** @type {Kind[]} For each function. */
    this.kinds = Array.from(tables.functions.module, (module) => {
      const { kind } = about.modules[module];
      return kind === "marker" ? kind : kind === "user" || kind === "anonymous" ? "user" : "kernel";
    });
    /** @type {Span} */
    this.window = [about.window[0], about.window[1] ?? Infinity];
    const end = about.runs.reduce((longest, run) => Math.max(longest, run.duration), 0);
    /** @type {Span} The times that the page holds. */
    this.bounds = [this.window[0], Math.min(end, this.window[1])];
    this.hasTimes = this.bounds[1] > this.bounds[0] && about.runs.every((run) => !run.sampleCounts);
    /** @type {Measure[]} */
    this.measures = [...about.measures];
    if (this.measures.some(({ name, isEvent }) => name === "switches" && !isEvent)) {
      this.measures.push({ name: "preemptions", unit: "count", isEvent: false });
      this.measures.push({ name: CRITICAL_PATH, unit: "nanoseconds", isEvent: false });
    }
  }

  /** @param {string} name */
  measure(name) {
    return this.measures.find((measure) => measure.name === name);
  }

  /** One that wallprof measured itself: an imported file may use the name for something else. @param {string} name */
  builtIn(name) {
    return this.measures.find((measure) => measure.name === name && !measure.isEvent);
  }

  /** @param {number} thread */
  processOf(thread) {
    return this.about.processes[this.about.threads[thread].process];
  }

  /** @param {number} thread */
  runOf(thread) {
    return this.about.runs[this.processOf(thread).run];
  }

  /** @param {number} thread @returns {Span} */
  lifeOf(thread) {
    const { start, end } = this.about.threads[thread];
    return [start, Math.max(start, end ?? this.processOf(thread).end ?? this.runOf(thread).duration)];
  }

  /** @param {number} stack */
  nameAt(stack) {
    return this.about.functions[this.functionOf[stack]];
  }

  /** @param {number} id A function. */
  moduleOf(id) {
    return this.about.modules[this.tables.functions.module[id]];
  }

  /** @param {number} id A function. */
  isInLibc(id) {
    return /^(libc[.-]|libpthread|ld-musl)/.test(this.moduleOf(id).name);
  }

  /** `git clone`. @param {number} thread */
  programOf(thread) {
    const { program, subcommand } = this.processOf(thread);
    return `${program} ${subcommand}`.trim();
  }

  /** The few functions by which `report` names the stack of a system call, a span or memory. @param {number} stack */
  callSite(stack) {
    const { count, stack: stacks, first, second, third } = this.tables.callSites;
    const parts = this.userParts();
    const rows = this.once(
      "call sites",
      () => new Map(Array.from({ length: count }, (_, at) => [parts[stacks[at]], at])),
    );
    const row = rows.get(parts[stack]);
    return row === undefined ? [] : [first[row], second[row], third[row]].filter(Boolean);
  }

  /** @param {number} state */
  stateName(state) {
    return ["cpu", "run queue", "not recorded"][state] ?? this.about.reasons[state - STATE.blocked];
  }

  /** For each stack, what is left of it without its kernel frames. */
  userParts() {
    return this.once("user parts", () => {
      const parts = new Int32Array(this.callerOf.length);
      for (let node = 1; node < parts.length; node++) {
        parts[node] = this.kinds[this.functionOf[node]] === "kernel" ? parts[this.callerOf[node]] : node;
      }
      return parts;
    });
  }

  /** A stack's nodes, innermost first. @param {number} stack */
  nodesOf(stack, limit = Infinity) {
    const nodes = [];
    for (; stack !== 0 && nodes.length < limit; stack = this.callerOf[stack]) nodes.push(stack);
    return nodes;
  }
}
