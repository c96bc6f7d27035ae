// The table of waits, beside the stacks of the waiter and of its waker.

import { eventAt } from "../query/moments.mjs";
import { WAKER } from "../query/recording.mjs";
import { longestWait, waitGroups, waitsOnPath } from "../query/waits.mjs";
import { button, div, link, span } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import {
  chosenRow,
  countColumn,
  emptyState,
  leftOut,
  meter,
  namesOf,
  swatch,
  textColumn,
  whyEmpty,
} from "../ui/parts.mjs";
import { duration } from "../ui/text.mjs";
import { stateColour } from "../ui/theme.mjs";
import { createSplit, describeEvent, heading, stackOf, toThreadDuring, zoomButton } from "./details.mjs";
/** @import { Event } from "../query/moments.mjs" */
/** @import { WaitGroup } from "../query/waits.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

/** @param {Session} session @param {WaitGroup} group */
function longestOf({ shown: { query, recording } }, { id }) {
  const row = longestWait(query, (site) => recording.tables.waitsSites.kind[site] === id);
  return row === null ? null : eventAt(recording, "waits", row);
}

/** Shows what the thread that ended a wait did meanwhile. @param {Session} session @param {Event | null} wait */
function goToWaker(session, wait) {
  const { wakerKind, waker } = session.shown.recording.tables.waitsSites;
  if (wait && wakerKind[wait.site] === WAKER.thread) session.update(toThreadDuring(session, waker[wait.site], wait));
}

/** @param {Session} session @param {WaitGroup[]} all @returns {Column<WaitGroup>[]} */
function columnsOf(session, all) {
  const { recording, query } = session.shown;
  const whole = all.reduce((sum, { blocked }) => sum + blocked, 0);
  /** @param {WaitGroup} group */
  const reason = ({ state, call, isIdle }) =>
    span(
      "",
      swatch(stateColour(recording, state)),
      isIdle && span("badge", "idle"),
      recording.stateName(state),
      span("dim", call && ` in ${call}`),
    );
  /** @param {WaitGroup} group */
  const waker = (group) =>
    group.isWokenByThread
      ? link("accent", () => goToWaker(session, longestOf(session, group)), group.waker)
      : span("dim", group.waker || "-");
  const hasPath = recording.about.decisions.showsPath || (query.tail && query.hasWakers());
  const onPath = new Map(hasPath ? waitsOnPath(query).map(({ id, blocked }) => [id, blocked]) : []);
  /** @type {Column<WaitGroup>} */
  const critical = {
    title: "Critical",
    width: 84,
    leaves: 1,
    order: ({ id }) => onPath.get(id) ?? 0,
    cell: ({ id }) => span(onPath.has(id) ? "" : "dim", duration(onPath.get(id) ?? 0)),
  };
  /** @type {Column<WaitGroup>} */
  const process = textColumn("Process", ({ program }) => program, "minmax(90px, 2fr)");
  return [
    {
      title: "Blocked",
      width: 96,
      order: ({ blocked }) => blocked,
      cell: ({ blocked, state }) => meter(blocked / whole, duration(blocked), stateColour(recording, state)),
    },
    ...(hasPath ? [critical] : []),
    countColumn("Waits", all, (group) => group.count),
    ...(recording.about.processes.length > 1 ? [process] : []),
    { title: "Reason", width: "minmax(150px, 3fr)", order: ({ state }) => recording.stateName(state), cell: reason },
    textColumn("At", ({ site }) => namesOf(session, site).join(" ‹ "), "minmax(150px, 4fr)", "name"),
    { title: "Woken by", width: "minmax(100px, 2fr)", order: (group) => group.waker, cell: waker },
  ];
}

/** The buttons and the details for one wait. @param {Session} session @param {Event} wait @param {string} title */
function oneWait(session, wait, title) {
  const { recording, query } = session.shown;
  const [{ site }, sites] = [wait, recording.tables.waitsSites];
  const { object, waker, isIdle } = recording.about.listed.waits[sites.kind[site]];
  const hasThread = sites.wakerKind[site] === WAKER.thread;
  const unknown = query.hasWakers() ? "Not known." : "Not recorded. Wakers need eBPF: see `wallprof doctor`.";
  return [
    [
      hasThread && button("primary", () => goToWaker(session, wait), "Go to the waker"),
      zoomButton(session, wait, "Zoom to the wait"),
    ],
    [
      heading(title, describeEvent(session, wait)),
      isIdle && div("dim", "It waited for work."),
      object && div("stack", span("dim", "On "), object),
      heading("Woken by"),
      hasThread ? stackOf(session, sites.waker[site], sites.wakerStack[site], "wall") : div("dim", waker || unknown),
      heading("Waited in"),
      stackOf(session, wait.thread, wait.stack, "wall"),
    ],
  ];
}

/** @param {Session} session @returns {View} */
export function createWaits(session) {
  /** @type {Grid<WaitGroup>} */
  const grid = new Grid({
    name: "Waits",
    session,
    onSelect: ({ id }) => session.update({ wait: String(id) }, true),
    onOpen: (group) => goToWaker(session, longestOf(session, group)),
  });
  const split = createSplit(grid.element, "narrow");

  /** @param {WaitGroup | undefined} chosen */
  const details = (chosen) => {
    const { event, state } = session;
    if (event?.table === "waits") return oneWait(session, event, "This wait");
    if (!chosen) return [[], [state.wait && leftOut("The chosen wait")]];
    const longest = longestOf(session, chosen);
    const sum = emptyState("Known only as a sum", "These waits found the recorder's buffer full.");
    return longest ? oneWait(session, longest, "Longest") : [[], [sum]];
  };

  const render = () => {
    const [{ state }, { matches }, all] = [session, session.search, waitGroups(session.shown.query)];
    const rows = all.filter(({ site, wakerSite, program, call, object, waker, reason }) => {
      const why = session.shown.recording.about.reasons[reason];
      const texts = [...namesOf(session, [...site, ...wakerSite]), program, call, object, waker, why, `[wait ${why}]`];
      return !matches || texts.some(matches);
    });
    const chosen = chosenRow(state.wait, all, rows, ({ id }) => String(id) === state.wait);
    const [actions, content] = details(chosen);
    split.show(actions, content);
    grid.show(
      columnsOf(session, all),
      rows,
      (row) => row === chosen,
      whyEmpty(session, "No thread that passes the filters was blocked."),
    );
    grid.revealChoice(state.wait);
  };
  return { ...split, render };
}
