// The title, and the controls that bear on every view.

import { framesOf } from "../query/filter.mjs";
import { familyOf, hasWrappers } from "../query/query.mjs";
import { taskCounts } from "../query/processes.mjs";
import { button, div, fill, make, refill, span } from "./dom.mjs";
import { segmented } from "./parts.mjs";
import { count, counted, duration, moment, printable } from "./text.mjs";
import { isDark } from "./theme.mjs";
/** @import { Recording } from "../query/recording.mjs" */
/** @import { Session } from "./session.mjs" */
/** @import { State } from "./state.mjs" */

const FAMILIES = {
  samples: "Sampled",
  waits: "Wall time and waits",
  spans: "Spans",
  goroutines: "Goroutines",
  syscalls: "System calls",
  heap: "Heap",
  resident: "Resident memory",
  calls: "Calls",
};

/** The option that stands for tasks picked elsewhere. No encoded name has a space. */
const PICKED = "by id";

/** @param {Recording} recording */
function titleOf({ about: { runs, processes, name } }) {
  const roots = processes.filter(({ placeholder, parent }) => !placeholder && parent === null);
  return (runs.length === 1 && (runs[0].command || (roots.length === 1 && roots[0].command))) || name;
}

/** Its value is encoded, so that no attribute holds a name's controls. @param {string} name @param {string} text */
function option(name, text) {
  return make("option", { value: encodeURIComponent(name) }, text);
}

/** @param {Session} session */
function metricSelect(session) {
  const groups = Object.entries(FAMILIES).map(([family, label]) => {
    const measures = session.measures.filter((measure) => familyOf(measure) === family);
    return measures.length > 0 && make("optgroup", { label }, ...measures.map(({ name }) => option(name, name)));
  });
  const onchange = () => session.update({ metric: decodeURIComponent(select.value) });
  const select = make("select", { id: "metric", onchange }, ...groups);
  return select;
}

/** @param {Session} session */
function programSelect(session) {
  const processes = session.recordings.flatMap(({ about }) =>
    about.processes.filter(({ placeholder }) => !placeholder),
  );
  const threads = session.recordings.flatMap((recording) =>
    recording.about.threads.filter(({ name }, id) => name !== recording.processOf(id).name),
  );
  /** @param {string} label @param {string[]} names */
  const group = (label, names) => {
    /** @type {Map<string, number>} */
    const counts = new Map();
    names
      .filter(Boolean)
      .sort()
      .forEach((name) => counts.set(name, (counts.get(name) ?? 0) + 1));
    const options = [...counts].map(([name, times]) => option(name, times > 1 ? `${name} (${count(times)})` : name));
    return options.length > 0 && make("optgroup", { label }, ...options);
  };
  const onchange = () =>
    session.update({ pids: [], tids: [], comms: select.value ? [decodeURIComponent(select.value)] : [] });
  const select = make(
    "select",
    { id: "program", onchange },
    make("option", { value: "" }, "all"),
    make("option", { value: PICKED, hidden: true }),
    group(
      "Programs",
      processes.map(({ program }) => program),
    ),
    group(
      "Threads",
      threads.map(({ name }) => name),
    ),
  );
  return select;
}

/**
 * Shows the tasks that the filter picks, even if no option has them.
 * @param {Session} session @param {HTMLSelectElement} select
 */
function showTasks({ state: { pids, tids, comms }, shown: { query, recording } }, select) {
  const isByName = pids.length + tids.length === 0 && comms.length < 2;
  select.value = isByName ? encodeURIComponent(comms[0] ?? "") : PICKED;
  if (isByName && select.selectedIndex >= 0) return;
  const kept = [...recording.about.threads.keys()].filter((thread) => query.selection.threads[thread]);
  const programs = new Set(kept.map((thread) => recording.processOf(thread).program));
  const ids = new Set(
    kept.map((thread) => (tids.length ? recording.about.threads[thread].tid : recording.processOf(thread).pid)),
  );
  const which = ids.size === 1 ? [...ids].join() : `(${count(ids.size)})`;
  fill(select.options[1], kept.length ? `${[...programs].join(", ")} ${which}` : "none");
  select.value = PICKED;
}

