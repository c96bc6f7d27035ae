// Which threads and stacks a query keeps, as query/select/filter.rs.

import { hasKey, labelsOf } from "./labels.mjs";
import { regexMatcher } from "./patterns.mjs";
import { MARKER } from "./recording.mjs";
/** @import { Label } from "./labels.mjs" */
/** @import { Recording } from "./recording.mjs" */
/** @import { Filter } from "./types.mjs" */

/** Each pattern of `focus` has a bit, and those of `ignore` share the last. */
export const MOST_FOCUSED = 7;
const IGNORED = 1 << MOST_FOCUSED;

/** @param {Filter} filter */
export function picksTasks({ pids, tids, comms }) {
  return pids.length + tids.length + comms.length > 0;
}

/** @param {Filter} filter */
export function picksStacks({ focus, ignore }) {
  return focus.length + ignore.length > 0;
}

/** Whether it may leave out more than idle waits. @param {Filter} filter */
export function isNarrowed(filter) {
  return picksTasks(filter) || picksStacks(filter) || filter.time !== null || filter.slowerThan !== null;
}

/**
 * For `focus` and `ignore`. The key of a function that shares its name stands for that function alone. Throws a
 * SyntaxError for a bad pattern.
 * @param {Recording} recording @param {string} pattern @returns {(label: Label) => boolean}
 */
export function frameMatcher(recording, pattern) {
  const known = recording.about.patterns.find(([text]) => text === pattern);
  if (known) {
    const names = new Set(known[1]);
    return ({ name }) => names.has(name);
  }
  /** @param {Label} label */
  const isIt = (label) => label.name !== pattern && hasKey(label, pattern);
  if (labelsOf(recording).functions.some(isIt)) return isIt;
  const matches = regexMatcher(pattern);
  return ({ name }) => matches(name);
}

/** All that a pattern can match. @param {Recording} recording @returns {Label[]} */
export function framesOf(recording) {
  const calls = recording.about.listed.syscalls.slice(1).map((name) => ({ name: `[syscall ${name}]` }));
  return [...labelsOf(recording).functions, ...calls];
}

export class Selection {
  /** @param {Recording} recording @param {Filter} filter */
  constructor(recording, filter) {
    const [pids, tids, comms] = [new Set(filter.pids), new Set(filter.tids), new Set(filter.comms)];
    this.threads = Uint8Array.from(recording.about.threads, (thread, id) => {
      const process = recording.processOf(id);
      const isNamed = [process.name, process.program, thread.name].some((name) => comms.has(name));
      const hasIds = (!pids.size || pids.has(process.pid)) && (!tids.size || tids.has(thread.tid));
      return Number(hasIds && (!comms.size || isNamed));
    });
    this.userParts = filter.noKernel ? recording.userParts() : null;
    this.wanted = (1 << filter.focus.length) - 1;
    /** @type {Uint8Array | null} Which patterns each stack matches. */
    this.stacks = null;
    this.calls = [0];
    if (!picksStacks(filter)) return;
    const [focus, ignore] = [filter.focus, filter.ignore].map((all) =>
      all.map((text) => frameMatcher(recording, text)),
    );
    const byFunction = Uint8Array.from(framesOf(recording), (label) =>
      focus.reduce(
        (bits, matches, bit) => bits | (Number(matches(label)) << bit),
        ignore.some((matches) => matches(label)) ? IGNORED : 0,
      ),
    );
    this.calls = [0, ...byFunction.subarray(recording.about.functions.length)];
    this.stacks = new Uint8Array(recording.callerOf.length);
    for (let node = 1; node < this.stacks.length; node++) {
      this.stacks[node] = this.stacks[recording.callerOf[node]] | byFunction[recording.functionOf[node]];
    }
  }

  /** The stack to show for an event, or 0 if it is dropped. @param {number} thread @param {number} stack */
  select(thread, stack, call = 0) {
    return this.threads[thread] ? this.selectStack(stack, call) : 0;
  }

  /** As `select`, whatever the thread. @param {number} stack */
  selectStack(stack, call = 0) {
    if (this.stacks) {
      const matched = this.stacks[stack || MARKER.noStack] | this.calls[call];
      if (matched !== this.wanted) return 0;
    }
    return this.shown(stack);
  }

  /** Without kernel frames, if they are switched off. Never empty. @param {number} stack */
  shown(stack) {
    return (this.userParts ? this.userParts[stack] : stack) || MARKER.noStack;
  }
}
