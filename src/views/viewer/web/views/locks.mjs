// The table of locks, beside where threads waited for the chosen one and where its holders let go.

import { lockTable } from "../query/locks.mjs";
import { eventAt } from "../query/moments.mjs";
import { longestWait } from "../query/waits.mjs";
import { button, div, span } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { chain, chosenRow, countColumn, leftOut, meter, namesOf, textColumn, whyEmpty } from "../ui/parts.mjs";
import { duration } from "../ui/text.mjs";
import { item } from "./card.mjs";
import { createSplit, heading, toEvent } from "./details.mjs";
/** @import { LockRow, Party } from "../query/locks.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

const SITES = 8;
/** Why a wait has no holder, by the kind of its waker. */
const UNHELD = [
  "no release was seen",
  "an interrupt ended the wait",
  "the wait timed out",
  "a process that was not recorded",
];

/** @param {LockRow} lock */
export function lockKey({ name, owner, kind }) {
  return `${kind} ${name}${owner ? ` in ${owner}` : ""}`;
}

/** @param {LockRow[]} all @returns {Column<LockRow>[]} */
function columnsOf(all) {
  const whole = all.reduce((sum, { blocked, isIdle }) => sum + (isIdle ? 0 : blocked), 0);
  /** @type {Column<LockRow>} */
  const kind = textColumn("Kind", (lock) => `${lock.kind}${lock.isIdle ? ", idle" : ""}`, "130px", "dim");
  /** @type {Column<LockRow>} */
  const program = textColumn(
    "Process",
    ({ owner, waiters }) => owner ?? waiters[0].program,
    "minmax(90px, 1fr)",
    "dim",
  );
  return [
    {
      title: "Blocked",
      width: 104,
      order: ({ blocked }) => blocked,
      cell: ({ blocked, isIdle }) =>
        isIdle ? span("dim", duration(blocked)) : meter(blocked / whole, duration(blocked), "lock"),
    },
    countColumn("Waits", all, ({ waits }) => waits),
    textColumn("Lock", ({ name }) => name, "minmax(160px, 2fr)", "name"),
    textColumn("Held in", ({ holder }) => holder || "-", "minmax(160px, 2fr)", "name"),
    { ...kind, leaves: 1 },
    { ...program, leaves: 2 },
  ];
}

/** @param {Session} session @param {LockRow} lock */
function detailsOf(session, { blocked: whole, holders, waiters, unheld, isIdle }) {
  /** @param {Party[]} parties @param {string} metric @param {string} otherwise */
  const list = (parties, metric, otherwise) =>
    parties.slice(0, SITES).map(({ program, site, blocked }) => {
      const place = site.length ? chain(session, site, metric) : span("dim", otherwise);
      return item(blocked / whole, duration(blocked), "lock", span("", place, span("dim", `  ${program}`)));
    });
  return [
    isIdle && div("footnote", "Threads wait for work on it, so it delays nothing."),
    heading("Held in", "where it was let go"),
    ...list(holders, "wall", "until it exited"),
    ...unheld.map((time, kind) => time > 0 && item(time / whole, duration(time), "unknown", span("dim", UNHELD[kind]))),
    heading("Waited in"),
    ...list(waiters, "wait", "no stack"),
  ];
}

/** @param {Session} session @returns {View} */
export function createLocks(session) {
  /** @param {LockRow} lock */
  const openLongest = ({ id }) => {
    const { query, recording } = session.shown;
    const row = longestWait(query, (site) => recording.tables.waitsSites.lock[site] === id);
    const { lock, kind } = recording.tables.waitsSites;
    session.update(
      row === null
        ? { tab: "waits", wait: String(kind[lock.indexOf(id)]) }
        : toEvent(session, eventAt(recording, "waits", row)),
    );
  };
  /** @type {Grid<LockRow>} */
  const grid = new Grid({
    name: "Locks",
    session,
    onSelect: (lock) => session.update({ lock: lockKey(lock) }, true),
    onOpen: openLongest,
  });
  const split = createSplit(grid.element);

  const render = () => {
    const [{ state }, { matches }, { query, recording }] = [session, session.search, session.shown];
    const { rows: all, others } = lockTable(query);
    const rows = all.filter(
      ({ name, waiters, holders }) =>
        !matches || [name, ...[...waiters, ...holders].flatMap(({ site }) => namesOf(session, site))].some(matches),
    );
    const chosen = chosenRow(state.lock, all, rows, (lock) => lockKey(lock) === state.lock);
    split.note([
      ...recording.about.decisions.lockCaveats,
      others > 0 && `waits for conditions, joins and the like (${duration(others)}) are no locks, and are under Waits`,
    ]);
    if (!chosen) split.show([], [state.lock && leftOut(`The ${state.lock}`)]);
    else
      split.show(
        [span("status name", chosen.name), button("", () => openLongest(chosen), "Longest wait")],
        detailsOf(session, chosen),
      );
    grid.show(
      columnsOf(all),
      rows,
      (row) => row === chosen,
      whyEmpty(session, "No thread that passes the filters waited for a lock."),
    );
    grid.revealChoice(state.lock);
  };
  return { ...split, render };
}
