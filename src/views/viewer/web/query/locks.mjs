// Blocked time by lock, as query/shapes/table/locks.rs. Its holder is whoever ended a wait for it, where that let go.

import { WAKER } from "./recording.mjs";
import { keptWaits } from "./waits.mjs";
/** @import { Query } from "./query.mjs" */
/** @import { Lock, LockSite } from "./types.mjs" */

/** @typedef {LockSite & {blocked: number}} Party Where threads waited for a lock, or let go of it. */
/**
 * @typedef {object} LockSums
 * @property {number} id
 * @property {number} blocked
 * @property {number} waits Those that begin in the query's span.
 * @property {number} cut Those that add to the time, but began earlier.
 * @property {boolean} isIdle It is a semaphore or a futex on which threads wait for work.
 * @property {string} holder The function whose releases ended the most waiting. Empty if unknown.
 * @property {Party[]} waiters The largest first.
 * @property {Party[]} holders
 * @property {number[]} unheld The time in waits that no recorded thread ended, by the kind of their waker.
 */
/** @typedef {Lock & LockSums} LockRow */

/** @template Key @param {Map<Key, number>} sums @param {Key} key @param {number} amount */
function add(sums, key, amount) {
  sums.set(key, (sums.get(key) ?? 0) + amount);
}

/** @param {Query} query @param {number} id @param {number[]} sites Those of its waits. @returns {LockRow} */
function describe(query, id, sites) {
  const [{ listed, functions }, { waitsSites }] = [query.recording.about, query.tables];
  const { blocked, switches, cut } = query.waits();
  /** @param {(site: number) => number} amountOf */
  const sum = (amountOf) => sites.reduce((all, site) => all + amountOf(site), 0);
  const held = sites.filter((site) => waitsSites.wakerKind[site] === WAKER.thread);
  /** @param {number[]} some @param {Int32Array} column */
  const parties = (some, column) => {
    const sums = new Map();
    some.forEach((site) => blocked[site] > 0 && add(sums, column[site], blocked[site]));
    return Array.from(sums, ([at, time]) => ({ ...listed.lockSites[at], blocked: time })).sort(
      (a, b) => b.blocked - a.blocked,
    );
  };
  const [holders, byFunction] = [parties(held, waitsSites.holder), new Map()];
  holders.forEach(({ site, program, blocked: time }) => add(byFunction, functions[site[0]] ?? program, time));
  // Threads that take turns at a semaphore use it as a lock, even if they do nothing else.
  const waiting = new Set(sites.map((site) => waitsSites.thread[site]));
  const takesTurns = held.some((site) => waiting.has(waitsSites.waker[site]));
  const [lock, whole] = [listed.locks[id], sum((site) => blocked[site])];
  return {
    ...lock,
    id,
    blocked: whole,
    waits: sum((site) => switches[site]),
    cut: sum((site) => cut[site]),
    isIdle: lock.maySignal && !takesTurns && 2 * sum((site) => waitsSites.isIdle[site] * blocked[site]) > whole,
    holder: [...byFunction].sort((a, b) => b[1] - a[1]).at(0)?.[0] ?? "",
    waiters: parties(sites, waitsSites.waiter),
    holders,
    unheld: [WAKER.unknown, WAKER.interrupt, WAKER.timer, WAKER.outside].map((kind) =>
      sum((site) => (waitsSites.wakerKind[site] === kind ? blocked[site] : 0)),
    ),
  };
}

/**
 * The longest wait first, and idle ones last. `others` is the time in waits on futexes that are no locks.
 * @param {Query} query
 */
export function lockTable(query) {
  return query.once("locks", () => {
    const { lock, reason } = query.tables.waitsSites;
    /** @type {Map<number, number[]>} */
    const sitesOf = new Map();
    let others = 0;
    for (const site of keptWaits(query)) {
      if (lock[site] > 0) (sitesOf.get(lock[site]) ?? sitesOf.set(lock[site], []).get(lock[site]))?.push(site);
      else if (query.recording.about.reasons[reason[site]] === "lock") others += query.waits().blocked[site];
    }
    const rows = Array.from(sitesOf, ([id, sites]) => describe(query, id, sites)).filter(({ blocked }) => blocked > 0);
    return { rows: rows.sort((a, b) => Number(a.isIdle) - Number(b.isIdle) || b.blocked - a.blocked), others };
  });
}
