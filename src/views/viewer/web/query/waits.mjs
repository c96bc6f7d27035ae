// Blocked time by what was waited for, where, and who ended the wait. Rust says which waits are alike.

import { criticalPath } from "./critical_path.mjs";
import { STATE } from "./recording.mjs";
import { overlap } from "./tally.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { WaitKind } from "./types.mjs" */

/**
 * @typedef {object} WaitSums
 * @property {number} id The same whatever the filter.
 * @property {number} state
 * @property {number} blocked
 * @property {number} count The waits that begin in the query's span.
 * @property {number} cut Those that add to the time, but began earlier.
 */
/** @typedef {WaitKind & WaitSums} WaitGroup */

/** The sites that the filter keeps, and that have something in its span. @param {Query} query */
export function keptWaits(query) {
  return query.once("kept waits", () => {
    const [{ stack, thread }, { blocked, runqueue, switches }] = [query.tables.waitsSites, query.waits()];
    return [...stack.keys()].filter(
      (site) =>
        blocked[site] + runqueue[site] + switches[site] > 0 && query.selection.select(thread[site], stack[site]),
    );
  });
}

/** The longest first. @param {Query} query @param {number[]} sites @param {Float64Array} blocked By site. */
function grouped(query, sites, blocked) {
  const [{ kind }, { switches, cut }] = [query.tables.waitsSites, query.waits()];
  /** @type {Map<number, WaitGroup>} */
  const groups = new Map();
  for (const site of sites.filter((at) => blocked[at] > 0)) {
    const [id, about] = [kind[site], query.recording.about.listed.waits[kind[site]]];
    const group = groups.get(id) ?? { ...about, id, state: STATE.blocked + about.reason, blocked: 0, count: 0, cut: 0 };
    groups.set(id, group);
    group.blocked += blocked[site];
    group.count += switches[site];
    group.cut += cut[site];
  }
  return [...groups.values()].sort((a, b) => b.blocked - a.blocked);
}

/** @param {Query} query */
export function waitGroups(query) {
  return query.once("wait groups", () => grouped(query, keptWaits(query), query.waits().blocked));
}

/** The waits on the critical path, of any thread, with their time on it. @param {Query} query */
export function waitsOnPath(query) {
  return query.once("waits on path", () => {
    const [{ stack }, { blocked }] = [query.tables.waitsSites, criticalPath(query)];
    const sites = [...stack.keys()].filter((site) => blocked[site] > 0 && query.selection.selectStack(stack[site]));
    return grouped(query, sites, blocked);
  });
}

/**
 * As `path_parts`, which does not go by the waker's stack. Each part has the id of its largest kind.
 * @param {Query} query
 */
export function waitingPartsOfPath(query) {
  /** @type {Map<number, WaitGroup>} */
  const parts = new Map();
  for (const group of waitsOnPath(query)) {
    const part = parts.get(group.pathPart);
    if (part) part.blocked += group.blocked;
    else parts.set(group.pathPart, { ...group, site: query.recording.about.pauses[group.reason] ? [] : group.site });
  }
  return [...parts.values()].sort((a, b) => b.blocked - a.blocked);
}

/**
 * The recording's row for the wait with the most time in the query's span, among those of some sites.
 * @param {Query} query @param {(site: number) => boolean} isWanted
 */
export function longestWait(query, isWanted) {
  const [{ waits, waitsSites }, [from, until]] = [query.tables, query.span];
  const isKept = new Uint8Array(waitsSites.count);
  for (const site of keptWaits(query)) isKept[site] = Number(query.waits().blocked[site] > 0 && isWanted(site));
  let [best, longest] = [-1, 0];
  for (let row = 0; row < waits.count; row++) {
    // A total that a full buffer left is no single wait.
    if (!isKept[waits.site[row]] || waits.switches[row] > 1 || waits.blocked[row] <= longest) continue;
    const time = overlap(from, until, waits.start[row], waits.blocked[row]);
    if (time > longest) [best, longest] = [row, time];
  }
  return longest > 0 ? query.originOf("waits", best) : null;
}
