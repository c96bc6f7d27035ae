// Reads the recordings in the page, and puts the views together.

import { decode } from "./query/decode.mjs";
import { Recording, CRITICAL_PATH } from "./query/recording.mjs";
import { div, fill, make, rove, span } from "./ui/dom.mjs";
import { createHelp, listenToKeys } from "./ui/keys.mjs";
import { emptyState, notes } from "./ui/parts.mjs";
import { Session } from "./ui/session.mjs";
import { counted, quantity } from "./ui/text.mjs";
import { applyTheme, prefersDark } from "./ui/theme.mjs";
import { createToolbar } from "./ui/toolbar.mjs";
import { hideTooltip, tooltip } from "./ui/tooltip.mjs";
import { createCallTree } from "./views/call_tree.mjs";
import { createDiff } from "./views/diff.mjs";
import { createEvents } from "./views/events.mjs";
import { createFiles } from "./views/files.mjs";
import { createFlame } from "./views/flame.mjs";
import { createFunctions } from "./views/functions.mjs";
import { createLocks } from "./views/locks.mjs";
import { needs, noAmount, noEvents, noStacks, remarksOn } from "./views/obstacles.mjs";
import { createOverview } from "./views/overview/overview.mjs";
import { createSource } from "./views/source.mjs";
import { createSpans } from "./views/spans.mjs";
import { createSyscalls } from "./views/syscalls.mjs";
import { createTimeline } from "./views/timeline/timeline.mjs";
import { createWaits } from "./views/waits.mjs";
/** @import { View } from "./ui/session.mjs" */
/** @import { Obstacle } from "./views/obstacles.mjs" */

/**
 * @typedef {object} Tab
 * @property {string} id
 * @property {string} title
 * @property {(session: Session) => View} create
 * @property {Obstacle[]} [obstacles]
 * @property {(session: Session) => boolean} [isOffered] Without it, the tab is always there.
 */

const noSyscalls = needs("syscalls", "System calls", "Record with --syscalls.");
const noWaits = needs("wait", "Waits", "`wallprof record` takes them by default.");
/** @param {"locks" | "files"} list @returns {(session: Session) => boolean} */
const lists = (list) => (session) => session.recordings.some(({ about }) => about.listed[list].length > 1);

/** @type {Tab[]} */
const TABS = [
  { id: "overview", title: "Overview", create: createOverview },
  { id: "flame", title: "Flame graph", create: createFlame, obstacles: [noStacks, noAmount] },
  { id: "tree", title: "Call tree", create: createCallTree, obstacles: [noStacks, noAmount] },
  { id: "functions", title: "Functions", create: createFunctions, obstacles: [noAmount] },
  { id: "source", title: "Source", create: createSource, obstacles: [noAmount] },
  { id: "syscalls", title: "System calls", create: createSyscalls, obstacles: [noSyscalls] },
  { id: "waits", title: "Waits", create: createWaits, obstacles: [noWaits] },
  { id: "diff", title: "Diff", create: createDiff, obstacles: [noAmount], isOffered: ({ isDiff }) => isDiff },
  {
    id: "events",
    title: "Events",
    create: createEvents,
    isOffered: ({ recordings }) => recordings.every(({ about }) => about.events),
  },
  { id: "spans", title: "Spans", create: createSpans, isOffered: ({ hasSpans }) => hasSpans },
  { id: "locks", title: "Locks", create: createLocks, isOffered: lists("locks") },
  { id: "files", title: "Files", create: createFiles, isOffered: lists("files") },
];

/** The chosen metric's total, and a way to the warnings from any tab. @param {Session} session */
function tabBarEnd(session) {
  const { query, measure, recording } = session.shown;
  const { length } = recording.about.decisions.warnings;
  const isKnown = query.allows(measure) && (measure.name !== CRITICAL_PATH || !query.lacksWakers());
  const onclick = () => session.update({ tab: "overview" });
  return [
    length > 0 && make("button", { className: "link warning", tabIndex: -1, onclick }, counted(length, "note")),
    make(
      "span",
      { id: "total" },
      span("dim", `${measure.name} `),
      isKnown ? quantity(query.weights(measure).total.weight, measure.unit) : "-",
    ),
  ];
}

/** @param {Recording[]} recordings */
function start(recordings) {
  const session = new Session(recordings, render);
  const tabs = TABS.filter(({ isOffered }) => isOffered?.(session) ?? true);
  const help = createHelp();
  const [toolbar, timeline] = [createToolbar(session, () => help.showModal(), focusView), createTimeline(session)];
  const [tabList, tabsEnd, remarks] = [make("nav", { role: "tablist" }), span("tabs-end"), div("notes")];
  const panel = make("main", { role: "tabpanel", tabIndex: -1 });
  fill(
    tabList,
    ...tabs.map(({ id, title }) => make("button", { role: "tab", onclick: () => session.update({ tab: id }) }, title)),
  );
  /** @type {Map<string, View>} Each is made when it is first shown. */
  const views = new Map();

  function focusView() {
    const view = views.get(session.state.tab);
    if (view?.focus && view.element.isConnected) view.focus();
    else panel.focus();
  }

  /** @param {Tab} tab */
  function show({ id, create, obstacles = [] }) {
    const obstacle = [noEvents, ...obstacles].find((find) => find(session));
    if (obstacle) return fill(panel, obstacle(session));
    const view = views.get(id) ?? create(session);
    views.set(id, view);
    if (view.element.parentNode !== panel) fill(panel, view.element);
    view.render();
  }

  function render() {
    const [tab, hadFocus] = [
      tabs.find(({ id }) => id === session.state.tab) ?? tabs[0],
      document.activeElement !== document.body,
    ];
    applyTheme(session.state.theme);
    hideTooltip();
    toolbar.render();
    timeline.render();
    tabs.forEach((each, index) => (tabList.children[index].ariaSelected = String(each === tab)));
    rove(tabList, "[aria-selected=true]");
    fill(tabsEnd, ...tabBarEnd(session));
    fill(
      remarks,
      ...notes([tab.id !== session.state.tab && `this page has no tab ${session.state.tab}`, ...remarksOn(session)]),
    );
    show(tab);
    // The control that was used may be gone now, and the next key would then do nothing.
    if (hadFocus && document.activeElement === document.body) focusView();
  }

  fill(document.body, toolbar.element, timeline.element, div("tabs", tabList, tabsEnd), remarks, panel, tooltip, help);
  listenToKeys(session, { tabs: tabs.map(({ id }) => id), search: toolbar.search, help, focusView });
  prefersDark.addEventListener("change", render);
  render();
}

async function load() {
  applyTheme("");
  const packed = Array.from(document.querySelectorAll(".recording"), ({ children }) =>
    Array.from(children, (piece) => piece.textContent ?? ""),
  );
  const decoded = await Promise.all(packed.map(decode));
  start(decoded.map(([about, tables]) => new Recording(about, tables)));
}

load().catch((error) => {
  fill(
    document.body,
    div("view", emptyState("This page cannot be shown", `It is damaged, or the browser is too old. ${error}`)),
  );
  throw error;
});
