// Reads the recordings in the page, and puts the views together.

import { decode } from "./query/decode.mjs";
import { Recording, CRITICAL_PATH } from "./query/recording.mjs";
import { div, fill, make, refill, span } from "./ui/dom.mjs";
import { createHelp, listenToKeys } from "./ui/keys.mjs";
import { emptyState } from "./ui/parts.mjs";
import { Session } from "./ui/session.mjs";
import { counted, quantity } from "./ui/text.mjs";
import { applyTheme, prefersDark } from "./ui/theme.mjs";
import { createToolbar } from "./ui/toolbar.mjs";
import { hideTooltip, tooltip } from "./ui/tooltip.mjs";
import { createCallTree } from "./views/call_tree.mjs";
import { createDiff } from "./views/diff.mjs";
import { createEvents } from "./views/events.mjs";
import { createFlame } from "./views/flame.mjs";
import { createFunctions } from "./views/functions.mjs";
import { createOverview, warningsOf } from "./views/overview.mjs";
import { createSource } from "./views/source.mjs";
import { createSyscalls } from "./views/syscalls.mjs";
import { createTimeline } from "./views/timeline.mjs";
import { createWaits } from "./views/waits.mjs";
/** @import { View } from "./ui/session.mjs" */

/** @typedef {(session: Session) => HTMLElement | false} Obstacle Says why a view cannot be shown. */

/** @type {Obstacle} */
const noAmount = ({ shown: { query, measure } }) =>
  measure.name === CRITICAL_PATH && query.lacksWakers()
    ? emptyState("The critical path needs wakers", "This file has none. Record with eBPF: see `wallprof doctor`.")
    : query.weights(measure).total.weight === 0 &&
      emptyState(`No ${measure.name} here`, "Choose another metric, or take a filter off.");
/** @type {Obstacle} */
const noStacks = ({ hasStacks }) =>
  !hasStacks && emptyState("This file holds no stacks", "The table of functions has what it knows of callers.");
/** @param {string} metric @param {string} what @param {string} advice @returns {Obstacle} */
const needs =
  (metric, what, advice) =>
  ({ shown }) =>
    !shown.recording.builtIn(metric) && emptyState(`${what} were not recorded`, advice);

/** @type {{id: string, title: string, create: (session: Session) => View, obstacles: Obstacle[]}[]} */
const TABS = [
  { id: "overview", title: "Overview", create: createOverview, obstacles: [] },
  { id: "flame", title: "Flame graph", create: createFlame, obstacles: [noStacks, noAmount] },
  { id: "tree", title: "Call tree", create: createCallTree, obstacles: [noStacks, noAmount] },
  { id: "functions", title: "Functions", create: createFunctions, obstacles: [noAmount] },
  { id: "source", title: "Source", create: createSource, obstacles: [noAmount] },
  {
    id: "syscalls",
    title: "System calls",
    create: createSyscalls,
    obstacles: [needs("syscalls", "System calls", "Record with --syscalls.")],
  },
  {
    id: "waits",
    title: "Waits",
    create: createWaits,
    obstacles: [needs("wait", "Waits", "`wallprof record` takes them by default.")],
  },
  { id: "diff", title: "Diff", create: createDiff, obstacles: [] },
  { id: "events", title: "Events", create: createEvents, obstacles: [] },
];

/** The chosen metric's total, and a way to the warnings from any tab. @param {Session} session */
function tabBarEnd(session) {
  const { query, measure, recording } = session.shown;
  const notes = warningsOf(recording).length;
  const isKnown = measure.name !== CRITICAL_PATH || !query.lacksWakers();
  return span(
    "tabs-end",
    notes > 0 &&
      make(
        "button",
        { className: "link warning", onclick: () => session.update({ tab: "overview" }) },
        counted(notes, "note"),
      ),
    make(
      "span",
      { id: "total" },
      span("dim", `${measure.name} `),
      isKnown ? quantity(query.weights(measure).total.weight, measure.unit) : "-",
    ),
  );
}

/** @param {Recording[]} recordings */
function start(recordings) {
  const session = new Session(recordings, render);
  const hasEvents = recordings.every(({ about }) => about.events);
  const tabs = TABS.filter(({ id }) => (id === "diff" ? session.isDiff : id !== "events" || hasEvents));
  const help = createHelp();
  const [toolbar, timeline] = [createToolbar(session, () => help.showModal()), createTimeline(session)];
  const [tabBar, panel] = [make("nav", { className: "tabs", role: "tablist" }), make("main", { role: "tabpanel" })];
  /** @type {Map<string, View>} Each is made when it is first shown. */
  const views = new Map();

  function render() {
    const tab = tabs.find(({ id }) => id === session.state.tab) ?? tabs[0];
    applyTheme(session.state.theme);
    hideTooltip();
    toolbar.render();
    timeline.render();
    refill(
      tabBar,
      ...tabs.map(({ id, title }) =>
        make(
          "button",
          { role: "tab", ariaSelected: String(id === tab.id), onclick: () => session.update({ tab: id }) },
          title,
        ),
      ),
      tabBarEnd(session),
    );
    const obstacle = tab.obstacles.map((find) => find(session)).find(Boolean);
    if (obstacle) return fill(panel, obstacle);
    const view = views.get(tab.id) ?? tab.create(session);
    views.set(tab.id, view);
    if (view.element.parentNode !== panel) fill(panel, view.element);
    view.render();
  }

  fill(document.body, toolbar.element, timeline.element, tabBar, panel, tooltip, help);
  const focusView = () => views.get(session.state.tab)?.focus?.();
  listenToKeys(session, { tabs: tabs.map(({ id }) => id), search: toolbar.search, help, focusView });
  prefersDark.addEventListener("change", render);
  render();
}

async function load() {
  applyTheme("");
  const packed = [...document.querySelectorAll("script[type='application/gzip']")];
  const decoded = await Promise.all(packed.map((element) => decode(element.textContent ?? "")));
  start(decoded.map(([about, tables]) => new Recording(about, tables)));
}

load().catch((error) => {
  fill(
    document.body,
    div("view", emptyState("This page cannot be shown", `It is damaged, or the browser is too old. ${error}`)),
  );
  throw error;
});
