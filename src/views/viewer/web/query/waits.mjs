// Blocked time by what was waited for, where, and who ended the wait.

import { criticalPath } from "./critical_path.mjs";
import { callSite } from "./highlights.mjs";
import { STATE, WAKER } from "./recording.mjs";
import { overlap } from "./tally.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */

/**
 * @typedef {object} WaitKind
 * @property {string} key The same whatever the filter.
 * @property {string} program
 * @property {number} state
 * @property {string} call
 * @property {string} object
 * @property {string[]} site
 * @property {string} waker Empty if unknown.
 * @property {string[]} wakerSite
 */
/** @typedef {WaitKind & {id: number, blocked: number, onPath: number, count: number}} WaitGroup */

/** `git clone`. @param {Recording} recording @param {number} thread */
export function programOf(recording, thread) {
  const { program, subcommand } = recording.processOf(thread);
  return `${program} ${subcommand}`.trim();
}

/** @param {Recording} recording @param {number} site */
export function wakerName(recording, site) {
  const { wakerKind, waker, thread } = recording.tables.waitsSites;
  if (wakerKind[site] !== WAKER.thread) return ["", "an interrupt", "a timer", "a task outside"][wakerKind[site]];
  const isOwn = recording.processOf(waker[site]) === recording.processOf(thread[site]);
  if (!isOwn) return programOf(recording, waker[site]);
  const { name } = recording.about.threads[waker[site]];
  return name === recording.processOf(thread[site]).name ? "another thread" : `its thread ${name}`;
}

/** @param {Recording} recording */
function kindsOf(recording) {
  return recording.once("wait kinds", () => {
    const {
      about: { listed },
      tables: { waitsSites: sites },
    } = recording;
    /** @type {WaitKind[]} */
    const kinds = [];
    /** @type {Map<string, number>} */
    const ids = new Map();
    const kindOf = sites.stack.map((stack, at) => {
      const object = listed.objects[sites.object[at]];
      const kind = {
        program: programOf(recording, sites.thread[at]),
        state: STATE.blocked + sites.reason[at],
        call: listed.syscalls[sites.call[at]],
        // Such a number tells people nothing, and would keep like waits apart.
        object: /^(pipe:\[|shared:\[|0x)/.test(object) ? "" : object,
        site: callSite(recording, stack),
        waker: wakerName(recording, at),
        wakerSite: callSite(recording, sites.wakerStack[at]),
      };
      const text = JSON.stringify(kind);
      const id = ids.get(text) ?? kinds.push({ ...kind, key: String(kinds.length) }) - 1;
      ids.set(text, id);
      return id;
    });
    return { kinds, kindOf };
  });
}

/** The longest first. With `alongPath`, only those on the critical path, of any thread. @param {Query} query */
export function waitGroups(query, alongPath = false) {
  const { stack, thread } = query.recording.tables.waitsSites;
  const { kinds, kindOf } = kindsOf(query.recording);
  const { blocked, switches } = query.waits();
  const onPath = query.hasWakers() ? criticalPath(query).blocked : null;
  /** @type {Map<number, WaitGroup>} */
  const groups = new Map();
  kindOf.forEach((id, site) => {
    const isKept = alongPath
      ? query.selection.selectStack(stack[site])
      : query.selection.select(thread[site], stack[site]);
    if (!isKept || !(alongPath ? onPath?.[site] : blocked[site])) return;
    const group = groups.get(id) ?? { ...kinds[id], id, blocked: 0, onPath: 0, count: 0 };
    groups.set(id, group);
    group.blocked += blocked[site];
    group.onPath += onPath?.[site] ?? 0;
    group.count += switches[site];
  });
  return [...groups.values()].sort((a, b) => (alongPath ? b.onPath - a.onPath : b.blocked - a.blocked));
}

/** The group's wait with the most time in the query's span. @param {Query} query @param {WaitGroup} group */
export function longestWait({ recording, selection, span }, group) {
  const { waits, waitsSites: sites } = recording.tables;
  const { kindOf } = kindsOf(recording);
  let [best, longest] = [-1, -1];
  for (let row = 0; row < waits.count; row++) {
    const site = waits.site[row];
    if (kindOf[site] !== group.id || !selection.select(sites.thread[site], sites.stack[site])) continue;
    // A total that a full buffer left is no single wait.
    const time = waits.switches[row] > 1 ? 0 : overlap(span[0], span[1], waits.start[row], waits.blocked[row]);
    if (time > longest) [best, longest] = [row, time];
  }
  return longest > 0 ? best : null;
}

/** @param {Recording} recording @param {number} site */
export function waitKey(recording, site) {
  return String(kindsOf(recording).kindOf[site]);
}
