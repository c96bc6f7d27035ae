// The table of waits, beside the stacks of the waiter and of its waker.

import { WAKER } from "../query/recording.mjs";
import { longestWait, waitGroups } from "../query/waits.mjs";
import { button, div, fill, link, make, refill, span } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { chain, figureWidth, meter, nameOf, shortPlace, swatch } from "../ui/parts.mjs";
import { count, duration, moment } from "../ui/text.mjs";
import { stateColour } from "../ui/theme.mjs";
/** @import { Span } from "../query/types.mjs" */
/** @import { WaitGroup } from "../query/waits.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

const MOST_FRAMES = 40;

/** @param {Session} session @param {number} thread @param {number} stack */
function stackOf(session, thread, stack) {
  const { recording, query } = session.shown;
  const {
    about,
    tables: { places, nodes },
  } = recording;
  const frames = recording.nodesOf(query.selection.shown(stack), MOST_FRAMES + 1).map((node, depth) => {
    if (depth === MOST_FRAMES) return div("dim", "…");
    const place = shortPlace(about.files[places.file[nodes.place[node]]], places.line[nodes.place[node]]);
    return div(
      recording.kinds[recording.functionOf[node]],
      chain(session, [recording.nameAt(node)], "wall"),
      span("dim", `  ${place}`),
    );
  });
  return div(
    "stack",
    div("dim", `${recording.processOf(thread).command}, thread ${about.threads[thread].tid}`),
    ...frames,
  );
}

/**
 * The longest wait of a group, and how to show what its waker did meanwhile.
 * @param {Session} session @param {WaitGroup} group
 */
function exampleOf(session, group) {
  const { recording, query } = session.shown;
  const { waits, waitsSites: sites } = recording.tables;
  const row = longestWait(query, group);
  if (row === null) return null;
  const site = waits.site[row];
  /** @type {Span} */
  const time = [waits.start[row], waits.start[row] + waits.blocked[row]];
  const { tid, name } = recording.about.threads[sites.waker[site]];
  const goToWaker = () =>
    session.pickTasks(name, { tids: [tid] }, { time, tab: "flame", metric: "wall", zoom: [], focus: "", ignore: "" });
  return { site, time, goToWaker: sites.wakerKind[site] === WAKER.thread ? goToWaker : null };
}

/** @param {Session} session @param {WaitGroup[]} all @returns {Column<WaitGroup>[]} */
function columnsOf(session, all) {
  const { recording, query } = session.shown;
  const whole = all.reduce((sum, { blocked }) => sum + blocked, 0);
  const most = all.reduce((largest, group) => Math.max(largest, group.count), 0);
  /** @param {WaitGroup} group */
  const reason = ({ state, call }) =>
    span("", swatch(stateColour(recording, state)), recording.stateName(state), span("dim", call && ` in ${call}`));
  /** @param {WaitGroup} group */
  const waker = (group) =>
    /^(an interrupt|a timer|a task outside|)$/.test(group.waker)
      ? span("dim", group.waker || "-")
      : link("accent", () => exampleOf(session, group)?.goToWaker?.(), group.waker);
  /** @type {Column<WaitGroup>} */
  const onPath = {
    title: "Critical",
    width: 84,
    order: (group) => group.onPath,
    cell: (group) => span(group.onPath ? "" : "dim", duration(group.onPath)),
  };
  /** @type {Column<WaitGroup>} */
  const process = {
    title: "Process",
    width: "minmax(80px, 2fr)",
    order: ({ program }) => program,
    cell: ({ program }) => program,
  };
  return [
    {
      title: "Blocked",
      width: 104,
      order: ({ blocked }) => blocked,
      cell: ({ blocked, state }) => meter(blocked / whole, duration(blocked), stateColour(recording, state)),
    },
    ...(query.hasWakers() ? [onPath] : []),
    {
      title: "Waits",
      width: figureWidth(most, "count"),
      order: (group) => group.count,
      cell: (group) => count(group.count),
    },
    ...(recording.about.processes.length > 1 ? [process] : []),
    { title: "Reason", width: "minmax(110px, 3fr)", order: ({ state }) => recording.stateName(state), cell: reason },
    {
      title: "At",
      width: "minmax(110px, 4fr)",
      order: ({ site }) => site.join(),
      cell: ({ site }) => nameOf({ name: site.join(" ‹ ") }),
    },
    { title: "Woken by", width: "minmax(100px, 3fr)", order: (group) => group.waker, cell: waker },
  ];
}

/** @param {Session} session @returns {View} */
export function createWaits(session) {
  /** @type {Grid<WaitGroup>} */
  const grid = new Grid({
    name: "Waits",
    session,
    onSelect: ({ key }) => session.update({ wait: key }, true),
    onOpen: (group) => exampleOf(session, group)?.goToWaker?.(),
  });
  const [bar, details] = [div("bar"), div("details")];
  const side = div("side narrow", bar, details);

  const render = () => {
    const {
      state,
      shown: { query, recording },
    } = session;
    const all = query.once("wait groups", () => waitGroups(query));
    const matches = session.matcher(state.search);
    const rows = all.filter(
      ({ site, wakerSite, program, call, object }) =>
        !matches || [...site, ...wakerSite, program, call, object].some(matches),
    );
    const chosen = rows.find(({ key }) => key === state.wait) ?? rows.at(0);
    const example = chosen && exampleOf(session, chosen);
    side.hidden = !example;
    grid.show(columnsOf(session, all), rows, (row) => row === chosen, "No thread that passes the filters was blocked.");
    grid.revealChoice(state.wait);
    if (!example) return;
    const { site, time, goToWaker } = example;
    const sites = recording.tables.waitsSites;
    const length = time[1] - time[0];
    refill(
      bar,
      goToWaker && button("primary", goToWaker, "Go to the waker"),
      button("", () => session.setRange(time[0] - length / 4, time[1] + length / 4), "Zoom to the wait"),
    );
    fill(
      details,
      make("h2", "", `Longest: ${duration(length)}`, span("dim", ` at ${moment(time[0], length / 10)}`)),
      chosen.object && div("stack", span("dim", "On "), chosen.object),
      make("h2", "", "Woken by"),
      goToWaker
        ? stackOf(session, sites.waker[site], sites.wakerStack[site])
        : div(
            "dim",
            chosen.waker ||
              (query.hasWakers() ? "Not known." : "Not recorded. Wakers need eBPF: see `wallprof doctor`."),
          ),
      make("h2", "", "Waited in"),
      stackOf(session, sites.thread[site], sites.stack[site]),
    );
  };
  return { element: div("split", div("view", grid.element), side), render, focus: () => grid.element.focus() };
}