/** @param {string} text @param {string} title @param {(isOn: boolean) => void} change */
function toggle(text, title, change) {
  const input = make("input", { type: "checkbox", role: "switch", onchange: () => change(input.checked) });
  return { input, element: make("label", { title }, input, text) };
}

/** The box, and what can be done with its matches. @param {Session} session @param {() => void} focusView */
function createSearch(session, focusView) {
  const input = make("input", {
    type: "search",
    placeholder: "Search (text or regex)",
    ariaLabel: "Search",
    spellcheck: false,
  });
  const found = () => {
    const { matches } = session.search;
    const frames =
      session.hasStacks && session.recordings.some((each) => framesOf(each).some(({ name }) => matches?.(name)));
    const processes = session.shown.recording.about.processes.filter(
      ({ label, shortLabel, placeholder }) => !placeholder && (matches?.(label) || matches?.(shortLabel)),
    );
    return { frames, processes };
  };
  /**
   * A search can match functions and processes alike, and Enter keeps whichever has more.
   * @param {"focus" | "ignore"} field
   */
  const filterBy = (field) => {
    const [{ frames, processes }, { query, measure }] = [found(), session.shown];
    const byPattern = session.withPattern(field, session.search.pattern);
    const byTask = session.onlyTasks(
      processes.map(({ program }) => program),
      { pids: [...new Set(processes.map(({ pid }) => pid))] },
    );
    /** @param {Partial<State>} change */
    const left = (change) => query.with(change).weights(measure).total.weight;
    const keepsTasks = field === "focus" && processes.length > 0 && (!frames || left(byTask) >= left(byPattern));
    if (!frames && !keepsTasks) {
      const what = field === "focus" ? "functions and processes can be kept" : "functions can be dropped";
      return session.search.matches ? fill(problem, `only ${what}, and none matches`) : focusView();
    }
    session.update({ ...(keepsTasks ? byTask : byPattern), search: "" });
    focusView();
  };
  input.addEventListener("input", () => session.update({ search: input.value }, true));
  input.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !session.search.problem) filterBy(event.shiftKey ? "ignore" : "focus");
    else if (event.key === "ArrowDown") focusView();
    else return;
    event.preventDefault();
  });
  // Enter does the same, so the Tab key goes past them.
  const [focus, ignore] = /** @type {const} */ (["focus", "ignore"]).map((field) =>
    make("button", { tabIndex: -1, onclick: () => filterBy(field) }, field === "focus" ? "Focus" : "Ignore"),
  );
  const [actions, problem] = [div("segmented", focus, ignore), make("span", { className: "bad", role: "alert" })];
  const render = () => {
    const { frames, processes } = session.search.matches ? found() : { frames: false, processes: [] };
    if (input.value !== session.state.search) input.value = session.state.search;
    input.ariaInvalid = String(session.search.problem !== "");
    [actions.hidden, ignore.disabled] = [!frames && processes.length === 0, !frames];
    fill(problem, session.search.problem);
  };
  return { input, element: div("search", input, actions, problem), render };
}

/** One for each filter that is on. A click takes it off. @param {Session} session */
function chips(session) {
  const { time, pids, tids, comms, slowerThan } = session.state;
  const step = time ? (time[1] - time[0]) / 100 : 1;
  /** @param {number[]} ids */
  const list = (ids) => (ids.length > 3 ? `${ids[0]} and ${count(ids.length - 1)} more` : ids.join(", "));
  /** @param {"focus" | "ignore"} field @returns {[string, string, Partial<State>][]} */
  const patterns = (field) =>
    session.state[field].map((pattern, _, all) => [
      field,
      pattern,
      { [field]: all.filter((other) => other !== pattern) },
    ]);
  /** @type {[string, string, Partial<State>][]} */
  const filters = [
    ["time", time?.map((end) => moment(end, step)).join(" – ") ?? "", { time: null }],
    ["pid", list(pids), { pids: [] }],
    ["tid", list(tids), { tids: [] }],
    ["name", comms.join(", "), { comms: [] }],
    ...patterns("focus"),
    ...patterns("ignore"),
    ["in spans over", slowerThan === null ? "" : duration(slowerThan), { slowerThan: null }],
  ];
  return filters.map(
    ([name, value, off]) =>
      value && button("chip", () => session.update(off), span("dim", name), span("chip-value", value), "✕"),
  );
}

/** @param {Session} session @param {() => void} showHelp @param {() => void} focusView */
export function createToolbar(session, showHelp, focusView) {
  const [title, corner, filters] = [div("title"), div("corner"), div("chips")];
  const [metric, program] = [metricSelect(session), programSelect(session)];
  const search = createSearch(session, focusView);
  const kernel = toggle("Kernel", "Show the kernel's frames", (isOn) => session.update({ noKernel: !isOn }));
  const aboutIdle = session.knowsIdle
    ? "Count waits for work, such as an event loop's"
    : "Needs the stacks of waits: record with eBPF";
  const idle = toggle("Idle", aboutIdle, (isOn) => session.update({ noIdle: !isOn }));
  const wrappers = toggle("Wrappers", "Leave costs with wrappers such as operator new and Go's runtime", (isOn) =>
    session.update({ keepWrappers: isOn }),
  );
  [kernel.input.disabled, idle.input.disabled] = [!session.hasStacks, !session.knowsIdle];
  idle.element.hidden = !session.measures.some((measure) => ["waits", "goroutines"].includes(familyOf(measure)));
  const element = make(
    "header",
    "",
    div("bar", span("logo", "wallprof"), title, corner),
    div(
      "bar controls",
      make("label", "", span("dim", "Metric"), metric),
      make("label", "", span("dim", "Process"), program),
      kernel.element,
      idle.element,
      wrappers.element,
      filters,
      // It comes last, so that the Tab key soon reaches the view.
      search.element,
    ),
  );

  const render = () => {
    const {
      state,
      shown: { recording, query, measure },
    } = session;
    const { runs } = recording.about;
    const tasks = taskCounts(query);
    const facts = [
      runs.length === 1 ? runs[0].exit : counted(runs.length, "recording"),
      query.duration() > 0 && duration(query.duration()),
      tasks.processes > 0 && `${counted(tasks.processes, "process")}, ${counted(tasks.threads, "thread")}`,
      [...new Set(runs.map((run) => run.source))].join(", "),
    ];
    fill(
      title,
      make("h1", { title: titleOf(recording) }, titleOf(recording)),
      span("dim", facts.filter(Boolean).join("  ·  ")),
    );
    document.title = `${printable(titleOf(recording))} – wallprof`;
    const [before, after] = session.recordings.map(({ about }) => about.name);
    refill(
      corner,
      session.isDiff &&
        segmented(
          [
            [true, `A: ${before}`],
            [false, `B: ${after}`],
          ],
          state.showsBefore,
          (showsBefore) => session.update(session.toSide(showsBefore)),
        ),
      button("quiet", () => session.update({ theme: isDark() ? "light" : "dark" }, true), isDark() ? "Light" : "Dark"),
      button("quiet", showHelp, "Keys"),
    );
    metric.value = encodeURIComponent(state.metric);
    showTasks(session, program);
    search.render();
    [kernel.input.checked, idle.input.checked, wrappers.input.checked] = [
      !state.noKernel,
      !state.noIdle,
      state.keepWrappers,
    ];
    wrappers.element.hidden = !hasWrappers(measure);
    refill(filters, ...chips(session));
  };
  return { element, render, search: search.input };
}
